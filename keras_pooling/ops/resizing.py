"""Resizing to any size."""

import functools
import math
import operator
from fractions import Fraction
from typing import NamedTuple, get_args

import numpy as np
from keras import ops

from keras_pooling import arguments, kernels, plan
from keras_pooling.backend import Step, backend
from keras_pooling.hints import (
    Align,
    Boundary,
    DataFormat,
    Floats,
    Ints,
    ResizeKernel,
    Shape,
    Size,
    Tensor,
)
from keras_pooling.jobs import Resizing, Stretch
from keras_pooling.ops.filters import Filtering, run_filtering
from keras_pooling.ops.inputs import as_floats, as_tensor, checked, described
from keras_pooling.ops.upsampling import Upsampling, run_upsampling
from keras_pooling.passes import resizing
from keras_pooling.passes.pieces import linear_map
from keras_pooling.passes.tensors import cast, dtype_of, shape_if_any, shape_of
from keras_pooling.shapes import (
    MAX_LENGTH,
    Checks,
    known,
    refuse_empty,
    refuse_long,
    resized,
    show,
    size_like,
    spatial_dims,
    spatial_rank,
)


class Resampling(NamedTuple):
    """The arguments of `Resize`."""

    size: arguments.Sizes | None
    kernel: str
    scale: float | tuple[float, ...] | None
    align: str
    antialias: bool
    boundary: str
    cubic_a: float
    data_format: str

    @classmethod
    def of(cls, *values: object) -> Resampling:
        """Checks a user's arguments, given in the order of the fields."""
        size, kernel, scale, align, antialias, boundary, cubic_a, data_format = values
        clean = cls(
            None if size is None else arguments.sizes(size, "size", limited=False),
            arguments.choice(kernel, "kernel", get_args(ResizeKernel)),
            arguments.scales(scale),
            arguments.choice(align, "align", get_args(Align)),
            arguments.flag(antialias, "antialias"),
            kernels.clean_boundary(boundary),
            arguments.number(cubic_a, "cubic_a"),
            arguments.data_format(data_format),
        )
        if size is not None and scale is not None:
            raise ValueError(clean._one_of(None))
        return clean

    def _one_of(self, like: Shape | None) -> str:
        return (
            "Give exactly one of `size`, `scale` and `like`. Received: "
            f"size={self.size!r}, scale={self.scale!r}, like={like and show(like)}"
        )

    def axes(self, shape: Shape, like: Shape | None, checks: Checks) -> list[Stretch]:
        given = [n for n in (self.size, self.scale, like) if n is not None]
        if len(given) != 1:
            raise ValueError(self._one_of(like))
        rank = spatial_rank(shape, arguments.fixed_rank(size=self.size, s=self.scale))
        layout = self.data_format
        wanted: Size = given[0] if like is None else size_like(like, rank, layout)
        refuse_empty(shape, layout)
        refuse_empty(like or shape, layout)
        wanted = wanted if isinstance(wanted, tuple) else (wanted,) * rank
        axes = [
            Stretch(dim, shape[dim], n)
            if self.scale is None
            else _scaled(dim, shape, n)
            for dim, n in zip(spatial_dims(rank, layout), wanted, strict=True)
        ]
        refuse_long(*[n for axis in axes for n in (axis.length, axis.outputs)])
        for axis in axes if self.scale else ():
            checks.require(
                axis.outputs,
                operator.gt,
                0,
                lambda: (
                    "`scale` must leave a cell along each axis. Received: "
                    f"scale={self.scale} for an input of shape {show(shape)}"
                ),
            )
        return axes

    def output_shape(self, shape: Shape, like: Shape | None) -> Shape:
        sizes = [axis.outputs for axis in self.axes(shape, like, Checks())]
        return resized(shape, sizes, self.data_format)


def _scaled(dim: int, shape: Shape, scale: float) -> Stretch:
    """An axis of `floor(length * scale)` outputs, with the product in float64."""
    most = MAX_LENGTH // math.ceil(scale)
    ratio = Fraction(scale).limit_denominator(most)
    if ratio.denominator == 1 and scale < ratio:  # As 0.3 / 0.1 is. It loses a cell.
        ratio -= Fraction(1, most)
    length, up, down = shape[dim], ratio.numerator, ratio.denominator
    if length is None or known(length):
        return Stretch(dim, length, length and math.floor(length * scale), (down, up))
    if down == 1 or not ops.is_tensor(length):
        return Stretch(dim, length, length * up // down, (down, up))
    outputs, rest = resizing.divided(length, up, 0, down)
    # LiteRT has no float64, in which 90 * 0.7 is below 63. That befalls a whole number
    # if it is close enough under a power of two.
    excess = min((1 - Fraction(scale) / ratio) * 2**54, Fraction(2))
    if excess > 1:
        ends = 2 ** np.arange(31, dtype="int32")
        starts = np.array([int(end) // excess for end in ends], "int32")
        falls = (
            ops.greater(outputs, starts) & ops.less_equal(outputs, ends) & (rest == 0)
        )
        outputs = outputs - backend.total(cast(falls, dtype_of(outputs)), 0)
    return Stretch(dim, length, outputs, (down, up))


@backend.compiled
def run_resizing(settings: Resampling, x: Tensor, like: Tensor) -> Tensor:
    layout, kernel = settings.data_format, settings.kernel
    axes, x = checked(x, Resampling.axes, settings, shape_of(x), shape_if_any(like))
    x = x if kernel == "nearest" else as_floats(x)
    channels, dtype = described(x, layout)
    method = kernel, settings.align, settings.antialias, settings.boundary
    job = Resizing(tuple(axes), channels, dtype, *method, settings.cubic_a)
    up, factors = backend.once(plan.whole_factors, job)
    if not factors:  # Its positions need not repeat, so it cuts its own pieces.
        step = functools.partial(Step, probe=resizing.kernel_agrees)
        return linear_map(resizing.resize, plan.resize, job, x, step)
    if kernel == "nearest":
        blocks = Upsampling.of(x.shape, True, factors, "valid", None, layout)
        return run_upsampling(blocks, x, None, None)
    return run_filtering(
        Filtering.of(x.shape, up, factors, kernel, job.boundary, layout), x
    )


@backend.entry_point
def resize(
    inputs: Tensor,
    size: Ints | None = None,
    kernel: ResizeKernel = "linear",
    *,
    scale: Floats | None = None,
    align: Align = "centers",
    antialias: bool = False,
    boundary: Boundary = "normalize",
    cubic_a: float = -0.5,
    like: Tensor = None,
    data_format: DataFormat | None = None,
) -> Tensor:
    """The input at any other size. See `Resize`."""
    given = size, kernel, scale, align, antialias, boundary, cubic_a, data_format
    return run_resizing(Resampling.of(*given), as_tensor(inputs), as_tensor(like))
