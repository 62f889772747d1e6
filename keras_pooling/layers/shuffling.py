"""Pixel shuffling layers, and the initializer that goes with them."""

import math
from collections.abc import Sequence
from typing import ClassVar, Unpack

import keras
from keras import ops

from keras_pooling import arguments
from keras_pooling.backend import backend
from keras_pooling.hints import (
    Config,
    DataFormat,
    Ints,
    LayerOptions,
    Order,
    Shape,
    Tensor,
)
from keras_pooling.layers.base import SpatialLayer, register
from keras_pooling.layers.masks import apart
from keras_pooling.ops.shuffling import Shuffling, clean_order, run_shuffling
from keras_pooling.shapes import Checks


class BaseShuffle(SpatialLayer):
    _saved = ("size", "order")
    to_space: ClassVar[bool]

    def __init__(
        self,
        size: Ints = 2,
        data_format: DataFormat | None = None,
        *,
        order: Order = "torch",
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.size, self.order = arguments.sizes(size, "size"), clean_order(order)
        self.data_format = arguments.data_format(data_format)

    def _settings(self, shape: Shape) -> Shuffling:
        given = self.to_space, self.size, self.order, self.data_format
        return backend.once(Shuffling.of, tuple(shape), *given)

    def call(self, inputs: Tensor) -> Tensor:
        x = self._values(inputs)
        return apart(run_shuffling(self._settings(x.shape), x), inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._settings(input_shape).output_shape(tuple(input_shape), Checks())


@register
class PixelShuffle(BaseShuffle):
    """Moves channels into space: each cell becomes a block (Shi et al., 2016).

    Args:
        size: The block: an int, or one for each of 1 to 3 spatial axes.
        data_format: "channels_last" or "channels_first".
        order: "torch" numbers an input channel `c * cells + cell`, and "tensorflow"
            `cell * channels + c`, in either layout.

    >>> np.array(PixelShuffle(2)(np.array([[[1, 2, 3, 4]]], "int32"))).tolist()
    [[[1, 3], [2, 4]]]
    """

    to_space = True


@register
class PixelUnshuffle(BaseShuffle):
    """The reverse of `PixelShuffle`, whose arguments it takes."""

    to_space = False


@register
class ICNR(keras.initializers.Initializer):
    """Starts a convolution and `PixelShuffle` as a convolution and `NNUpsample`.

    So they start without a checkerboard (Aitken et al., 2017).

    Args:
        size, order: Those of the `PixelShuffle`.
        initializer: It draws the kernel that all the cells of a block share.
    """

    def __init__(
        self,
        size: Ints = 2,
        initializer: str | keras.Initializer = "glorot_uniform",
        *,
        order: Order = "torch",
    ) -> None:
        self.size, self.order = arguments.sizes(size, "size"), clean_order(order)
        self.initializer = keras.initializers.get(initializer)

    def __call__(self, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        *others, filters = shape
        rank = len(shape) - 2
        cells = (
            math.prod(arguments.per_axis(self.size, "size", rank)) if rank > 0 else 0
        )
        if not cells or filters % cells:
            raise ValueError(
                "ICNR needs a convolution's kernel, whose filters are a multiple of "
                f"the cells of `size`. Received: shape {tuple(shape)}, size={self.size}"
            )
        kernel = self.initializer((*others, filters // cells), dtype=dtype)
        wide = ops.stack([kernel] * cells, -1 if self.order == "torch" else -2)
        return ops.reshape(wide, shape)

    def get_config(self) -> Config:
        initializer = keras.initializers.serialize(self.initializer)
        return {"size": self.size, "initializer": initializer, "order": self.order}
