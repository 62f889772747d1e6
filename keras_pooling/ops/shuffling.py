"""Pixel shuffling, and its reverse."""

import math
from typing import NamedTuple, get_args

from keras_pooling import arguments, plan
from keras_pooling.backend import backend
from keras_pooling.geometry import Axis
from keras_pooling.hints import DataFormat, Ints, Order, Shape, Size, Tensor
from keras_pooling.jobs import Shuffle
from keras_pooling.ops.inputs import as_tensor, checked, described
from keras_pooling.passes.pieces import linear_map
from keras_pooling.passes.shuffle import shuffle
from keras_pooling.passes.tensors import shape_of
from keras_pooling.shapes import (
    Checks,
    channel_dim,
    refuse_empty,
    refuse_long,
    show,
    spatial_dims,
    spatial_rank,
)


def clean_order(value: object) -> str:
    return arguments.choice(value, "order", get_args(Order))


class Shuffling(NamedTuple):
    to_space: bool
    size: tuple[int, ...]
    order: str
    data_format: str

    @classmethod
    def of(
        cls,
        shape: Shape,
        to_space: bool,
        size: object,
        order: object,
        data_format: object,
    ) -> Shuffling:
        rank = spatial_rank(shape, arguments.fixed_rank(size=size))
        size = arguments.per_axis(size, "size", rank)
        return cls(
            to_space, size, clean_order(order), arguments.data_format(data_format)
        )

    def output_shape(self, shape: Shape, checks: Checks) -> Shape:
        refuse_empty(shape, self.data_format)
        dims = spatial_dims(len(self.size), self.data_format)
        channel, cells = channel_dim(self.data_format), math.prod(self.size)

        def message() -> str:
            rule = f"The channels must be a multiple of {cells}, the cells of `size`"
            return (
                f"{rule if self.to_space else '`size` must divide each spatial axis'}. "
                f"Received: an input of shape {show(shape)} and size={self.size}"
            )

        def scaled(n: Size, factor: int, grows: bool) -> Size:
            if n is None or grows:
                return None if n is None else n * factor
            checks.equal((n % factor,), (0,), message)
            return n // factor

        sizes = list(shape)
        sizes[channel] = scaled(shape[channel], cells, not self.to_space)
        for dim, factor in zip(dims, self.size, strict=True):
            sizes[dim] = scaled(shape[dim], factor, self.to_space)
        refuse_long(*[sizes[dim] for dim in dims])
        return tuple(sizes)


@backend.compiled
def run_shuffling(settings: Shuffling, x: Tensor) -> Tensor:
    shape, layout = shape_of(x), settings.data_format
    other, x = checked(x, Shuffling.output_shape, settings, shape)
    fine, coarse = (other, shape) if settings.to_space else (shape, other)
    pairs = zip(spatial_dims(len(shape) - 2, layout), settings.size, strict=True)
    axes = [
        Axis.identity(dim, fine[dim])._replace(size=n, stride=n, outputs=coarse[dim])
        for dim, n in pairs
    ]
    channels, dtype = described(x, layout)
    channels = None if channels is None else fine[channel_dim(layout)]
    job = Shuffle(tuple(axes), channels, dtype, settings.order, not settings.to_space)
    return linear_map(shuffle, plan.shuffle, job, x)


@backend.entry_point
def pixel_shuffle(
    inputs: Tensor,
    size: Ints = 2,
    *,
    order: Order = "torch",
    data_format: DataFormat | None = None,
) -> Tensor:
    """Moves channels into blocks of `size` cells. See `PixelShuffle`."""
    x = as_tensor(inputs)
    return run_shuffling(Shuffling.of(x.shape, True, size, order, data_format), x)


@backend.entry_point
def pixel_unshuffle(
    inputs: Tensor,
    size: Ints = 2,
    *,
    order: Order = "torch",
    data_format: DataFormat | None = None,
) -> Tensor:
    """The reverse of `pixel_shuffle`."""
    x = as_tensor(inputs)
    return run_shuffling(Shuffling.of(x.shape, False, size, order, data_format), x)
