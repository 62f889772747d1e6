"""Runs contenders through one interface, checks that they agree, and times them."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

BACKEND = keras.backend.backend()
Run = Callable[[], Any]


class Plain(NamedTuple):
    """A function of PyTorch's own, on channels-first tensors, whatever the backend."""

    function: Callable[[Any], Any]


def on_gpu() -> bool:
    return keras.distribution.list_devices()[0].startswith("gpu")


def _tensorflow(function: Any, x: Any, g: Any, interface: str) -> Run:
    import tensorflow as tf

    def step(x: Any, *g: Any) -> Any:
        if not g:
            return [function(x)]
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return y, tape.gradient(y, x, g[0])

    inputs = [x] if g is None else [x, g]
    if interface == "eager":
        return lambda: step(*inputs)
    free = {"any batch": 1, "any size": -1}.get(interface, 0)
    shapes = [[*[None] * len(a.shape[:free]), *a.shape[free:]] for a in inputs]
    specs = [tf.TensorSpec(shape, x.dtype) for shape in shapes]
    graph = tf.function(step, specs, jit_compile=interface == "jit", autograph=False)
    return lambda: graph(*inputs)


def _jax(function: Any, x: Any, g: Any, interface: str) -> Run:
    import jax

    def step(x: Any, g: Any) -> Any:
        if g is None:
            return [function(x)]
        y, back = jax.vjp(function, x)
        return y, *back(g)

    compiled = step if interface == "eager" else jax.jit(step)
    return lambda: jax.block_until_ready(compiled(x, g))


def _torch(function: Any, x: Any, g: Any, interface: str) -> Run:
    import torch

    if interface == "jit":
        torch._dynamo.config.recompile_limit = 1000  # Or it would stop compiling.
        torch._dynamo.config.accumulated_recompile_limit = 10000
        function = torch.compile(function, dynamic=False)
    x = x.detach().requires_grad_(g is not None)

    def step() -> Any:
        y = function(x)
        results = [y] if g is None else [y, *torch.autograd.grad(y, x, g)]
        if y.is_cuda:
            torch.cuda.synchronize()
        return results

    return step


class _Gain(keras.layers.Layer):
    """One weight, so that training needs the gradient of what follows."""

    def build(self, input_shape: Any) -> None:
        self.gain = self.add_weight((), "ones")

    def call(self, x: Any) -> Any:
        return x * self.gain


def _through_model(function: Any, x: Any, g: Any) -> Run:
    dtype = keras.backend.standardize_dtype(x.dtype)
    inputs = keras.Input(tuple(x.shape[1:]), dtype=dtype)
    hidden = inputs if g is None else _Gain(dtype=dtype)(inputs)
    if not isinstance(function, keras.layers.Layer):
        function = keras.layers.Lambda(function, dtype=dtype)
    model = keras.Model(inputs, function(hidden))
    if g is None:
        return lambda: [model.predict_on_batch(x)]
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return lambda: [model.train_on_batch(x, g)]


def bind(function: Any, x: Any, g: Any, interface: str) -> Run:
    """One forward call, with a backward one if the output's gradient `g` is given.

    "default" is how `fit` runs a layer: as a graph without XLA on TensorFlow, jitted
    on JAX, and eagerly on PyTorch.
    """
    if interface == "model":
        return _through_model(function, x, g)
    return {"tensorflow": _tensorflow, "jax": _jax, "torch": _torch}[BACKEND](
        function, x, g, interface
    )


def bind_plain(peer: Plain, x: Any, g: Any, interface: str) -> list[Run]:
    """The peer in each of PyTorch's two memory layouts."""
    import torch

    channels = -1 if keras.config.image_data_format() == "channels_last" else 1
    dtype = getattr(torch, keras.backend.standardize_dtype(x.dtype))
    device = "cuda" if on_gpu() else "cpu"

    def convert(a: Any, inner: int) -> Any:
        if a is None:
            return None
        a = torch.tensor(numbers(a), dtype=dtype, device=device).movedim(
            channels, inner
        )
        return a.contiguous().movedim(inner, 1)

    def runner(inner: int) -> Run:
        run = _torch(peer.function, convert(x, inner), convert(g, inner), interface)
        return lambda: [result.movedim(1, channels) for result in run()]

    return [runner(1), runner(-1)]


def numbers(x: Any) -> np.ndarray:
    if hasattr(x, "detach"):
        return x.detach().float().cpu().numpy()
    return np.asarray(ops.convert_to_numpy(x), "float32")


def check_agreement(ours: Any, theirs: Any, tolerance: float) -> None:
    for a, b in zip(ours, theirs, strict=True):
        a, b = numbers(a), numbers(b)
        assert a.shape == b.shape and np.allclose(a, b, tolerance, tolerance)


def seconds(run: Run) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def medians(
    runs: list[Run], budget: float = 1.2, pause: float = 0, eager: bool = True
) -> list[float]:
    """Median milliseconds of each, taking turns for about `budget` seconds."""
    for run in runs if eager else ():  # Until eager TensorFlow has compiled.
        spent = [seconds(run)]
        while len(spent) < 70 and (len(spent) < 3 or sum(spent[1:]) < 2):
            spent.append(seconds(run))

    def warm(run: Run) -> float:
        run()  # So that each meets the caches and threads as it leaves them itself.
        return seconds(run)

    times: list[list[float]] = []
    deadline = time.perf_counter() + budget
    while len(times) < 5 or (time.perf_counter() < deadline and len(times) < 200):
        time.sleep(pause)
        times.append([warm(run) for run in runs])
    return list(np.median(times, axis=0) * 1000)
