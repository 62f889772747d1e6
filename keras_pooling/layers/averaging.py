"""Average and Lp pooling layers."""

from typing import Unpack

from keras_pooling import arguments
from keras_pooling.geometry import POOL_ARGUMENTS, Pool
from keras_pooling.hints import DataFormat, Ints, LayerOptions, Padding, Tensor
from keras_pooling.layers.base import register
from keras_pooling.layers.windows import WindowLayer
from keras_pooling.ops.averaging import Averaging, run_averaging


class BaseAveragePooling(WindowLayer):
    _saved = (*POOL_ARGUMENTS, "count_include_pad")
    _keeps_integers = False

    def __init__(
        self,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Padding = "valid",
        data_format: DataFormat | None = None,
        *,
        dilation_rate: Ints = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        use_mask: bool = True,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        geometry = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
        super().__init__(Pool.of(self.rank, *geometry), use_mask, **kwargs)
        self.count_include_pad = arguments.flag(count_include_pad, "count_include_pad")

    def _pool(self, pool: Pool, x: Tensor, mask: Tensor) -> Tensor:
        return run_averaging(Averaging(pool, self.count_include_pad), x, mask)


class BaseLpPooling(WindowLayer):
    _saved = (*POOL_ARGUMENTS, "p")
    _keeps_integers = False

    def __init__(
        self,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Padding = "valid",
        data_format: DataFormat | None = None,
        *,
        dilation_rate: Ints = 1,
        ceil_mode: bool = False,
        p: float = 2,
        use_mask: bool = True,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        geometry = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
        super().__init__(Pool.of(self.rank, *geometry), use_mask, **kwargs)
        self.p = arguments.number(p, "p")

    def _pool(self, pool: Pool, x: Tensor, mask: Tensor) -> Tensor:
        return run_averaging(Averaging(pool, p=self.p), x, mask)


@register
class AveragePooling1D(BaseAveragePooling):
    """`AveragePooling2D` for sequences."""

    rank = 1


@register
class AveragePooling2D(BaseAveragePooling):
    """The mean of each window's real, unmasked cells.

    Args:
        pool_size, strides, padding, data_format, dilation_rate, ceil_mode, use_mask:
            Those of `MaxPooling2D`.
        count_include_pad: Whether padding counts as zeros, which is PyTorch's default.

    >>> x = np.array([[3, 6, 9]], "float32")[None, ..., None]
    >>> np.ravel(AveragePooling2D((1, 3), 2, (0, 1))(x)).tolist()
    [4.5, 7.5]
    """

    rank = 2


@register
class AveragePooling3D(BaseAveragePooling):
    """`AveragePooling2D` for volumes."""

    rank = 3


@register
class LpPooling1D(BaseLpPooling):
    """`LpPooling2D` for sequences."""

    rank = 1


@register
class LpPooling2D(BaseLpPooling):
    """`sum(abs(x) ** p) ** (1 / p)` over each window.

    It takes the arguments of `AveragePooling2D`, with `p` for `count_include_pad`.

    >>> np.ravel(LpPooling2D((1, 2))(np.array([[3, -4]])[None, ..., None])).tolist()
    [5.0]
    """

    rank = 2


@register
class LpPooling3D(BaseLpPooling):
    """`LpPooling2D` for volumes."""

    rank = 3
