"""One separable filter, which decimates or upsamples, and its transpose."""

import functools
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from keras_pooling.backend import backend
from keras_pooling.hints import Size, Tensor
from keras_pooling.jobs import Filters, Line
from keras_pooling.kernels import EXTENDED
from keras_pooling.passes import tables
from keras_pooling.passes.tables import Table
from keras_pooling.passes.tensors import (
    along,
    arrays_for,
    by_kernel,
    cast,
    counting,
    dividend,
    dtype_of,
    shape_of,
)
from keras_pooling.routes import Plan, Route


def filters(plan: Plan, job: Filters, x: Tensor) -> Tensor:
    if plan.route in (Route.TABLE, Route.STACKED, Route.SPARSE):
        return tables.apply(plan, backend.table(_tables, x, job), x)
    kernel = functools.partial(_convolve, plan, job)
    if plan.route in (Route.LINEAR, Route.RESIZE):
        kernel = functools.partial(backend.resize, plan.route, job)
    return cast(by_kernel(plan, job, kernel, cast(x, plan.style.work)), job.dtype)


def _convolve(plan: Plan, job: Filters, x: Tensor) -> Tensor:
    lines, mirrored = job.axes, job.boundary in EXTENDED
    if mirrored:
        own = plan.mirror is Route.MIRROR
        x = backend.mirror(x, lines) if own else _extended(x, lines, job.boundary)
        lines = tuple(
            Line(dim, fir._replace(before=0), fir.before + length + fir.after, outputs)
            for dim, fir, length, outputs in lines
        )
    if plan.route is Route.DEPTHWISE:
        y = backend.depthwise(x, lines, mirrored)
    else:
        y = backend.convolve(x, lines)
    return y * backend.table(_all_gains, y, lines) if job.boundary == "normalize" else y


def _all_gains(y: Tensor, lines: Sequence[Line]) -> Tensor:
    gain: Tensor = 1
    for line in lines:
        gain = gain * along(_gains(line, y), line.dim, y, dtype_of(y))
    return gain


def _gains(line: Line, x: Tensor) -> Tensor:
    """`_gain` of every output. Only those near an end need working out."""
    count = line.outputs
    if arrays_for(line) is np:
        return _gain(line, counting(count, line), x)
    front = backend.least(line.margin * len(line.filter.phases), count)
    back = backend.least(front, count - front)
    first = _gain(line, counting(front, line), x)
    last = _gain(line, counting(back, line) + (count - back), x)
    ones = cast(counting(count - front - back, line) >= 0, dtype_of(first))
    return backend.concatenate([first, ones, last], 0)


def _origin(line: Line, output: Tensor) -> tuple[Tensor, Tensor]:
    """The first input and the phase of these outputs."""
    fir = line.filter
    position = output * fir.step + fir.shift
    return position // len(fir.phases) - fir.before, position % len(fir.phases)


def _entries(
    line: Line, boundary: str, output: Tensor, tap: Tensor, x: Tensor
) -> Tensor:
    """The input that a tap of an output reads, and its weight."""
    xp, fir = arrays_for(line), line.filter
    first, phase = _origin(line, output)
    wanted = first + tap
    weights = _look_up(np.ravel(fir.phases), phase * fir.width + tap, x)
    if boundary == "normalize":
        weights = weights * _gain(line, output, x)
    return bounded(xp, boundary, line.length, wanted, weights)


def bounded(
    xp: ModuleType, boundary: str, length: Size, wanted: Tensor, weights: Tensor = None
) -> tuple[Tensor, Tensor]:
    """The real cells that stand in for the `wanted` ones, and their weights."""
    if boundary == "reflect":
        period = xp.maximum(2 * length - 2, 1)
        position = dividend(xp.abs(wanted), period) % period
        return xp.minimum(position, period - position), weights
    places = xp.clip(wanted, 0, length - 1)
    if boundary == "edge":
        return places, weights
    return places, xp.where(places == wanted, weights, 0)


def _tables(x: Tensor, job: Filters) -> list[Table]:
    make = _transposed_table if job.transposed else _table
    return [make(line, job.boundary, x) for line in job.axes]


def _table(line: Line, boundary: str, x: Tensor) -> Table:
    outputs, taps = counting(line.outputs, line), counting(line.filter.width, line)
    return Table(line.dim, *_entries(line, boundary, outputs, taps[:, None], x))


def _transposed_table(line: Line, boundary: str, x: Tensor) -> Table:
    """For each input, the run of outputs that can read it."""
    xp, fir, cell = arrays_for(line), line.filter, counting(line.length, line)
    lowest = (cell - fir.reach(boundary)[1]) * len(fir.phases) - fir.shift
    first = (xp.maximum(lowest, 0) + fir.step - 1) // fir.step
    wanted = first + counting(fir.readers(boundary), line)[:, None]
    outputs = xp.minimum(wanted, line.outputs - 1)
    # One tap of an output reads the cell, unless the boundary brings others to it.
    taps = [xp.clip(cell - _origin(line, outputs)[0], 0, fir.width - 1)]
    total: Tensor = 0
    for tap in range(fir.width) if boundary in EXTENDED else taps:
        places, weights = _entries(line, boundary, outputs, tap, x)
        total = total + xp.where((places == cell) & (outputs == wanted), weights, 0)
    return Table(line.dim, outputs, total)


def _gain(line: Line, output: Tensor, x: Tensor) -> Tensor:
    """For these outputs, what makes up for the taps that fall outside."""
    xp, fir = arrays_for(line), line.filter
    first, phase = _origin(line, output)
    sums = np.cumsum([(0.0, *taps) for taps in fir.phases], axis=1).ravel()
    row = phase * (fir.width + 1)
    start, end = (row + xp.clip(n - first, 0, fir.width) for n in (0, line.length))
    # A graph works in float32, where a few of many taps would be lost in one sum.
    coarse = sums.astype("float32").astype("float64")
    parts = [coarse, sums - coarse] if fir.width > 64 else [sums]
    inside = sum(_look_up(part, end, x) - _look_up(part, start, x) for part in parts)
    nothing = xp.abs(inside) <= 1e-6 * min(64 / fir.width, 1) ** 2
    whole = _look_up(sums, row + fir.width, x)
    return xp.where(nothing, 1, whole / xp.where(nothing, 1, inside))


def _look_up(table: np.ndarray, index: Tensor, x: Tensor) -> Tensor:
    if isinstance(index, np.ndarray):
        return table[index]
    dtype = "float64" if dtype_of(x) == "float64" else "float32"
    found = backend.take(
        backend.constant(table, dtype, x), backend.reshape(index, (-1,)), 0
    )
    return backend.reshape(found, shape_of(index))


def _extended(x: Tensor, lines: Sequence[Line], boundary: str) -> Tensor:
    for line in reversed(lines):
        fir = line.filter
        ends = (
            counting(fir.before, line) - fir.before,
            line.length + counting(fir.after, line),
        )
        front, back = (
            backend.take(
                x, bounded(arrays_for(line), boundary, line.length, end)[0], line.dim
            )
            for end in ends
        )
        x = backend.concatenate([front, x, back], line.dim)
    return x
