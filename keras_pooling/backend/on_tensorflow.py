"""TensorFlow. Keras leaves XLA off on a CPU, so each pass asks for it itself."""

import functools
import math
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import numpy as np
import tensorflow as tf
from keras import ops
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext

from keras_pooling.backend.base import Backend, Function, Tensor
from keras_pooling.geometry import Axis, Size

# Compiling takes as long as many eager calls, so it waits for shapes to come back.
_CALLS_BEFORE_COMPILING = 3
_KERNELS = {"linear": "triangle", "cubic": "keyscubic", "lanczos3": "lanczos3"}


def _under_xla() -> bool:
    return bool(GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()))


def _suits_native(x: Tensor, dims: Sequence[int]) -> bool:
    """Whether TensorFlow's own kernels can serve a size that is not compiled yet.

    They lose NaN and infinity, and keep our other rules for images on a CPU only.
    """
    if not tf.executing_eagerly() or list(dims) != [1, 2]:
        return False
    if x.dtype != tf.float32 or "CPU" not in x.device or 0 in x.shape:
        return False
    return max(x.shape) < 2**20 and bool(np.isfinite(x).all())


def _fence(x: Tensor) -> Tensor:
    if x.dtype == tf.bool:
        return x
    count = tf.minimum(tf.size(x, tf.int64), 2)
    corner = tf.zeros((count, x.shape.rank), tf.int32)
    return tf.tensor_scatter_nd_add(x, corner, tf.zeros((count,), x.dtype))


def _flat(index: Tensor, length: Size) -> Tensor:
    outer, _, inner = (tf.cast(n, tf.int64) for n in ops.shape(index))
    first = tf.range(outer)[:, None, None] * tf.cast(length, tf.int64)
    return (first + tf.cast(index, tf.int64)) * inner + tf.range(inner)


class _Call:
    """One function, with one set of settings, on eager tensors of one shape."""

    def __init__(self, function: Callable[..., Any], settings: Any, _: Any) -> None:
        self.function = functools.partial(function, settings)
        self.calls = 0
        self.graph: Any = None

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        given = [tf.convert_to_tensor(x) for x in tensors if x is not None]
        if self.graph is None:
            self.calls += 1
            if self.calls <= _CALLS_BEFORE_COMPILING:
                return self.function(*tensors)
            missing = [x is None for x in tensors]

            def traced(*inputs: Tensor) -> Any:
                rest = iter(inputs)
                return self.function(*[None if gap else next(rest) for gap in missing])

            graph = tf.function(traced, autograph=False)
            self.graph = graph.get_concrete_function(*given)
        return self.graph(*given)


_call_for = functools.lru_cache(maxsize=256)(_Call)


class TensorFlow(Backend):
    where = staticmethod(tf.where)
    reshape = staticmethod(tf.reshape)
    take = staticmethod(lambda x, index, dim: tf.gather(x, index, axis=dim))

    def best(self, a: Tensor, b: Tensor, largest: bool) -> Tensor:
        if not tf.executing_eagerly():  # Under XLA, `tf.maximum` drops NaN.
            return super().best(a, b, largest)
        return tf.maximum(a, b) if largest else tf.minimum(a, b)

    def constant(self, value: Any, dtype: str, near: Tensor) -> Tensor:
        if tf.is_tensor(value):
            return tf.cast(value, dtype)
        return tf.constant(np.asarray(value, tf.as_dtype(dtype).as_numpy_dtype))

    def total(self, terms: Sequence[Tensor]) -> Tensor:
        if tf.executing_eagerly():
            return super().total(terms)
        # Grappler rewrites `add_n` and chains of `+` into operations outside the XLA
        # cluster. It leaves sums alone that another operation, free in XLA, separates.
        return functools.reduce(lambda a, b: tf.ensure_shape(a + b, a.shape), terms)

    def is_concrete(self, x: Tensor) -> bool:
        return bool(tf.executing_eagerly())

    def guard(self, x: Tensor, pending: Sequence[Any]) -> Tensor:
        for a, holds, b, message in pending:
            fine = holds(a, b)
            if _under_xla():  # XLA drops assertions, but refuses a negative size.
                name = re.sub(r"\W+", "_", message.split(" Received")[0]).strip("_")
                shape = tf.where(fine, tf.shape(x), -2)
                x = tf.ensure_shape(tf.reshape(x, shape, name), x.shape)
            else:
                with tf.control_dependencies([tf.Assert(fine, [message, a, b])]):
                    x = tf.identity(x)
        return x

    def entry_point(self, function: Function) -> Function:
        return cast(Function, tf.autograph.experimental.do_not_convert(function))

    def compiled(self, function: Function) -> Function:
        @functools.wraps(function)
        def run(settings: Hashable, *tensors: Tensor) -> Any:
            if not tf.executing_eagerly() or tf.config.functions_run_eagerly():
                return function(settings, *tensors)
            specs = tuple(x if x is None else (*x.shape, x.dtype) for x in tensors)
            return _call_for(function, settings, specs)(tensors)

        return cast(Function, run)

    def one_pass(self, function: Callable[[], Tensor]) -> Tensor:
        if tf.executing_eagerly():
            return function()
        if _under_xla():
            return tf.nest.map_structure(_fence, function())
        # Unlike an inner `jit_compile=True`, a scope leaves plain operations in the
        # graph, which every exporter and every build without XLA can run.
        with tf.xla.experimental.jit_scope():
            return function()

    def once(self, key: Hashable, x: Tensor, function: Callable[[], Tensor]) -> Tensor:
        # Grappler merges no operations across scopes, so equal work is found here.
        graph = tf.compat.v1.get_default_graph()
        if not tf.is_symbolic_tensor(x) or x.graph is not graph:
            return function()
        results = x.__dict__.setdefault("_keras_pooling_results", {})
        if key not in results:
            results[key] = function()
        return results[key]

    def with_gradient(
        self,
        forward: Callable[..., Tensor],
        backward: Callable[..., Tensor],
        x: Tensor,
        *indices: Tensor,
    ) -> Tensor:
        def both(*inputs: Tensor) -> Any:
            def gradient(g: Tensor) -> list[Tensor]:
                g = tf.convert_to_tensor(g)  # A gather sends back a sparse gradient.
                return [backward(g, *inputs), *[None] * len(indices)]

            return forward(*inputs), gradient

        if not x.dtype.is_floating:
            return forward(x, *indices)
        return tf.custom_gradient(both)(x, *indices)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        return tf.gather(tf.reshape(x, (-1,)), _flat(index, tf.shape(x)[1]))

    def scatter(self, x: Tensor, index: Tensor, length: Size, how: str) -> Tensor:
        outer, _, inner = ops.shape(x)
        cells = math.prod(tf.cast(n, tf.int64) for n in (outer, length, inner))
        segments = getattr(tf.math, f"unsorted_segment_{how}")
        y = segments(
            tf.reshape(x, (-1,)), tf.reshape(_flat(index, length), (-1,)), cells
        )
        return tf.reshape(y, (outer, length, inner))

    def native_pool(
        self, x: Tensor, axes: Sequence[Axis], largest: bool, index_dtype: str | None
    ) -> tuple[Tensor, Tensor] | None:
        if index_dtype or not _suits_native(x, [axis.dim for axis in axes]):
            return None
        if not all(a.valid and a.dilation == 1 and a.overlap <= 3 for a in axes):
            return None
        window = (
            [1, axes[0].size, axes[1].size, 1],
            [1, axes[0].stride, axes[1].stride, 1],
        )
        y = tf.nn.max_pool2d(x if largest else -x, *window, "VALID")
        return y if largest else -y, None

    def native_resize(
        self, x: Tensor, dims: range, factors: Sequence[Any], mode: str
    ) -> Tensor | None:
        exact = set(factors) <= {0.5, 2, 4}  # It locates cells in float32.
        if mode not in _KERNELS or not exact or not _suits_native(x, dims):
            return None
        size = [math.ceil(n * f) for n, f in zip(x.shape[1:3], factors, strict=True)]
        if mode == "linear" and min(factors) > 1:
            return tf.image.resize(x, size, "bilinear")
        return tf.raw_ops.ScaleAndTranslate(
            images=x,
            size=size,
            scale=factors,
            translation=(0, 0),
            kernel_type=_KERNELS[mode],
        )


backend = TensorFlow()
