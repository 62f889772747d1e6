"""Each framework's own transformations, several devices, and several threads."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np

import keras_pooling as kp
from tests.helpers import (
    array,
    assert_close,
    assert_same,
    gradient,
    needs,
    noise,
    only,
    python,
    tensor,
)


def chain(x):
    """Every operation, one after another."""
    x = kp.ops.filtered_upsample(kp.ops.blur_pool(x), 2, "cubic")
    values, indices = kp.ops.max_pool(x, 3, 2, "same", return_indices=True)
    x = kp.ops.max_unpool(values, indices, 3, 2, "same", like=x)
    x = kp.ops.nn_upsample(kp.ops.min_pool(-x), output_size=(9, 8))
    return kp.ops.decimate(kp.ops.bed_of_nails(x))


@only("jax")
def test_jit_vmap_and_grad():
    jax, x = needs("jax"), noise(3, 2, 7, 8, 2)
    for function in (chain, jax.grad(lambda x: (chain(x) ** 2).sum())):
        assert_close(jax.jit(jax.vmap(function))(x), [function(part) for part in x])


@only("torch")
def test_torch_compile():
    compiled, x = (
        needs("torch").compile(chain, fullgraph=True),
        tensor(noise(2, 7, 8, 2)),
    )
    assert_close(compiled(x), array(chain(x)))
    assert_close(gradient(compiled, x), array(gradient(chain, x)))


@only("torch")
def test_torch_compile_at_changing_sizes():
    def function(x):
        values, indices = kp.ops.max_pool(x, 3, 2, "same", return_indices=True)
        y = kp.ops.max_unpool(values, indices, 3, 2, "same", like=x)
        return kp.ops.blur_pool(kp.ops.nn_upsample(y))

    compiled = needs("torch").compile(function, backend="aot_eager")
    for shape in ((2, 7, 8, 2), (3, 10, 9, 2), (4, 12, 12, 2)):
        x = tensor(noise(*shape))
        assert_close(compiled(x), array(function(x)))


@only("tensorflow", "jax")
def test_two_devices_take_the_step_of_one(tmp_path):
    assert "2 devices" in python("-m", "tests.two_devices", tmp_path / "weights.npy")
    start, one, two = np.load(tmp_path / "weights.npy")
    assert np.abs(one - start).max() > 0.01
    assert_close(two, one, 1e-4)


def test_threads_get_their_own_answers():
    stack = [kp.MaxPooling2D(3, 2), keras.layers.ReLU(), kp.MaxUnpooling2D()]
    model = keras.Sequential([keras.Input((None, None, 2)), *stack])
    inputs = [noise(1, 9 + i % 2, 9, 2, seed=i) for i in range(48)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda x: array(model(x)), inputs))
    for x, y in zip(inputs, results, strict=True):
        assert_same(y, array(model(x)))
