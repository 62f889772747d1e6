"""Picking and placing through flat positions, at a cost that ignores the window size.

It serves windows that are too large to unroll, and backends that fuse nothing.
"""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_pooling.backend import backend
from keras_pooling.geometry import MAX_CELLS, Axis
from keras_pooling.hints import Size, Tensor
from keras_pooling.jobs import Windows
from keras_pooling.passes.tensors import (
    along,
    cast,
    counting,
    merged,
    select,
    shape_of,
    with_sizes,
)
from keras_pooling.routes import Plan, Style
from keras_pooling.shapes import known


def _windows(axis: Axis, x: Tensor, dtype: str) -> Tensor:
    window = counting(axis.outputs)
    return along(window, axis.dim, x, dtype)


def starts(axis: Axis, x: Tensor, dtype: str) -> Tensor:
    """The position of each window's first cell, to broadcast against `x`."""
    return _windows(axis, x, dtype) * axis.stride - scalar(axis.before, x, dtype)


def scalar(size: Size, near: Tensor, dtype: str) -> Size:
    """A size in a form that can meet a tensor of `dtype`."""
    return size if known(size) else backend.constant(size, dtype, near)


def positions(indices: Tensor, axes: Sequence[Axis], dtype: str) -> Tensor:
    """The row-major position, among the spatial cells, that each index names."""
    origins, offsets = backend.table(_parts, indices, tuple(axes), dtype)
    found = backend.take(offsets, backend.reshape(cast(indices, dtype), (-1,)), 0)
    return backend.reshape(found, shape_of(indices)) + origins


def _parts(near: Tensor, axes: Sequence[Axis], dtype: str) -> tuple[Tensor, Tensor]:
    """The position of each window's first cell, and each cell's distance from that."""
    origins: Tensor = 0
    offsets = backend.constant([0], dtype, near)
    for axis in axes:
        length = scalar(axis.length, near, dtype)
        steps = backend.constant(counting(axis.size), dtype, near) * axis.dilation
        origins = origins * length + starts(axis, near, dtype)
        offsets = backend.reshape(offsets[:, None] * length + steps, (-1,))
    return origins, offsets


def all_real(indices: Tensor, axes: Sequence[Axis]) -> bool:
    """True if no index names padding. It reads only the windows at the edges."""
    for i, axis in enumerate(axes):
        front = min(-(-axis.before // axis.stride), axis.outputs)
        back = max(axis.outputs + -axis.after // axis.stride, 0)
        for start, stop in ((0, front), (back, axis.outputs)):
            if start < stop:
                edge = indices[(slice(None),) * axis.dim + (slice(start, stop),)]
                edge = np.moveaxis(ops.convert_to_numpy(edge).astype(int), axis.dim, -1)
                if not _lands(edge, np.arange(start, stop), axes, i).all():
                    return False
    return True


def _lands(number: Tensor, window: Tensor, axes: Sequence[Axis], i: int) -> Tensor:
    """Whether that cell of that window is real, as far as axis `i` goes."""
    cell = number // math.prod([axis.size for axis in axes[i + 1 :]]) % axes[i].size
    position = axes[i].position(window, cell)
    return (position >= 0) & (position < axes[i].length)


def pick(plan: Plan, job: Windows, x: Tensor, indices: Tensor) -> Tensor:
    """The cell of each window that `indices` names."""
    targets, real = _targets(plan.style, job, indices)
    picked = backend.gather(merged(cast(x, plan.style.work), job.axes), targets)
    picked = picked if real is None else select(plan.style, real, picked)
    return cast(backend.reshape(picked, shape_of(indices)), job.dtype)


def place(plan: Plan, job: Windows, values: Tensor, indices: Tensor) -> Tensor:
    """Each value in the cell that its index names, and zeros elsewhere."""
    style, lengths = plan.style, [axis.length for axis in job.axes]
    x, cells = merged(cast(values, style.work), job.axes), math.prod(lengths)
    targets, kept = _targets(style, job, indices)
    if not job.add and job.overlap > 1:
        # Of the windows that meet in a cell, the latest has the lowest index there.
        rank = MAX_CELLS - merged(cast(indices, style.counter), job.axes)
        rank = rank if kept is None else select(style, kept, rank)
        top = backend.gather(backend.scatter(rank, targets, cells, "max"), targets)
        kept = (top == rank) & (rank > 0)
    x = x if kept is None else select(style, kept, x)
    y = backend.scatter(x, targets, cells, "sum")
    shape = with_sizes(shape_of(values), job.axes[0].dim, lengths)
    return cast(backend.reshape(y, shape), job.dtype)


def _targets(style: Style, job: Windows, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Positions that are safe to use, and which of them are real (None for all)."""
    axes = job.axes
    dtype = backend.position_dtype(*[axis.length for axis in axes])
    if job.trusted:
        return merged(positions(indices, axes, dtype), job.axes), None
    number = cast(indices, style.counter)
    real = (number >= 0) & (number < job.cells)
    for i, axis in enumerate(axes):
        if not axis.unpadded:
            sizes = {
                name: scalar(getattr(axis, name), number, style.counter)
                for name in ("before", "length")
            }
            fitted = [*axes[:i], axis._replace(**sizes), *axes[i + 1 :]]
            real = real & _lands(
                number, _windows(axis, number, style.counter), fitted, i
            )
    targets = select(style, real, positions(select(style, real, number), axes, dtype))
    return merged(targets, job.axes), merged(real, job.axes)
