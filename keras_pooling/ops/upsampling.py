"""Upsampling that only moves values."""

from typing import NamedTuple

from keras import ops

from keras_pooling import arguments, plan
from keras_pooling.backend import backend
from keras_pooling.geometry import Axis, Pool, Undo, refuse_large
from keras_pooling.hints import DataFormat, Ints, PaddingMode, Shape, Tensor
from keras_pooling.jobs import Blocks
from keras_pooling.ops.inputs import as_tensor, checked, described
from keras_pooling.passes.blocks import blocks
from keras_pooling.passes.pieces import linear_map
from keras_pooling.passes.tensors import shape_if_any, shape_of
from keras_pooling.shapes import one_channel, spatial_dims, spatial_rank


class Upsampling(NamedTuple):
    undo: Undo
    repeat: bool  # Fill each block, or only its first cell?

    @classmethod
    def of(
        cls,
        shape: Shape,
        repeat: bool,
        size: object,
        padding: object,
        output_size: object,
        data_format: object,
    ) -> Upsampling:
        rank = spatial_rank(
            shape, arguments.fixed_rank(size=size, output_size=output_size)
        )
        given, size = size, arguments.per_axis(size, "size", rank)
        refuse_large(size, "size", given)
        padding = arguments.padding_mode(padding)
        pool = Pool.of(rank, size, padding=padding, data_format=data_format)
        return cls(Undo.of(pool, output_size), repeat)


@backend.compiled
def run_upsampling(
    settings: Upsampling, x: Tensor, like: Tensor, pool_input: Tensor
) -> Tensor:
    undo, others = settings.undo, (shape_if_any(like), shape_if_any(pool_input))
    axes, x = checked(x, Undo.under, undo, shape_of(x), *others)
    whole = undo.size(*others) is None or all(
        a.static and a.before == 0 and a.length == a.outputs * a.stride for a in axes
    )
    job = Blocks(axes, *described(x, undo.pool.data_format), settings.repeat, whole)
    return linear_map(blocks, plan.blocks, job, x)


@backend.compiled
def run_matching(data_format: str, x: Tensor, reference: Tensor) -> Tensor:
    """Crops `x` or repeats its edge, which is upsampling with blocks of one cell."""
    shape, wanted = shape_of(x), shape_of(reference)
    axes = tuple(
        Axis.identity(dim, wanted[dim])._replace(outputs=shape[dim])
        for dim in spatial_dims(len(shape) - 2, data_format)
    )
    job = Blocks(axes, *described(x, data_format), repeat=True)
    return linear_map(blocks, plan.blocks, job, x)


def blank(x: Tensor, size: Shape, data_format: str) -> Tensor:
    """One channel of zero bytes, with the batch of `x` and that size."""
    return ops.zeros(one_channel(shape_of(x)[0], size, data_format), "uint8")


@backend.entry_point
def nn_upsample(
    inputs: Tensor,
    size: Ints = 2,
    padding: PaddingMode = "valid",
    *,
    output_size: Ints | None = None,
    like: Tensor = None,
    data_format: DataFormat | None = None,
) -> Tensor:
    """Copies each value into its whole block. See `NNUpsample`."""
    x = as_tensor(inputs)
    settings = Upsampling.of(x.shape, True, size, padding, output_size, data_format)
    return run_upsampling(settings, x, as_tensor(like), None)


@backend.entry_point
def bed_of_nails(
    inputs: Tensor,
    size: Ints = 2,
    padding: PaddingMode = "valid",
    *,
    output_size: Ints | None = None,
    like: Tensor = None,
    data_format: DataFormat | None = None,
) -> Tensor:
    """Puts each value in the first cell of its block. See `BedOfNails`."""
    x = as_tensor(inputs)
    settings = Upsampling.of(x.shape, False, size, padding, output_size, data_format)
    return run_upsampling(settings, x, as_tensor(like), None)
