"""JAX's own transformations."""

import numpy as np
import pytest

import keras_pooling as kp
from tests import zoo
from tests.helpers import (
    array,
    assert_close,
    assert_same,
    needs,
    noise,
    only,
    python,
    single,
)

pytestmark = only("jax")
functions = pytest.mark.parametrize(
    "function", zoo.FUNCTIONS.values(), ids=zoo.FUNCTIONS
)


@functions
def test_jit_vmap_and_grad(function):
    jax, x = needs("jax"), noise(3, 2, 7, 8, 2)
    slope = jax.jit(jax.grad(lambda x: (function(x) ** 2).sum()))
    expected = [slope(part) for part in x]
    assert_close(jax.jit(jax.vmap(slope))(x), expected, 1e-4)
    mapped = jax.grad(lambda x: (jax.vmap(function)(x) ** 2).sum())
    assert_close(jax.jit(mapped)(x), expected, 1e-4)


@functions
def test_forward_mode(function):
    jax, (x, direction) = needs("jax"), zoo.distinct()
    _, tangent = jax.jvp(jax.checkpoint(function), [x], [direction])
    assert_close(tangent, zoo.slope(function, x, direction), 1e-2)


def test_a_hessian():
    def loss(x):
        return (kp.ops.nn_upsample(zoo.round_trip(x)) ** 2).sum()

    hessian = needs("jax").hessian(loss)(single([[1, 2], [4, 3]]))
    assert_same(hessian.reshape(4, 4), np.diag([0, 0, 8, 0]).astype("float32"))


def test_a_sharded_batch_needs_no_communication():
    assert python("-m", "tests.backend.meshes").split() == [
        "Explicit",
        "Auto",
        "Manual",
    ]


def test_tensorflow_folds_an_exported_constant_rightly():
    tf, x = needs("tensorflow"), noise(2, 7, 8, 24)
    found = array(kp.ops.max_pool(x, return_indices=True))
    unpool = needs("jax.experimental.jax2tf").convert(
        lambda zero: kp.ops.max_unpool(*found, 2, like=x) + zero
    )
    y = tf.function(unpool, autograph=False, jit_compile=True)(tf.zeros(1))
    assert_same(kp.ops.max_unpool(*found, 2, like=x), y.numpy())


def test_only_a_pool_that_can_fuse_with_a_convolution_takes_the_kernel():
    jax, x = needs("jax"), noise(1, 6, 6, 24)

    def by_kernel(function):
        return "reduce_window" in str(jax.make_jaxpr(function)(x))

    assert by_kernel(kp.ops.max_pool) == (jax.default_backend() == "cpu")
    assert not by_kernel(lambda x: kp.ops.max_pool(x, 6))
    assert not by_kernel(lambda x: kp.ops.max_pool(x, mask=x[..., 0] > 0))
    assert not by_kernel(zoo.round_trip)
    assert not by_kernel(jax.value_and_grad(lambda x: kp.ops.max_pool(x).sum()))
