"""Decimation and filtered upsampling, over one separable filter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_pooling import arguments, kernels
from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import (
    Shape,
    Size,
    show,
    spatial,
    spatial_dims,
    spatial_rank,
)
from keras_pooling.kernels import Filter, Kernel
from keras_pooling.ops.resample import MAX_TERMS, Map, resample, transpose
from keras_pooling.ops.tensors import (
    along,
    arrays_for,
    as_tensor,
    cast,
    dtype_of,
    shape_of,
    widen,
)


class Filtering(NamedTuple):
    up: bool
    factors: tuple[int, ...]
    kernels: tuple[Kernel, ...]
    boundary: str
    data_format: str

    @classmethod
    def of(
        cls,
        shape: Shape,
        up: bool,
        factor: Any,
        kernel: Any,
        boundary: Any,
        data_format: Any,
    ) -> "Filtering":
        name = "size" if up else "factor"
        rank = spatial_rank(shape, arguments.fixed_rank(factor=factor))
        return cls(
            up,
            arguments.per_axis(factor, name, rank),
            (kernels.clean_kernel(kernel),) * rank,
            kernels.clean_boundary(boundary),
            arguments.data_format(data_format),
        )

    @classmethod
    def blur(
        cls, shape: Shape, filter_size: Any, strides: Any, data_format: Any
    ) -> "Filtering":
        rank = arguments.fixed_rank(filter_size=filter_size, strides=strides)
        rank = spatial_rank(shape, rank)
        sizes = arguments.per_axis(filter_size, "filter_size", rank)
        return cls(
            False,
            arguments.per_axis(strides, "strides", rank),
            tuple(kernels.binomial(size) for size in sizes),
            "reflect",
            arguments.data_format(data_format),
        )

    def filters(self) -> list[Filter]:
        make = Filter.up if self.up else Filter.down
        return list(map(make, self.kernels, self.factors))


@backend.compiled
def run_filtering(settings: Filtering, x: Tensor) -> Tensor:
    shape, filters, boundary = shape_of(x), settings.filters(), settings.boundary
    dims = spatial_dims(len(filters), settings.data_format)
    if 0 in show(spatial(shape, settings.data_format)):
        raise ValueError(f"No spatial axis may be empty. Received: shape {show(shape)}")
    if not keras.backend.is_float_dtype(dtype_of(x)):
        x = cast(x, keras.config.floatx())

    def maps() -> list[Map]:
        pairs = zip(dims, filters, strict=True)
        return [_map(fir, x, dim, boundary) for dim, fir in pairs]

    if isinstance(settings.kernels[0], str) and boundary == "normalize":
        scales = [n if settings.up or n == 1 else 1 / n for n in settings.factors]
        y = backend.native_resize(x, dims, scales, settings.kernels[0])
        if y is not None:
            return backend.with_gradient(
                lambda _: y, lambda g, _: transpose(g, maps()), x
            )
    # A table may read each input several times, but not once for each of many taps.
    if backend.fuses and all(f.width <= max(MAX_TERMS, 8 * f.step) for f in filters):
        return resample(x, maps())
    return cast(_convolve(widen(x), dims, filters, boundary), dtype_of(x))


def _map(fir: Filter, x: Tensor, dim: int, boundary: str) -> Map:
    """A filter, as a table of what each output reads."""
    length = shape_of(x)[dim]
    xp, first, phase = _outputs(fir, length)
    taps = np.array(fir.phases)
    used = np.flatnonzero(taps.any(0))
    q = used[:, None] if xp is np else backend.constant(used[:, None], "int32", x)
    wanted, weights = first + q, _look_up(taps.ravel(), phase * fir.width + q, x)
    if boundary == "reflect":
        return Map(dim, length, len(used), _mirror(xp, wanted, length), weights)
    if boundary == "normalize":
        weights = weights * _gain(fir, length, x)
    places = xp.clip(wanted, 0, length - 1)
    return Map(dim, length, len(used), places, xp.where(places == wanted, weights, 0))


def _convolve(
    x: Tensor, dims: range, filters: Sequence[Filter], boundary: str
) -> Tensor:
    """The same by convolution, whose memory does not grow with the filter's length."""
    lengths = [shape_of(x)[dim] for dim in dims]
    sizes = list(map(Filter.output, filters, lengths))
    if boundary == "reflect":
        x = _mirrored(x, dims, [(fir.before, fir.after) for fir in filters])
        filters = [fir._replace(before=0) for fir in filters]
    y = backend.correlate(x, dims, filters, sizes)
    if boundary == "normalize":
        gain: Tensor = 1
        for dim, fir, length in zip(dims, filters, lengths, strict=True):
            gain = gain * along(_gain(fir, length, x), dim, y, dtype_of(y))
        y = y * gain
    return y


def _outputs(fir: Filter, length: Size) -> tuple[Any, Any, Any]:
    """The array module, and for each output its first input and its phase."""
    xp = arrays_for(length, fir.output(length))
    position = xp.arange(fir.output(length), dtype="int32") * fir.step + fir.shift
    return xp, position // len(fir.phases) - fir.before, position % len(fir.phases)


def _gain(fir: Filter, length: Size, x: Tensor) -> Any:
    """For each output, what makes up for the taps that fall outside."""
    xp, first, phase = _outputs(fir, length)
    sums = np.cumsum([(0.0, *taps) for taps in fir.phases], axis=1).ravel()
    row = phase * (fir.width + 1)
    start, end = (row + xp.clip(n - first, 0, fir.width) for n in (0, length))
    inside = _look_up(sums, end, x) - _look_up(sums, start, x)
    nothing = xp.abs(inside) <= 1e-6
    whole = _look_up(sums, row + fir.width, x)
    return xp.where(nothing, 1, whole / xp.where(nothing, 1, inside))


def _look_up(table: np.ndarray, index: Any, x: Tensor) -> Any:
    if isinstance(index, np.ndarray):
        return table[index]
    dtype = "float64" if dtype_of(x) == "float64" else "float32"
    return backend.take(backend.constant(table, dtype, x), index, 0)


def _mirrored(x: Tensor, dims: range, pads: Sequence[tuple[int, int]]) -> Tensor:
    if (native := backend.native_mirror(x, dims, pads)) is not None:
        return native
    for dim, (before, after) in zip(dims, pads, strict=True):
        length = shape_of(x)[dim]
        xp = arrays_for(length)
        wanted = xp.arange(before + length + after, dtype="int32") - before
        x = backend.take(x, _mirror(xp, wanted, length), dim)
    return x


def _mirror(xp: Any, position: Any, length: Size) -> Any:
    period = xp.maximum(2 * length - 2, 1)
    position = xp.abs(position) % period
    return xp.minimum(position, period - position)


@backend.entry_point
def decimate(
    inputs: Tensor,
    factor: Any = 2,
    kernel: Any = "lanczos3",
    boundary: str = "normalize",
    *,
    data_format: str | None = None,
) -> Tensor:
    """A low-pass filter, then every n-th sample. See `Decimate`."""
    x = as_tensor(inputs)
    settings = Filtering.of(x.shape, False, factor, kernel, boundary, data_format)
    return run_filtering(settings, x)


@backend.entry_point
def blur_pool(
    inputs: Tensor,
    filter_size: Any = 3,
    strides: Any = 2,
    *,
    data_format: str | None = None,
) -> Tensor:
    """`decimate` with binomial taps and a reflected boundary. See `BlurPool`."""
    x = as_tensor(inputs)
    return run_filtering(Filtering.blur(x.shape, filter_size, strides, data_format), x)


@backend.entry_point
def filtered_upsample(
    inputs: Tensor,
    size: Any = 2,
    kernel: Any = "linear",
    boundary: str = "normalize",
    *,
    data_format: str | None = None,
) -> Tensor:
    """Zero insertion, then a low-pass filter. See `FilteredUpsample`."""
    x = as_tensor(inputs)
    settings = Filtering.of(x.shape, True, size, kernel, boundary, data_format)
    return run_filtering(settings, x)
