"""The sum or the mean of each window, and the transpose of either."""

import functools
import math
from collections.abc import Callable

from keras import ops

from keras_pooling.backend import backend
from keras_pooling.geometry import Axis, only
from keras_pooling.hints import Tensor
from keras_pooling.jobs import Sums, Windows
from keras_pooling.passes import tables
from keras_pooling.passes.tables import Table
from keras_pooling.passes.tensors import (
    along,
    arrays_for,
    by_kernel,
    cast,
    counting,
    dtype_of,
    fitted,
    shape_of,
    with_sizes,
)
from keras_pooling.passes.unrolled import window_at
from keras_pooling.routes import Plan, Route


def sums(plan: Plan, job: Sums, x: Tensor) -> Tensor:
    x = cast(x, plan.style.work)
    if plan.route in (Route.POOL, Route.PAD):
        averages = _transposed_averages if job.transposed else _averages
        kernel = functools.partial(averages, plan, job)
        return cast(by_kernel(plan, job, kernel, x), job.dtype)
    count = counts(job.axes, job.ends, x) if job.mean else None
    if job.transposed:
        x = x if count is None else x * (1 / count)
        y = tables.apply(plan, [_transposed_table(axis) for axis in job.axes], x)
    else:
        y = tables.apply(plan, [_table(axis) for axis in job.axes], x)
        y = y if count is None else y / count
    return cast(y, job.dtype)


def from_sums(
    total: Callable[[Sums, Tensor], Tensor], job: Sums, x: Tensor, mask: Tensor = None
) -> Tensor:
    """Each window's norm, or else its masked mean, from a function that sums it."""
    dtype, p = job.dtype, job.p
    # Halves would overflow, in the sum if not in the powers.
    job = job._replace(dtype="float64" if dtype == "float64" else "float32", p=None)
    x = cast(x, job.dtype)
    if mask is not None:
        x = backend.where(mask, x, backend.constant(0, job.dtype, x))
    if p is not None:
        powers = backend.square(x) if p == 2 else _power(backend.absolute(x), p)
        return cast(_power(total(job, powers), 1 / p), dtype)
    count = total(job._replace(channels=1), cast(mask, job.dtype))
    if job.ends is not None:
        count = count + (counts(job.axes, job.ends, x) - counts(job.axes, None, x))
    return cast(total(job, x) / (count + cast(count == 0, job.dtype)), dtype)


def in_one_pass(plan: Plan, job: Sums, *tensors: Tensor) -> Tensor:
    return from_sums(functools.partial(sums, plan), job, *tensors)


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent`, with a gradient of zero at zero in place of an infinite one."""
    if exponent >= 1:
        return x if exponent == 1 else x**exponent
    nothing = cast(x == 0, dtype_of(x))
    x = x + nothing
    return (ops.sqrt(x) if exponent == 0.5 else x**exponent) * (1 - nothing)


def counts(axes: tuple[Axis, ...], ends: tuple[int, ...] | None, x: Tensor) -> Tensor:
    """The cells that each window counts, to broadcast against `x`. See `Sums.ends`."""
    total: Tensor = 1
    for i, axis in enumerate(axes):
        if axis.unpadded or (ends is not None and axis.padding == "same"):
            total = total * axis.size
            continue
        xp, start, dilation = arrays_for(axis), _starts(axis), axis.dilation
        room = axis.length + (0 if ends is None else ends[i]) - start
        count = xp.minimum((room + dilation - 1) // dilation, axis.size)
        if ends is None:
            count = count - (xp.maximum(-start, 0) + dilation - 1) // dilation
        total = total * along(count, axis.dim, x, dtype_of(x))
    return total


def _starts(axis: Axis) -> Tensor:
    return axis.position(counting(axis.outputs, axis), 0)


def _table(axis: Axis) -> Table | None:
    if axis.is_identity:
        return None
    xp = arrays_for(axis)
    cells = counting(axis.size, axis)[:, None]
    wanted = _starts(axis) + cells * axis.dilation
    if axis.unpadded:
        return Table(axis.dim, wanted)
    places = xp.clip(wanted, 0, axis.length - 1)
    return Table(axis.dim, places, places == wanted)


def _transposed_table(axis: Axis) -> Table | None:
    if axis.is_identity:
        return None
    steps = counting(axis.overlap, axis)[:, None]
    window, _, found = window_at(axis, steps)
    return Table(axis.dim, window, found)


def _averages(plan: Plan, job: Sums, x: Tensor) -> Tensor:
    axes = _given(plan, job)
    if plan.route is Route.PAD:
        for old, new in zip(job.axes, axes, strict=True):
            x = fitted(x, old.dim, old.length, old.before, new.length)
    for group in plan.groups:
        if axes[group[0]].dilation > 1:
            x = _dilated(axes[group[0]], x)
            continue
        part = only(axes, group, shape_of(x))
        x = backend.average(Windows(part, job.channels, dtype_of(x)), x)
    return _rescaled(plan, job, x)


def _transposed_averages(plan: Plan, job: Sums, g: Tensor) -> Tensor:
    axes, g = _given(plan, job), _rescaled(plan, job, g)
    for group in plan.groups:
        part = only(axes, group, shape_of(g))
        g = backend.average_gradient(Windows(part, job.channels, dtype_of(g)), g)
    if plan.route is Route.PAD:
        for old, new in zip(job.axes, axes, strict=True):
            rest = new.length - old.before
            g = backend.crop(g, old.dim, [old.before], [rest])
            g = fitted(g, old.dim, rest, 0, old.length)
    return g


def _given(plan: Plan, job: Sums) -> tuple[Axis, ...]:
    """The windows as the kernel sees them."""
    return tuple([a.padded if plan.route is Route.PAD else a for a in job.axes])


def _rescaled(plan: Plan, job: Sums, x: Tensor) -> Tensor:
    """The kernel counts the cells that it is given, which the job may not."""
    if job.mean and job.ends is None and plan.route is Route.POOL:
        return x
    factor = counts(_given(plan, job), None, x)
    factor = factor / (counts(job.axes, job.ends, x) if job.mean else 1)
    return x if isinstance(factor, float) and factor == 1 else x * factor


def _dilated(axis: Axis, x: Tensor) -> Tensor:
    """The means along one unpadded axis. In rows of `dilation`, a window is dense."""
    shape, dim, dilation = shape_of(x), axis.dim, axis.dilation
    rows = (axis.length + dilation - 1) // dilation
    outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    x = fitted(x, dim, axis.length, 0, rows * dilation)
    x = backend.reshape(x, (outer, rows, dilation * inner, 1))
    dense = Axis.identity(1, rows)._replace(
        size=axis.size, outputs=rows - axis.size + 1
    )
    plane = dense, Axis.identity(2, dilation * inner)
    x = backend.average(Windows(plane, 1, dtype_of(x)), x)
    x = backend.reshape(x, with_sizes(shape, dim, [dense.outputs * dilation]))
    return backend.take(x, _starts(axis), dim)
