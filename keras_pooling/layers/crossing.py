"""What `split` puts into an encoder and a decoder, so that little crosses the cut."""

from typing import Unpack

import keras

from keras_pooling import arguments
from keras_pooling.hints import LayerOptions, Size, Tensor, Tensors
from keras_pooling.layers import graph
from keras_pooling.layers.base import SpatialLayer, register
from keras_pooling.layers.masks import mask_spec, with_channel
from keras_pooling.layers.paired import PairedLayer
from keras_pooling.ops.inputs import without_channel
from keras_pooling.ops.upsampling import blank
from keras_pooling.passes.tensors import shape_of
from keras_pooling.shapes import one_channel, spatial


@register
class SplitDecoder(keras.Model):
    """A Functional model that takes masked tensors without Keras's warning."""

    def __init__(self, *args: Tensors, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)

    def compute_mask(self, inputs: Tensors, mask: object = None) -> None:
        """Its layers have masked the outputs."""


@register
class SplitEncoder(keras.Model):
    """A Functional model that returns a list, even of one tensor."""

    def __init__(self, *args: Tensors, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)

    def call(
        self, inputs: Tensors, training: bool | None = None, mask: Tensors = None
    ) -> list[Tensor]:
        # JAX's `predict` skips this check, and the decoder may rely on the sizes.
        graph.check_inputs(self, inputs)
        return list(keras.tree.flatten(super().call(inputs, training, mask)))


# An `.h5` file names its outermost model by the bare name of the class.
keras.saving.get_custom_objects().update(
    SplitEncoder=SplitEncoder, SplitDecoder=SplitDecoder
)


@register
class SizeOf(SpatialLayer):
    """One channel of zeros, with the input's spatial size or `output_size`.

    Compiled code can take a size only from a shape, and LiteRT passes no empty tensor.
    """

    _saved = ("output_size",)

    def __init__(
        self,
        output_size: object = None,
        data_format: str | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        self.output_size: Size = arguments.optional_sizes(output_size, "output_size")
        self.data_format = arguments.data_format(data_format)

    def call(self, inputs: Tensor) -> Tensor:
        size = self.output_size or spatial(shape_of(inputs), self.data_format)
        return blank(inputs, size, self.data_format)

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> None:
        return None

    def compute_output_spec(self, inputs: Tensor, **_: object) -> keras.KerasTensor:
        size = self.output_size or spatial(inputs.shape, self.data_format)
        shape = one_channel(inputs.shape[0], size, self.data_format)
        return keras.KerasTensor(shape, "uint8")


@register
class FromPool(PairedLayer):
    """The "indices" of the named pool, or the "mask" of its input."""

    _saved = ("part", "pool")

    def __init__(
        self,
        part: str,
        pool: str,
        data_format: None = None,
        use_mask: bool = True,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(pool, use_mask, **kwargs)
        self.part = arguments.choice(part, "part", ("indices", "mask"))
        self.needs_indices, self.data_format = self.part == "indices", data_format

    def call(self, inputs: Tensor, *, pool_input: Tensor = None) -> Tensor:
        paired = self._call.paired
        assert paired is not None
        if self.part == "indices":
            return paired.indices(pool_input)
        layout = paired.pool.data_format
        mask = with_channel(paired.mask(pool_input), pool_input, layout)
        return without_channel(mask, layout)

    def _mask(self, inputs: Tensor, mask: Tensor) -> None:
        return None

    def compute_output_spec(
        self, inputs: Tensor, **kwargs: Tensor
    ) -> keras.KerasTensor:
        paired = self._paired(kwargs)
        assert paired is not None
        if self.part == "indices":
            return keras.KerasTensor(inputs.shape, paired.pool.index_dtype)
        return mask_spec(kwargs["pool_input"].shape, paired.pool.data_format)
