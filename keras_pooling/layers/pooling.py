"""Max and min pooling layers."""

from typing import Any, ClassVar, NamedTuple

import keras

from keras_pooling import arguments
from keras_pooling.backend import Tensor
from keras_pooling.geometry import POOL_ARGUMENTS, Pool, Shape, spatial
from keras_pooling.layers import graph
from keras_pooling.layers.base import register
from keras_pooling.layers.masks import MaskedLayer, apart, mask_spec
from keras_pooling.ops.pooling import Pooling, pool_mask, run_pooling
from keras_pooling.passes.tensors import shape_of


class Note(NamedTuple):
    """What a pool was given in this very call, for the layer that undoes it."""

    size: Shape
    mask: Tensor


class BasePooling(MaskedLayer):
    _saved = (*POOL_ARGUMENTS, "return_indices")
    rank: ClassVar[int]
    largest: ClassVar[bool]
    _steady = True

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = "valid",
        data_format: str | None = None,
        *,
        return_indices: bool = False,
        dilation_rate: Any = 1,
        ceil_mode: bool = False,
        use_mask: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(use_mask, **kwargs)
        geometry = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
        self.return_indices = arguments.flag(return_indices, "return_indices")
        for name, value in Pool.of(self.rank, *geometry).settings().items():
            setattr(self, name, value)

    @property
    def geometry(self) -> Pool:
        """From the attributes as they are now, which are what gets saved."""
        given = [getattr(self, name) for name in (*POOL_ARGUMENTS, "data_format")]
        return Pool.of(self.rank, *given)

    def build(self, input_shape: Any) -> None:
        self._steady = None not in input_shape[1:]

    def call(self, inputs: Tensor, mask: Tensor = None) -> Any:
        x, pool = self._values(inputs), self.geometry
        settings = Pooling(pool, self.largest, self.return_indices, self._steady)
        pooled = run_pooling(settings, x, mask if self.use_mask else None)

        def note() -> Note:
            return Note(spatial(shape_of(x), pool.data_format), mask)

        # The input's own mask will not do: it may be passed by hand, or deleted later.
        if mask is not None or graph.note_of(inputs, self.name):
            graph.set_note(inputs, self.name, note())
        if not self.return_indices:
            return apart(pooled, inputs)
        graph.set_note(pooled[1], self.name, note())
        return apart(pooled[0], inputs), pooled[1]

    def _mask(self, inputs: Tensor, mask: Tensor) -> Any:
        if mask is None:
            return None
        if isinstance(inputs, keras.KerasTensor):
            mask = mask_spec(self.geometry.pooled(inputs.shape), self.data_format)
        else:
            mask = pool_mask(self.geometry, inputs, mask)
        return (mask, None) if self.return_indices else mask

    def compute_output_shape(self, input_shape: Shape) -> Any:
        shape = self.geometry.pooled(tuple(input_shape))
        return (shape, shape) if self.return_indices else shape

    def compute_output_spec(self, inputs: Any, **_: Any) -> Any:
        x = self._values(inputs)
        values = keras.KerasTensor(self.geometry.pooled(x.shape), x.dtype)
        if self.return_indices:
            return values, keras.KerasTensor(values.shape, self.geometry.index_dtype)
        return values


@register
class MaxPooling1D(BasePooling):
    """`MaxPooling2D` for sequences."""

    rank, largest = 1, True


@register
class MaxPooling2D(BasePooling):
    """The largest value of each window, and optionally where it was.

    Args:
        pool_size: The window: an int, or one for each spatial axis.
        strides: The step between windows. Defaults to `pool_size`.
        padding: "valid", "same", an int, or an int or `(before, after)` pair for each
            axis. Padding never wins a window.
        data_format: "channels_last" or "channels_first". Defaults to Keras's setting.
        return_indices: Whether to return `(values, indices)`. An index is the winner's
            row-major position inside its window: uint8 up to 256 cells, else int32.
        dilation_rate: The step between the cells of a window.
        ceil_mode: Whether to keep a last, partial window, as in PyTorch.
        use_mask: Whether to treat masked cells as padding, and pass the mask on.

    >>> x = np.array([[1, 2, 3, 1], [4, 5, 7, 2]], "float32")[None, ..., None]
    >>> values, indices = MaxPooling2D(return_indices=True)(x)
    >>> np.ravel(values).tolist(), np.ravel(indices).tolist()
    ([5.0, 7.0], [3, 2])
    """

    rank, largest = 2, True


@register
class MaxPooling3D(BasePooling):
    """`MaxPooling2D` for volumes."""

    rank, largest = 3, True


@register
class MinPooling1D(BasePooling):
    """`MinPooling2D` for sequences."""

    rank, largest = 1, False


@register
class MinPooling2D(BasePooling):
    """The smallest value of each window. It takes the arguments of `MaxPooling2D`."""

    rank, largest = 2, False


@register
class MinPooling3D(BasePooling):
    """`MinPooling2D` for volumes."""

    rank, largest = 3, False
