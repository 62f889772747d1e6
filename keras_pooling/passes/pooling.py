"""The passes that pooling, unpooling and their derivatives are made of."""

import functools

from keras_pooling.backend import backend
from keras_pooling.hints import Tensor
from keras_pooling.jobs import Windows
from keras_pooling.passes import scatter, unrolled
from keras_pooling.passes.tensors import cast, folded, select, stored
from keras_pooling.routes import Plan, Route


def extreme(plan: Plan, job: Windows, x: Tensor) -> Tensor:
    """The largest or smallest value of each window."""
    if plan.route is Route.POOL:
        x = cast(x, plan.style.work)
        y = backend.pool(job, x)
        if plan.restores_nan:  # This is zero or NaN, and keeps XLA's loop in one piece.
            y = y - 0 / (backend.pool(job, x * x, adds=True) + 1)
        return cast(y, job.dtype)
    if plan.route is not Route.FOLD:
        return unrolled.extreme(plan, job, x)
    if not job.covers:
        sizes = [axis.outputs * axis.size for axis in job.axes]
        x = backend.crop(x, job.axes[0].dim, [0] * len(sizes), sizes)
    reduce = functools.partial(backend.best, job.largest)
    return cast(folded(cast(x, plan.style.work), job.axes, reduce), job.dtype)


def winners(plan: Plan, job: Windows, x: Tensor) -> Tensor:
    """The indices: the number of each window's first best cell, or of its last NaN."""
    if plan.route is Route.POOL_WITH_INDICES:
        return backend.pool_with_indices(job, x, True)[1]
    return unrolled.winners(plan, job, x)


def place(plan: Plan, job: Windows, values: Tensor, indices: Tensor) -> Tensor:
    """Each value in the cell that its index names, and zeros elsewhere."""
    route = scatter if plan.route is Route.SCATTER else unrolled
    return route.place(plan, job, values, indices)


def pick(plan: Plan, job: Windows, x: Tensor, indices: Tensor) -> Tensor:
    """The transpose of `place`: the cell of each window that `indices` names."""
    route = scatter if plan.route is Route.SCATTER else unrolled
    y = route.pick(plan, job, x, indices)
    if not plan.parts:
        return y
    # Only the window whose value stayed in a cell gets that cell.
    style, numbers = plan.style, job._replace(dtype=job.index_dtype)
    placed = stored(style, place(plan.parts[0], numbers, indices, indices))
    stayed = stored(style, pick(plan.parts[1], numbers, placed, indices))
    same = cast(stayed, style.counter) == cast(indices, style.counter)
    return select(style, same, stored(style, y))


def pool_gradient(plan: Plan, job: Windows, g: Tensor, x: Tensor) -> Tensor:
    """Each of `g` added into the cell of `x` that won its window."""
    if plan.route is Route.POOL_GRADIENT:
        wide = cast(g, plan.style.work), cast(x, plan.style.work)
        return cast(backend.pool_gradient(job, *wide), job.dtype)
    indices = stored(plan.style, winners(plan.parts[0], job, x))
    return place(plan.parts[1], job, g, indices)


def pool_tangent(plan: Plan, job: Windows, tangent: Tensor, x: Tensor) -> Tensor:
    """The transpose of `pool_gradient`."""
    indices = stored(plan.style, winners(plan.parts[0], job, x))
    return pick(plan.parts[1], job, tangent, indices)
