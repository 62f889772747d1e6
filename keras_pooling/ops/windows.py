"""The four passes that pooling, unpooling and their gradients are made of.

Each unrolls a short loop over the cells of a window, which XLA fuses into one pass
over memory. Nothing is ever padded: a padded cell reads the nearest real cell of its
window instead, and takes that cell's number, so it cannot change the result.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from keras import ops

from keras_pooling.backend import Tensor, backend, beats
from keras_pooling.geometry import Axis, Size
from keras_pooling.ops.tensors import (
    along,
    arrays_for,
    cast,
    dtype_of,
    many_channels,
    or_zero,
    read,
    widen,
)

_UNROLL = 27  # The most terms in one pass. Compile time grows with it.
_RADIX = 4  # How many times longer each stage makes a large window.
_NO_CELL = -(2**29)


class _Term(NamedTuple):
    """What each output reads along one axis, and what that adds to a cell's number."""

    dim: int
    place: Any
    number: Any


_Stage = Sequence[Sequence[_Term]]


def is_small(axes: Sequence[Axis]) -> bool:
    """Whether one pass can read a whole window, as `pick` must."""
    return math.prod([axis.size for axis in axes]) <= _UNROLL


def overlap(axes: Sequence[Axis]) -> int:
    """The most windows that share a cell, which is the number of terms in `place`."""
    return math.prod([axis.overlap for axis in axes])


def overlap_limit(x: Tensor, axes: Sequence[Axis]) -> int:
    """The most overlap at which `place` is faster than a scatter."""
    if not backend.fuses:
        return 0
    return 16 if many_channels(x, axes[0].dim) else 8


def extreme(x: Tensor, axes: Sequence[Axis], largest: bool) -> Tensor:
    """The largest or smallest value of each window."""
    best = functools.partial(backend.best, largest=largest)

    def reduce(x: Tensor, stage: _Stage) -> Tensor:
        cells = (_read(x, terms) for terms in itertools.product(*stage))
        return cast(functools.reduce(best, cells), dtype_of(x))

    for stage in _stages(axes):
        x = backend.one_pass(functools.partial(reduce, x, stage))
    return x


def winners(x: Tensor, axes: Sequence[Axis], largest: bool, dtype: str) -> Tensor:
    """The number of each window's first best cell, or of its last NaN."""

    def reduce(x: Tensor, numbers: Tensor, stage: _Stage) -> tuple[Tensor, Tensor]:
        best = winner = None
        for terms in itertools.product(*stage):
            cell, number = _read(x, terms), _number(x, terms)
            if numbers is not None:
                number = number + _read(numbers, terms)
            if best is None:
                best, winner = cell, number
                continue
            wins = beats(cell, best, largest)
            best = backend.where(wins, cell, best)
            winner = backend.where(wins, number, winner)
        if math.prod([len(terms) for terms in stage]) == 1:
            winner = ops.broadcast_to(winner, ops.shape(best))
        return cast(best, dtype_of(x)), cast(winner, dtype)

    *stages, last = _stages(axes)
    numbers = None
    for stage in stages:
        x, numbers = backend.one_pass(functools.partial(reduce, x, numbers, stage))
    return backend.one_pass(lambda: reduce(x, numbers, last)[1])


def pick(x: Tensor, indices: Tensor, axes: Sequence[Axis]) -> Tensor:
    """The cell of each window that `indices` names."""
    stage = [_cells(axis, weight, range(axis.size)) for axis, weight in _weighted(axes)]
    return _choose(x, stage, lambda terms: read(indices, []), add=False)


def place(values: Tensor, indices: Tensor, axes: Sequence[Axis], add: bool) -> Tensor:
    """Each value in the cell that its index names, and zeros elsewhere.

    Values that meet in a cell are added up, or else the later window's stays.
    """
    stage = [list(_windows(axis, weight)) for axis, weight in _weighted(axes)]
    if add:  # Or XLA would store what it reads of `indices`, to share with unpooling.
        return _choose(values, stage, lambda terms: _read(widen(indices), terms), add)
    return _choose(values, stage, lambda terms: _read(indices, terms), add)


def _choose(x: Tensor, stage: _Stage, indices: Any, add: bool) -> Tensor:
    """The terms whose number is in `indices(terms)`: their sum, or the last one."""

    def choose() -> Tensor:
        parts: list[Tensor] = []
        for terms in itertools.product(*stage):
            hit, value = indices(terms) == _number(x, terms), _read(x, terms)
            if add or not parts:
                parts.append(or_zero(hit, value))
            else:
                parts[0] = backend.where(hit, value, parts[0])
        return cast(backend.total(parts), dtype_of(x))

    return backend.one_pass(choose)


def _read(x: Tensor, terms: Sequence[_Term]) -> Tensor:
    return read(x, [(term.dim, term.place) for term in terms])


def _number(x: Tensor, terms: Sequence[_Term]) -> Tensor:
    fixed = sum(term.number for term in terms if isinstance(term.number, int))
    number = backend.constant(fixed, "int32", x)
    for term in terms:
        if not isinstance(term.number, int):
            number = number + along(term.number, term.dim, x, "int32")
    return number


def _weighted(axes: Sequence[Axis]) -> list[tuple[Axis, int]]:
    """Each axis, with what one step along it adds to a cell's row-major number."""
    sizes = [axis.size for axis in axes]
    return [(axis, math.prod(sizes[i + 1 :])) for i, axis in enumerate(axes)]


def _cells(axis: Axis, weight: int, cells: Sequence[int]) -> list[_Term]:
    """Where the given cells of each window are."""
    dim, _, stride, dilation, before, length, windows, valid = axis
    xp = arrays_for(before, length, windows)
    terms = []
    for cell in cells:
        first: Size = cell * dilation - before
        last = first + (windows - 1) * stride
        if valid or (axis.static and first >= 0 and last < length):
            terms.append(_Term(dim, slice(first, last + 1, stride), cell * weight))
            continue
        wanted = xp.arange(windows, dtype="int32") * stride + first
        real = xp.clip(wanted, 0, length - 1)
        moved = real - wanted
        if dilation > 1:  # Move by whole cells of the window.
            moved = xp.sign(moved) * ((xp.abs(moved) + dilation - 1) // dilation)
            real = xp.clip(wanted + moved * dilation, 0, length - 1)
        terms.append(_Term(dim, real, (cell + moved) * weight))
    return terms


def _windows(axis: Axis, weight: int) -> Iterator[_Term]:
    """The windows that each cell lies in, earliest first, and its number in them."""
    dim, size, stride, dilation, before, length, windows, _ = axis
    xp = arrays_for(before, length, windows)
    position = xp.arange(length, dtype="int32") + before
    # Solve `window * stride + cell * dilation == position` for the lowest cell.
    period, common = axis.period, stride // axis.period
    lowest = 0
    if period > 1:
        inverse = pow(dilation // common, -1, period)
        lowest = position // common % period * inverse % period
    for step in reversed(range(axis.overlap)):
        cell = lowest + step * period
        start = position - cell * dilation
        window = xp.minimum(xp.maximum(start, 0) // stride, windows - 1)
        found = (cell < size) & (window * stride == start)
        yield _Term(dim, window, xp.where(found, cell * weight, _NO_CELL))


def _stages(axes: Sequence[Axis]) -> list[_Stage]:
    """The passes that reduce each window: one if it is small.

    A large window goes axis by axis, the last first to keep ties in row-major order.
    Along an axis, each stage joins the runs of the one before into longer runs, so
    the work per cell grows with the logarithm of the window.
    """
    if is_small(axes) and overlap(axes) <= 9:
        return [[_cells(a, weight, range(a.size)) for a, weight in _weighted(axes)]]
    stages: list[_Stage] = []
    for axis, weight in reversed(_weighted(axes)):
        joins: list[list[int]] = []  # For each stage, where its runs start.
        run = 1
        while run < axis.size or not joins:
            joined = axis.size if axis.size <= run * (_RADIX + 2) else run * _RADIX
            joins.append([min(at, joined - run) for at in range(0, joined, run)])
            run = joined
        source, grid = axis, 1
        for i, starts in enumerate(joins):
            # Work out only the runs that later stages read: one in every `step` cells.
            later = [at * axis.dilation for join in joins[i + 1 :] for at in join]
            step = math.gcd(axis.stride, *later)
            reach = sum(join[-1] for join in joins[i + 1 :]) * axis.dilation
            runs = ((axis.windows - 1) * axis.stride + reach) // step + 1
            source = source._replace(stride=step // grid, windows=runs)
            if i == 0:
                terms = _cells(source, weight, starts)
            else:
                places = _cells(
                    source, 0, [at * axis.dilation // grid for at in starts]
                )
                terms = [
                    term._replace(number=at * weight)
                    for term, at in zip(places, starts, strict=True)
                ]
            stages.append([terms])
            source, grid = Axis(axis.dim, 1, 1, 1, 0, runs, runs, valid=True), step
    return stages
