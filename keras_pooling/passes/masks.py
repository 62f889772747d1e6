"""Passes that keep masked cells from winning. A mask has one channel."""

import math

import numpy as np
from keras import ops

from keras_pooling.backend import backend
from keras_pooling.hints import Tensor
from keras_pooling.jobs import Windows
from keras_pooling.passes import pooling
from keras_pooling.passes.tensors import cast, select, stored
from keras_pooling.routes import Plan, Style


def filled(
    style: Style, job: Windows, x: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """`x` with a value that beats no other in its masked cells, and that value."""
    x, sign = cast(x, style.work), -1 if job.largest else 1
    if style.select == "product":  # An int8 file has no range that holds infinity.
        worst = (backend.best(True, ops.abs(x), None) + 1e-6) * (1.5 * sign)
    elif "float" in style.work:
        worst = backend.constant(sign * math.inf, style.work, x)
    else:
        limits = np.iinfo(style.work)
        worst = backend.constant(
            limits.min if job.largest else limits.max, style.work, x
        )
    return select(style, mask, x, worst), worst


def _for_kernel(style: Style, job: Windows, x: Tensor, mask: Tensor) -> Tensor:
    """A finite filling, which still loses to any input that has passed the guard."""
    worst = -(2.0**100) if job.largest else 2.0**100
    return cast(x, style.work) + backend.where(mask, -0.0, worst)


def extreme(plan: Plan, job: Windows, x: Tensor, mask: Tensor, kept: Tensor) -> Tensor:
    """Each window's best unmasked cell, or zero unless the window is `kept`."""
    style = plan.style
    x = (
        _for_kernel(style, job, x, mask)
        if plan.guard
        else filled(style, job, x, mask)[0]
    )
    y = pooling.extreme(plan.parts[0], job._replace(dtype=style.work), x)
    return cast(select(style, kept, y), job.dtype)


def gradient(
    plan: Plan, job: Windows, g: Tensor, x: Tensor, mask: Tensor, kept: Tensor
) -> Tensor:
    """Each of `g` added into the unmasked cell of `x` that won its window."""
    if plan.guard:
        x = _for_kernel(plan.style, job, x, mask)
        return pooling.pool_gradient(plan, job, select(plan.style, kept, g), x)
    indices = stored(plan.style, winners(plan.parts[0], job, x, mask))
    return place(plan.parts[1], job, g, indices, kept)


def tangent(
    plan: Plan, job: Windows, t: Tensor, x: Tensor, mask: Tensor, kept: Tensor
) -> Tensor:
    """The transpose of `gradient`."""
    indices = stored(plan.style, winners(plan.parts[0], job, x, mask))
    return pick(plan.parts[1], job, t, indices, kept)


def pick(plan: Plan, job: Windows, x: Tensor, indices: Tensor, kept: Tensor) -> Tensor:
    return select(plan.style, kept, pooling.pick(plan, job, x, indices))


def place(plan: Plan, job: Windows, y: Tensor, indices: Tensor, kept: Tensor) -> Tensor:
    """No gradient may reach the first cell of a wholly masked window."""
    y = stored(plan.style, select(plan.style, kept, y))
    return pooling.place(plan, job, y, indices)


def winners(plan: Plan, job: Windows, x: Tensor, mask: Tensor) -> Tensor:
    """The number of each window's first best unmasked cell, if it has one."""
    style, (find, first) = plan.style, plan.parts
    x, wide = filled(style, job, x, mask)[0], job._replace(dtype=style.work)
    found = stored(style, pooling.winners(find, wide, x))
    on_mask = job.on_mask(first.style.work)
    unmasked = stored(style, pooling.winners(first, on_mask, cast(mask, on_mask.dtype)))
    # A masked cell wins only if all cells tie, so it lies before every unmasked one.
    unmasked, found = (cast(indices, style.counter) for indices in (unmasked, found))
    return cast(backend.where(found < unmasked, unmasked, found), job.index_dtype)
