"""Picking and placing through flat positions, at a cost that ignores the window size.

It serves windows that are too large to unroll, and backends that fuse nothing.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import MAX_CELLS, Axis, Shape, known
from keras_pooling.ops.tensors import (
    along,
    arrays_for,
    cast,
    dtype_of,
    or_zero,
    shape_of,
    widen,
)


def _windows(axis: Axis, x: Tensor, dtype: str) -> Tensor:
    window = arrays_for(axis.windows).arange(axis.windows, dtype="int32")
    return along(window, axis.dim, x, dtype)


def starts(axis: Axis, x: Tensor, dtype: str) -> Tensor:
    """The position of each window's first cell, to broadcast against `x`."""
    return _windows(axis, x, dtype) * axis.stride - scalar(axis.before, x, dtype)


def scalar(size: Any, near: Tensor, dtype: str) -> Any:
    """A size in a form that can meet a tensor of `dtype`."""
    return size if known(size) else backend.constant(size, dtype, near)


def positions(indices: Tensor, axes: Sequence[Axis], dtype: str) -> Tensor:
    """The row-major position, among the spatial cells, that each index names."""
    origins: Tensor = 0
    offsets = backend.constant([0], dtype, indices)
    for axis in axes:
        length = scalar(axis.length, indices, dtype)
        cells = arrays_for(axis.size).arange(axis.size, dtype="int32")
        steps = backend.constant(cells, dtype, indices) * axis.dilation
        origins = origins * length + starts(axis, indices, dtype)
        offsets = backend.reshape(offsets[:, None] * length + steps, (-1,))
    found = backend.take(offsets, backend.reshape(widen(indices), (-1,)), 0)
    return backend.reshape(found, shape_of(indices)) + origins


def all_real(indices: Any, axes: Sequence[Axis]) -> bool:
    """True if no index names padding. It reads only the windows at the edges."""
    for i, axis in enumerate(axes):
        front = min(-(-axis.before // axis.stride), axis.windows)
        back = max(axis.windows + -axis.after // axis.stride, 0)
        for start, stop in ((0, front), (back, axis.windows)):
            if start < stop:
                edge = indices[(slice(None),) * axis.dim + (slice(start, stop),)]
                edge = np.moveaxis(ops.convert_to_numpy(edge).astype(int), axis.dim, -1)
                if not _lands(edge, np.arange(start, stop), axes, i).all():
                    return False
    return True


def _lands(number: Any, window: Any, axes: Sequence[Axis], i: int) -> Any:
    """Whether that cell of that window is real, as far as axis `i` goes."""
    cell = number // math.prod([axis.size for axis in axes[i + 1 :]]) % axes[i].size
    position = axes[i].position(window, cell)
    return (position >= 0) & (position < axes[i].length)


def pick(x: Tensor, indices: Tensor, axes: Sequence[Axis], trusted: bool) -> Tensor:
    """As `windows.pick`. Unless `trusted`, an index may name no real cell."""
    targets, real = _targets(indices, axes, trusted)
    picked = backend.gather(_merged(widen(x), axes), targets)
    picked = picked if real is None else or_zero(real, picked)
    return cast(backend.reshape(picked, shape_of(indices)), dtype_of(x))


def place(
    values: Tensor, indices: Tensor, axes: Sequence[Axis], add: bool, trusted: bool
) -> Tensor:
    """As `windows.place`. Unless `trusted`, an index may name no real cell."""
    x = _merged(widen(values), axes)
    cells = math.prod([axis.length for axis in axes])
    targets, kept = _targets(indices, axes, trusted)
    if not add and any(axis.overlap > 1 for axis in axes):
        # Of the windows that meet in a cell, the latest has the lowest index there.
        # Floats hold every index exactly, and tf2onnx scatters no other maximum.
        rank = MAX_CELLS - cast(_merged(indices, axes), "float32")
        rank = rank if kept is None else or_zero(kept, rank)
        top = backend.gather(backend.scatter(rank, targets, cells, "max"), targets)
        kept = (top == rank) & (rank > 0)
    y = backend.scatter(x if kept is None else or_zero(kept, x), targets, cells, "sum")
    shape = _with_sizes(shape_of(values), axes, [axis.length for axis in axes])
    return cast(backend.reshape(y, shape), dtype_of(values))


def _targets(
    indices: Tensor, axes: Sequence[Axis], trusted: bool
) -> tuple[Tensor, Tensor]:
    """Positions that are safe to use, and which of them are real (None for all)."""
    dtype = backend.index_dtype(*[axis.length for axis in axes])
    if trusted:
        return _merged(positions(indices, axes, dtype), axes), None
    number = widen(indices)
    real = (number >= 0) & (number < math.prod([axis.size for axis in axes]))
    for i, axis in enumerate(axes):
        if not axis.unpadded:
            real = real & _lands(number, _windows(axis, number, "int32"), axes, i)
    targets = or_zero(real, positions(or_zero(real, number), axes, dtype))
    return _merged(targets, axes), _merged(real, axes)


def _with_sizes(shape: Shape, axes: Sequence[Axis], sizes: Sequence[Any]) -> Shape:
    return (*shape[: axes[0].dim], *sizes, *shape[axes[-1].dim + 1 :])


def _merged(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """`x` with three axes: those before the spatial ones, these, and those after."""
    shape, first, end = shape_of(x), axes[0].dim, axes[-1].dim + 1
    parts = shape[:first], shape[first:end], shape[end:]
    return backend.reshape(x, [math.prod(part) for part in parts])
