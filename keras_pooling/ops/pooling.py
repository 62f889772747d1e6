"""Max and min pooling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_pooling import arguments
from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import Axis, Checks, Pool, spatial_rank
from keras_pooling.ops import scatter, windows
from keras_pooling.ops.tensors import as_tensor, shape_of


class Pooling(NamedTuple):
    pool: Pool
    largest: bool
    return_indices: bool

    @classmethod
    def of(cls, x: Tensor, largest: bool, indices: Any, *geometry: Any) -> "Pooling":
        rank = spatial_rank(x.shape, arguments.fixed_rank(pool_size=geometry[0]))
        return cls(
            Pool.of(rank, *geometry), largest, arguments.flag(indices, "return_indices")
        )


@backend.compiled
def run_pooling(settings: Pooling, x: Tensor) -> Any:
    pool, largest, return_indices = settings
    checks = Checks()
    axes = pool.over(shape_of(x), checks)

    def forward(x: Tensor, *_: Tensor) -> Tensor:
        return windows.extreme(backend.guard(x, checks.pending), axes, largest)

    def backward(g: Tensor, x: Tensor, *found: Tensor) -> Tensor:
        limit = windows.overlap_limit(g, axes)
        if max(axis.overlap for axis in axes) <= limit < windows.overlap(axes):
            return _back_axis_by_axis(g, x, axes, largest)
        indices = found[0] if found else find_indices(x, pool, largest)
        if windows.overlap(axes) <= limit:
            return windows.place(g, indices, axes, add=True)
        return scatter.place(g, indices, axes, add=True, trusted=True)

    dtype = pool.index_dtype if return_indices else None
    if native := backend.native_pool(x, axes, largest, dtype):
        return native if return_indices else native[0]
    found = []
    if return_indices or not backend.fuses:
        found.append(find_indices(x, pool, largest))
    if backend.fuses:
        values = backend.with_gradient(forward, backward, x, *found)
    else:
        values = scatter.pick(x, found[0], axes, trusted=True)
    return (values, found[0]) if return_indices else values


def _back_axis_by_axis(
    g: Tensor, x: Tensor, axes: Sequence[Axis], largest: bool
) -> Tensor:
    """The gradient of pooling the last axis first, which picks the same cells."""
    *others, last = axes
    if others:
        g = _back_axis_by_axis(g, windows.extreme(x, [last], largest), others, largest)
    dtype = "uint8" if last.size <= 256 else "int32"
    return windows.place(
        g, windows.winners(x, [last], largest, dtype), [last], add=True
    )


def find_indices(x: Tensor, pool: Pool, largest: bool) -> Tensor:
    """The indices, worked out once for a pool, its gradient and its unpooling."""

    def find() -> Tensor:
        checks = Checks()
        axes = pool.over(shape_of(x), checks)
        if native := backend.native_pool(x, axes, largest, pool.index_dtype):
            return native[1]
        checked = backend.guard(x, checks.pending)
        return windows.winners(checked, axes, largest, pool.index_dtype)

    return backend.once((pool, largest), x, find)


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
