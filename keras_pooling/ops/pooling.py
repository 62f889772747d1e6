"""Max and min pooling."""

import functools
from typing import Literal, NamedTuple, Protocol, TypedDict, Unpack, overload

from keras import ops

from keras_pooling import arguments, plan
from keras_pooling.backend import Linear, backend
from keras_pooling.geometry import Pool, only
from keras_pooling.hints import DataFormat, Ints, Padding, Tensor, Tensors
from keras_pooling.jobs import Windows
from keras_pooling.ops.inputs import (
    as_tensor,
    checked,
    checked_mask,
    described,
    without_channel,
)
from keras_pooling.passes import masks, matching
from keras_pooling.passes import pooling as passes
from keras_pooling.passes.pieces import step_of
from keras_pooling.passes.tensors import by_kernel, cast, dtype_of, shape_of
from keras_pooling.routes import Route


class Pooling(NamedTuple):
    pool: Pool
    largest: bool
    return_indices: bool
    steady: bool = True  # See `Windows`.
    lone: bool = False  # See `Windows`.
    from_keras: bool = False  # For `indices_of`: did Keras's own layer pool?


def runs_alone(x: Tensor) -> bool:
    """Whether this is an eager call, and large enough to be planned as `lone`."""
    return backend.is_concrete(x) and plan.unrolls_eagerly(x.shape)


@backend.compiled
def run_pooling(settings: Pooling, x: Tensor, mask: Tensor) -> Tensors:
    job, x, mask = prepare(settings.pool, settings.largest, x, mask)
    if mask is None:
        job = job._replace(steady=settings.steady, lone=settings.lone)
        values, indices = _pool(job, x, settings.return_indices)
    else:
        values, indices = _masked_pool(job, x, mask, settings.return_indices)
    if not settings.return_indices:
        return values
    backend.vouch(indices, job.axes)
    return values, indices


@backend.compiled
def pool_mask(pool: Pool, x: Tensor, mask: Tensor) -> Tensor:
    """Which windows of `x` have an unmasked cell."""
    job, _, mask = prepare(pool, True, x, mask)
    return without_channel(_any_unmasked(job, mask), pool.data_format)


def _any_unmasked(job: Windows, mask: Tensor) -> Tensor:
    job = job.on_mask(plan.mask_dtype(backend.target(mask)))
    return cast(_pool(job, cast(mask, job.dtype), False)[0], "bool")


@backend.compiled
def indices_of(settings: Pooling, x: Tensor, mask: Tensor) -> Tensor:
    """The indices alone."""
    job, x, mask = prepare(settings.pool, settings.largest, x, mask)
    indices = find_indices(job, x, mask)
    if not settings.from_keras:
        return indices
    if backend.plan(plan.rematch, job, x).route is Route.BY_INDICES:
        return indices
    given = settings.pool.settings()  # A graph merges this pool with the layer's.
    names = "pool_size", "strides", "padding", "data_format"
    pooled = ops.max_pool(x, *[given[name] for name in names])
    step = step_of(matching.rematch, plan.rematch, job, job.index_dtype)
    return backend.run(step, x, pooled, indices)


def prepare(
    pool: Pool, largest: bool, x: Tensor, mask: Tensor
) -> tuple[Windows, Tensor, Tensor]:
    axes, x = checked(x, Pool.over, pool, shape_of(x))
    x, mask = checked_mask(x, mask, pool.data_format)
    return Windows(axes, *described(x, pool.data_format), largest), x, mask


def _pool(job: Windows, x: Tensor, return_indices: bool) -> tuple[Tensor, Tensor]:
    asked = job._replace(indexed=True) if return_indices else job
    route = (chosen := backend.plan(plan.pooling, asked, x)).route
    if route is Route.POOL_WITH_INDICES:
        pool = functools.partial(backend.pool_with_indices, job, wanted=return_indices)
        return by_kernel(chosen, job, pool, x)
    if route is Route.SCATTER:
        indices = find_indices(job, x)
        return backend.apply(placing(job, indices).transposed, x), indices
    indices = find_indices(job, x) if return_indices else None
    if route is Route.BY_AXES:  # The last first, which picks the same cells.
        for i in reversed(range(len(job.axes))):
            if not job.axes[i].is_identity:
                part = job._replace(axes=only(job.axes, [i], shape_of(x)))
                x = _pool(part, x, False)[0]
        return x, indices

    def derivative(x: Tensor) -> Linear:
        if route is Route.BY_INDICES:
            return placing(job, find_indices(job, x)).transposed
        tangent = step_of(passes.pool_tangent, plan.pool_tangent, job)
        return Linear(
            tangent, step_of(passes.pool_gradient, plan.pool_gradient, job), (x,)
        )

    lone = job.lone or return_indices or backend.is_training()
    step = step_of(passes.extreme, plan.extreme, job._replace(lone=lone))
    return backend.with_derivative(step, derivative, x), indices


def _masked_pool(
    job: Windows, x: Tensor, mask: Tensor, return_indices: bool
) -> tuple[Tensor, Tensor]:
    chosen = backend.plan(plan.masked_extreme, job, x)
    if chosen.route is Route.POOL_WITH_INDICES:  # Only a masked cell is infinite.
        x, worst = masks.filled(chosen.style, job, x, mask)
        values, indices = _pool(job._replace(dtype=dtype_of(x)), x, return_indices)
        zero = backend.constant(0, job.dtype, x)
        return backend.where(values == worst, zero, cast(values, job.dtype)), indices

    def picking(x: Tensor, mask: Tensor, kept: Tensor) -> Linear:
        if backend.plan(plan.masked_gradient, job, x).route is Route.POOL_GRADIENT:
            tangent = step_of(masks.tangent, plan.masked_tangent, job)
            gradient = step_of(masks.gradient, plan.masked_gradient, job)
            return Linear(tangent, gradient, (x, mask, kept))
        pick = step_of(masks.pick, plan.pick, job)
        place = step_of(masks.place, plan.place, job)
        return Linear(pick, place, (find_indices(job, x, mask), kept))

    kept = _any_unmasked(job, mask)
    if chosen.route is Route.BY_INDICES:
        linear = picking(x, mask, kept)
        return backend.apply(linear, x), linear.fixed[0]
    step = step_of(masks.extreme, plan.masked_extreme, job)
    values = backend.with_derivative(step, picking, x, mask, kept)
    return values, find_indices(job, x, mask) if return_indices else None


def find_indices(job: Windows, x: Tensor, mask: Tensor = None) -> Tensor:
    """A graph works them out once for a pool, its gradient and its unpooling."""
    job = job._replace(steady=True, lone=False)  # As in the unpooling's job.
    if mask is not None:
        step = step_of(masks.winners, plan.masked_winners, job, job.index_dtype)
        return backend.run(step, x, mask)
    return backend.run(step_of(passes.winners, plan.winners, job, job.index_dtype), x)


def placing(job: Windows, indices: Tensor) -> Linear:
    """The map that puts each value into the cell that its index names."""
    place, pick = (
        step_of(passes.place, plan.place, job),
        step_of(passes.pick, plan.pick, job),
    )
    return Linear(place, pick, (indices,))


class _Options(TypedDict, total=False):
    dilation_rate: Ints
    ceil_mode: bool
    mask: Tensor
    data_format: DataFormat | None


class PoolFunction(Protocol):
    """The type of `max_pool` and `min_pool`."""

    @overload
    def __call__(
        self,
        inputs: Tensor,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Padding = "valid",
        *,
        return_indices: Literal[True],
        **options: Unpack[_Options],
    ) -> tuple[Tensor, Tensor]: ...

    @overload
    def __call__(
        self,
        inputs: Tensor,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Padding = "valid",
        *,
        return_indices: bool = False,
        **options: Unpack[_Options],
    ) -> Tensor: ...


def _pool_function(name: str, largest: bool) -> PoolFunction:
    def pool(
        inputs: Tensor,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Padding = "valid",
        *,
        return_indices: bool = False,
        dilation_rate: Ints = 1,
        ceil_mode: bool = False,
        mask: Tensor = None,
        data_format: DataFormat | None = None,
    ) -> Tensor:
        """The best value of each window. See `MaxPooling2D` for the arguments."""
        x = as_tensor(inputs)
        geometry = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
        indices = arguments.flag(return_indices, "return_indices")
        windows = Pool.on(x.shape, *geometry)
        settings = Pooling(windows, largest, indices, lone=runs_alone(x))
        return run_pooling(settings, x, as_tensor(mask))

    pool.__name__ = pool.__qualname__ = name
    return backend.entry_point(pool)


max_pool = _pool_function("max_pool", largest=True)
min_pool = _pool_function("min_pool", largest=False)
