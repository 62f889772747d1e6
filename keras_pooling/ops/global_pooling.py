"""Max and min pooling over all the spatial axes."""

import math
from typing import NamedTuple

from keras_pooling import arguments, plan
from keras_pooling.backend import Linear, Step, backend
from keras_pooling.geometry import Axis
from keras_pooling.hints import DataFormat, Tensor
from keras_pooling.jobs import Windows
from keras_pooling.ops.inputs import as_tensor, checked_mask, described
from keras_pooling.passes import whole
from keras_pooling.passes.tensors import shape_of
from keras_pooling.routes import Route
from keras_pooling.shapes import (
    channel_dim,
    refuse_empty,
    refuse_long,
    show,
    spatial,
    spatial_dims,
    spatial_rank,
)


class GlobalPooling(NamedTuple):
    largest: bool
    keepdims: bool
    data_format: str

    @classmethod
    def of(cls, largest: bool, keepdims: object, data_format: object) -> GlobalPooling:
        keepdims = arguments.flag(keepdims, "keepdims")
        return cls(largest, keepdims, arguments.data_format(data_format))


@backend.compiled
def run_global_pooling(settings: GlobalPooling, x: Tensor, mask: Tensor) -> Tensor:
    shape, layout = shape_of(x), settings.data_format
    refuse_empty(shape, layout)
    refuse_long(math.prod([n or 1 for n in show(spatial(shape, layout))]))
    x, mask = checked_mask(x, mask, layout)
    masks, dims = [] if mask is None else [mask], spatial_dims(len(shape) - 2, layout)
    axes = tuple([Axis.identity(dim, shape[dim]) for dim in dims])
    job = Windows(axes, *described(x, layout), settings.largest, masked=bool(masks))
    pick, place = (Step(f, plan.whole, job) for f in (whole.pick, whole.place))

    def derivative(*tensors: Tensor) -> Linear:
        winners = Step(whole.winners, plan.whole_winners, job)
        return Linear(pick, place, (backend.run(winners, *tensors),))

    route = backend.plan(plan.whole, job, x).route
    if route is Route.POOL_WITH_INDICES:
        one = tuple([axis._replace(size=axis.length, outputs=1) for axis in axes])
        y = backend.pool_with_indices(job._replace(axes=one), x, False)[0]
    elif plan.picks_whole(route, backend.is_training()):
        y = backend.apply(derivative(x, *masks), x)
    else:
        extreme = Step(whole.extreme, plan.whole, job)
        y = backend.with_derivative(extreme, derivative, x, *masks)
    flat = shape[0], shape[channel_dim(layout)]
    return y if settings.keepdims else backend.reshape(y, flat)


def _pool(largest: bool, inputs: Tensor, mask: Tensor, *settings: object) -> Tensor:
    x = as_tensor(inputs)
    spatial_rank(x.shape)
    return run_global_pooling(GlobalPooling.of(largest, *settings), x, as_tensor(mask))


@backend.entry_point
def global_max_pool(
    inputs: Tensor,
    *,
    keepdims: bool = False,
    mask: Tensor = None,
    data_format: DataFormat | None = None,
) -> Tensor:
    """The largest unmasked value of each channel. See `GlobalMaxPooling2D`."""
    return _pool(True, inputs, mask, keepdims, data_format)


@backend.entry_point
def global_min_pool(
    inputs: Tensor,
    *,
    keepdims: bool = False,
    mask: Tensor = None,
    data_format: DataFormat | None = None,
) -> Tensor:
    """The smallest unmasked value of each channel. See `GlobalMaxPooling2D`."""
    return _pool(False, inputs, mask, keepdims, data_format)
