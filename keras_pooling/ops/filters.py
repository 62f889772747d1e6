"""Decimation and filtered upsampling, over one separable filter."""

from typing import NamedTuple

from keras_pooling import arguments, kernels, plan
from keras_pooling.backend import backend
from keras_pooling.hints import Boundary, DataFormat, FilterKernel, Ints, Shape, Tensor
from keras_pooling.jobs import Filters, Line
from keras_pooling.kernels import Filter, Kernel
from keras_pooling.ops.inputs import as_floats, as_tensor, described
from keras_pooling.passes.filters import filters
from keras_pooling.passes.pieces import linear_map
from keras_pooling.passes.tensors import shape_of
from keras_pooling.shapes import refuse_empty, refuse_long, spatial_dims, spatial_rank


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
        factor: object,
        kernel: object,
        boundary: object,
        data_format: object,
    ) -> Filtering:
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
        cls, shape: Shape, filter_size: object, strides: object, data_format: object
    ) -> Filtering:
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

    def lines(self, shape: Shape) -> tuple[Line, ...]:
        """The filters, laid along an input of this shape."""
        make = Filter.up if self.up else Filter.down
        filters = map(make, self.kernels, self.factors, strict=True)
        dims = spatial_dims(len(shape) - 2, self.data_format)
        pairs = zip(dims, filters, strict=True)
        lines = [Line(i, fir, shape[i], fir.output(shape[i])) for i, fir in pairs]
        refuse_empty(shape, self.data_format)
        refuse_long(*[n for line in lines for n in (line.length, line.outputs)])
        return tuple(lines)


@backend.compiled
def run_filtering(settings: Filtering, x: Tensor) -> Tensor:
    lines, x = backend.once(Filtering.lines, settings, shape_of(x)), as_floats(x)
    name = settings.kernels[0] if isinstance(settings.kernels[0], str) else None
    job = Filters(lines, *described(x, settings.data_format), name, settings.boundary)
    return linear_map(filters, plan.filters, job, x)


@backend.entry_point
def decimate(
    inputs: Tensor,
    factor: Ints = 2,
    kernel: FilterKernel = "lanczos3",
    boundary: Boundary = "normalize",
    *,
    data_format: DataFormat | None = None,
) -> Tensor:
    """A low-pass filter, then every n-th sample. See `Decimate`."""
    x = as_tensor(inputs)
    settings = Filtering.of(x.shape, False, factor, kernel, boundary, data_format)
    return run_filtering(settings, x)


@backend.entry_point
def blur_pool(
    inputs: Tensor,
    filter_size: Ints = 3,
    strides: Ints = 2,
    *,
    data_format: DataFormat | None = None,
) -> Tensor:
    """`decimate` with binomial taps and a reflected boundary. See `BlurPool`."""
    x = as_tensor(inputs)
    return run_filtering(Filtering.blur(x.shape, filter_size, strides, data_format), x)


@backend.entry_point
def filtered_upsample(
    inputs: Tensor,
    size: Ints = 2,
    kernel: FilterKernel = "linear",
    boundary: Boundary = "normalize",
    *,
    data_format: DataFormat | None = None,
) -> Tensor:
    """Zero insertion, then a low-pass filter. See `FilteredUpsample`."""
    x = as_tensor(inputs)
    settings = Filtering.of(x.shape, True, size, kernel, boundary, data_format)
    return run_filtering(settings, x)
