"""Turns arguments, as people write them, into clean values or a clear error."""

import operator
from collections.abc import Collection, Sequence
from numbers import Real
from typing import SupportsIndex, TypeGuard, cast

import keras
import numpy as np

from keras_pooling.hints import Config

Sizes = int | tuple[int, ...]
# The most that each may be, which keeps positions inside 32 bits and tables small.
LIMITS = {
    "pool_size": 2**24,
    "strides": 2**24,
    "padding": 2**24,
    "dilation_rate": 2**15,
    "size": 2**16,
    "factor": 2**16,
    "filter_size": 2**10,
}
RANGES = {"scale": (2**-16, 2**16), "p": (2**-7, 2**7), "cubic_a": (-2, 0)}

Padding = str | tuple[tuple[int, int], ...]


class _Exempt(int):
    """A number past its limit, from a model that was saved before there was one."""


class ExemptTaps(tuple[object, ...]):
    """Likewise, the taps of a kernel."""


def exempt(config: Config) -> Config:
    """A saved config, with its arguments freed from the `LIMITS`."""

    def freed(name: str, value: object) -> object:
        if is_sequence(value):
            items = [freed(name, item) for item in value]
            return ExemptTaps(items) if name == "kernel" else items
        if isinstance(value, int) and LIMITS.get(name, value) < value <= 2**24:
            return _Exempt(value)
        return value

    return {name: freed(name, value) for name, value in config.items()}


def is_sequence(value: object) -> TypeGuard[Sequence[object]]:
    """True for lists, tuples, arrays and shapes."""
    if isinstance(value, str | bytes | dict | set):
        return False
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def whole(
    value: object,
    name: str,
    least: int = 1,
    received: object = None,
    limited: bool = True,
) -> int:
    """One integer, `least` or more. `received` is the argument that holds it."""
    if isinstance(value, _Exempt):
        return value
    try:
        number = (
            None
            if isinstance(value, bool)
            else operator.index(cast(SupportsIndex, value))
        )
    except TypeError:
        number = None
    shown = value if received is None else received
    if number is None or number < least:
        raise ValueError(
            f"`{name}` takes integers of {least} or more. Received: {name}={shown!r}"
        )
    if limited and number > (most := LIMITS.get(name, number)):
        raise ValueError(f"`{name}` may be at most {most}. Received: {name}={shown!r}")
    return number


def number(value: object, name: str) -> float:
    """One real number in its range. A NumPy float32 counts as it prints."""
    (low, high), x = RANGES[name], value[()] if isinstance(value, np.ndarray) else value
    if isinstance(x, bool) or not isinstance(x, Real) or not low <= float(x) <= high:
        raise ValueError(
            f"`{name}` takes numbers from {low} to {high}. Received: {name}={value!r}"
        )
    return float(str(x)) if isinstance(x, np.floating) else float(x)


def scales(value: object) -> float | tuple[float, ...] | None:
    """A factor, or one for each spatial axis."""
    if not is_sequence(value):
        return None if value is None else number(value, "scale")
    _one_to_three(value, "scale")
    return tuple([number(item, "scale") for item in value])


def _one_to_three(value: Sequence[object], name: str) -> None:
    if not 1 <= len(value) <= 3:
        raise ValueError(
            f"`{name}` must be a number, or one for each of 1 to 3 spatial axes. "
            f"Received: {name}={value!r}"
        )


def sizes(value: object, name: str, limited: bool = True) -> Sizes:
    """An int, which suits any rank, or one int per spatial axis."""
    if not is_sequence(value):
        return whole(value, name, limited=limited)
    _one_to_three(value, name)
    return tuple([whole(item, name, 1, value, limited) for item in value])


def optional_sizes(value: object, name: str) -> Sizes | None:
    return None if value is None else sizes(value, name)


def per_axis(value: object, name: str, rank: int) -> tuple[int, ...]:
    """One positive int for each of `rank` spatial axes."""
    if not is_sequence(value):
        return (whole(value, name),) * rank
    if len(value) != rank:
        raise ValueError(
            f"`{name}` must be an int or one int for each of the {rank} spatial "
            f"axes. Received: {name}={value!r}"
        )
    return tuple(whole(item, name, received=value) for item in value)


def fixed_rank(**values: object) -> int | None:
    """The number of spatial axes that the sequences among `values` agree on."""
    given = {name: value for name, value in values.items() if is_sequence(value)}
    ranks = {len(value) for value in given.values()}
    if len(ranks) > 1:
        shown = ", ".join(f"{name}={value!r}" for name, value in given.items())
        raise ValueError(
            f"Sizes must agree on the number of spatial axes. Received: {shown}"
        )
    return ranks.pop() if ranks else None


def choice(value: object, name: str, options: Collection[str]) -> str:
    """One of `options`, in any letter case."""
    if not isinstance(value, str) or value.lower() not in options:
        raise ValueError(
            f"`{name}` must be one of {list(options)}. Received: {name}={value!r}"
        )
    return value.lower()


def flag(value: object, name: str) -> bool:
    """A boolean. ONNX's 0 and 1 count; the string "False" does not."""
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ValueError(f"`{name}` must be True or False. Received: {name}={value!r}")
    return bool(value)


def data_format(value: object) -> str:
    """The layout, which defaults to Keras's global setting."""
    if value is None:
        value = keras.config.image_data_format()
    return choice(value, "data_format", ("channels_last", "channels_first"))


def padding_mode(value: object) -> str:
    """One of Keras's two names for padding."""
    return choice(value, "padding", ("valid", "same"))


def padding(value: object, rank: int) -> Padding:
    """A mode, or a `(before, after)` pair for each spatial axis."""
    if isinstance(value, str):
        return padding_mode(value)
    axes = value if is_sequence(value) else [value] * rank
    pairs = [pair if is_sequence(pair) else (pair, pair) for pair in axes]
    if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            '`padding` must be "valid", "same", an int, or an int or a (before, '
            f"after) pair for each of the {rank} spatial axes, such as "
            f"{((0, 1),) * rank}. Received: padding={value!r}"
        )
    pads = tuple(
        (whole(before, "padding", 0, value), whole(after, "padding", 0, value))
        for before, after in pairs
    )
    return "valid" if pads == ((0, 0),) * rank else pads


def pool_settings(rank: int, **given: object) -> dict[str, object]:
    """Any of a pool's arguments, each in its one clean form."""
    clean: dict[str, object] = {}
    for name, value in given.items():
        if name == "padding":
            clean[name] = padding(value, rank)
        elif name == "ceil_mode":
            clean[name] = flag(value, name)
        elif name == "data_format":
            clean[name] = data_format(value)
        else:
            clean[name] = per_axis(value, name, rank)
    return clean


def input_shape(value: object) -> tuple[int | None, ...]:
    """A model's input shape, without the batch axis."""
    if not is_sequence(value) or not 2 <= len(value) <= 4:
        raise ValueError(
            "`input_shape` must have 1 to 3 spatial axes and a channel axis, but no "
            f"batch axis. Received: input_shape={value!r}"
        )
    return tuple(n if n is None else whole(n, "input_shape", 1, value) for n in value)


def classes(value: object, activation: object) -> int:
    """A model's number of outputs."""
    count = whole(value, "classes")
    if count == 1 and keras.activations.get(activation) is keras.activations.softmax:
        raise ValueError(
            "A softmax over one class is always 1. Use classes=2, or "
            'classifier_activation="sigmoid". Received: classes=1'
        )
    return count
