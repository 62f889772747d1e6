"""What a pass is asked to do, apart from its tensors.

A job is all that the planner sees of a call, and a key in the backends' caches.
`channels` is None where a graph does not know it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from keras_pooling.geometry import Axis, index_dtype
from keras_pooling.hints import Size
from keras_pooling.kernels import Filter
from keras_pooling.shapes import known


class Windows(NamedTuple):
    """Pooling, unpooling, or a derivative of either."""

    axes: tuple[Axis, ...]
    channels: int | None
    dtype: str
    largest: bool = True
    add: bool = True  # Do values that meet in a cell add up, or does the last stay?
    trusted: bool = True  # Is each index known to name a real cell?
    steady: bool = True  # False in a model that was built for free sizes.
    # For a pool: is its input stored anyway, as an eager call's is, or one that indices
    # or a gradient are found from? Then XLA cannot fuse it with a convolution.
    lone: bool = False
    masked: bool = False  # For global pooling.
    indexed: bool = False  # For a pool: must it give its indices too?

    @property
    def cells(self) -> int:
        return math.prod([axis.size for axis in self.axes])

    @property
    def overlap(self) -> int:
        """The most windows that share a cell."""
        return math.prod([axis.overlap for axis in self.axes])

    @property
    def index_dtype(self) -> str:
        return index_dtype(self.cells)

    def on_mask(self, dtype: str) -> Windows:
        """The same windows on a mask, where an unmasked cell wins."""
        return self._replace(channels=1, dtype=dtype, largest=True)

    @property
    def covers(self) -> bool:
        """True if the last windows are known to end where the input does."""
        return all(a.is_identity or (a.static and a.after == 0) for a in self.axes)

    @property
    def padding(self) -> str:
        """Keras's name for the padding of all the axes, or "other"."""
        if all(axis.unpadded for axis in self.axes):
            return "valid"
        same = all(axis.padding == "same" or axis.is_identity for axis in self.axes)
        return "same" if same else "other"


class Blocks(NamedTuple):
    """Spreading each value over a block of `stride` cells, or the transpose of that."""

    axes: tuple[Axis, ...]
    channels: int | None
    dtype: str
    repeat: bool  # Fill each block, or only its first cell?
    whole: bool = False  # Is the output known to be whole blocks, whatever its size?
    transposed: bool = False


class Line(NamedTuple):
    """A filter laid along one axis of one tensor."""

    dim: int
    filter: Filter
    length: Size
    outputs: Size

    @property
    def static(self) -> bool:
        return known(self.length, self.outputs)

    @property
    def scale(self) -> float:
        """Outputs for each input."""
        return len(self.filter.phases) / self.filter.step

    @property
    def size(self) -> int:
        """As for an `Axis`, as are `repeats` and `margin`."""
        return self.filter.width

    @property
    def repeats(self) -> tuple[int, int]:
        return self.filter.step, len(self.filter.phases)

    @property
    def margin(self) -> int:
        return 2 * (self.filter.width // self.filter.step + 2)


class Filters(NamedTuple):
    """A separable filter, or its transpose."""

    axes: tuple[Line, ...]
    channels: int | None
    dtype: str
    kernel: str | None  # Its name, if it has one.
    boundary: str
    transposed: bool = False
    align: str = "centers"  # These two always hold, for the sake of resizing kernels.
    antialias: bool = True


class Sums(NamedTuple):
    """The sum or the mean of each window, or the transpose of either."""

    axes: tuple[Axis, ...]
    channels: int | None
    dtype: str
    mean: bool
    # None to count real cells. Or else the padding after each axis, which counts with
    # that before it. What `ceil_mode` adds never does.
    ends: tuple[int, ...] | None = None
    p: float | None = None  # For `from_sums`.
    transposed: bool = False


class Stretch(NamedTuple):
    """One axis of a resizing."""

    dim: int
    length: Size
    outputs: Size
    ratio: tuple[int, ...] = ()  # The inputs and outputs that a given `scale` matches.

    @property
    def static(self) -> bool:
        return known(self.length, self.outputs)

    @property
    def scale(self) -> Size:
        return self.outputs / self.length

    def slope(self, align: str) -> tuple[Size, Size]:
        """How far apart the outputs lie in the input, as a fraction."""
        if align != "corners":
            inputs, outputs = self.ratio or (self.length, self.outputs)
            return inputs, outputs
        # `max(outputs - 1, 1)`, in a form that tensors take too.
        return self.length - 1, self.outputs - 1 + 1 // self.outputs

    def keeps(self, align: str) -> bool:
        """True if each output is known to be its input."""
        if self.ratio == (1, 1):
            return True
        same = self.static and self.length == self.outputs
        return same and (align == "corners" or not self.ratio)


class Resizing(NamedTuple):
    """Resizing to any size, or its transpose."""

    axes: tuple[Stretch, ...]
    channels: int | None
    dtype: str
    kernel: str
    align: str
    antialias: bool
    boundary: str
    cubic_a: float
    transposed: bool = False

    @property
    def smooths(self) -> bool:
        """Whether shrinking widens the kernel. "nearest" ignores `antialias`."""
        return self.antialias and self.kernel != "nearest"


class Shuffle(NamedTuple):
    """Moving channels into blocks of `size` cells. Its transpose is its reverse."""

    axes: tuple[Axis, ...]
    channels: int | None  # Of one cell of a block, whichever way it runs.
    dtype: str
    order: str
    transposed: bool = False


Job = Windows | Blocks | Filters | Sums | Resizing | Shuffle


def with_axes(job: Job, axes: Sequence[Axis | Line | Stretch]) -> Job:
    """The same job on other axes of the same kind."""
    return job._replace(axes=tuple(axes))  # type: ignore[arg-type]
