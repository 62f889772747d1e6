"""Max and min pooling layers."""

from typing import Unpack

from keras_pooling import arguments, plan
from keras_pooling.backend import backend
from keras_pooling.geometry import POOL_ARGUMENTS, Pool
from keras_pooling.hints import (
    DataFormat,
    Ints,
    LayerOptions,
    Padding,
    Shape,
    Tensor,
    Tensors,
)
from keras_pooling.layers.base import register
from keras_pooling.layers.windows import WindowLayer
from keras_pooling.ops.pooling import Pooling, run_pooling, runs_alone


class BasePooling(WindowLayer):
    _saved = (*POOL_ARGUMENTS, "return_indices")
    _steady = True

    def __init__(
        self,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Padding = "valid",
        data_format: DataFormat | None = None,
        *,
        return_indices: bool = False,
        dilation_rate: Ints = 1,
        ceil_mode: bool = False,
        use_mask: bool = True,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        geometry = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
        super().__init__(Pool.of(self.rank, *geometry), use_mask, **kwargs)
        self.return_indices = arguments.flag(return_indices, "return_indices")

    def build(self, input_shape: Shape) -> None:
        self._steady = None not in input_shape[1:]

    def _pool(self, pool: Pool, x: Tensor, mask: Tensor) -> Tensors:
        early = self.is_undone and plan.hands_on_indices(backend.target(x))
        lone = self.is_undone or runs_alone(x)
        settings = Pooling(
            pool, self.largest, self.return_indices or early, self._steady, lone
        )
        return run_pooling(settings, x, mask)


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
