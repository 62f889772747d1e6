"""Average and Lp pooling, over the sum of each window."""

import functools
from typing import NamedTuple

from keras_pooling import arguments, plan
from keras_pooling.backend import backend
from keras_pooling.geometry import Pool
from keras_pooling.hints import DataFormat, Ints, Padding, Tensor
from keras_pooling.jobs import Sums
from keras_pooling.ops.inputs import as_floats, as_tensor
from keras_pooling.ops.pooling import prepare
from keras_pooling.passes.pieces import linear_map, step_of
from keras_pooling.passes.sums import from_sums, in_one_pass, sums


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
    job = job._replace(mean=False, p=p)
    masks = [] if mask is None else [mask]
    total = functools.partial(linear_map, sums, plan.sums)
    function = functools.partial(from_sums, total, job)
    return backend.fused(step_of(in_one_pass, plan.sums, job), function, x, *masks)


@backend.entry_point
def average_pool(
    inputs: Tensor,
    pool_size: Ints = 2,
    strides: Ints | None = None,
    padding: Padding = "valid",
    *,
    dilation_rate: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    mask: Tensor = None,
    data_format: DataFormat | None = None,
) -> Tensor:
    """The mean of each window. See `AveragePooling2D` for the arguments."""
    x = as_tensor(inputs)
    geometry = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
    pool = Pool.on(x.shape, *geometry)
    settings = Averaging(pool, arguments.flag(count_include_pad, "count_include_pad"))
    return run_averaging(settings, x, as_tensor(mask))


@backend.entry_point
def lp_pool(
    inputs: Tensor,
    pool_size: Ints = 2,
    strides: Ints | None = None,
    padding: Padding = "valid",
    *,
    dilation_rate: Ints = 1,
    ceil_mode: bool = False,
    p: float = 2,
    mask: Tensor = None,
    data_format: DataFormat | None = None,
) -> Tensor:
    """The p-norm of each window. See `LpPooling2D` for the arguments."""
    x = as_tensor(inputs)
    geometry = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
    pool = Pool.on(x.shape, *geometry)
    settings = Averaging(pool, p=arguments.number(p, "p"))
    return run_averaging(settings, x, as_tensor(mask))
