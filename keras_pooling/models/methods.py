"""Every way to shrink or grow a feature map, defined once for all the models."""

import functools
import math
from typing import NamedTuple, get_args

import keras
import numpy as np
from keras import KerasTensor, layers

from keras_pooling import arguments
from keras_pooling.hints import Downsample, KernelName, Upsample
from keras_pooling.layers import averaging, pooling, unpooling
from keras_pooling.layers.filters import BlurPool, FilteredUpsample
from keras_pooling.layers.shuffling import ICNR, PixelShuffle
from keras_pooling.layers.upsampling import BedOfNails, MatchSize, NNUpsample
from keras_pooling.shapes import channel_dim, spatial

DOWNSAMPLE: tuple[Downsample, ...] = get_args(Downsample)
UPSAMPLE: tuple[Upsample, ...] = get_args(Upsample)
_KERNELS: dict[str, KernelName] = {"bilinear": "linear", "bicubic": "cubic"}


def channel_axis() -> int:
    return channel_dim(keras.config.image_data_format())


def convolve(x: KerasTensor, filters: int, size: int, **kwargs: object) -> KerasTensor:
    """A convolution that keeps the size, with as many spatial axes as `x` has."""
    return getattr(layers, f"Conv{x.ndim - 2}D")(
        filters, size, padding="same", **kwargs
    )(x)


def downsampler(
    method: str,
    size: tuple[int, ...],
    channels: int,
    name: str,
    padding: str,
    **pool: bool,
) -> list[layers.Layer]:
    """Layers that shrink by `size`. "valid" rounds odd sizes down and "same" up."""
    method = arguments.choice(method, "downsample", DOWNSAMPLE)
    rank = len(size)
    if method == "average":
        mean = getattr(averaging, f"AveragePooling{rank}D")
        return [mean(size, size, padding, name=name)]
    if method == "strided_conv":
        conv = getattr(layers, f"Conv{rank}D")
        return [conv(channels, size, size, padding, activation="relu", name=name)]
    layer = getattr(pooling, f"{'Min' if method == 'min' else 'Max'}Pooling{rank}D")
    if method == "blur":
        dense = layer(size, 1, padding, name=f"{name}_max")
        return [dense, BlurPool([2 * n - 1 for n in size], size, name=name)]
    return [layer(size, size, padding, name=name, **pool)]


class Level(NamedTuple):
    """What a decoder may use of one level of its encoder."""

    features: KerasTensor
    indices: KerasTensor | None


class Resampler:
    """Takes an encoder down, and its decoder back up to the same sizes."""

    def __init__(self, downsample: str, upsample: str, size: object, rank: int) -> None:
        self.size = arguments.per_axis(size, "pool_size", rank)
        self.downsample = arguments.choice(downsample, "downsample", DOWNSAMPLE)
        self.upsample = arguments.choice(upsample, "upsample", UPSAMPLE)
        self.unpools = self.upsample == "max_unpool"
        if self.unpools and self.downsample not in ("max", "min"):
            raise ValueError(
                'upsample="max_unpool" needs indices, which only downsample="max" and '
                '"min" give. Choose another `upsample`, such as "nearest". Received: '
                f"downsample={downsample!r}"
            )

    def down(self, features: KerasTensor, name: str) -> tuple[KerasTensor, Level]:
        x, channels = features, features.shape[channel_axis()]
        for layer in downsampler(
            self.downsample,
            self.size,
            channels,
            name,
            "same",
            return_indices=self.unpools,
        ):
            x = layer(x)
        x, indices = x if self.unpools else (x, None)
        return x, Level(features, indices)

    def up(self, x: KerasTensor, level: Level, channels: int, name: str) -> KerasTensor:
        """`x` at the size of `level`, with `channels` channels."""
        rank, features = x.ndim - 2, level.features
        if self.unpools:  # Each channel has indices of its own.
            x = _project(x, features.shape[channel_axis()])
            unpool = getattr(unpooling, f"MaxUnpooling{rank}D")(name=name)
            return _project(unpool([x, level.indices]), channels)
        size = self.size
        if self.upsample == "transposed_conv":
            x = getattr(layers, f"Conv{rank}DTranspose")(
                channels, size, size, name=name
            )(x)
        elif self.upsample == "pixel_shuffle":
            x = convolve(
                x, channels * math.prod(size), 3, kernel_initializer=ICNR(size)
            )
            x = PixelShuffle(size, name=name)(x)
        elif self.upsample in (*_KERNELS, "binomial"):
            kernel = _KERNELS.get(self.upsample) or _spline(size)
            x = FilteredUpsample(size, kernel, name=name)(_project(x, channels))
        else:
            layer = NNUpsample if self.upsample == "nearest" else BedOfNails
            x = layer(size, name=name)(_project(x, channels))
        layout = keras.config.image_data_format()
        wanted = spatial(features.shape, layout)
        if None in wanted or spatial(x.shape, layout) != wanted:
            x = MatchSize(name=f"{name}_fit")([x, features])
        return x


def _spline(size: tuple[int, ...]) -> np.ndarray:
    """Four boxes convolved, which keep a constant constant: (1, 4, 6, 4, 1) for 2."""
    widths = sorted(set(size) - {1}) or [1]
    return functools.reduce(np.convolve, [np.ones(n) for n in (widths * 4)[:4]])


def _project(x: KerasTensor, channels: int) -> KerasTensor:
    if x.shape[channel_axis()] == channels:
        return x
    return convolve(x, channels, 1, use_bias=False)
