"""Max and min pooling."""

from typing import Any, NamedTuple

from keras_pooling import arguments, plan
from keras_pooling.backend import Linear, Step, Tensor, backend
from keras_pooling.geometry import Axis, Checks, Pool, spatial_rank
from keras_pooling.jobs import Windows
from keras_pooling.ops.inputs import as_tensor, described
from keras_pooling.passes import pooling as passes
from keras_pooling.passes.tensors import shape_of
from keras_pooling.plan import Route


class Pooling(NamedTuple):
    pool: Pool
    largest: bool
    return_indices: bool
    steady: bool = True  # See `Windows`.

    @classmethod
    def of(cls, x: Tensor, largest: bool, indices: Any, *geometry: Any) -> "Pooling":
        rank = spatial_rank(x.shape, arguments.fixed_rank(pool_size=geometry[0]))
        return cls(
            Pool.of(rank, *geometry), largest, arguments.flag(indices, "return_indices")
        )


@backend.compiled
def run_pooling(settings: Pooling, x: Tensor) -> Any:
    pool, largest, return_indices, steady = settings
    checks = Checks()
    axes = pool.over(shape_of(x), checks)
    job = Windows(axes, *described(x, pool.data_format), largest, steady=steady)
    values, indices = _pool(job, backend.checked(x, checks.pending), return_indices)
    if not return_indices:
        return values
    backend.vouch(indices, axes)
    return values, indices


def _route(job: Windows, x: Tensor) -> Route:
    return backend.plan(plan.pooling, job, x).route


def _pool(job: Windows, x: Tensor, return_indices: bool) -> tuple[Tensor, Tensor]:
    route = _route(job, x)
    if route is Route.POOL_WITH_INDICES:
        return backend.pool_with_indices(job, x, return_indices)
    if route is Route.SCATTER:
        indices = find_indices(job, x)
        return backend.apply(placing(job, indices).transposed, x), indices
    indices = find_indices(job, x) if return_indices else None
    if route is Route.BY_AXES:  # The last first, which picks the same cells.
        for axis in reversed(job.axes):
            shape = shape_of(x)
            axes = [Axis.identity(a.dim, shape[a.dim]) for a in job.axes]
            axes[axis.dim - job.axes[0].dim] = axis
            if not axis.is_identity:
                x = _pool(job._replace(axes=tuple(axes)), x, False)[0]
        return x, indices

    def derivative(x: Tensor) -> Linear:
        if route is Route.BY_INDICES:
            return placing(job, find_indices(job, x)).transposed
        tangent = Step(passes.pool_tangent, plan.pool_tangent, job)
        return Linear(
            tangent, Step(passes.pool_gradient, plan.pool_gradient, job), (x,)
        )

    step = Step(passes.extreme, plan.extreme, job)
    return backend.with_derivative(step, derivative, x), indices


def find_indices(job: Windows, x: Tensor) -> Tensor:
    """A graph works them out once for a pool, its gradient and its unpooling."""
    job = job._replace(steady=True)  # Or it would differ from the unpooling's job.
    if _route(job, x) is Route.POOL_WITH_INDICES:
        return backend.pool_with_indices(job, x, True)[1]
    return backend.run(Step(passes.winners, plan.winners, job), x)


def placing(job: Windows, indices: Tensor) -> Linear:
    """The map that puts each value into the cell that its index names."""
    place, pick = Step(passes.place, plan.place, job), Step(passes.pick, plan.pick, job)
    return Linear(place, pick, (indices,))


@backend.entry_point
def max_pool(
    inputs: Tensor,
    pool_size: Any = 2,
    strides: Any = None,
    padding: Any = "valid",
    *,
    return_indices: bool = False,
    dilation_rate: Any = 1,
    ceil_mode: bool = False,
    data_format: str | None = None,
) -> Any:
    """The largest value of each window. See `MaxPooling2D` for the arguments."""
    x = as_tensor(inputs)
    geometry = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
    return run_pooling(Pooling.of(x, True, return_indices, *geometry), x)


@backend.entry_point
def min_pool(
    inputs: Tensor,
    pool_size: Any = 2,
    strides: Any = None,
    padding: Any = "valid",
    *,
    return_indices: bool = False,
    dilation_rate: Any = 1,
    ceil_mode: bool = False,
    data_format: str | None = None,
) -> Any:
    """The smallest value of each window. See `MaxPooling2D` for the arguments."""
    x = as_tensor(inputs)
    geometry = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
    return run_pooling(Pooling.of(x, False, return_indices, *geometry), x)
