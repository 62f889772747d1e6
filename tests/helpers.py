"""Running, compiling and differentiating on whichever backend is active."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

ROOT = Path(__file__).parent.parent
BACKEND = keras.backend.backend()
if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax
else:
    import torch

# "unknown" is a TensorFlow graph that does not know the batch or the spatial sizes.
MODES = {
    "tensorflow": ["eager", "graph", "xla", "unknown", "unknown_xla"],
    "jax": ["eager", "xla"],
    "torch": ["eager", "traced"],
}[BACKEND]


def only(*backends):
    return pytest.mark.skipif(BACKEND not in backends, reason=f"for {backends} only")


def needs(module):
    """Imports an optional package. In CI, a missing one is a failure."""
    if os.environ.get("KERAS_POOLING_REQUIRE_ALL"):
        return __import__(module, fromlist=["_"])
    return pytest.importorskip(module)


def array(x):
    return keras.tree.map_structure(ops.convert_to_numpy, x)


def tensor(x):
    return ops.convert_to_tensor(x, x.dtype.name)


def single(values, dtype="float32"):
    """One sample with one channel."""
    return np.array(values, dtype)[None, ..., None]


def plain(x):
    return array(x)[0, ..., 0].tolist()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def small_numbers(rng, shape):
    """Whole numbers, so that there are many ties and sums are exact."""
    return rng.integers(-3, 4, shape).astype("float32")


def assert_same(actual, expected):
    np.testing.assert_array_equal(array(actual), expected, strict=True)


def assert_close(actual, expected, tolerance=1e-5):
    actual = array(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def run(mode, function, *arrays):
    inputs = [tensor(x) for x in arrays]
    if mode == "eager":
        return array(function(*inputs))
    if BACKEND == "jax":
        return array(jax.jit(function)(*inputs))
    if BACKEND == "torch":
        torch.compiler.reset()
        return array(torch.compile(function, backend="aot_eager")(*inputs))
    specs = [
        tf.TensorSpec([None] * x.ndim if "unknown" in mode else x.shape, x.dtype)
        for x in arrays
    ]
    return array(tf.function(function, specs, jit_compile="xla" in mode)(*inputs))


def gradient(function, x, upstream=None):
    """The gradient of `sum(function(x) * upstream)`. It can be nested."""

    def total(x):
        y = function(x)
        return ops.sum(y if upstream is None else y * upstream)

    if BACKEND == "jax":
        return jax.grad(total)(x)
    if BACKEND == "torch":
        nested = x.requires_grad or getattr(upstream, "requires_grad", False)
        x = x if x.requires_grad else x.detach().requires_grad_()
        return torch.autograd.grad(total(x), x, create_graph=nested)[0]
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = total(x)
    return tape.gradient(loss, x)


def with_gradient(function):
    return lambda x, g: (function(x), gradient(function, x, g))


def python(*arguments, cwd=ROOT, **environment):
    """Runs a new Python process and returns what it printed."""
    path = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(path), **environment},
        cwd=cwd,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
