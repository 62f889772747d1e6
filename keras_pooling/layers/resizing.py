"""The layer that resizes to any size."""

from typing import Unpack

import keras

from keras_pooling.backend import backend
from keras_pooling.hints import (
    Align,
    Boundary,
    DataFormat,
    Floats,
    Ints,
    LayerOptions,
    ResizeKernel,
    Shape,
    Tensor,
)
from keras_pooling.layers.base import SpatialLayer, register, shapes
from keras_pooling.layers.masks import apart
from keras_pooling.ops.resizing import Resampling, run_resizing


@register
class Resize(SpatialLayer):
    """Interpolates 1 to 3 spatial axes to any size, larger or smaller.

    Give exactly one of `size`, `scale`, and `like=` a tensor in the call.

    Args:
        size: The output's spatial size: an int, or one for each axis.
        kernel: "nearest", "linear", "cubic" or "lanczos3".
        data_format: "channels_last" or "channels_first".
        scale: A factor, or one for each axis, for `floor(length * scale)` outputs.
        align: What the input and the output have in common: the outer edges of their
            cells for "centers" (`align_corners=False`), the centres of their first
            and last cells for "corners", and that of the first for "origin".
        antialias: Whether to widen the kernel when shrinking. "nearest" has no width.
        boundary: As in `Decimate`.
        cubic_a: The cubic kernel's slope at a distance of 1. PyTorch's is -0.75.

    >>> x = np.array([0, 3], "float32")[None, :, None]
    >>> np.ravel(Resize(4, align="corners")(x)).round(5).tolist()
    [0.0, 1.0, 2.0, 3.0]
    """

    _saved = Resampling._fields

    def __init__(
        self,
        size: Ints | None = None,
        kernel: ResizeKernel = "linear",
        data_format: DataFormat | None = None,
        *,
        scale: Floats | None = None,
        align: Align = "centers",
        antialias: bool = False,
        boundary: Boundary = "normalize",
        cubic_a: float = -0.5,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        given = size, kernel, scale, align, antialias, boundary, cubic_a, data_format
        for name, value in Resampling.of(*given)._asdict().items():
            setattr(self, name, value)
        self._keeps_integers = self.kernel == "nearest"

    @property
    def _settings(self) -> Resampling:
        return backend.once(Resampling.of, *[getattr(self, n) for n in self._saved])

    def call(self, inputs: Tensor, *, like: Tensor = None) -> Tensor:
        return apart(run_resizing(self._settings, self._values(inputs), like), inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._settings.output_shape(tuple(input_shape), None)

    def compute_output_spec(
        self, inputs: Tensor, **kwargs: Tensor
    ) -> keras.KerasTensor:
        x = self._values(inputs)
        shape = self._settings.output_shape(x.shape, *shapes(kwargs.get("like")))
        return keras.KerasTensor(shape, x.dtype)
