"""Filter taps, in plain arithmetic."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

from keras_pooling import arguments

Kernel = str | tuple[float, ...]
MAX_TAPS = 2**16


def _linear(x: float) -> float:
    return 1 - x


def _cubic(x: float) -> float:
    """Keys's cubic convolution with a = -0.5."""
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    return ((2.5 - 0.5 * x) * x - 4) * x + 2


def _lanczos3(x: float) -> float:
    if x % 1 == 0:
        return float(x == 0)
    angle = math.pi * x
    return 3 * math.sin(angle) * math.sin(angle / 3) / angle**2


# A kernel's radius, and its value at a distance below that radius.
NAMED: dict[str, tuple[int, Callable[[float], float]]] = {
    "linear": (1, _linear),
    "cubic": (2, _cubic),
    "lanczos3": (3, _lanczos3),
}


def clean_kernel(value: Any) -> Kernel:
    """A kernel's name, or its taps as floats."""
    if isinstance(value, str):
        return arguments.choice(value, "kernel", NAMED)
    if arguments.is_sequence(value) and len(value) > MAX_TAPS:
        raise ValueError(
            f"`kernel` may have at most {MAX_TAPS} taps. Received: {len(value)} taps"
        )
    taps = value.tolist() if hasattr(value, "tolist") else value
    if not arguments.is_sequence(taps) or not all(isinstance(t, Real) for t in taps):
        rule = f"be one of {list(NAMED)} or a flat sequence of numbers"
    elif len(taps) == 0:
        rule = "not be empty"
    elif not all(math.isfinite(tap) for tap in taps):
        rule = "hold finite taps"
    elif abs(sum(taps)) <= 1e-7 * sum(abs(tap) for tap in taps):
        rule = "not sum to zero, because it is scaled to unit gain"
    else:
        return tuple(float(tap) for tap in taps)
    raise ValueError(f"`kernel` must {rule}. Received: kernel={value!r}")


def clean_boundary(value: Any) -> str:
    return arguments.choice(value, "boundary", ("normalize", "reflect", "zeros"))


def binomial(size: int) -> Kernel:
    """A row of Pascal's triangle."""
    return tuple(math.comb(size - 1, k) / 2 ** (size - 1) for k in range(size))


class Filter(NamedTuple):
    """A filter along one axis, split into phases so that no work is wasted.

    For output `p`, let `start, phase = divmod(p * step + shift, len(phases))`.
    It is the sum over `q` of `phases[phase][q] * x[start - before + q]`.
    """

    phases: tuple[tuple[float, ...], ...]
    step: int
    shift: int
    before: int

    @classmethod
    def down(cls, kernel: Kernel, factor: int) -> "Filter":
        taps, before = _taps(kernel, factor)
        return cls((_unit_gain(taps),), factor, 0, before)

    @classmethod
    def up(cls, kernel: Kernel, size: int) -> "Filter":
        """The transpose of `down`, times `size`."""
        taps, before = _taps(kernel, size)
        taps = tuple(tap * size for tap in _unit_gain(taps))
        taps += (0.0,) * (-len(taps) % size)
        phases = tuple(taps[phase::size][::-1] for phase in range(size))
        if isinstance(kernel, str):  # An interpolator keeps a constant constant.
            phases = tuple(_unit_gain(phase) for phase in phases)
        return cls(phases, 1, before % size, len(phases[0]) - 1 - before // size)

    @property
    def width(self) -> int:
        """How many inputs go into one output."""
        return len(self.phases[0])

    @property
    def after(self) -> int:
        """The most inputs past the end that an output can ask for."""
        return self.width - 1 - self.before + (self.shift > 0)

    @property
    def scale(self) -> float:
        """Outputs for each input."""
        return len(self.phases) / self.step

    def reach(self, boundary: str) -> tuple[int, int]:
        """How far before and after its `start` an output can read a real input."""
        before, after = self.before, self.width - 1 - self.before
        if boundary != "reflect":
            return before, after
        return max(before, after + 2 * (self.shift > 0)), max(before, after)

    def readers(self, boundary: str) -> int:
        """The most outputs that read one input."""
        return -(-(sum(self.reach(boundary)) + 1) * len(self.phases) // self.step)

    def output(self, length: Any) -> Any:
        if length is None:
            return None
        return (length * len(self.phases) + self.step - 1) // self.step


def _unit_gain(taps: tuple[float, ...]) -> tuple[float, ...]:
    total = sum(taps)
    return tuple(tap / total for tap in taps)


def _taps(kernel: Kernel, factor: int) -> tuple[tuple[float, ...], int]:
    """The taps at the higher sampling rate, and how many lie before sample 0."""
    if not isinstance(kernel, str):
        return kernel, (len(kernel) - 1) // 2
    if factor == 1:
        return (1.0,), 0
    radius, value = NAMED[kernel]
    centre = (factor - 1) / 2
    before = math.ceil(radius * factor - centre) - 1
    cells = range(-before, factor + before)
    return tuple(value(abs(cell - centre) / factor) for cell in cells), before
