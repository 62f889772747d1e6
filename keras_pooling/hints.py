"""The types of tensors, and of the public arguments, which `arguments` checks."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, SupportsIndex, TypedDict

import keras
import numpy as np
from numpy.typing import NDArray

Tensor = Any  # Of any backend, or a NumPy array. They share no type.
Tensors = Tensor | list[Tensor] | tuple[Tensor, ...]
Size = Tensor  # An int, None or a scalar tensor: see `shapes`.
Shape = tuple[Size, ...]
Config = dict[str, Any]  # As Keras hands it over.

# One for all the spatial axes, or one for each.
Ints = SupportsIndex | Sequence[SupportsIndex] | NDArray[np.integer]
Floats = float | np.floating | Sequence[float] | NDArray[np.floating]
InputShape = Sequence[SupportsIndex | None]

PaddingMode = Literal["valid", "same", "VALID", "SAME"]
Padding = PaddingMode | Ints | Sequence[SupportsIndex | Sequence[SupportsIndex]]
DataFormat = Literal["channels_last", "channels_first"]
Overlap = Literal["last", "sum"]
KernelName = Literal["linear", "cubic", "lanczos3"]
FilterKernel = KernelName | Sequence[float] | NDArray[np.floating | np.integer]
ResizeKernel = Literal["nearest", KernelName]
Boundary = Literal["normalize", "reflect", "edge", "zeros"]
Align = Literal["centers", "corners", "origin"]
Order = Literal["torch", "tensorflow"]
Convention = Literal["tensorflow", "tensorflow_batch", "torch", "onnx"]

Downsample = Literal["max", "min", "average", "strided_conv", "blur"]
Upsample = Literal[
    "max_unpool",
    "nearest",
    "bed_of_nails",
    "bilinear",
    "bicubic",
    "binomial",
    "transposed_conv",
    "pixel_shuffle",
]
Activation = str | Callable[..., object] | None


class LayerOptions(TypedDict, total=False):
    """The keywords that every Keras layer takes."""

    name: str | None
    dtype: str | keras.DTypePolicy | None
    trainable: bool
    autocast: bool
    activity_regularizer: str | keras.Regularizer | None
    input_shape: InputShape
