"""Layers that enlarge or fit a tensor by only moving values."""

from typing import Any, ClassVar

import keras

from keras_pooling import arguments
from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import (
    Checks,
    Shape,
    Undo,
    resized,
    spatial,
    spatial_rank,
)
from keras_pooling.layers import pairing as pairings
from keras_pooling.layers.base import SpatialLayer, register, shapes
from keras_pooling.ops.upsampling import Upsampling, run_matching, run_upsampling


class BaseUpsampling(pairings.PairedLayer):
    _saved = ("size", "padding", "output_size", "pool")
    repeats: ClassVar[bool]

    def __init__(
        self,
        size: Any = None,
        padding: str | None = None,
        data_format: str | None = None,
        *,
        output_size: Any = None,
        pool: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool, **kwargs)
        if pool is None:
            size = 2 if size is None else size
            padding = "valid" if padding is None else padding
        self.size = arguments.optional_sizes(size, "size")
        self.output_size = arguments.optional_sizes(output_size, "output_size")
        arguments.fixed_rank(size=size, output_size=output_size)
        self.padding = None if padding is None else arguments.padding_mode(padding)
        from_pool = pool is not None and data_format is None
        self.data_format = None if from_pool else arguments.data_format(data_format)

    @backend.entry_point
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if args:
            raise ValueError("Pass `like` by keyword: `layer(x, like=features)`.")
        if self.pool is not None and isinstance(inputs, keras.KerasTensor):
            node = self._find_pool(inputs, saved="pairing" in kwargs)
            if node is not None:
                paired = pairings.Pairing.of(node)
                theirs = paired.pool.settings()
                size = theirs["strides"]
                if isinstance(self.size, int) and len(set(size)) == 1:
                    size = size[0]
                shared = {name: theirs[name] for name in ("padding", "data_format")}
                self._agreed({"size": size, **shared}, paired)
                kwargs.pop("pool_input", None)
                kwargs.update(self._pair(node, keep_input=True))
        return super().__call__(inputs, **kwargs)

    def _settings(self, shape: Shape, pairing: str | None) -> Upsampling:
        if pairing is not None:
            paired = pairings.loads(pairing)
            undo = Undo.of(paired.pool, self.output_size, paired.input_size)
            return Upsampling(undo, self.repeats)
        if self.pool is not None:
            raise ValueError(
                f"'{self.name}' finds its pool only while a Sequential or Functional "
                "model is built. On real tensors, give `size` and `like=` instead. "
                f"Received: pool={self.pool!r}"
            )
        given = self.size, self.padding, self.output_size, self.data_format
        return Upsampling.of(shape, self.repeats, *given)

    def call(
        self,
        inputs: Tensor,
        *,
        like: Tensor = None,
        pairing: str | None = None,
        pool_input: Tensor = None,
    ) -> Tensor:
        x = self._values(inputs)
        return run_upsampling(self._settings(x.shape, pairing), x, like, pool_input)

    def compute_output_spec(self, inputs: Any, **kwargs: Any) -> Any:
        x = self._values(inputs)
        undo = self._settings(x.shape, kwargs.get("pairing")).undo
        given = shapes(x, kwargs.get("like"), kwargs.get("pool_input"))
        sizes = [axis.length for axis in undo.under(Checks(), *given)]
        shape = resized(x.shape, sizes, undo.pool.data_format)
        return keras.KerasTensor(shape, x.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Any:
        return self.compute_output_spec(keras.KerasTensor(input_shape)).shape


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
        pool: The name of a max, min or average pool to undo.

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
class MatchSize(SpatialLayer):
    """Gives `x` the spatial size of `reference`, when called on `[x, reference]`.

    It crops, or repeats the edge, at the end of each axis.

    >>> x = np.array([1, 2], "float32")[None, :, None]
    >>> np.ravel(MatchSize()([x, np.zeros((1, 3, 8))])).tolist()
    [1.0, 2.0, 2.0]
    """

    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = arguments.data_format(data_format)

    def call(self, inputs: Any) -> Tensor:
        x, reference = _pair(inputs)
        spatial_rank(reference.shape, spatial_rank(x.shape))
        return run_matching(self.data_format, self._values(x), reference)

    def compute_output_shape(self, input_shape: Any) -> Shape:
        shape, reference = map(tuple, input_shape)
        spatial_rank(reference, spatial_rank(shape))
        return resized(shape, spatial(reference, self.data_format), self.data_format)

    def compute_output_spec(self, inputs: Any, **_: Any) -> Any:
        shape = self.compute_output_shape(shapes(*_pair(inputs)))
        return keras.KerasTensor(shape, self._output_dtype(inputs[0]))


def _pair(inputs: Any) -> Any:
    if not isinstance(inputs, list | tuple) or len(inputs) != 2:
        raise ValueError("MatchSize takes a list of two: `layer([x, reference])`.")
    return inputs
