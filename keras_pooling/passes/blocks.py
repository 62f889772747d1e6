"""Upsampling that only moves values, and its transpose."""

import math

from keras_pooling.backend import backend
from keras_pooling.geometry import Axis
from keras_pooling.hints import Size, Tensor
from keras_pooling.jobs import Blocks, Stretch
from keras_pooling.passes import tables
from keras_pooling.passes.tables import Table
from keras_pooling.passes.tensors import (
    arrays_for,
    cast,
    counting,
    fitted,
    folded,
    shape_of,
    with_sizes,
)
from keras_pooling.plan import longest_block
from keras_pooling.routes import Plan, Route


def blocks(plan: Plan, job: Blocks, x: Tensor) -> Tensor:
    """Spreads each value over a block of `stride` cells, or sums each block."""
    if plan.route is Route.FOLD:
        x = cast(x, plan.style.work)
        for axis in job.axes:
            x = _sums(job, axis, x)
        return cast(x, job.dtype)
    if plan.route in (Route.TABLE, Route.STACKED):
        make = _transposed_table if job.transposed else _table
        return tables.apply(plan, [make(job, axis) for axis in job.axes], x)
    if plan.route is Route.NEAREST and any(axis.stride > 1 for axis in job.axes):
        lines = [Stretch(a.dim, a.outputs, a.length, (1, a.stride)) for a in job.axes]
        x = backend.nearest(x, lines, "centers")
    for group in plan.groups:
        axes = [job.axes[i] for i in sorted(group)]
        x = _copies(axes[0], x) if job.repeat else _nails(axes, x)
    for axis in () if job.whole else job.axes:  # Only the end of each axis is left.
        covered = axis.outputs * axis.stride
        if job.repeat and covered < axis.length:
            edge = axis._replace(stride=1, outputs=covered)
            x = backend.take(x, _blocks_of(edge), axis.dim)
        else:
            x = fitted(x, axis.dim, covered, 0, axis.length)
    return x


def _before(axis: Axis) -> Size:
    """A block starts where its window does, but never wholly in the padding."""
    return backend.least(axis.before, axis.stride - 1) if axis.stride > 1 else 0


def _blocks_of(axis: Axis) -> Tensor:
    """The block that each cell takes its value from."""
    xp = arrays_for(axis)
    position = counting(axis.length, axis)
    return xp.minimum((position + _before(axis)) // axis.stride, axis.outputs - 1)


def _keeps(axis: Axis) -> bool:
    return axis.stride == 1 and axis.static and axis.length == axis.outputs


def _table(job: Blocks, axis: Axis) -> Table | None:
    if _keeps(axis):
        return None
    xp, block = arrays_for(axis), _blocks_of(axis)[None]
    if job.repeat:
        return Table(axis.dim, block)
    start = xp.maximum(block * axis.stride - _before(axis), 0)
    return Table(axis.dim, block, counting(axis.length, axis) == start)


def _transposed_table(job: Blocks, axis: Axis) -> Table | None:
    if _keeps(axis):
        return None
    xp = arrays_for(axis)
    block = counting(axis.outputs, axis)
    start, end = block * axis.stride - _before(axis), axis.length
    if job.repeat:
        end = xp.where(
            block == axis.outputs - 1, end, xp.minimum(start + axis.stride, end)
        )
    terms = longest_block(axis) if job.repeat else 1
    cells = xp.maximum(start, 0) + counting(terms, axis)[:, None]
    return Table(axis.dim, xp.minimum(cells, axis.length - 1), cells < end)


def _copies(axis: Axis, x: Tensor) -> Tensor:
    """Each cell `stride` times, along one axis."""
    shape, end = shape_of(x), axis.dim + 1
    x = backend.reshape(x, (*shape[:end], math.prod(shape[end:])))
    sizes = with_sizes(shape, axis.dim, [shape[axis.dim] * axis.stride])
    return backend.reshape(backend.concatenate([x] * axis.stride, end), sizes)


def _nails(axes: list[Axis], x: Tensor) -> Tensor:
    """Zeros after each cell, along one axis or two neighbouring ones."""
    shape, first, last = shape_of(x), axes[0].dim, axes[-1].dim
    # Five axes at most, which is all that LiteRT pads.
    parts, pads = [math.prod(shape[: first + 1]), 1], [(0, 0), (0, axes[0].stride - 1)]
    for axis in axes[1:]:
        parts += [shape[axis.dim], 1]
        pads += [(0, 0), (0, axis.stride - 1)]
    x = backend.reshape(x, (*parts, math.prod(shape[last + 1 :])))
    sizes = [shape[axis.dim] * axis.stride for axis in axes]
    return backend.reshape(
        backend.pad(x, [*pads, (0, 0)]), with_sizes(shape, first, sizes)
    )


def _sums(job: Blocks, axis: Axis, g: Tensor) -> Tensor:
    """The sum of each block along one axis."""
    if _keeps(axis):
        return g
    if job.whole:
        return folded(g, [axis], backend.total)
    # The last block can have any length, so it is summed alone.
    dim, length, others = axis.dim, axis.length, axis._replace(outputs=axis.outputs - 1)
    covered = others.outputs * axis.stride
    before = backend.least(_before(axis), covered)
    start = backend.least(covered - before, length)
    last = backend.total(
        backend.crop(g, dim, [start], [length - start]), dim, keepdims=True
    )
    g = folded(fitted(g, dim, length, before, covered), [others], backend.total)
    return backend.concatenate([g, last], dim)
