"""Layers that resample through a low-pass filter."""

from typing import Unpack

from keras_pooling import arguments, kernels
from keras_pooling.backend import backend
from keras_pooling.hints import (
    Boundary,
    DataFormat,
    FilterKernel,
    Ints,
    LayerOptions,
    Shape,
    Tensor,
)
from keras_pooling.layers.base import SpatialLayer, register
from keras_pooling.ops.filters import Filtering, run_filtering
from keras_pooling.shapes import resized


class BaseFilter(SpatialLayer):
    _keeps_integers = False

    def __init__(
        self, data_format: DataFormat | None, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(**kwargs)
        self.data_format = arguments.data_format(data_format)

    def _settings(self, shape: Shape) -> Filtering:
        raise NotImplementedError

    def call(self, inputs: Tensor) -> Tensor:
        x = self._values(inputs)
        return run_filtering(self._settings(tuple(x.shape)), x)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sizes = [a.outputs for a in self._settings(input_shape).lines(input_shape)]
        return resized(tuple(input_shape), sizes, self.data_format)


@register
class Decimate(BaseFilter):
    """A low-pass filter, then every n-th sample: `ceil(length / factor)` of them.

    Args:
        factor: An int, or one for each of 1 to 3 spatial axes.
        kernel: "linear", "cubic" or "lanczos3", which align pixel centres; or the
            taps of a filter for each axis, which is scaled to unit gain.
        boundary: "normalize" drops the taps that fall outside and rescales the rest,
            "reflect" mirrors the input, "edge" repeats its edge, and "zeros" pads it.
        data_format: "channels_last" or "channels_first".

    >>> x = np.array([1, 3, 5, 7], "float32")[None, :, None]
    >>> np.ravel(Decimate(2, kernel=[1, 1])(x)).tolist()
    [2.0, 6.0]
    """

    _saved = ("factor", "kernel", "boundary")

    def __init__(
        self,
        factor: Ints = 2,
        kernel: FilterKernel = "lanczos3",
        boundary: Boundary = "normalize",
        data_format: DataFormat | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.factor = arguments.sizes(factor, "factor")
        self.kernel = kernels.clean_kernel(kernel)
        self.boundary = kernels.clean_boundary(boundary)

    def _settings(self, shape: Shape) -> Filtering:
        given = self.factor, self.kernel, self.boundary, self.data_format
        return backend.once(Filtering.of, shape, False, *given)


@register
class BlurPool(BaseFilter):
    """`Decimate` with binomial taps and a reflected boundary (Zhang, ICML 2019).

    Args:
        filter_size: The number of taps: an int, or one for each spatial axis.
        strides: The factor to shrink by.
        data_format: "channels_last" or "channels_first".

    >>> np.ravel(BlurPool()(np.array([0, 4, 0, 0], "float32")[None, :, None])).tolist()
    [2.0, 1.0]
    """

    _saved = ("filter_size", "strides")

    def __init__(
        self,
        filter_size: Ints = 3,
        strides: Ints = 2,
        data_format: DataFormat | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.filter_size = arguments.sizes(filter_size, "filter_size")
        self.strides = arguments.sizes(strides, "strides")
        arguments.fixed_rank(filter_size=filter_size, strides=strides)

    def _settings(self, shape: Shape) -> Filtering:
        given = self.filter_size, self.strides, self.data_format
        return backend.once(Filtering.blur, shape, *given)


@register
class FilteredUpsample(BaseFilter):
    """Zero insertion, then a low-pass filter. The output is `size` times as long.

    With a named kernel this is bilinear, bicubic or Lanczos interpolation. `kernel`,
    `boundary` and `data_format` are those of `Decimate`.

    >>> x = np.array([0, 4], "float32")[None, :, None]
    >>> np.ravel(FilteredUpsample()(x)).tolist()
    [0.0, 1.0, 3.0, 4.0]
    """

    _saved = ("size", "kernel", "boundary")

    def __init__(
        self,
        size: Ints = 2,
        kernel: FilterKernel = "linear",
        boundary: Boundary = "normalize",
        data_format: DataFormat | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.size = arguments.sizes(size, "size")
        self.kernel = kernels.clean_kernel(kernel)
        self.boundary = kernels.clean_boundary(boundary)

    def _settings(self, shape: Shape) -> Filtering:
        given = self.size, self.kernel, self.boundary, self.data_format
        return backend.once(Filtering.of, shape, True, *given)
