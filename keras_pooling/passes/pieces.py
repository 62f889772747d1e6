"""Runs a pass over a long axis piece by piece.

Along a long signal with few channels, each vector of positions takes as much room as
the values. A piece is the same job, shortened by whole periods so that its padding
and phases stay. What its false ends spoil lies in a margin, which is cropped.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from keras_pooling.backend import Linear, Step, backend
from keras_pooling.geometry import Axis
from keras_pooling.hints import Size, Tensor
from keras_pooling.jobs import (
    Blocks,
    Filters,
    Job,
    Line,
    Resizing,
    Shuffle,
    Sums,
    Windows,
    with_axes,
)
from keras_pooling.passes.tensors import shape_of
from keras_pooling.plan import MIN_PIECES, PIECE
from keras_pooling.routes import Plan, Planner
from keras_pooling.shapes import known


def count_pieces(plan: Plan, total: Size, each: Size) -> Size:
    """How many pieces of at least `each` to cut. Too few are not worth the copies."""
    if plan.pieces == 1:
        return 1
    count = backend.least(total // each, plan.pieces)
    return 1 + (count - 1) * backend.least(count // MIN_PIECES, 1)


@dataclass(frozen=True)
class _InPieces:
    function: Callable[..., Tensor]
    dtype: str | None

    def __call__(
        self,
        plan: Plan,
        job: Windows | Blocks | Filters | Sums | Shuffle,
        *tensors: Tensor,
    ) -> Tensor:
        if plan.pieces == 1:
            return self.function(plan, job, *tensors)
        axes: Sequence[Axis | Line] = job.axes
        axis = max(axes, key=lambda a: a.length if known(a.length) else 0)
        dim, (along, across) = axis.dim, axis.repeats
        periods = backend.least(axis.length // along, axis.outputs // across)
        spare = axis.length // along + axis.outputs // across - 2 * periods
        margin = axis.margin + spare
        count = count_pieces(plan, periods, PIECE // max(along, across) + 8 * margin)
        if known(count) and count == 1:
            return self.function(plan, job, *tensors)
        # A graph that finds one piece has no margins.
        several = backend.least(count - 1, 1)
        margin, middle = margin * several, (periods - 2 * margin) * several
        step = middle // count
        count = (middle + 1 - several) // (step + 1 - several)
        cut = (count - 1) * step
        short = axis._replace(
            length=axis.length - cut * along, outputs=axis.outputs - cut * across
        )
        own = with_axes(job, [short if a is axis else a for a in job.axes])
        if isinstance(own, Windows):  # Past a false end, an index names padding.
            own = own._replace(trusted=False)

        function = backend.piece(plan, functools.partial(self.function, plan, own))

        def rate(size: Size, length: Size) -> Size:
            """The cells in a period, on the side of the job that has this size."""
            return along + (across - along) * backend.least(abs(size - length), 1)

        def part(x: Tensor, i: Tensor) -> Tensor:
            size = shape_of(x)[dim]
            cells = step * rate(size, axis.length)
            return backend.crop(x, dim, [i * cells], [size - (count - 1) * cells])

        def piece(i: Tensor) -> Tensor:
            return function(*[part(x, i) for x in tensors])

        parts = backend.stack_calls(piece, count, self.dtype or job.dtype)
        cells = rate(shape_of(parts)[dim + 1], short.length)
        return joined(parts, dim, margin * cells, step * cells)


def joined(parts: Tensor, dim: int, margin: Size, step: Size) -> Tensor:
    """The first piece's start, `step` cells of each piece, and the last one's end."""
    count, *shape = shape_of(parts)
    outer, size, inner = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
    parts = backend.reshape(parts, (count, outer, size, inner))

    def cells(first: Size, pieces: Size, start: Size, length: Size) -> Tensor:
        x = backend.crop(parts, 0, [first, 0, start], [pieces, outer, length])
        return backend.reshape(backend.swap(x, 0, 1), (outer, pieces * length, inner))

    end = margin + step
    runs = (0, 1, 0, margin), (0, count, margin, step), (count - 1, 1, end, size - end)
    y = backend.concatenate([cells(*run) for run in runs], 1)
    shape[dim] = size + (count - 1) * step
    return backend.reshape(y, shape)


def step_of(
    function: Callable[..., Tensor],
    planner: Planner,
    job: Job,
    dtype: str | None = None,
) -> Step:
    """The step for a pass in which each output depends only on the cells near it.

    `dtype` is that of its result, if not the job's.
    """
    return Step(_InPieces(function, dtype), planner, job)


def linear_map(
    function: Callable[..., Tensor],
    planner: Planner,
    job: Blocks | Filters | Sums | Resizing | Shuffle,
    x: Tensor,
    make: Callable[..., Step] = step_of,
) -> Tensor:
    """Applies a pass that gives its own transpose if the job is `transposed`."""
    jobs = job, job._replace(transposed=not job.transposed)
    return backend.apply(Linear(*[make(function, planner, job) for job in jobs]), x)
