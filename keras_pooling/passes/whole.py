"""Pooling with one window, which may have any size: all the spatial axes, whole.

Each pass keeps those axes, with a length of 1 on the pooled side.
"""

import math

from keras_pooling.backend import backend
from keras_pooling.hints import Tensor
from keras_pooling.jobs import Windows
from keras_pooling.passes.masks import filled
from keras_pooling.passes.tensors import along, cast, counting, select
from keras_pooling.plan import Plan, Style


def _dims(job: Windows) -> list[int]:
    return [axis.dim for axis in job.axes]


def _numbers(style: Style, job: Windows, x: Tensor) -> Tensor:
    """Each cell's row-major number, from 1."""
    number: Tensor = 0
    for axis in job.axes:
        cells = along(
            counting(axis.length),
            axis.dim,
            x,
            style.counter,
        )
        number = number * backend.constant(axis.length, style.counter, x) + cells
    return number + 1


def extreme(plan: Plan, job: Windows, x: Tensor, mask: Tensor = None) -> Tensor:
    """The largest or smallest value, or zero if every cell is masked."""
    style, dims = plan.style, _dims(job)
    x = cast(x, style.work) if mask is None else filled(style, job, x, mask)[0]
    y = backend.best(job.largest, x, dims, keep=True)
    if plan.restores_nan and "float" in style.work:
        y = y - 0 / (backend.total(x * x, dims, keepdims=True) + 1)
    if mask is not None:
        unmasked = backend.best(True, cast(mask, style.counter), dims, keep=True)
        y = select(style, unmasked > 0, y)
    return cast(y, job.dtype)


def winners(
    plan: Plan, job: Windows, x: Tensor, best: Tensor, mask: Tensor = None
) -> Tensor:
    """The number of the first best cell, or of the last NaN. 0 if all are masked."""
    style = plan.style
    best, x = cast(best, style.work), cast(x, style.work)
    cells = backend.constant(math.prod([a.length for a in job.axes]), style.counter, x)
    number = _numbers(style, job, x)
    score = select(style, x == best, cells + 1 - number)
    score = backend.where(x != x, cells + number, score)
    score = score if mask is None else select(style, mask, score)
    top = backend.best(True, score, _dims(job), keep=True)
    number = backend.where(top > cells, top - cells, cells + 1 - top)
    return cast(select(style, top > 0, number), "int32")


def place(plan: Plan, job: Windows, values: Tensor, numbers: Tensor) -> Tensor:
    here = _numbers(plan.style, job, values) == cast(numbers, plan.style.counter)
    return select(plan.style, here, values)


def pick(plan: Plan, job: Windows, x: Tensor, numbers: Tensor) -> Tensor:
    chosen = place(plan, job, cast(x, plan.style.work), numbers)
    return cast(backend.total(chosen, _dims(job), keepdims=True), job.dtype)
