"""Layers that carry masks, and two that turn a mask into a tensor and back."""

from typing import Self, Unpack

import keras
from keras import ops

from keras_pooling import arguments
from keras_pooling.backend import backend
from keras_pooling.hints import Config, LayerOptions, Shape, Tensor, Tensors
from keras_pooling.layers import graph
from keras_pooling.layers.base import SpatialLayer, register
from keras_pooling.ops.inputs import as_tensor, fitted_mask
from keras_pooling.passes.tensors import cast, shape_of
from keras_pooling.shapes import Checks, spatial

_RECURRENT = keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed


class MaskedLayer(SpatialLayer):
    """A layer with `use_mask`. Subclasses give the output's mask in `_mask`."""

    def __init__(self, use_mask: bool, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.use_mask = self.supports_masking = arguments.flag(use_mask, "use_mask")

    @backend.entry_point
    def __call__(self, inputs: Tensors, *args: Tensor, **kwargs: Tensor) -> Tensor:
        x = first(inputs)
        if (
            isinstance(x, keras.KerasTensor)
            and self._reads_mask
            and "mask" not in kwargs
        ):
            x = _restored(x)
            inputs = [x, *inputs[1:]] if isinstance(inputs, list | tuple) else x
        if isinstance(mask := kwargs.get("mask"), list | tuple):
            kwargs["mask"] = as_tensor(mask)
        outputs = super().__call__(inputs, *args, **kwargs)
        y = first(outputs)
        if isinstance(y, keras.KerasTensor) and graph.mask_of(y) is not None:
            graph.set_mask(y, MaskOf()(y))  # So that users can wire it into a model.
        return outputs

    @property
    def _reads_mask(self) -> bool:
        return self.use_mask

    def compute_mask(self, inputs: Tensors, mask: Tensors = None) -> Tensors:
        return self._mask(inputs, first(mask)) if self.use_mask else None

    def _mask(self, inputs: Tensors, mask: Tensor) -> Tensors:
        raise NotImplementedError

    def get_config(self) -> Config:
        return {**super().get_config(), "use_mask": self.use_mask}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        layer: Self = super().from_config(config)
        if "use_mask" not in config:  # Format 1, which dropped masks.
            layer.use_mask = layer.supports_masking = False
        return layer


def _restored(x: keras.KerasTensor) -> keras.KerasTensor:
    """`x` with the mask that a recurrent layer before it used, and then dropped.

    Those of Keras 3.16 do, although they say how to pass it on.
    """
    source, mask = x, graph.mask_of(x)
    while mask is None and (node := graph.producer(source)) and not node.is_input:
        layer, before = node.operation, node.input_tensors[0]
        is_sequence = source.ndim > 2 and source is node.outputs[0]
        if not (is_sequence and (isinstance(layer, _RECURRENT) or _keeps_masks(node))):
            break
        source, mask = before, graph.keyword(node, "mask")
        if mask is None and (mask := graph.mask_of(before)) is not None:
            # Keras's symbolic mask works it out again, in case it has been deleted.
            mask = mask if graph.loses_mask(before) else MaskOf()(before)
    return x if source is x or mask is None or mask.ndim != 2 else WithMask()([x, mask])


def _keeps_masks(node: graph.Node) -> bool:
    """True for a layer such as Dropout or Dense."""
    layer, default = node.operation, keras.layers.Layer.compute_mask
    plain = getattr(type(layer), "compute_mask", None) is default
    return plain and layer.supports_masking and len(node.input_tensors) == 1


def first(x: Tensors) -> Tensor:
    """The values, where they may come with indices or a reference."""
    return x[0] if isinstance(x, list | tuple) else x


def apart(y: Tensor, x: Tensor) -> Tensor:
    """`y` as another object than `x`, so that it can have another mask."""
    return backend.reshape(y, shape_of(y)) if y is x else y


def with_channel(mask: Tensor, x: Tensor, data_format: str) -> Tensor:
    """The mask of `x` as a tensor that the operations take."""
    return fitted_mask(mask, shape_of(x), data_format, Checks())


def mask_spec(shape: Shape, data_format: str) -> keras.KerasTensor:
    return keras.KerasTensor((shape[0], *spatial(shape, data_format)), "bool")


@register
class MaskOf(keras.layers.Layer):
    """A tensor's mask, which `predict` and exported files would not carry."""

    def __init__(self, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.autocast = False

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        if mask is None:
            raise ValueError(
                f"'{self.name}' needs a tensor with a mask. A layer that read the "
                "tensor earlier may have deleted it, as MultiHeadAttention does."
            )
        return cast(mask, "bool")

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> None:
        return None

    def compute_output_spec(self, inputs: Tensor, **_: object) -> keras.KerasTensor:
        mask = graph.mask_of(inputs)
        shape = inputs.shape[:-1] if mask is None else mask.shape
        return keras.KerasTensor(shape, "bool")


@register
class WithMask(keras.layers.Layer):
    """The reverse of `MaskOf`, when called on `[x, mask]`."""

    def __init__(self, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.autocast = False

    def call(self, inputs: list[Tensor]) -> Tensor:
        return ops.reshape(inputs[0], shape_of(inputs[0]))

    def compute_mask(self, inputs: list[Tensor], mask: object = None) -> Tensor:
        return inputs[1]

    def compute_output_spec(self, inputs: list[Tensor]) -> keras.KerasTensor:
        return keras.KerasTensor(inputs[0].shape, inputs[0].dtype)
