"""Filter taps, in plain arithmetic."""

import math
from numbers import Real
from types import ModuleType
from typing import NamedTuple, cast, get_args

from keras_pooling import arguments
from keras_pooling.hints import Boundary, Size, Tensor

Kernel = str | tuple[float, ...]
MAX_TAPS = 2**16
EXTENDED = "reflect", "edge"  # The boundaries that read real cells past the ends.
RADIUS = {"linear": 1, "cubic": 2, "lanczos3": 3}


class _Floats:
    """What `weight` needs of NumPy, for one number."""

    sin = staticmethod(math.sin)
    floor = staticmethod(math.floor)

    @staticmethod
    def where(condition: bool, a: float, b: float) -> float:
        return a if condition else b


def weight(
    kernel: str, x: Tensor, a: float = -0.5, xp: ModuleType | type[_Floats] = _Floats
) -> Tensor:
    """A named kernel at the distance `x`. `xp` is NumPy or `keras.ops` for arrays."""
    if kernel == "linear":
        value = 1 - x
    elif kernel == "cubic":  # Keys's cubic convolution.
        near, far = ((a + 2) * x - 1) * x - 1, a * (x - 2) * (x - 2)
        value = (x - 1) * xp.where(x < 1, near, far)
    else:
        angle = math.pi * xp.where(x == 0, 1.0, x)
        value = 3 * xp.sin(angle) * xp.sin(angle / 3) / (angle * angle)
        value = xp.where(x == 0, 1.0, xp.where(x == xp.floor(x), 0.0, value))
    return xp.where(x < RADIUS[kernel], value, 0.0)


def clean_kernel(value: object) -> Kernel:
    """A kernel's name, or its taps as floats."""
    if isinstance(value, str):
        return arguments.choice(value, "kernel", RADIUS)
    if arguments.is_sequence(value) and len(value) > MAX_TAPS:
        if isinstance(value, arguments.ExemptTaps):
            return cast(Kernel, value)
        raise ValueError(
            f"`kernel` may have at most {MAX_TAPS} taps. Received: {len(value)} taps"
        )
    given: Tensor = value.tolist() if hasattr(value, "tolist") else value
    flat = arguments.is_sequence(given) and all(isinstance(t, Real) for t in given)
    taps = tuple([float(tap) for tap in given]) if flat else ()
    if not flat:
        rule = f"be one of {list(RADIUS)} or a flat sequence of numbers"
    elif len(taps) == 0:
        rule = "not be empty"
    elif not all(math.isfinite(tap) for tap in taps):
        rule = "hold finite taps"
    elif abs(sum(taps)) <= 1e-7 * sum(abs(tap) for tap in taps):
        rule = "not sum to zero, because it is scaled to unit gain"
    else:
        return taps
    raise ValueError(f"`kernel` must {rule}. Received: kernel={value!r}")


def clean_boundary(value: object) -> str:
    return arguments.choice(value, "boundary", get_args(Boundary))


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
    def down(cls, kernel: Kernel, factor: int) -> Filter:
        taps, before = _taps(kernel, factor)
        return cls((_unit_gain(taps),), factor, 0, before)

    @classmethod
    def up(cls, kernel: Kernel, size: int) -> Filter:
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

    def reach(self, boundary: str) -> tuple[int, int]:
        """How far before and after its `start` an output can read a real input."""
        before, after = self.before, self.width - 1 - self.before
        if boundary not in EXTENDED:
            return before, after
        return max(before, after + 2 * (self.shift > 0)), max(before, after)

    def readers(self, boundary: str) -> int:
        """The most outputs that read one input."""
        return -(-(sum(self.reach(boundary)) + 1) * len(self.phases) // self.step)

    def output(self, length: Size) -> Size:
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
    centre = (factor - 1) / 2
    before = math.ceil(RADIUS[kernel] * factor - centre) - 1
    cells = range(-before, factor + before)
    return tuple([weight(kernel, abs(i - centre) / factor) for i in cells]), before
