"""Upsampling that only moves values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_pooling import arguments
from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import (
    Axis,
    Checks,
    Pool,
    Shape,
    Undo,
    known,
    spatial,
    spatial_dims,
    spatial_rank,
)
from keras_pooling.ops.resample import Map, resample
from keras_pooling.ops.tensors import arrays_for, as_tensor, shape_of


class Upsampling(NamedTuple):
    undo: Undo
    repeat: bool  # Fill each block, or only its first cell?

    @classmethod
    def of(
        cls,
        shape: Shape,
        repeat: bool,
        size: Any,
        padding: Any,
        output_size: Any,
        data_format: Any,
    ) -> "Upsampling":
        rank = spatial_rank(
            shape, arguments.fixed_rank(size=size, output_size=output_size)
        )
        size = arguments.per_axis(size, "size", rank)
        padding = arguments.padding_mode(padding)
        pool = Pool.of(rank, size, padding=padding, data_format=data_format)
        return cls(Undo.of(pool, output_size), repeat)


@backend.compiled
def run_upsampling(
    settings: Upsampling, x: Tensor, like: Tensor, pool_input: Tensor
) -> Tensor:
    checks = Checks()
    axes = settings.undo.under(checks, *map(shape_of, (x, like, pool_input)))
    return _blocks(backend.guard(x, checks.pending), axes, settings.repeat)


@backend.compiled
def run_matching(data_format: str, x: Tensor, reference: Tensor) -> Tensor:
    """Crops `x` or repeats its edge, which is upsampling with blocks of one cell."""
    shape, sizes = shape_of(x), spatial(shape_of(reference), data_format)
    dims = spatial_dims(len(sizes), data_format)
    pairs = zip(dims, sizes, strict=True)
    return _blocks(x, [Axis(dim, 1, 1, 1, 0, n, shape[dim]) for dim, n in pairs], True)


def _blocks(x: Tensor, axes: Sequence[Axis], repeat: bool) -> Tensor:
    """Spreads each value over a block of `stride` cells."""
    factors = [axis.stride for axis in axes]
    if all(axis.static and axis.before == 0 for axis in axes):
        dims = range(axes[0].dim, axes[-1].dim + 1)
        mode = "nearest" if repeat else "zeros"
        y = x if max(factors) == 1 else backend.native_resize(x, dims, factors, mode)
        if y is not None:  # Only the end of each axis is left to crop or to fill.
            x, axes = y, [a._replace(stride=1, windows=y.shape[a.dim]) for a in axes]
            if all(axis.length == axis.windows for axis in axes):
                return x
            if not backend.fuses and all(a.length <= a.windows for a in axes):
                return x[
                    (slice(None),) * dims.start + tuple(slice(a.length) for a in axes)
                ]
    return resample(x, [_block_map(axis, repeat) for axis in axes])


def _block_map(axis: Axis, repeat: bool) -> Map:
    xp = arrays_for(axis.before, axis.length, axis.windows)
    # A block starts where its window does, but never wholly in the padding.
    least = min if known(axis.before) else xp.minimum
    before = least(axis.before, axis.stride - 1)
    position = xp.arange(axis.length, dtype="int32")
    block = xp.minimum((position + before) // axis.stride, axis.windows - 1)[None]
    first = None if repeat else position == xp.maximum(block * axis.stride - before, 0)
    return Map(axis.dim, axis.windows, 1, block, first, exact=True)


@backend.entry_point
def nn_upsample(
    inputs: Tensor,
    size: Any = 2,
    padding: str = "valid",
    *,
    output_size: Any = None,
    like: Tensor = None,
    data_format: str | None = None,
) -> Tensor:
    """Copies each value into its whole block. See `NNUpsample`."""
    x = as_tensor(inputs)
    settings = Upsampling.of(x.shape, True, size, padding, output_size, data_format)
    return run_upsampling(settings, x, as_tensor(like), None)


@backend.entry_point
def bed_of_nails(
    inputs: Tensor,
    size: Any = 2,
    padding: str = "valid",
    *,
    output_size: Any = None,
    like: Tensor = None,
    data_format: str | None = None,
) -> Tensor:
    """Puts each value in the first cell of its block. See `BedOfNails`."""
    x = as_tensor(inputs)
    settings = Upsampling.of(x.shape, False, size, padding, output_size, data_format)
    return run_upsampling(settings, x, as_tensor(like), None)
