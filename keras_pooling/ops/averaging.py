"""Average and Lp pooling, over the sum of each window."""

import functools
from typing import Any, NamedTuple

from keras import ops

from keras_pooling import arguments, plan
from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import Pool, spatial_rank
from keras_pooling.jobs import Sums
from keras_pooling.ops.inputs import as_floats, as_tensor
from keras_pooling.ops.pooling import prepare
from keras_pooling.passes.pieces import linear_map
from keras_pooling.passes.sums import counts, sums
from keras_pooling.passes.tensors import cast, dtype_of


class Averaging(NamedTuple):
    pool: Pool
    count_include_pad: bool = False
    p: float | None = None  # For Lp pooling.


@backend.compiled
def run_averaging(settings: Averaging, x: Tensor, mask: Tensor) -> Tensor:
    pool, counts_padding, p = settings
    windows, x, mask = prepare(pool, True, as_floats(x), mask)
    ends = tuple([w.padding[1] if w.padding else 0 for w in pool.windows])
    job = Sums(*windows[:3], mean=True, ends=ends if counts_padding else None)
    if mask is None and p is None:
        return linear_map(sums, plan.sums, job, x)
    # Halves would overflow, in the sum if not in the powers.
    job = job._replace(dtype="float64" if job.dtype == "float64" else "float32")
    function = functools.partial(_from_sums, job._replace(mean=False), p)
    return backend.fused(function, x, *([] if mask is None else [mask]))


def _from_sums(job: Sums, p: float | None, x: Tensor, mask: Tensor = None) -> Tensor:
    dtype, x = dtype_of(x), cast(x, job.dtype)
    if mask is not None:
        x = backend.where(mask, x, backend.constant(0, job.dtype, x))
    if p is not None:
        powers = x * x if p == 2 else _power(ops.abs(x), p)
        return cast(_power(linear_map(sums, plan.sums, job, powers), 1 / p), dtype)
    unmasked = cast(mask, job.dtype)
    count = linear_map(sums, plan.sums, job._replace(channels=1), unmasked)
    if job.ends is not None:
        count = count + (counts(job.axes, job.ends, x) - counts(job.axes, None, x))
    count = count + cast(count == 0, job.dtype)
    return cast(linear_map(sums, plan.sums, job, x) / count, dtype)


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent`, with a gradient of zero at zero in place of an infinite one."""
    if exponent >= 1:
        return x if exponent == 1 else x**exponent
    nothing = cast(x == 0, dtype_of(x))
    x = x + nothing
    return (ops.sqrt(x) if exponent == 0.5 else x**exponent) * (1 - nothing)


def _pool(x: Tensor, *geometry: Any) -> Pool:
    rank = spatial_rank(x.shape, arguments.fixed_rank(pool_size=geometry[0]))
    return Pool.of(rank, *geometry)


@backend.entry_point
def average_pool(
    inputs: Tensor,
    pool_size: Any = 2,
    strides: Any = None,
    padding: Any = "valid",
    *,
    dilation_rate: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    mask: Tensor = None,
    data_format: str | None = None,
) -> Tensor:
    """The mean of each window. See `AveragePooling2D` for the arguments."""
    x = as_tensor(inputs)
    pool = _pool(x, pool_size, strides, padding, dilation_rate, ceil_mode, data_format)
    settings = Averaging(pool, arguments.flag(count_include_pad, "count_include_pad"))
    return run_averaging(settings, x, as_tensor(mask))


@backend.entry_point
def lp_pool(
    inputs: Tensor,
    pool_size: Any = 2,
    strides: Any = None,
    padding: Any = "valid",
    *,
    dilation_rate: Any = 1,
    ceil_mode: bool = False,
    p: float = 2,
    mask: Tensor = None,
    data_format: str | None = None,
) -> Tensor:
    """The p-norm of each window. See `LpPooling2D` for the arguments."""
    x = as_tensor(inputs)
    pool = _pool(x, pool_size, strides, padding, dilation_rate, ceil_mode, data_format)
    settings = Averaging(pool, p=arguments.number(p, "p"))
    return run_averaging(settings, x, as_tensor(mask))
