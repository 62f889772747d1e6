"""Global max and min pooling layers, which leave out masked cells."""

from typing import ClassVar, Unpack

import keras
from keras import ops

from keras_pooling.hints import DataFormat, LayerOptions, Shape, Tensor
from keras_pooling.layers.base import register
from keras_pooling.layers.masks import MaskedLayer, mask_spec, with_channel
from keras_pooling.ops.global_pooling import GlobalPooling, run_global_pooling
from keras_pooling.ops.inputs import without_channel
from keras_pooling.shapes import channel_dim, resized, spatial_rank


class BaseGlobalPooling(MaskedLayer):
    _saved = ("keepdims",)
    rank: ClassVar[int]
    largest: ClassVar[bool]

    def __init__(
        self,
        data_format: DataFormat | None = None,
        *,
        keepdims: bool = False,
        use_mask: bool = True,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(use_mask, **kwargs)
        settings = GlobalPooling.of(self.largest, keepdims, data_format)
        self.keepdims, self.data_format = settings.keepdims, settings.data_format

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        x = self._values(inputs)
        spatial_rank(x.shape, self.rank)
        settings = GlobalPooling(self.largest, self.keepdims, self.data_format)
        return run_global_pooling(settings, x, mask if self.use_mask else None)

    def _mask(self, inputs: Tensor, mask: Tensor) -> Tensor:
        # As in Keras, a tensor without spatial axes has no mask.
        if mask is None or not self.keepdims:
            return None
        if isinstance(inputs, keras.KerasTensor):
            return mask_spec(self.compute_output_shape(inputs.shape), self.data_format)
        mask = with_channel(mask, inputs, self.data_format)
        mask = without_channel(mask, self.data_format)
        return ops.any(mask, list(range(1, self.rank + 1)), keepdims=True)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        spatial_rank(input_shape, self.rank)
        if self.keepdims:
            return resized(tuple(input_shape), [1] * self.rank, self.data_format)
        return input_shape[0], input_shape[channel_dim(self.data_format)]


@register
class GlobalMaxPooling1D(BaseGlobalPooling):
    """`GlobalMaxPooling2D` for sequences."""

    rank, largest = 1, True


@register
class GlobalMaxPooling2D(BaseGlobalPooling):
    """The largest unmasked value of each channel, or 0 if every cell is masked.

    Args:
        data_format: "channels_last" or "channels_first".
        keepdims: Whether to keep the spatial axes, with a length of 1.
        use_mask: Whether to leave out the cells that the input's mask hides.

    >>> x = np.array([[-3, -1, 0]], "float32")[None, ..., None]
    >>> np.ravel(GlobalMaxPooling2D()(keras.layers.Masking()(x))).tolist()
    [-1.0]
    """

    rank, largest = 2, True


@register
class GlobalMaxPooling3D(BaseGlobalPooling):
    """`GlobalMaxPooling2D` for volumes."""

    rank, largest = 3, True


@register
class GlobalMinPooling1D(BaseGlobalPooling):
    """`GlobalMinPooling2D` for sequences."""

    rank, largest = 1, False


@register
class GlobalMinPooling2D(BaseGlobalPooling):
    """The smallest unmasked value of each channel. See `GlobalMaxPooling2D`."""

    rank, largest = 2, False


@register
class GlobalMinPooling3D(BaseGlobalPooling):
    """`GlobalMinPooling2D` for volumes."""

    rank, largest = 3, False
