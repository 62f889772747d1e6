"""Layers that enlarge or fit a tensor by only moving values."""

from collections.abc import Sequence
from typing import ClassVar, Unpack

import keras

from keras_pooling import arguments
from keras_pooling.backend import backend
from keras_pooling.geometry import Undo
from keras_pooling.hints import (
    DataFormat,
    Ints,
    LayerOptions,
    PaddingMode,
    Shape,
    Tensor,
    Tensors,
)
from keras_pooling.layers import search
from keras_pooling.layers.base import register, shapes
from keras_pooling.layers.masks import MaskedLayer, apart, mask_spec, with_channel
from keras_pooling.layers.paired import PairedLayer
from keras_pooling.layers.pairing import PairedPool
from keras_pooling.ops.inputs import checked, without_channel
from keras_pooling.ops.upsampling import Upsampling, run_matching, run_upsampling
from keras_pooling.shapes import resized, spatial, spatial_rank


class BaseUpsampling(PairedLayer):
    _saved = ("size", "padding", "output_size", "pool")
    repeats: ClassVar[bool]

    def __init__(
        self,
        size: Ints | None = None,
        padding: PaddingMode | None = None,
        data_format: DataFormat | None = None,
        *,
        output_size: Ints | None = None,
        pool: str | keras.layers.Layer | None = None,
        use_mask: bool = True,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(pool, use_mask, **kwargs)
        if pool is None:
            size = 2 if size is None else size
            padding = "valid" if padding is None else padding
        self.size = arguments.optional_sizes(size, "size")
        self.output_size = arguments.optional_sizes(output_size, "output_size")
        arguments.fixed_rank(size=size, output_size=output_size)
        self.padding = None if padding is None else arguments.padding_mode(padding)
        from_pool = pool is not None and data_format is None
        self.data_format = None if from_pool else arguments.data_format(data_format)

    def _agree(self, paired: PairedPool) -> None:
        theirs = paired.pool.settings()
        size = theirs["strides"]
        if isinstance(self.size, int) and len(set(size)) == 1:
            size = size[0]
        shared = {name: theirs[name] for name in ("padding", "data_format")}
        self._compare({"size": size, **shared}, paired)

    def _undo(self, inputs: Tensor, paired: PairedPool | None) -> Undo:
        if paired is not None:
            return Undo.of(paired.pool, self.output_size, paired.input_size)
        if self.pool is not None:
            raise ValueError(
                f"'{self.name}' finds its pool only while a Sequential or Functional "
                "model is built. On real tensors, give `size` and `like=` instead. "
                f"{search.ONE_MODEL} Received: pool={self.pool!r}"
            )
        given = self.size, self.padding, self.output_size, self.data_format
        shape = tuple(inputs.shape)
        return backend.once(Upsampling.of, shape, self.repeats, *given).undo

    def call(
        self, inputs: Tensor, *, like: Tensor = None, pool_input: Tensor = None
    ) -> Tensor:
        x = self._values(inputs)
        settings = Upsampling(self._undo(x, self._call.paired), self.repeats)
        return apart(run_upsampling(settings, x, like, pool_input), inputs)

    def compute_output_spec(
        self, inputs: Tensor, **kwargs: Tensor
    ) -> keras.KerasTensor:
        x = self._values(inputs)
        undo = self._undo(x, self._paired(kwargs))
        given = shapes(x, kwargs.get("like"), kwargs.get("pool_input"))
        sizes = [axis.length for axis in checked(x, Undo.under, undo, *given)[0]]
        shape = resized(x.shape, sizes, undo.pool.data_format)
        return keras.KerasTensor(shape, x.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(self.compute_output_spec(keras.KerasTensor(input_shape)).shape)


@register
class NNUpsample(BaseUpsampling):
    """Nearest-neighbour upsampling: copies each value into its whole block.

    Call it with `like=` a tensor to get that tensor's spatial size. Cells that no
    block covers take the nearest value.

    Args:
        size: The block: an int, or one for each of 1 to 3 spatial axes. Defaults to
            the stride of the named pool, or else 2.
        padding: "valid" or "same", as in the pool to undo. It decides which output
            sizes fit. Defaults to the named pool's, or else "valid".
        data_format: "channels_last" or "channels_first".
        output_size: The spatial size of the output, if `like` does not give it.
        pool: The name of a max, min, average or Lp pool to undo.
        use_mask: Whether to bring back the mask of `like` or of the pool's input, or
            else to give each cell the mask of its value.

    >>> x = np.array([1, 2], "float32")[None, :, None]
    >>> np.ravel(NNUpsample(2, output_size=5)(x)).tolist()
    [1.0, 1.0, 2.0, 2.0, 2.0]
    """

    repeats = True


@register
class BedOfNails(BaseUpsampling):
    """Puts each value in the first real cell of its block, with zeros elsewhere.

    It takes the arguments of `NNUpsample`.

    >>> np.ravel(BedOfNails(2)(np.array([1, 2], "float32")[None, :, None])).tolist()
    [1.0, 0.0, 2.0, 0.0]
    """

    repeats = False


@register
class MatchSize(MaskedLayer):
    """Gives `x` the spatial size of `reference`, when called on `[x, reference]`.

    It crops, or repeats the edge, at the end of each axis. So it does with the mask.

    >>> x = np.array([1, 2], "float32")[None, :, None]
    >>> np.ravel(MatchSize()([x, np.zeros((1, 3, 8))])).tolist()
    [1.0, 2.0, 2.0]
    """

    def __init__(
        self,
        data_format: DataFormat | None = None,
        *,
        use_mask: bool = True,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(use_mask, **kwargs)
        self.data_format = arguments.data_format(data_format)

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        x, reference = _pair(inputs)
        spatial_rank(reference.shape, spatial_rank(x.shape))
        return apart(run_matching(self.data_format, self._values(x), reference), x)

    def _mask(self, inputs: Tensors, mask: Tensor) -> Tensor:
        (x, reference), layout = inputs, self.data_format
        if mask is None:
            return None
        if isinstance(x, keras.KerasTensor):
            return mask_spec(self.compute_output_spec(inputs).shape, layout)
        mask = run_matching(layout, with_channel(mask, x, layout), reference)
        return without_channel(mask, layout)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        shape, reference = map(tuple, input_shape)
        spatial_rank(reference, spatial_rank(shape))
        return resized(shape, spatial(reference, self.data_format), self.data_format)

    def compute_output_spec(
        self, inputs: Sequence[Tensor], **_: object
    ) -> keras.KerasTensor:
        shape = self.compute_output_shape([x.shape for x in _pair(inputs)])
        return keras.KerasTensor(shape, self._output_dtype(inputs[0]))


def _pair(inputs: object) -> Sequence[Tensor]:
    if not isinstance(inputs, list | tuple) or len(inputs) != 2:
        raise ValueError("MatchSize takes a list of two: `layer([x, reference])`.")
    return inputs
