"""Passes that unroll a short loop over cells, which XLA fuses into one pass.

Nothing is ever padded: a padded cell reads the nearest real cell of its window
instead, and takes that cell's number, so it cannot change the result.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_pooling.backend import backend
from keras_pooling.geometry import Axis
from keras_pooling.hints import Size, Tensor
from keras_pooling.jobs import Windows
from keras_pooling.passes.tensors import (
    across,
    along,
    arrays_for,
    cast,
    counting,
    select,
    shape_of,
    stored,
    with_sizes,
)
from keras_pooling.routes import Plan, Style

_NO_CELL = 2**29  # No index is this large, and three of them add up in an int32.


class _Term(NamedTuple):
    """What each output reads along one axis, and what that adds to a cell's number."""

    dim: int
    place: Tensor
    number: Tensor


_Stage = Sequence[Sequence[_Term]]
_Cells = Iterator[tuple[Tensor, Tensor]]


def extreme(plan: Plan, job: Windows, x: Tensor) -> Tensor:
    """The largest or smallest value of each window."""
    style = plan.style
    # The first axis moves the longest runs of memory, so it gets the largest tensor.
    stages = sorted(_stages(plan, job), key=lambda stage: stage[0][0].dim)
    for i, stage in enumerate(stages):
        x = cast(stored(style, x) if i else x, style.work)
        x = cast(_extreme(style, job.largest, x, stage), job.dtype)
    return x


def winners(plan: Plan, job: Windows, x: Tensor) -> Tensor:
    """The number of each window's first best cell, or of its last NaN."""
    style, numbers = plan.style, None
    for stage in _stages(plan, job):
        if numbers is not None:
            x, numbers = stored(style, x), cast(stored(style, numbers), style.counter)
        x = cast(x, style.work)
        cells = _numbered(style, x, numbers, stage)
        if style.best == "reduce":
            best = _extreme(style, job.largest, x, stage)
            winner = _first_unbeaten(cells, job.largest)
        else:
            best, winner = next(cells)
            for cell, number in cells:
                winner = backend.where(_beats(cell, best, job.largest), number, winner)
                best = _best(style, job.largest, best, cell)
        if math.prod([len(terms) for terms in stage]) == 1:
            winner = ops.broadcast_to(winner, ops.shape(best))
        x, numbers = cast(best, job.dtype), cast(winner, job.index_dtype)
    return numbers


def pick(plan: Plan, job: Windows, x: Tensor, indices: Tensor) -> Tensor:
    """The cell of each window that `indices` names."""
    style, y = plan.style, None
    x, indices = _selectable(style, x), cast(indices, style.counter)
    for terms in itertools.product(*_whole(style, job)):
        y = _if_equal(style, indices, _number(style, x, terms), _read(x, terms), y)
    return cast(y, job.dtype)


def place(plan: Plan, job: Windows, values: Tensor, indices: Tensor) -> Tensor:
    """Each value in the cell that its index names, and zeros elsewhere."""
    style, y = plan.style, None
    values = _selectable(style, values)
    stage = [list(_windows(axis, weight)) for axis, weight in _weighted(job)]
    if plan.staggers:
        sizes = [axis.length for axis in job.axes]
        shape = with_sizes(shape_of(values), job.axes[0].dim, sizes)
        stage[-1], values, indices = _staggered(
            job.axes[-1], stage[-1], values, indices
        )
    # Were both spelled alike, XLA would store what unpooling reads of the indices, to
    # share it with the pool's gradient.
    if job.add or not style.fenced:
        indices = cast(indices, style.counter)
    for terms in itertools.product(*stage):
        # The last axis moves the shortest runs of memory, so it goes first.
        found, value = _read(indices, terms[::-1]), _read(values, terms[::-1])
        pair = cast(found, style.counter), _number(style, values, terms)
        if job.add and y is not None:
            y = y + _if_equal(style, *pair, value, None)
        else:
            y = _if_equal(style, *pair, value, y)
    y = cast(y, job.dtype)
    return backend.reshape(backend.fence(y), shape) if plan.staggers else y


def _staggered(
    axis: Axis, terms: Sequence[_Term], values: Tensor, indices: Tensor
) -> tuple[list[_Term], Tensor, Tensor]:
    """The terms of the last axis as slices, and the tensors that they slice.

    XLA cannot vectorize a gather that few channels follow. But each term reads what
    the one before it reads a stride later. So one gather lays the windows out such
    that each term is a run of them, channels and all.
    """
    dim, shape, stride = axis.dim, shape_of(values), axis.stride
    cells = np.arange(stride - axis.overlap * stride, axis.length, dtype="int32")
    windows = np.clip((cells + axis.before) // stride, 0, axis.outputs - 1)
    inner = math.prod(shape[dim + 1 :])
    flat = *shape[:dim], len(cells) * inner
    values, indices = (
        backend.reshape(backend.fence(backend.take(x, windows, dim)), flat)
        for x in (values, indices)
    )
    runs = [
        _Term(dim, slice(at, at + axis.length * inner), np.repeat(term.number, inner))
        for at, term in zip(itertools.count(0, stride * inner), terms)
    ]
    return runs, values, indices


def _selectable(style: Style, x: Tensor) -> Tensor:
    """`x` as `_if_equal` needs it."""
    x = cast(x, style.work)
    return backend.opaque(x) if style.select in ("xor", "shift") else x


def _if_equal(style: Style, a: Tensor, b: Tensor, x: Tensor, other: Tensor) -> Tensor:
    """`x` where the index `a` is the number `b`, and `other` or zero elsewhere."""
    # The sign bit says whether they are equal, in a way that LLVM cannot see through.
    if style.select == "xor":
        sign = (a ^ b) - 1
    elif style.select == "shift":
        sign = ops.left_shift(ops.left_shift(ops.ones_like(a), a), 31 - b)
    else:
        return select(style, a == b, x, other)
    mask = ops.right_shift(sign, 31)
    bits = backend.bitcast(x, "int32") & mask
    if other is not None:
        bits = bits | backend.bitcast(other, "int32") & ~mask
    return backend.bitcast(bits, "float32")


def _beats(cell: Tensor, best: Tensor, largest: bool) -> Tensor:
    """Whether a later cell takes a window: NaN always does, and a tie does not."""
    return (cell > best if largest else cell < best) | (cell != cell)


def _best(style: Style, largest: bool, a: Tensor, b: Tensor) -> Tensor:
    """The larger or the smaller of the two, or NaN if either is."""
    if style.best == "compare":
        return backend.where(_beats(b, a, largest), b, a)
    return backend.maximum(a, b) if largest else backend.minimum(a, b)


def _extreme(style: Style, largest: bool, x: Tensor, stage: _Stage) -> Tensor:
    if style.best != "reduce":
        cells = (_read(x, terms) for terms in itertools.product(*stage))
        return functools.reduce(functools.partial(_best, style, largest), cells)
    for terms in stage:
        if terms[0].place is not None:
            places = ops.stack([term.place for term in terms])
            reduce = functools.partial(backend.best, largest, dims=1)
            x = across(x, terms[0].dim, places, reduce)
    return x


def _numbered(style: Style, x: Tensor, numbers: Tensor, stage: _Stage) -> _Cells:
    """Each cell and its number, which counts on from an earlier stage's `numbers`."""
    for terms in itertools.product(*stage):
        number = _number(style, x, terms)
        yield (
            _read(x, terms),
            number if numbers is None else number + _read(numbers, terms),
        )


def _first_unbeaten(cells: _Cells, largest: bool) -> Tensor:
    """The winner, from comparing every pair of cells. It finds no NaN.

    An int8 file can round a cell and the window's best apart, so none need equal it.
    """
    *others, (last, winner) = cells
    later = [last]
    for cell, number in reversed(others):
        beats = [other > cell if largest else other < cell for other in later]
        winner = backend.where(functools.reduce(operator.or_, beats), winner, number)
        later.append(cell)
    return winner


def _read(x: Tensor, terms: Sequence[_Term]) -> Tensor:
    """`x` at a slice, at a vector of positions or everywhere, along each axis."""
    slices = {term.dim: term.place for term in terms if isinstance(term.place, slice)}
    if slices:
        x = x[tuple([slices.get(dim, slice(None)) for dim in range(max(slices) + 1)])]
    for term in terms:
        if term.place is not None and term.dim not in slices:
            x = backend.take(x, term.place, term.dim)
    return x


def _number(style: Style, x: Tensor, terms: Sequence[_Term]) -> Tensor:
    fixed = sum(term.number for term in terms if isinstance(term.number, int))
    number = backend.constant(fixed, style.counter, x)
    for term in terms:
        if not isinstance(term.number, int):
            number = number + along(term.number, term.dim, x, style.counter)
    return number


def _weighted(job: Windows) -> list[tuple[Axis, int]]:
    """Each axis, with what one step along it adds to a cell's row-major number."""
    sizes = [axis.size for axis in job.axes]
    return [(axis, math.prod(sizes[i + 1 :])) for i, axis in enumerate(job.axes)]


def _whole(style: Style, job: Windows) -> _Stage:
    return [_cells(style, a, weight, range(a.size)) for a, weight in _weighted(job)]


def _cells(style: Style, axis: Axis, weight: int, cells: Sequence[int]) -> list[_Term]:
    """Where the given cells of each window are."""
    if axis.is_identity:
        return [_Term(axis.dim, None, 0)]
    dim, _, stride, dilation, before, length, windows, _ = axis
    xp, terms = arrays_for(axis), []
    starts = counting(windows, axis) * stride - before
    for cell in cells:
        first: Size = cell * dilation - before
        wanted, number = starts + cell * dilation, cell * weight
        if not axis.unpadded and not (
            axis.static and 0 <= first < length - (windows - 1) * stride
        ):
            moved = xp.clip(wanted, 0, length - 1) - wanted
            if dilation > 1:  # Move by whole cells of the window.
                moved = xp.sign(moved) * ((xp.abs(moved) + dilation - 1) // dilation)
            wanted = xp.clip(wanted + moved * dilation, 0, length - 1)
            number = (cell + moved) * weight
        elif style.slices:
            wanted = slice(first, first + (windows - 1) * stride + 1, stride)
        terms.append(_Term(dim, wanted, number))
    return terms


def _windows(axis: Axis, weight: int) -> Iterator[_Term]:
    """The windows that each cell lies in, earliest first, and its number in them."""
    if axis.is_identity:
        yield _Term(axis.dim, None, 0)
        return
    xp = arrays_for(axis)
    for step in reversed(range(axis.overlap)):
        window, cell, found = window_at(axis, step)
        yield _Term(axis.dim, window, xp.where(found, cell * weight, _NO_CELL))


def window_at(axis: Axis, step: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each cell: a window, the cell's place in it, and whether it lies there.

    `step` counts back from the latest such window, up to the axis's overlap.
    """
    _, size, stride, dilation, before, length, windows, _ = axis
    xp = arrays_for(axis)
    position = counting(length, axis) + before
    # Solve `window * stride + cell * dilation == position` for the lowest cell.
    period, common = axis.period, stride // axis.period
    cell = step * period
    if period > 1:
        inverse = pow(dilation // common, -1, period)
        cell = cell + position // common % period * inverse % period
    start = position - cell * dilation
    window = xp.minimum(xp.maximum(start, 0) // stride, windows - 1)
    return window, cell, (cell < size) & (window * stride == start)


def _stages(plan: Plan, job: Windows) -> list[_Stage]:
    """The passes that reduce each window.

    In stages, the last axis goes first, to keep ties in row-major order.
    """
    if not plan.joins or all(axis.is_identity for axis in job.axes):
        return [_whole(plan.style, job)]
    stages: list[_Stage] = []
    for (axis, weight), joins in zip(
        _weighted(job)[::-1], plan.joins[::-1], strict=True
    ):
        source, grid = axis, 1
        for i, starts in enumerate(() if axis.is_identity else joins):
            # Work out only the runs that later stages read: one in every `step` cells.
            later = [at * axis.dilation for join in joins[i + 1 :] for at in join]
            step = math.gcd(axis.stride, *later)
            reach = sum(join[-1] for join in joins[i + 1 :]) * axis.dilation
            runs = ((axis.outputs - 1) * axis.stride + reach) // step + 1
            source = source._replace(stride=step // grid, outputs=runs)
            if i == 0:
                size = starts[-1] + 1
                terms = _cells(plan.style, source._replace(size=size), weight, starts)
            else:
                offsets = [at * axis.dilation // grid for at in starts]
                source = source._replace(size=offsets[-1] + 1)
                places = _cells(plan.style, source, 0, offsets)
                terms = [
                    term._replace(number=at * weight)
                    for term, at in zip(places, starts, strict=True)
                ]
            stages.append([terms])
            source, grid = Axis.identity(axis.dim, runs), step
    return stages
