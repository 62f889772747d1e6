"""Resizing to any size, as a table for each axis, and its transpose.

Positions are fractions of whole numbers, because float32 would misplace them on a
long axis.
"""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np
from keras import ops

from keras_pooling import kernels
from keras_pooling.backend import backend
from keras_pooling.hints import Size, Tensor
from keras_pooling.jobs import Resizing, Stretch
from keras_pooling.passes import tables
from keras_pooling.passes.filters import bounded
from keras_pooling.passes.pieces import count_pieces, joined
from keras_pooling.passes.tables import Table
from keras_pooling.passes.tensors import (
    arrays_for,
    by_kernel,
    cast,
    dividend,
    shape_of,
    stored,
)
from keras_pooling.plan import PIECE
from keras_pooling.routes import Plan, Route, Style
from keras_pooling.shapes import known


def resize(plan: Plan, job: Resizing, x: Tensor) -> Tensor:
    if plan.route is Route.NEAREST:
        nearest = functools.partial(backend.nearest, axes=job.axes, align=job.align)
        return by_kernel(plan, job, nearest, x)
    if plan.route in (Route.LINEAR, Route.CUBIC, Route.RESIZE):
        kernel = functools.partial(backend.resize, plan.route, job)
        return cast(by_kernel(plan, job, kernel, cast(x, plan.style.work)), job.dtype)
    if plan.route is not Route.SCATTER and plan.pieces == 1:
        return tables.apply(plan, backend.table(_tables, x, plan, job), x)
    x = cast(x, plan.style.work)
    for axis in [job.axes[i] for group in plan.groups for i in group]:
        if not axis.keeps(job.align):
            x = (_scattered if job.transposed else _in_pieces)(plan, job, axis, x)
    return cast(x, job.dtype)


def kernel_agrees(plan: Plan, job: Resizing) -> Tensor:
    """Whether the nearest-neighbour kernel, in float32, picks the right cells."""
    agrees = True
    for axis in job.axes:
        cells = ops.reshape(ops.arange(axis.length, dtype="float32"), (1, -1, 1, 1))
        line = axis._replace(dim=1), Stretch(2, 1, 1)
        probe = job._replace(axes=line, transposed=False)
        found = backend.reshape(backend.resize(plan.route, probe, cells), (1, -1))
        wanted = _table(plan.style, job, axis).places
        agrees = ops.all(cast(found, "int32") == wanted) & agrees
    return agrees


def divided(i: Tensor, a: Size, b: Size, d: Size) -> tuple[Tensor, Tensor]:
    """`divmod(i * a + b, d)`, for numbers up to 2**30, without 64-bit integers.

    It is a long division by ten bits of `i` at a time. Each digit of the quotient is
    estimated from the leading bits, never too high. A product may wrap round, but the
    remainder that comes of it is in range, and so is right.
    """
    if isinstance(i, np.ndarray):
        total = i.astype("int64") * a + b
        return total // d, total % d
    a, b = dividend(a, d), dividend(b, d)
    unit, rest = (d - 1) // 2**19 + 1, a % d
    quotient = remainder = 0
    for digit in (i // 2**20, i // 2**10 % 2**10, i % 2**10):
        leading = remainder // unit * 2**10 + digit * (rest // unit)
        estimate = leading // ((d - 1) // unit + 1)
        remainder = remainder * 2**10 + digit * rest - estimate * d
        quotient = quotient * 2**10 + estimate
    carry, remainder = remainder // d, remainder % d + b % d
    return quotient + i * (a // d) + b // d + carry + remainder // d, remainder % d


def _table(style: Style, job: Resizing, axis: Stretch, outputs: Tensor = None) -> Table:
    """What these outputs read. By default, all of them."""
    xp = arrays_for(axis) if outputs is None else ops
    outputs = xp.arange(axis.outputs, dtype="int32") if outputs is None else outputs
    a, d = (n if known(n) else ops.cast(n, "int32") for n in axis.slope(job.align))

    def kept(n: Tensor) -> Tensor:
        """Or XLA would work it out again for each tap, sample and channel."""
        return n if xp is np else stored(style, n)

    if job.kernel == "nearest":
        offset = {"centers": a // 2, "corners": d // 2, "origin": 0}[job.align]
        cell = kept(divided(outputs, a, offset, d)[0])
        return Table(axis.dim, xp.minimum(cell, axis.length - 1)[None])

    def real(n: Tensor) -> Tensor:
        work = "float64" if job.dtype == "float64" else "float32"
        return n if xp is np or known(n) else ops.cast(n, work)

    # For "centers", `(a - d) / 2` is `(a + d) / 2 - d`, which may end in a half.
    shift, odd = int(job.align == "centers"), a % 2 + d % 2
    cell, remainder = divided(outputs, a, shift * (a // 2 + d // 2 + odd // 2), d)
    cell, remainder = kept(cell), kept(remainder)
    fraction = (real(remainder) + real(shift * (odd % 2)) / 2) / real(d)
    if xp is not np:  # Rounded up, it could leave no weight inside the input.
        fraction = ops.minimum(fraction, 1 - 2**-24)
    reach, width = kernels.RADIUS[job.kernel], 1
    if job.antialias and known(a, d):
        reach, width = max(-(-reach * a // d), reach), max(a / d, 1)
    elif job.antialias:
        reach = reach * (operator.floordiv(*axis.slope(job.align)) + 1)
        width = ops.maximum(real(a) / real(d), 1)
    taps = xp.arange(2 * reach, dtype="int32")[:, None] + 1 - reach
    distance = xp.abs(real(taps) - fraction) / width
    weights = kernels.weight(job.kernel, distance, job.cubic_a, xp)
    wanted = cell - shift + taps
    places, inside = bounded(xp, job.boundary, axis.length, wanted, weights)
    total = xp.sum(inside if job.boundary == "normalize" else weights, 0)
    return Table(axis.dim, places, kept(inside / xp.where(total == 0, 1, total)))


def _tables(_: Tensor, plan: Plan, job: Resizing) -> list[Table | None]:
    def table(axis: Stretch) -> Table:
        found = _table(plan.style, job, axis)
        if job.transposed and plan.route is Route.SPARSE:
            return found._replace(onto=axis.length)
        return tables.transposed(found, axis.length) if job.transposed else found

    return [None if axis.keeps(job.align) else table(axis) for axis in job.axes]


def _pieces(plan: Plan, axis: Stretch) -> tuple[Size, Size, Callable[[Size], Tensor]]:
    """Cuts the outputs into pieces: their count, their length, and those of each."""
    count = count_pieces(plan, axis.length // 2 + axis.outputs // 2, PIECE // 2 + 8)
    count = count if plan.pieces == 1 else backend.least(count, axis.outputs)
    size = (axis.outputs + count - 1) // count
    return count, size, lambda i: ops.arange(size, dtype="int32") + i * size


def _in_pieces(plan: Plan, job: Resizing, axis: Stretch, x: Tensor) -> Tensor:
    count, size, outputs = _pieces(plan, axis)

    def piece(i: Size) -> Tensor:
        table = _table(plan.style, job, axis, ops.minimum(outputs(i), axis.outputs - 1))
        return tables.apply(plan._replace(groups=((0,),)), [table], x)

    y = joined(backend.stack_calls(piece, count, plan.style.work), axis.dim, 0, size)
    return backend.crop(y, axis.dim, [0], [axis.outputs])


def _scattered(plan: Plan, job: Resizing, axis: Stretch, g: Tensor) -> Tensor:
    """The transpose, where the table is not known in advance."""
    count, _, outputs = _pieces(plan, axis)
    _, *others = shape_of(g := backend.swap(g, 0, axis.dim))
    g = backend.reshape(g, (axis.outputs, math.prod(others)))

    def spread(weights: Tensor, dtype: str) -> Tensor:
        return cast(weights, dtype)[..., None]

    def add(i: Size, y: Tensor) -> Tensor:
        read = ops.minimum(outputs(i), axis.outputs - 1)
        _, places, weights, _ = _table(plan.style, job, axis, read)
        real = cast(read == outputs(i), plan.style.work)[None]  # The last is short.
        weights = real if weights is None else weights * real
        rows = tables.weighted(plan.style, backend.take(g, read, 0), weights, spread)
        return backend.add_rows(y, places, rows)

    y = ops.zeros((axis.length, math.prod(others)), plan.style.work)
    y = ops.fori_loop(0, count, add, y) if plan.pieces > 1 else add(0, y)
    return backend.swap(backend.reshape(y, (axis.length, *others)), 0, axis.dim)
