"""Takes in what users pass as tensors."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from keras_pooling.backend import backend
from keras_pooling.hints import Shape, Tensor
from keras_pooling.passes.tensors import cast, dtype_of, shape_of
from keras_pooling.shapes import (
    Check,
    Checks,
    channel_dim,
    known,
    one_channel,
    show,
    spatial,
)


def as_tensor(x: object) -> Tensor:
    """`x` as a tensor of the backend, with every integer intact."""
    if isinstance(x, keras.KerasTensor):
        raise ValueError(
            "`keras_pooling.ops` takes real tensors. To build a model, use the layer "
            f"that does the same. Received: {x}"
        )
    if x is None:
        return None
    if isinstance(x, list | tuple) and not any(
        map(ops.is_tensor, keras.tree.flatten(x))
    ):
        wide = np.asarray(x)  # Keras would wrap large integers round.
        x = wide if wide.dtype.kind in "iu" and np.abs(wide).max() >= 2**31 else x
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


def as_floats(x: Tensor) -> Tensor:
    floats = keras.backend.is_float_dtype(dtype_of(x))
    return x if floats else cast(x, keras.config.floatx())


def checked[Result](
    x: Tensor, lay_out: Callable[..., Result], *settings: object
) -> tuple[Result, Tensor]:
    """`lay_out(*settings, checks)`, and `x` once those checks have passed."""
    result, pending = backend.once(_with_checks, lay_out, *settings)
    return result, backend.checked(x, pending)


def _with_checks[Result](
    lay_out: Callable[..., Result], *settings: object
) -> tuple[Result, list[Check]]:
    checks = Checks()
    return lay_out(*settings, checks), checks.pending


def fitted_mask(mask: Tensor, shape: Shape, data_format: str, checks: Checks) -> Tensor:
    """The mask of an input of this shape, as booleans with a channel axis.

    As in Keras's own layers, a mask may leave out the last axes.
    """
    given, wanted = shape_of(mask), (shape[0], *spatial(shape, data_format))
    checks.equal(
        given,
        wanted[: len(given)],
        lambda: (
            f"`mask` must have the shape {show(wanted)}: the input's, without its "
            "channels. A layer with `use_mask=False` ignores it. Received: a mask of "
            f"shape {show(given)}"
        ),
    )
    mask = cast(mask, "bool")
    if rest := len(wanted) - len(given):
        mask = ops.broadcast_to(backend.reshape(mask, (*given, *[1] * rest)), wanted)
    return backend.reshape(mask, one_channel(shape[0], wanted[1:], data_format))


def checked_mask(x: Tensor, mask: Tensor, data_format: str) -> tuple[Tensor, Tensor]:
    """`x` once its mask, if any, has turned out to fit, and that `fitted_mask`."""
    if mask is None:
        return x, None
    checks = Checks()
    mask = fitted_mask(mask, shape_of(x), data_format, checks)
    return backend.checked(x, checks.pending), mask


def without_channel(mask: Tensor, data_format: str) -> Tensor:
    return ops.squeeze(mask, channel_dim(data_format))


def described(x: Tensor, data_format: str) -> tuple[int | None, str]:
    """The channel count and the type, as a job holds them."""
    channels = x.shape[channel_dim(data_format)]
    return channels if known(channels) else None, dtype_of(x)
