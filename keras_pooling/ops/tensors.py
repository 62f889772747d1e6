"""Small tools that all the operations share."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import Size, known

# Narrow types are stored narrow and computed wide. LiteRT cannot compare or select
# bytes, TensorFlow cannot order booleans, and sums of halves lose digits.
_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "int32"),
    **dict.fromkeys(("float16", "bfloat16"), "float32"),
}


def as_tensor(x: Any) -> Tensor:
    """`x` as a tensor of the backend, with every integer intact."""
    if isinstance(x, keras.KerasTensor):
        raise ValueError(
            "`keras_pooling.ops` takes real tensors. To build a model, use the layer "
            f"that does the same. Received: {x}"
        )
    if x is None or ops.is_tensor(x):
        return x
    if not isinstance(x, np.ndarray) or x.dtype not in (np.int64, np.uint64):
        return ops.convert_to_tensor(x)
    if backend.widest_int == "int64":
        return ops.convert_to_tensor(x, x.dtype.name)
    if (x != x.astype(x.dtype.name.replace("64", "32"))).any():
        raise ValueError(
            "The input needs 64-bit integers, which JAX has only with "
            f"JAX_ENABLE_X64=1. Received: values from {x.min()} to {x.max()}"
        )
    return ops.convert_to_tensor(x)


def dtype_of(x: Tensor) -> str:
    return str(keras.backend.standardize_dtype(x.dtype))


def shape_of(x: Tensor) -> Any:
    """Ints for known sizes and scalar tensors for the rest. None gives None."""
    if x is None:
        return None
    shape = tuple(x.shape)
    return shape if known(*shape) else tuple(ops.shape(x))


def cast(x: Tensor, dtype: str) -> Tensor:
    return x if dtype_of(x) == dtype else ops.cast(x, dtype)


def widen(x: Tensor) -> Tensor:
    dtype = dtype_of(x)
    return ops.cast(x, _WIDER[dtype]) if dtype in _WIDER else x


def or_zero(condition: Tensor, x: Tensor) -> Tensor:
    """`x` where `condition` holds. Unlike a product, it makes no NaN of infinity."""
    return backend.where(condition, x, backend.constant(0, dtype_of(x), x))


def many_channels(x: Tensor, first_dim: int) -> bool:
    """Whether each cell is a run of memory long enough for vector instructions."""
    return first_dim == 1 and known(x.shape[-1]) and x.shape[-1] >= 16


def arrays_for(*sizes: Size) -> Any:
    """NumPy, to work out positions in advance, or `keras.ops` to leave it to the graph.

    The graph gets the sizes that are unknown, or so large that tables would bloat it.
    """
    return np if known(*sizes) and max(sizes) <= 2**21 else ops


def along(vector: Any, dim: int, x: Tensor, dtype: str) -> Tensor:
    """`vector` as a tensor that broadcasts along axis `dim` of `x`."""
    shape = [-1 if i == dim else 1 for i in range(len(x.shape))]
    if isinstance(vector, np.ndarray):
        return backend.constant(vector.reshape(shape), dtype, x)
    return backend.reshape(backend.constant(vector, dtype, x), shape)


def read(x: Tensor, places: Sequence[tuple[int, Any]]) -> Tensor:
    """`x` at a slice or a vector of positions along each given axis, widened."""
    slices = [slice(None)] * len(x.shape)
    for dim, place in places:
        if isinstance(place, slice):
            slices[dim] = place
    if any(isinstance(place, slice) for _, place in places):
        x = x[tuple(slices)]
    for dim, place in reversed(places):
        if not isinstance(place, slice):
            x = backend.take(x, place, dim)
    return widen(x)
