"""Translates between our indices and the flat ones of other libraries."""

import math
import operator

import keras
from keras import ops

from keras_pooling import arguments
from keras_pooling.backend import backend
from keras_pooling.geometry import Pool
from keras_pooling.hints import (
    Convention,
    DataFormat,
    InputShape,
    Ints,
    Padding,
    Shape,
    Size,
    Tensor,
)
from keras_pooling.ops.inputs import as_tensor
from keras_pooling.ops.unpooling import check_index_dtype, check_index_range
from keras_pooling.passes import scatter
from keras_pooling.passes.tensors import along, cast, dtype_of, shape_of
from keras_pooling.shapes import Checks, resized, show, spatial_rank

# What a flat index counts, slowest first: (b)atch, (c)hannels and (s)patial cells.
_CONVENTIONS = {
    "tensorflow": "sc",
    "tensorflow_batch": "bsc",
    "torch": "s",
    "onnx": "bcs",
}


class _Layout:
    """One convention for one pool: `flat = spatial position * step + offset`."""

    def __init__(
        self,
        indices: Tensor,
        input_shape: InputShape | Tensor,
        convention: str,
        pool: Pool,
    ) -> None:
        order = _CONVENTIONS[arguments.choice(convention, "convention", _CONVENTIONS)]
        pooled = shape_of(indices)
        shape = _whole_shape(input_shape, pooled[0])
        self.checks = checks = Checks()

        def mismatch() -> str:
            return (
                "`indices` must have the shape that the pool makes of `input_shape`. "
                f"Received: indices of shape {show(pooled)}, input_shape="
                f"{show(shape)}, {pool.describe()}"
            )

        # The indices' own shape tells whether the pool had `ceil_mode`.
        rounded = tuple(window._replace(ceil_mode=True) for window in pool.windows)
        most = Pool(rounded, pool.data_format).over(shape, checks)
        self.axes = [axis._replace(outputs=pooled[axis.dim]) for axis in most]
        counts = [axis.outputs for axis in self.axes]
        checks.equal(pooled, resized(shape, counts, pool.data_format), mismatch)
        for axis, window, count in zip(most, pool.windows, counts, strict=True):
            checks.require(count, operator.le, axis.outputs, mismatch)
            checks.require(count, operator.ge, window.outputs(axis.length), mismatch)

        dims = {
            "b": [0],
            "c": [len(shape) - 1 if self.axes[0].dim == 1 else 1],
            "s": [axis.dim for axis in self.axes],
        }
        backend.position_dtype(*[shape[dim] for part in order for dim in dims[part]])
        dtype, step = backend.widest_int, 1
        self.offset: Tensor = 0
        for part in reversed(order):
            if part == "s":
                self.step = step
            else:
                number = ops.arange(shape[dims[part][0]], dtype="int32")
                number = along(number, dims[part][0], indices, dtype)
                self.offset = self.offset + number * step
            sizes = [scatter.scalar(shape[dim], indices, dtype) for dim in dims[part]]
            step = step * math.prod(sizes)

    def flat(self, indices: Tensor) -> Tensor:
        position = scatter.positions(indices, self.axes, backend.widest_int)
        return position * self.step + self.offset


def _whole_shape(input_shape: InputShape | Tensor, batch: Size) -> Shape:
    def size(n: Size) -> Size:
        if ops.is_tensor(n) and not backend.is_concrete(n):
            return n
        return arguments.whole(n, "input_shape", 0, input_shape)

    first, *rest = (input_shape[i] for i in range(len(input_shape)))
    return (batch if first is None else size(first), *map(size, rest))


def _pool(indices: Tensor, input_shape: InputShape | Tensor, *geometry: object) -> Pool:
    rank = spatial_rank(indices.shape, arguments.fixed_rank(pool_size=geometry[0]))
    if not arguments.is_sequence(input_shape) or len(input_shape) != rank + 2:
        raise ValueError(
            f"`input_shape` must be the pool's whole input shape, with {rank + 2} "
            f"axes. Received: input_shape={input_shape!r}"
        )
    return Pool.of(rank, *geometry)


@backend.entry_point
def to_flat_indices(
    indices: Tensor,
    input_shape: InputShape | Tensor,
    pool_size: Ints,
    strides: Ints | None = None,
    padding: Padding = "valid",
    *,
    convention: Convention,
    dilation_rate: Ints = 1,
    data_format: DataFormat | None = None,
) -> Tensor:
    """Our indices as the flat indices of another library.

    `input_shape` is the pool's whole input shape, whose batch size may be None.
    `convention` is "tensorflow", "tensorflow_batch", "torch" or "onnx". The result is
    int64, or int32 on JAX without 64-bit integers.
    """
    tensor = as_tensor(indices)
    geometry = pool_size, strides, padding, dilation_rate, False, data_format
    pool = _pool(tensor, input_shape, *geometry)
    check_index_dtype(indices, pool)
    layout = _Layout(tensor, input_shape, convention, pool)
    if backend.is_concrete(tensor):
        check_index_range(tensor, layout.axes, pool)
    return layout.flat(backend.checked(tensor, layout.checks.pending))


@backend.entry_point
def from_flat_indices(
    indices: Tensor,
    input_shape: InputShape | Tensor,
    pool_size: Ints,
    strides: Ints | None = None,
    padding: Padding = "valid",
    *,
    convention: Convention,
    dilation_rate: Ints = 1,
    data_format: DataFormat | None = None,
) -> Tensor:
    """The reverse of `to_flat_indices`. An index outside its window is an error."""
    flat = as_tensor(indices)
    if not keras.backend.is_int_dtype(dtype_of(flat)):
        raise ValueError(f"`indices` must be integers. Received: {dtype_of(flat)}")
    geometry = pool_size, strides, padding, dilation_rate, False, data_format
    pool = _pool(flat, input_shape, *geometry)
    layout = _Layout(flat, input_shape, convention, pool)
    dtype = backend.widest_int
    flat = cast(backend.checked(flat, layout.checks.pending), dtype)
    rest = (flat - layout.offset) // layout.step
    number: Tensor = 0
    weight, inside = 1, (flat - layout.offset) % layout.step == 0
    for axis in reversed(layout.axes):
        length = scatter.scalar(axis.length, flat, dtype)
        distance = rest % length - scatter.starts(axis, flat, dtype)
        cell = distance // axis.dilation
        inside = (
            inside
            & (cell * axis.dilation == distance)
            & (cell >= 0)
            & (cell < axis.size)
        )
        number = number + cell * weight
        rest, weight = rest // length, weight * axis.size
    inside = inside & (rest == 0)
    if backend.is_concrete(inside) and not ops.all(inside):
        wrong = ops.convert_to_numpy(flat)[~ops.convert_to_numpy(inside)]
        raise ValueError(
            "Each flat index must lie in its own window. Check `convention`, "
            f"`input_shape` and the pool's settings. Received: {wrong.size} outside, "
            f"such as {wrong[0]}, with convention={convention!r}, {pool.describe()}"
        )
    # Compiled code cannot raise, so there it gets an index that names no cell.
    nowhere = 255 if pool.index_dtype == "uint8" else -1
    number = backend.where(inside, number, backend.constant(nowhere, dtype, flat))
    return cast(number, pool.index_dtype)
