"""Shapes, layouts and the rules about them.

A size is an int, None (unknown, in a Keras graph) or a scalar tensor (unknown until
a compiled graph runs). `//` and `%` never get a negative tensor, because exported
ONNX graphs round those the other way.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras_pooling.hints import Shape, Size

MAX_LENGTH = 2**30  # of an axis, so that a padded position fits in 32 bits


def known(*sizes: Size) -> bool:
    """True if all the sizes are plain ints."""
    return all(isinstance(size, int) for size in sizes)


def show(sizes: Sequence[Size]) -> Shape:
    """Sizes for a message, with None for each unknown one."""
    return tuple(size if known(size) else None for size in sizes)


class Check(NamedTuple):
    a: Size
    holds: Callable[[Size, Size], object]
    b: Size
    message: str


class Checks:
    """Rules about sizes. Known sizes raise at once; tensors wait in `pending`."""

    def __init__(self) -> None:
        self.pending: list[Check] = []

    def require(
        self, a: Size, holds: Callable[..., object], b: Size, message: Callable[[], str]
    ) -> None:
        if a is b and holds is operator.eq:
            return
        if known(a, b):
            if not holds(a, b):
                raise ValueError(message())
        elif a is not None and b is not None:
            self.pending.append(Check(a, holds, b, message()))

    def equal(self, a: Shape, b: Shape, message: Callable[[], str]) -> None:
        self.require(len(a), operator.eq, len(b), message)
        for one, other in zip(a, b, strict=True):
            self.require(one, operator.eq, other, message)


def spatial_rank(shape: Shape, rank: int | None = None) -> int:
    """The number of spatial axes of an input, which must be `rank` if one is given."""
    if len(shape) - 2 in ((1, 2, 3) if rank is None else (rank,)):
        return len(shape) - 2
    # For each reading, the likeliest first: its axes, its spatial axes and the cure.
    readings = {
        "one image without channels": (2, 2, "x[None, ..., None]"),
        "one sequence with channels": (2, 1, "x[None]"),
        "a batch of sequences without channels": (2, 1, "x[..., None]"),
        "one sequence without channels": (1, 1, "x[None, ..., None]"),
        "one image with channels": (3, 2, "x[None]"),
        "a batch of images without channels": (3, 2, "x[..., None]"),
        "one volume without channels": (3, 3, "x[None, ..., None]"),
        "one volume with channels": (4, 3, "x[None]"),
        "a batch of volumes without channels": (4, 3, "x[..., None]"),
    }
    hint = "".join(
        f" If it is {reading}, pass `{cure}`."
        for reading, (axes, gives, cure) in readings.items()
        if axes == len(shape) and rank in (None, gives)
    )
    raise ValueError(
        f"The input must have a batch axis, {rank or '1 to 3'} spatial axes and a "
        f"channel axis. Received: an input of shape {show(shape)}.{hint}"
    )


def spatial_dims(rank: int, data_format: str) -> range:
    """Where the spatial axes stand in a tensor."""
    first = 2 if data_format == "channels_first" else 1
    return range(first, first + rank)


def spatial(shape: Shape, data_format: str) -> Shape:
    """The spatial sizes in `shape`."""
    return tuple(shape[dim] for dim in spatial_dims(len(shape) - 2, data_format))


def size_like(like: Shape, rank: int, data_format: str) -> Shape:
    """The spatial size of the argument `like`."""
    if len(like) != rank + 2:
        raise ValueError(
            f"`like` must have {rank + 2} axes, as the input does. Received: `like` of "
            f"shape {show(like)}"
        )
    return spatial(like, data_format)


def channel_dim(data_format: str) -> int:
    return 1 if data_format == "channels_first" else -1


def one_channel(batch: Size, sizes: Sequence[Size], data_format: str) -> Shape:
    """The shape with that batch, those spatial sizes and a single channel."""
    return resized((batch, *[1] * (len(sizes) + 1)), sizes, data_format)


def refuse_empty(shape: Shape, data_format: str) -> None:
    if 0 in show(spatial(shape, data_format)):
        raise ValueError(f"No spatial axis may be empty. Received: shape {show(shape)}")


def refuse_long(*sizes: Size) -> None:
    if any(known(size) and size > MAX_LENGTH for size in sizes):
        raise ValueError(
            "A spatial axis of the input or the output may have at most 2**30 cells. "
            f"Received: sizes {show(sizes)}"
        )


def resized(shape: Shape, sizes: Sequence[Size], data_format: str) -> Shape:
    """`shape` with other spatial sizes."""
    dims = spatial_dims(len(sizes), data_format)
    return (*shape[: dims.start], *sizes, *shape[dims.stop :])
