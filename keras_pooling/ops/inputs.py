"""Takes in what users pass as tensors."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import known
from keras_pooling.passes.tensors import dtype_of


def as_tensor(x: Any) -> Tensor:
    """`x` as a tensor of the backend, with every integer intact."""
    if isinstance(x, keras.KerasTensor):
        raise ValueError(
            "`keras_pooling.ops` takes real tensors. To build a model, use the layer "
            f"that does the same. Received: {x}"
        )
    if x is None:
        return None
    if not isinstance(x, np.ndarray) or x.dtype not in (np.int64, np.uint64):
        return backend.convert(x)
    if backend.widest_int == "int64":
        return ops.convert_to_tensor(x, x.dtype.name)
    if (x != x.astype(x.dtype.name.replace("64", "32"))).any():
        raise ValueError(
            "The input needs 64-bit integers, which JAX has only with "
            f"JAX_ENABLE_X64=1. Received: values from {x.min()} to {x.max()}"
        )
    return ops.convert_to_tensor(x)


def described(x: Tensor, data_format: str) -> tuple[int | None, str]:
    """The channel count and the type, as a job holds them."""
    channels = x.shape[1 if data_format == "channels_first" else -1]
    return channels if known(channels) else None, dtype_of(x)
