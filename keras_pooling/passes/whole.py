"""Pooling with one window, which may have any size: all the spatial axes, whole.

Each pass keeps those axes, with a length of 1 on the pooled side. A cell's number is
row-major, and -1 where every cell is masked.
"""

import math

from keras import ops

from keras_pooling.backend import backend
from keras_pooling.geometry import Window
from keras_pooling.hints import Shape, Size, Tensor
from keras_pooling.jobs import Windows
from keras_pooling.passes import unrolled
from keras_pooling.passes.masks import filled
from keras_pooling.passes.tensors import (
    along,
    cast,
    counting,
    merged,
    select,
    shape_of,
    stored,
    with_sizes,
)
from keras_pooling.routes import Plan


def extreme(plan: Plan, job: Windows, x: Tensor, mask: Tensor = None) -> Tensor:
    """The largest or smallest value, or zero if every cell is masked."""
    style, dims = plan.style, [axis.dim for axis in job.axes]
    x = cast(x, style.work) if mask is None else filled(style, job, x, mask)[0]
    shape, over = _pooled(job, x), dims
    if plan.parts:
        x, over = _best_of_runs(plan, job, merged(x, job.axes)), [1]
    y = backend.best(job.largest, x, over, keep=True)
    if plan.restores_nan and "float" in style.work:
        y = y - 0 / (backend.total(x * x, over, keepdims=True) + 1)
    y = backend.reshape(y, shape) if plan.parts else y
    if mask is not None:
        unmasked = backend.best(True, cast(mask, style.counter), dims, keep=True)
        y = select(style, unmasked > 0, y)
    return cast(y, job.dtype)


def winners(plan: Plan, job: Windows, x: Tensor, mask: Tensor = None) -> Tensor:
    """The number of the first best cell, or of the last NaN."""
    style, shape = plan.style, _pooled(job, x)
    x = cast(x, style.work) if mask is None else filled(style, job, x, mask)[0]
    if not plan.parts:
        dims = [axis.dim for axis in job.axes]
        return _search(plan, dims, x, backend.best(job.largest, x, dims, True), mask)
    line = merged(x, job.axes)
    runs = _best_of_runs(plan, job, line)
    best = backend.best(job.largest, runs, [1], True)
    start = _search(plan, [1], runs, best) * plan.run
    last = backend.constant(shape_of(line)[1] - 1, "int32", x)
    cells = ops.minimum(start + along(counting(plan.run), 1, line, "int32"), last)
    run = stored(style, backend.gather(line, cells))
    number = start + _search(plan, [1], run, best)
    return backend.reshape(ops.minimum(number, last), shape)


def place(plan: Plan, job: Windows, values: Tensor, numbers: Tensor) -> Tensor:
    sizes = {axis.dim: axis.length for axis in job.axes}
    here = _numbers(plan, sizes, values) == cast(numbers, plan.style.counter)
    return select(plan.style, here, values)


def pick(plan: Plan, job: Windows, x: Tensor, numbers: Tensor) -> Tensor:
    real = cast(numbers, plan.style.counter) >= 0
    cells = cast(select(plan.style, real, numbers), backend.widest_int)
    y = backend.gather(
        *[merged(a, job.axes) for a in (cast(x, plan.style.work), cells)]
    )
    y = select(plan.style, real, backend.reshape(y, shape_of(numbers)))
    return cast(y, job.dtype)


def _pooled(job: Windows, x: Tensor) -> Shape:
    return with_sizes(shape_of(x), job.axes[0].dim, [1] * len(job.axes))


def _best_of_runs(plan: Plan, job: Windows, line: Tensor) -> Tensor:
    window = Window(plan.run, plan.run, 1, (0, 0), ceil_mode=True)
    axes = (window.along(1, shape_of(line)[1]),)
    runs = job._replace(axes=axes, dtype=plan.style.work)
    return stored(plan.style, unrolled.extreme(plan.parts[0], runs, line))


def _numbers(plan: Plan, sizes: dict[int, Size], x: Tensor) -> Tensor:
    """Each cell's number, along the axes of those sizes."""
    number: Tensor = 0
    for dim, size in sizes.items():
        number = number * backend.constant(size, plan.style.counter, x)
        number = number + along(counting(size), dim, x, plan.style.counter)
    return number


def _search(
    plan: Plan, dims: list[int], x: Tensor, best: Tensor, mask: Tensor = None
) -> Tensor:
    """The number of the first unmasked cell that is `best`, or of the last NaN.

    A NaN scores its number, a best cell less than zero, and any other least of all.
    """
    style, sizes = plan.style, {dim: shape_of(x)[dim] for dim in dims}
    cells = backend.constant(math.prod(list(sizes.values())), style.counter, x)
    number = _numbers(plan, sizes, x)
    score = backend.where(x == best, -1 - number, -1 - cells)
    score = backend.where(x != x, number, score)
    score = score if mask is None else backend.where(mask, score, -1 - cells)
    top = backend.best(True, score, dims, keep=True)
    number = backend.where(top < 0, -1 - top, top)
    return cast(select(style, number < cells, number + 1) - 1, "int32")
