"""Windows and padding, in plain arithmetic on sizes."""

import math
import operator
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from keras_pooling import arguments
from keras_pooling.hints import Config, Shape, Size, Tensor
from keras_pooling.shapes import (
    Checks,
    known,
    refuse_long,
    resized,
    show,
    size_like,
    spatial,
    spatial_dims,
    spatial_rank,
)

MAX_CELLS = 2**24  # in one window, and along its dilated span
POOL_ARGUMENTS = "pool_size", "strides", "padding", "dilation_rate", "ceil_mode"


def index_dtype(cells: int) -> str:
    """The type of the indices of a window with this many cells."""
    return "uint8" if cells <= 256 else "int32"


def refuse_large(window: Sequence[int], name: str, received: object) -> None:
    if math.prod(window) > MAX_CELLS:
        raise ValueError(
            f"`{name}` may hold at most 2**24 cells. Received: {name}={received!r}"
        )


class Axis(NamedTuple):
    """Windows laid along one axis of one tensor.

    Cell `j` of window `w` is at `w * stride - before + j * dilation`.
    """

    dim: int
    size: int
    stride: int
    dilation: int
    before: Size
    length: Size  # cells along the axis
    outputs: Size  # windows along the axis
    padding: str = "other"  # or "valid" or "same", if that holds at every length

    @classmethod
    def identity(cls, dim: int, length: Size) -> Axis:
        """Each cell in a window of its own."""
        unit = {"size": 1, "stride": 1, "dilation": 1, "before": 0}
        return cls(dim, **unit, length=length, outputs=length, padding="valid")

    @property
    def is_identity(self) -> bool:
        return self.size == self.stride == 1 and self.padding != "other"

    @property
    def static(self) -> bool:
        return known(self.before, self.length, self.outputs)

    @property
    def after(self) -> Size:
        """How far the last window reaches past the end. Negative if it stops short."""
        last = (self.outputs - 1) * self.stride + (self.size - 1) * self.dilation
        return last - self.before - self.length + 1

    @property
    def unpadded(self) -> bool:
        """True if every cell of every window is known to be real."""
        fits = self.static and self.before == 0 and self.after <= 0
        return self.padding == "valid" or fits

    @property
    def padded(self) -> Axis:
        """The same windows on a copy that holds just the cells which they span."""
        if self.unpadded:
            return self
        length = self.before + self.length + self.after
        return self._replace(before=0, length=length, padding="valid")

    @property
    def period(self) -> int:
        """Two windows meet only in cells whose numbers differ by a multiple of this."""
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def overlap(self) -> int:
        """The most windows that can share a cell."""
        return -(-self.size // self.period)

    @property
    def repeats(self) -> tuple[int, int]:
        """After how many cells, and how many windows, the pattern repeats."""
        return self.stride, 1

    @property
    def margin(self) -> int:
        """The repeats that an end of the axis can affect, in any pass."""
        return 2 * (self.size * self.dilation // self.stride + 2)

    def position(self, window: Size, cell: Size) -> Size:
        return window * self.stride - self.before + cell * self.dilation

    def reaches(self, length: Size, dilation: int) -> Tensor:
        """False if a dilated window can step right over a short input."""
        first = self.before * (dilation - 1) % dilation
        if self.static and length < dilation:
            starts = range(first, first + self.outputs * self.stride, self.stride)
            return all(start % dilation < length for start in starts)
        last = first + (self.outputs - 1) * self.stride
        return (length >= dilation) | (last < length)


def only(axes: Sequence[Axis], kept: Container[int], shape: Shape) -> tuple[Axis, ...]:
    """The `kept` of these axes, on a tensor of that shape. The others do nothing."""
    rest = [Axis.identity(axis.dim, shape[axis.dim]) for axis in axes]
    return tuple([axis if i in kept else rest[i] for i, axis in enumerate(axes)])


class Window(NamedTuple):
    """A pool's settings along one axis."""

    size: int
    stride: int
    dilation: int
    padding: tuple[int, int] | None  # None is "same"
    ceil_mode: bool

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def outputs(self, length: Size) -> Size:
        """How many windows fit."""
        if length is None:
            return None
        if self.padding is None:
            return (length + (self.stride - 1)) // self.stride
        before, after = self.padding
        room = after - self.span + self.stride
        if self.ceil_mode:  # Round up, but start no window past the input's end.
            room = min(room, 0) + self.stride - 1
        return (length + (before + room)) // self.stride

    def before(self, length: Size) -> Size:
        """The padding in front."""
        if self.padding is not None:
            return self.padding[0]
        if self.span <= 2:
            return 0
        if self.stride == 1:
            return (self.span - 1) // 2
        if length is None:
            return None
        total = self.span - 1 - (length - 1) % self.stride
        if self.span < self.stride:  # max(total, 0), in a form that tensors take too
            total = total * ((total + self.stride) // self.stride)
        return total // 2

    def along(self, dim: int, length: Size) -> Axis:
        """These windows on an axis of that length."""
        mode = "same" if self.padding is None else "other"
        if self.padding == (0, 0) and not self.ceil_mode:
            mode = "valid"
        sizes = self.before(length), length, self.outputs(length)
        return Axis(dim, self.size, self.stride, self.dilation, *sizes, mode)

    def length(self, outputs: Size) -> Size:
        """The length to unpool to when nothing gives one."""
        if outputs is None:
            return None
        if self.padding is None:
            return outputs * self.stride
        return (outputs - 1) * self.stride + self.span - sum(self.padding)


class Pool(NamedTuple):
    """A pool's settings."""

    windows: tuple[Window, ...]
    data_format: str

    @classmethod
    def of(
        cls,
        rank: int,
        pool_size: object,
        strides: object = None,
        padding: object = "valid",
        dilation_rate: object = 1,
        ceil_mode: object = False,
        data_format: object = None,
    ) -> Pool:
        """Checks a user's arguments."""
        size = arguments.per_axis(pool_size, "pool_size", rank)
        stride = arguments.per_axis(
            size if strides is None else strides, "strides", rank
        )
        dilation = arguments.per_axis(dilation_rate, "dilation_rate", rank)
        ceil = arguments.flag(ceil_mode, "ceil_mode")
        clean = arguments.padding(padding, rank)
        named = None if clean == "same" else (0, 0)
        pads = (named,) * rank if isinstance(clean, str) else clean
        windows = tuple(
            Window(size[i], stride[i], dilation[i], pads[i], ceil) for i in range(rank)
        )
        if any(w.padding and w.padding[0] >= w.span for w in windows):
            raise ValueError(
                "`padding` must leave a real cell in every window. Received: "
                f"padding={padding!r} with pool_size={pool_size!r}"
            )
        refuse_large(size, "pool_size", pool_size)
        most = arguments.LIMITS["dilation_rate"]
        if any(
            w.span > MAX_CELLS or (w.dilation > 1 and w.stride > most) for w in windows
        ):
            raise ValueError(
                "With a `dilation_rate`, a window may span at most 2**24 cells, and "
                f"`strides` may be at most {most}. Received: dilation_rate="
                f"{dilation_rate!r}, pool_size={pool_size!r}, strides={strides!r}"
            )
        return cls(windows, arguments.data_format(data_format))

    @classmethod
    def on(cls, shape: Shape, pool_size: object, *others: object) -> Pool:
        """`of`, with the rank of an input."""
        rank = spatial_rank(shape, arguments.fixed_rank(pool_size=pool_size))
        return cls.of(rank, pool_size, *others)

    def settings(self) -> Config:
        """The arguments that make this pool, each in its one clean form."""
        size, stride, dilation, pads, ceil = zip(*self.windows, strict=True)
        modes: dict[object, str] = {None: "same", (0, 0): "valid"}
        return {
            "pool_size": size,
            "strides": stride,
            "padding": modes.get(pads[0], pads) if len(set(pads)) == 1 else pads,
            "dilation_rate": dilation,
            "ceil_mode": ceil[0],
            "data_format": self.data_format,
        }

    def describe(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self.settings().items())

    @property
    def cells(self) -> int:
        return math.prod([window.size for window in self.windows])

    @property
    def index_dtype(self) -> str:
        return index_dtype(self.cells)

    def over(self, shape: Shape, checks: Checks) -> tuple[Axis, ...]:
        """Lays the windows over an input of this shape."""
        rank = spatial_rank(shape, len(self.windows))

        def broken(rule: str) -> Callable[[], str]:
            return lambda: (
                f"{rule} Received: an input of shape {show(shape)} and "
                f"{self.describe()}"
            )

        too_large = broken("`pool_size` must fit in the padded input.")
        empty = broken("`padding` must leave a real cell in every window.")
        refuse_long(*spatial(shape, self.data_format))
        axes = []
        dims = spatial_dims(rank, self.data_format)
        for dim, window in zip(dims, self.windows, strict=True):
            axis = window.along(dim, shape[dim])
            axes.append(axis)
            if axis.length is None:
                continue
            if window.padding is not None or known(axis.length):
                checks.require(axis.outputs, operator.gt, 0, too_large)
            if window.padding not in (None, (0, 0)):
                last = axis.position(axis.outputs - 1, 0)
                checks.require(last, operator.lt, axis.length, empty)
            if window.padding != (0, 0) and axis.dilation > 1:
                checks.require(axis.length, axis.reaches, axis.dilation, empty)
        return tuple(axes)

    def pooled(self, shape: Shape) -> Shape:
        """The output shape for an input of this shape."""
        counts = [axis.outputs for axis in self.over(shape, Checks())]
        return resized(shape, counts, self.data_format)


class Undo(NamedTuple):
    """How to get from a pool's output back to the size of its input."""

    pool: Pool
    output_size: tuple[int, ...] | None = None
    input_size: Shape | None = None  # of the paired pool

    @classmethod
    def of(
        cls, pool: Pool, output_size: object, input_size: Shape | None = None
    ) -> Undo:
        if output_size is None:
            return cls(pool, None, input_size)
        size = arguments.per_axis(output_size, "output_size", len(pool.windows))
        return cls(pool, size, input_size)

    def size(self, like: Shape | None, pool_input: Shape | None) -> Shape | None:
        """The spatial size that was asked for, if any."""
        if like is None:
            return self.output_size or self.paired_size(pool_input)
        return size_like(like, len(self.pool.windows), self.pool.data_format)

    def paired_size(self, pool_input: Shape | None) -> Shape | None:
        if pool_input is None:
            return self.input_size
        return spatial(pool_input, self.pool.data_format)

    def under(
        self, shape: Shape, like: Shape | None, pool_input: Shape | None, checks: Checks
    ) -> tuple[Axis, ...]:
        """The windows that pooled the output down to `shape`."""
        pool, windows = self.pool, self.pool.windows
        spatial_rank(shape, len(windows))
        counts = spatial(shape, pool.data_format)

        def each(method: Callable[[Window, Size], Size], sizes: Shape) -> Shape:
            return tuple([method(w, n) for w, n in zip(windows, sizes, strict=True)])

        size = self.size(like, pool_input) or each(Window.length, counts)
        paired = self.paired_size(pool_input)

        def mismatch(sizes: Shape) -> Callable[[], str]:
            return lambda: (
                "The input must have the size that the pool makes of the output size. "
                "Check `like` and `output_size`, or name the right pool with `pool=`. "
                f"Received: an input of size {show(counts)}, an output size of "
                f"{show(sizes)}, and {pool.describe()}"
            )

        checks.equal(each(Window.outputs, size), counts, mismatch(size))
        if paired is not None and (like or self.output_size):
            checks.equal(each(Window.outputs, paired), counts, mismatch(paired))
            checks.equal(
                each(Window.before, size),
                each(Window.before, paired),
                lambda: (
                    'The output size must need the same "same" padding in front as the '
                    "paired pool's input, or every value would shift. Received: "
                    f"{show(size)} for a pool of {show(paired)}"
                ),
            )
        axes = pool.over(resized(shape, size, pool.data_format), checks)
        # An exporter does not know that two free sizes are equal.
        return tuple(
            axis
            if known(axis.outputs) or known(count)
            else axis._replace(outputs=count)
            for axis, count in zip(axes, counts, strict=True)
        )
