"""TensorFlow's primitives and kernels. `tensorflow_graphs` runs the steps."""

import contextvars
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import forwardprop_util, record

from keras_pooling.backend import tensorflow_graphs as graphs
from keras_pooling.backend.base import Backend, Dims, Linear, Step
from keras_pooling.geometry import Axis
from keras_pooling.hints import Shape, Size, Tensor
from keras_pooling.jobs import Filters, Job, Line, Resizing, Shuffle, Stretch, Windows
from keras_pooling.plan import FEW_CHANNELS, LONG_ROW
from keras_pooling.routes import Plan, Planner, Route, Target
from keras_pooling.shapes import Check, known

_KERNELS = {"linear": "triangle", "cubic": "keyscubic", "lanczos3": "lanczos3"}
_in_gradient = contextvars.ContextVar("in_gradient", default=False)


def _training() -> bool:
    return bool(_in_gradient.get() or record.could_possibly_record())


def _with_gradient(
    y: Tensor, gradient: Callable[..., list[Tensor]], *inputs: Tensor
) -> Tensor:
    eager = tf.executing_eagerly()
    if not inputs[0].dtype.is_floating or (eager and not _training()):
        return y
    # Forward mode gives zeros if it sees the `IdentityN` of `custom_gradient`.
    with record.stop_recording():
        marked = tf.custom_gradient(lambda *_: (y, gradient))
        y = tf.identity(y) if eager else marked(*inputs)
    record.record_operation("keras_pooling", [y], list(inputs), gradient)
    return y


def _flat(index: Tensor, length: Size) -> Tensor:
    outer, _, inner = (tf.cast(n, tf.int64) for n in backend.shape(index))
    first = tf.range(outer)[:, None, None] * tf.cast(length, tf.int64)
    return (first + tf.cast(index, tf.int64)) * inner + tf.range(inner)


def _as_image(
    function: Callable[..., Tensor],
    axes: Sequence[Axis | Line | Stretch],
    *tensors: Tensor,
) -> Tensor:
    """`function`, which wants channels last and at least two spatial axes."""
    rank = len(axes)
    if axes[0].dim == 2:
        tensors = tuple(tf.transpose(x, [0, *range(2, rank + 2), 1]) for x in tensors)
    if rank == 1:
        y = tf.squeeze(function(*[tf.expand_dims(x, 1) for x in tensors]), 1)
    else:
        y = function(*tensors)
    if axes[0].dim == 2:
        y = tf.transpose(y, [0, rank + 1, *range(1, rank + 1)])
    return y


def _rounds_down(axis: Line | Stretch) -> bool:
    """tf2onnx writes a constant size as a float32 scale, which can be a cell short."""
    return axis.static and float(np.float32(axis.scale)) * axis.length < axis.outputs


def _window(axes: Sequence[Axis], padding: str) -> dict[str, object]:
    """The arguments of a pooling kernel, for one or two axes."""
    return {
        "ksize": [1, 1, *[axis.size for axis in axes], 1][-4:],
        "strides": [1, 1, *[axis.stride for axis in axes], 1][-4:],
        "padding": "SAME" if padding == "same" else "VALID",
    }


def _sparse_product(x: Tensor, places: Tensor, weights: Tensor, onto: Size) -> Tensor:
    outer, cells, inner = backend.shape(x)
    places, weights = tf.transpose(places), tf.transpose(weights)
    kept, outputs = tf.where(weights != 0), backend.shape(places)[0]
    pairs = tf.stack([kept[:, 0], tf.cast(tf.gather_nd(places, kept), "int64")], 1)
    # One copy of the matrix for each of `outer`, along a diagonal.
    size = tf.cast([outputs, cells if onto is None else onto], "int64")
    pairs += tf.range(outer, dtype="int64")[:, None, None] * size
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=tf.reshape(pairs, (-1, 2)),
        values=tf.tile(tf.gather_nd(weights, kept), [outer]),
        dense_shape=size * tf.cast(outer, "int64"),
    )
    if onto is not None:  # The product's own flag is three times slower.
        matrix = tf.raw_ops.SparseMatrixTranspose(input=matrix, type=x.dtype)
    rows = tf.reshape(x, (outer * cells, inner))
    return tf.raw_ops.SparseMatrixMatMul(a=matrix, b=rows)


class TensorFlow(Backend):
    where = staticmethod(tf.where)
    reshape = staticmethod(tf.reshape)
    maximum = staticmethod(tf.maximum)
    minimum = staticmethod(tf.minimum)
    take = staticmethod(lambda x, index, dim: tf.gather(x, index, axis=dim))
    bitcast = staticmethod(tf.bitcast)
    weigh = staticmethod(tf.math.multiply_no_nan)
    is_training = staticmethod(_training)

    def target(self, x: Tensor) -> Target:
        return graphs.target(x, _training())

    def plan(self, planner: Planner, job: Job, x: Tensor) -> Plan:
        job = graphs.bare(job)[0]
        return planner(job, graphs.target_for(planner, job, x, _training()))[0]

    def run(self, step: Step, *tensors: Tensor) -> Tensor:
        if tf.executing_eagerly() or not graphs.under_xla():
            return graphs.run(step, tensors, _training())
        with record.stop_recording():
            return self.in_line(step, *tensors)

    def apply(self, linear: Linear, x: Tensor) -> Tensor:
        if tf.executing_eagerly() and not _training():  # So even a kernel is compiled.
            return self.run(linear.step, x, *linear.fixed)
        return super().apply(linear, x)

    def with_derivative(
        self, step: Step, derivative: Callable[..., Linear], x: Tensor, *fixed: Tensor
    ) -> Tensor:
        def gradient(g: Tensor) -> list[Tensor]:
            g = tf.convert_to_tensor(g)  # A gather sends back a sparse gradient.
            token = _in_gradient.set(True)
            try:
                g = tf.ensure_shape(g, shape) if g.shape != shape else g
                back = self.apply(graphs.local(derivative(x, *fixed).transposed), g)
            finally:
                _in_gradient.reset(token)
            return [back, *[None] * len(fixed)]

        y = self.run(step, x, *fixed)
        shape = y.shape
        return _with_gradient(y, gradient, x, *fixed)

    def fused(
        self, step: Step, function: Callable[..., Tensor], *tensors: Tensor
    ) -> Tensor:
        def back(g: Tensor, x: Tensor, *fixed: Tensor) -> Tensor:
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x, *fixed)
            return tape.gradient(y, x, g)

        def gradient(g: Tensor) -> list[Tensor]:
            g = tf.ensure_shape(tf.convert_to_tensor(g), shape)
            run = tf.function(back, autograph=False, jit_compile=training)
            return [run(g, *tensors), *[None] * (len(tensors) - 1)]

        training = _training()
        alone = tf.executing_eagerly() and not training
        # Forward mode would find no tangent through the compiled gradient.
        forward = forwardprop_util.pack_tangents(tensors).tangents
        if forward or not (alone or graphs.compiles_here(tensors[0], training)):
            return function(*tensors)
        y = self.run(step, *tensors)
        shape = y.shape
        return _with_gradient(y, gradient, *tensors)

    def fence(self, x: Tensor) -> Tensor:
        if x.dtype == tf.bool:
            return x
        count = tf.minimum(tf.size(x, tf.int64), 2)
        corner = tf.zeros((count, x.shape.rank), tf.int32)
        return tf.tensor_scatter_nd_add(x, corner, tf.zeros((count,), x.dtype))

    def entry_point[Function: Callable[..., object]](
        self, function: Function
    ) -> Function:
        return cast(Function, tf.autograph.experimental.do_not_convert(function))

    def is_concrete(self, x: Tensor) -> bool:
        return bool(tf.executing_eagerly())

    def checked(self, x: Tensor, pending: Sequence[Check]) -> Tensor:
        if pending and not graphs.under_xla():
            checks = [
                tf.Assert(holds(a, b), [text, a, b]) for a, holds, b, text in pending
            ]
            with tf.control_dependencies(checks):
                return tf.identity(x)
        # XLA drops assertions, but refuses a size of -2.
        for a, holds, b, text in pending:
            name = re.sub(r"\W+", "_", text.split(" Received")[0]).strip("_")
            shape = tf.where(holds(a, b), tf.shape(x), -2)
            x = tf.ensure_shape(tf.reshape(x, shape, name), x.shape)
        return x

    def convert(self, x: object) -> Tensor:
        return tf.convert_to_tensor(super().convert(x))  # A `tf.Variable` is a tensor.

    def constant(self, value: Tensor, dtype: str, near: Tensor) -> Tensor:
        if tf.is_tensor(value):
            return tf.cast(value, dtype)
        return tf.constant(np.asarray(value, tf.as_dtype(dtype).as_numpy_dtype))

    def shape(self, x: Tensor) -> Shape:
        if x.shape.is_fully_defined():
            return tuple(x.shape)
        sizes = zip(x.shape, tf.unstack(tf.shape(x)), strict=True)  # Quick to trace.
        return tuple(free if size is None else size for size, free in sizes)

    def best(self, largest: bool, x: Tensor, dims: Dims, keep: bool = False) -> Tensor:
        # Keras's version refuses an empty batch.
        return (tf.reduce_max if largest else tf.reduce_min)(x, dims, keep)

    def pad(self, x: Tensor, pads: Sequence[tuple[Size, Size]]) -> Tensor:
        return tf.pad(x, pads)

    def crop(
        self, x: Tensor, dim: int, starts: Sequence[Size], sizes: Sequence[Size]
    ) -> Tensor:
        if not known(*starts) and graphs.under_xla():
            # To compile such a slice in a loop takes nine times the memory of `x`.
            for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), dim):
                x = self.take(x, tf.range(size) + start, axis)
            return x
        # Unlike a strided slice, this copies nothing if it keeps everything.
        rest = x.shape.rank - dim - len(sizes)
        begin, size = (
            [*[0] * dim, *starts, *[0] * rest],
            [*[-1] * dim, *sizes, *[-1] * rest],
        )
        fixed = [n if known(n) else None for n in sizes]
        y = tf.slice(x, begin, size)
        y.set_shape([*x.shape[:dim], *fixed, *x.shape[dim + len(sizes) :]])
        return y

    def stack_calls(
        self, function: Callable[[Size], Tensor], count: Size, dtype: str
    ) -> Tensor:
        if tf.executing_eagerly():
            return tf.stack([function(i) for i in range(count)])
        _, results = tf.while_loop(
            lambda i, _: i < count,
            lambda i, results: (i + 1, results.write(i, function(i))),
            (0, tf.TensorArray(dtype, count)),
            parallel_iterations=1,
        )
        return results.stack()

    def piece[Function: Callable[..., object]](
        self, plan: Plan, function: Function
    ) -> Function:
        if not plan.style.fenced or graphs.under_xla():
            return function
        return cast(Function, tf.function(function, autograph=False, jit_compile=True))

    def add_rows(self, x: Tensor, index: Tensor, rows: Tensor) -> Tensor:
        return tf.tensor_scatter_nd_add(x, index[..., None], rows)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        return tf.gather(tf.reshape(x, (-1,)), _flat(index, tf.shape(x)[1]))

    def scatter(self, x: Tensor, index: Tensor, length: Size, how: str) -> Tensor:
        outer, _, inner = backend.shape(x)
        cells = math.prod(tf.cast(n, tf.int64) for n in (outer, length, inner))
        values, flat = tf.reshape(x, (-1,)), tf.reshape(_flat(index, length), (-1,))
        if how == "sum":
            y = tf.math.unsorted_segment_sum(values, flat, cells)
        else:  # tf2onnx takes only floats, and int8 files would round a reshaped one.
            y = tf.math.unsorted_segment_max(tf.cast(values, tf.float32), flat, cells)
            y = tf.cast(y, x.dtype)
        return tf.reshape(y, (outer, length, inner))

    def pool(self, job: Windows, x: Tensor, adds: bool = False) -> Tensor:
        axes, padding = job.axes, job.padding
        kernel = tf.nn.avg_pool2d if adds else tf.nn.max_pool2d
        for axis in axes:
            if padding == "other" and not axis.unpadded:  # Repeats the edge instead.
                cells = tf.range(-axis.before, axis.length + axis.after)
                x = self.take(x, tf.clip_by_value(cells, 0, axis.length - 1), axis.dim)

        def pool(x: Tensor) -> Tensor:
            if len(axes) < 3:
                return kernel(x, **_window(axes, padding))
            # LiteRT has no kernel for three axes.
            batch, depth, height, width, channels = backend.shape(x)
            x = tf.reshape(x, (batch * depth, height, width, channels))
            x = kernel(x, **_window(axes[1:], padding))
            x = tf.reshape(
                x, (batch, depth, axes[1].outputs * axes[2].outputs, channels)
            )
            rest = axes[0], Axis.identity(2, None)
            x = kernel(x, **_window(rest, padding))
            return tf.reshape(x, (batch, *[axis.outputs for axis in axes], channels))

        if job.largest or adds:
            return _as_image(pool, axes, x)
        return -_as_image(pool, axes, -x)

    def average(self, job: Windows, x: Tensor) -> Tensor:
        return self.pool(job, x, adds=True)

    def average_gradient(self, job: Windows, g: Tensor) -> Tensor:
        def gradient(g: Tensor) -> Tensor:
            batch, _, _, channels = backend.shape(g)
            shape = batch, *[1, *[axis.length for axis in job.axes]][-2:], channels
            window = _window(job.axes, job.padding)
            return tf.raw_ops.AvgPoolGrad(orig_input_shape=shape, grad=g, **window)

        return _as_image(gradient, job.axes, g)

    def shuffle(self, job: Shuffle, x: Tensor) -> Tensor:
        move = tf.nn.space_to_depth if job.transposed else tf.nn.depth_to_space
        return _as_image(lambda x: move(x, job.axes[0].size), job.axes, x)

    def pool_gradient(self, job: Windows, g: Tensor, x: Tensor) -> Tensor:
        def gradient(g: Tensor, x: Tensor) -> Tensor:
            # Only the shape of `y` is read. But a graph uses oneDNN's kernel only if
            # it is the pool's output, which it then merges with the forward pass.
            window = _window(job.axes, job.padding)
            y = g if tf.executing_eagerly() else tf.nn.max_pool2d(x, **window)
            return tf.raw_ops.MaxPoolGrad(orig_input=x, orig_output=y, grad=g, **window)

        return _as_image(gradient, job.axes, g, x if job.largest else -x)

    def resize(self, route: Route, job: Filters | Resizing, x: Tensor) -> Tensor:
        settings: dict[str, object] = {
            "half_pixel_centers": job.align == "centers",
            "align_corners": job.align == "corners",
        }
        forward, back = tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeBilinearGrad
        if job.kernel == "nearest":
            forward = tf.raw_ops.ResizeNearestNeighbor
        elif route is Route.RESIZE:
            settings = {
                "scale": [self.constant(a.scale, "float32", x) for a in job.axes],
                "antialias": job.antialias,
                "translation": (0, 0),
                "kernel_type": _KERNELS[str(job.kernel)],
            }
            forward = tf.raw_ops.ScaleAndTranslate
            back = tf.raw_ops.ScaleAndTranslateGrad

        def resize(x: Tensor) -> Tensor:
            batch, _, _, channels = backend.shape(x)
            if job.transposed and job.kernel == "nearest":
                size = [line.length for line in job.axes]
                return tf.raw_ops.ResizeNearestNeighborGrad(
                    grads=x, size=size, **settings
                )
            if job.transposed:
                # Only its shape is read, unless a debugger looks at every tensor.
                shape = batch, *[line.length for line in job.axes], channels
                fill = bool(graphs.debuggers())
                like = tf.raw_ops.Empty(shape=shape, dtype=x.dtype, init=fill)
                return back(grads=x, original_image=like, **settings)
            size = [line.outputs for line in job.axes]
            if tf.executing_eagerly() or not any(map(_rounds_down, job.axes)):
                return forward(images=x, size=size, **settings)
            # LiteRT's converter folds this zero, and tf2onnx does not.
            zero = tf.cast(tf.reduce_sum(x[:1, :1, :1, :1]), tf.int32) * 0
            y = forward(images=x, size=size + zero, **settings)
            y.set_shape([x.shape[0], *[n if known(n) else None for n in size], None])
            return y

        return _as_image(resize, job.axes, x)

    def sparse_product(
        self, x: Tensor, places: Tensor, weights: Tensor, onto: Size
    ) -> Tensor:
        outer, length, inner = self.shape(x)
        # The kernel moves whole rows. Short ones are joined with those of all `outer`.
        long = self.least(inner // LONG_ROW, 1)
        apart, joined = 1 + (outer - 1) * long, outer + (1 - outer) * long
        order = (0, 2, 3, 1) if known(inner) and inner < FEW_CHANNELS else (0, 2, 1, 3)
        x = self.transpose(self.reshape(x, (apart, joined, length, inner)), order)
        rows = self.reshape(x, (apart, length, joined * inner))
        # It crashes on rows without values. A saved graph would not load if the matrix
        # were built outside the branch.
        product = functools.partial(_sparse_product, rows, places, weights, onto)
        y = tf.cond(tf.size(rows, tf.int64) > 0, product, lambda: rows[:, 0])
        size = self.shape(places)[1] if onto is None else onto
        y = self.reshape(y, (apart, size, *self.shape(x)[2:]))
        return self.transpose(y, [order.index(i) for i in range(4)])

    def depthwise(self, x: Tensor, lines: Sequence[Line], padded: bool) -> Tensor:
        pads = [(0, 0)] * x.shape.rank
        for line in lines:
            pads[line.dim] = line.filter.before, line.filter.after
        rows, columns = [(1.0,), *[line.filter.phases[0] for line in lines]][-2:]
        step = lines[0].filter.step

        def convolve(x: Tensor) -> Tensor:
            kernel = np.tile(np.outer(rows, columns)[..., None, None], (x.shape[-1], 1))
            kernel = self.constant(kernel, x.dtype, x)
            y = tf.nn.depthwise_conv2d(x, kernel, [1, step, step, 1], "VALID")
            # With oneDNN, an empty batch comes out in the shape of the input.
            sizes = [1, *[line.outputs for line in lines]][-2:]
            return tf.reshape(y, (self.shape(x)[0], *sizes, x.shape[-1]))

        return _as_image(convolve, lines, x if padded else self.pad(x, pads))


backend = TensorFlow()
