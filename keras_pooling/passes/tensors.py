"""Small tools that all the passes share."""

import math
from collections.abc import Callable, Sequence
from types import ModuleType

import keras
import numpy as np
from keras import ops

from keras_pooling.backend import backend
from keras_pooling.geometry import Axis
from keras_pooling.hints import Shape, Size, Tensor
from keras_pooling.jobs import Job, Line, Stretch
from keras_pooling.plan import fits_table
from keras_pooling.routes import Plan, Style
from keras_pooling.shapes import known


def dtype_of(x: Tensor) -> str:
    return str(keras.backend.standardize_dtype(x.dtype))


def shape_of(x: Tensor) -> Shape:
    """Ints for known sizes and scalar tensors for the rest."""
    shape = tuple(x.shape)
    return shape if known(*shape) else backend.shape(x)


def shape_if_any(x: Tensor) -> Shape | None:
    return None if x is None else shape_of(x)


def with_sizes(shape: Shape, first_dim: int, sizes: Sequence[Size]) -> Shape:
    return (*shape[:first_dim], *sizes, *shape[first_dim + len(sizes) :])


def merged(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """`x` with three axes: those before the spatial ones, these, and those after."""
    shape, first, end = shape_of(x), axes[0].dim, axes[-1].dim + 1
    parts = shape[:first], shape[first:end], shape[end:]
    return backend.reshape(x, [math.prod(part) for part in parts])


def cast(x: Tensor, dtype: str) -> Tensor:
    return x if dtype_of(x) == dtype else backend.cast(x, dtype)


def stored(style: Style, x: Tensor) -> Tensor:
    """What one pass hands to the next."""
    return backend.fence(x) if style.fenced else x


def by_kernel[Result](
    plan: Plan, job: Job, kernel: Callable[[Tensor], Result], x: Tensor
) -> Result:
    """`kernel(x)`, with `x` stored as that kernel reads it quickest."""
    return backend.relaid(kernel, job, x) if plan.relays else kernel(x)


def select(style: Style, condition: Tensor, x: Tensor, other: Tensor = None) -> Tensor:
    """`x` where `condition` holds, and `other` or zero elsewhere."""
    dtype = dtype_of(x)
    if style.select == "product" and "float" in dtype:
        x = x * cast(condition, dtype)
        return x if other is None else x + other * cast(~condition, dtype)
    if style.select == "weigh" and "float" in dtype and other is None:
        return backend.weigh(x, cast(condition, dtype))
    other = backend.constant(0, dtype, x) if other is None else other
    return backend.where(condition, x, other)


def arrays_for(axis: Axis | Line | Stretch) -> ModuleType:
    """NumPy, to work out positions in advance, or `keras.ops` to let the graph."""
    return np if axis.static and fits_table(axis.length, axis.outputs) else ops


def counting(size: Size, axis: Axis | Line | Stretch | None = None) -> Tensor:
    """0, 1, 2 and so on, as one of the `arrays_for` an axis if one is given."""
    xp = (np if fits_table(size) else ops) if axis is None else arrays_for(axis)
    return xp.arange(size, dtype="int32")


def along(vector: Tensor, dim: int, x: Tensor, dtype: str) -> Tensor:
    """`vector` as a tensor that broadcasts along axis `dim` of `x`."""
    shape = [-1 if i == dim else 1 for i in range(len(x.shape))]
    if isinstance(vector, np.ndarray):
        return backend.constant(vector.reshape(shape), dtype, x)
    return backend.reshape(backend.constant(vector, dtype, x), shape)


def across(
    x: Tensor, dim: int, places: Tensor, reduce: Callable[[Tensor], Tensor]
) -> Tensor:
    """Reads `x` at `places[term, output]` along one axis, in one gather.

    `reduce` gets the axes (before, term, output, after), and removes the second.
    """
    shape, (terms, outputs) = shape_of(x), shape_of(places)
    outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    flat = (
        places.ravel() if isinstance(places, np.ndarray) else ops.reshape(places, (-1,))
    )
    y = backend.take(backend.reshape(x, (outer, shape[dim], inner)), flat, 1)
    y = reduce(backend.reshape(y, (outer, terms, outputs, inner)))
    return backend.reshape(y, with_sizes(shape, dim, [outputs]))


def dividend(n: Tensor, divisor: Size) -> Tensor:
    """`n`, but no constant if the divisor is none.

    ONNX Runtime turns `1 // d * y` into `y // d`, which also spoils `1 % d`.
    """
    return n + (divisor - divisor)


def fitted(x: Tensor, dim: int, length: Size, before: Size, size: Size) -> Tensor:
    """`x`, which has that length, after `before` zeros, cropped or padded to `size`."""
    kept = backend.least(length, size - before)
    if not (known(kept, length) and kept == length):
        x = backend.crop(x, dim, [0], [kept])
    ends = before, size - before - kept
    if known(*ends) and ends == (0, 0):
        return x
    return backend.pad(x, [ends if i == dim else (0, 0) for i in range(len(x.shape))])


def folded(x: Tensor, axes: Sequence[Axis], reduce: Callable[..., Tensor]) -> Tensor:
    """Reduces each run of `stride` cells, along axes that have `outputs` of them."""
    shape = shape_of(x)
    for axis in axes:
        front, back = shape[: axis.dim], shape[axis.dim + 1 :]
        if axis.stride > 1:
            runs = *front, axis.outputs, axis.stride, *back
            x = reduce(backend.reshape(x, runs), axis.dim + 1)
        shape = *front, axis.outputs, *back
    return x
