"""The contract of a backend."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, cast

import numpy as np
from keras import ops

from keras_pooling.geometry import Axis
from keras_pooling.hints import Shape, Size, Tensor
from keras_pooling.jobs import Filters, Job, Line, Resizing, Shuffle, Stretch, Windows
from keras_pooling.routes import Plan, Planner, Route, Target
from keras_pooling.shapes import Check, known

_once = functools.lru_cache(1024, typed=True)(operator.call)
Dims = int | Sequence[int] | None


class Step(NamedTuple):
    """A pass, its planner and its job. The backend says which target to plan for."""

    function: Callable[..., Tensor]  # of a plan, the job and the tensors
    planner: Planner
    job: Job
    probe: Callable[..., Tensor] | None = None  # of a plan and the job: see `Guard`

    def __call__(self, plan: Plan, *tensors: Tensor) -> Tensor:
        return self.function(plan, self.job, *tensors)

    @property
    def lone(self) -> Step:
        """The same step, on an input that is stored anyway. See `Windows`."""
        if not isinstance(self.job, Windows):
            return self
        return self._replace(job=self.job._replace(lone=True))


class Linear(NamedTuple):
    """The linear map `x -> step(x, *fixed)`, with its transpose."""

    step: Step
    transpose: Step
    fixed: tuple[Tensor, ...] = ()

    @property
    def transposed(self) -> Linear:
        return Linear(self.transpose, self.step, self.fixed)


class Backend:
    widest_int = "int64"

    # The framework's own, because on PyTorch `keras.ops` narrows int64 and is slow to
    # compile.
    cast = staticmethod(ops.cast)
    total = staticmethod(ops.sum)  # (x, dims, keepdims=)
    concatenate = staticmethod(ops.concatenate)
    swap = staticmethod(ops.swapaxes)
    transpose = staticmethod(ops.transpose)
    square = staticmethod(lambda x: x * x)
    absolute = staticmethod(ops.abs)  # With a gradient of zero at zero.
    where: Callable[..., Tensor]
    reshape: Callable[..., Tensor]
    maximum: Callable[..., Tensor]
    minimum: Callable[..., Tensor]
    take: Callable[..., Tensor]  # (x, index, dim), for indices that are in range
    bitcast: Callable[..., Tensor]  # (x, dtype), where XLA runs
    weigh: Callable[..., Tensor]  # (x, weight): a product that a weight of zero cancels

    # Running a step

    def target(self, x: Tensor) -> Target:
        """What will run a step on `x`. Where a graph cannot know, a CPU."""
        raise NotImplementedError

    def is_training(self) -> bool:
        """True if a gradient is likely, and its passes will share nothing."""
        return False

    def plan(self, planner: Planner, job: Job, x: Tensor) -> Plan:
        return planner(job, self.target(x))[0]

    def in_line(self, step: Step, *tensors: Tensor) -> Tensor:
        """The step as plain operations, which the framework may derive."""
        plan = self.plan(step.planner, step.job, tensors[0])
        y = step(plan, *tensors)
        return self.fence(y) if plan.style.fenced else y

    def run(self, step: Step, *tensors: Tensor) -> Tensor:
        """The step's result, for which no derivative is wanted."""
        raise NotImplementedError

    def with_derivative(
        self, step: Step, derivative: Callable[..., Linear], x: Tensor, *fixed: Tensor
    ) -> Tensor:
        """`run(step, x, *fixed)`, whose derivative is `derivative(x, *fixed)`."""
        return self.in_line(step, x, *fixed)

    def apply(self, linear: Linear, x: Tensor) -> Tensor:
        """The map's result, which can be differentiated in either mode, repeatedly."""
        plan = self.plan(linear.step.planner, linear.step.job, x)
        if plan.automatic:
            return linear.step(plan, x, *linear.fixed)
        return self.with_derivative(
            linear.step,
            lambda _, *fixed: linear._replace(fixed=fixed),
            x,
            *linear.fixed,
        )

    def fused(
        self, step: Step, function: Callable[..., Tensor], *tensors: Tensor
    ) -> Tensor:
        """`function(*tensors)`, which the step does in one pass but cannot derive."""
        return function(*tensors)

    def opaque(self, x: Tensor) -> Tensor:
        """`x`, which the compiler may not take for a constant.

        TensorFlow's XLA, which runs what JAX exports, shuffles the cells of a constant
        when it folds a `bitcast` of one of JAX's gathers.
        """
        return x

    def fence(self, x: Tensor) -> Tensor:
        """`x`, stored before anything reads it.

        Left alone, XLA merges neighbouring passes, and computes a value again for
        every cell that reads it. Its own barrier does not stop that on a CPU, or lets
        a gather's transposed layout through. Adding zero to the first cell with a
        scatter (twice, or XLA rewrites it) stops both, and costs nothing.
        """
        raise NotImplementedError

    def entry_point[Function: Callable[..., object]](
        self, function: Function
    ) -> Function:
        """Marks a function that users call, whose Python must run as written."""
        return function

    def compiled[Function: Callable[..., object]](self, function: Function) -> Function:
        """Compiles eager calls of `function(hashable settings, *tensors or Nones)`."""
        return function

    def once[Result](
        self, function: Callable[..., Result], *settings: object
    ) -> Result:
        """`function(*settings)`, which holds no tensor, as an earlier call found it."""
        try:
            hash(settings)
        except TypeError:  # A size is a tensor, or a user has set a list.
            return function(*settings)
        return cast(Result, _once(function, *settings))

    def table[Result](
        self, function: Callable[..., Result], near: Tensor, *settings: Hashable
    ) -> Result:
        """`function(near, *settings)`: a tensor or several, whatever `near` holds."""
        return function(near, *settings)

    # Checks

    def is_concrete(self, x: Tensor) -> bool:
        """True if Python can read the values of `x` now."""
        raise NotImplementedError

    def readable(self, x: Tensor) -> Tensor:
        """A concrete tensor in the form whose `min`, `max` and slices are cheapest."""
        return np.asarray(x)

    def vouch(self, indices: Tensor, axes: Sequence[Axis]) -> None:
        """Notes that a pool with these windows made `indices`."""

    def is_vouched(self, indices: Tensor, axes: Sequence[Axis]) -> bool:
        return False

    def checked(self, x: Tensor, pending: Sequence[Check]) -> Tensor:
        """`x`, once the `Checks` on unknown sizes pass at run time."""
        return x

    # Primitives

    def convert(self, x: object) -> Tensor:
        """A variable, an array or a list as a tensor. A tensor stays as it is."""
        return x if ops.is_tensor(x) else ops.convert_to_tensor(x)

    def constant(self, value: Tensor, dtype: str, near: Tensor) -> Tensor:
        """A number, array or tensor as a tensor on the device of `near`."""
        return ops.convert_to_tensor(value, dtype)

    def shape(self, x: Tensor) -> Shape:
        """The shape of a tensor whose sizes are not all known."""
        return tuple(x.shape)

    def sized_like(self, x: Tensor, other: Tensor) -> Tensor:
        """`x`, which has the shape of `other`, in a form that can meet it."""
        return x

    def least(self, a: Size, b: Size) -> Size:
        """The smaller of two sizes."""
        return min(a, b) if known(a, b) else self._least_unknown(a, b)

    def _least_unknown(self, a: Size, b: Size) -> Size:
        return ops.minimum(a, b)

    def best(self, largest: bool, x: Tensor, dims: Dims, keep: bool = False) -> Tensor:
        """The largest or smallest value along those axes."""
        return (ops.max if largest else ops.min)(x, dims, keepdims=keep)

    def pad(self, x: Tensor, pads: Sequence[tuple[Size, Size]]) -> Tensor:
        """`x` with zeros before and after each axis."""
        raise NotImplementedError

    def crop(
        self, x: Tensor, dim: int, starts: Sequence[Size], sizes: Sequence[Size]
    ) -> Tensor:
        """A part of `x`, along the axes from `dim` on."""
        parts = [slice(at, at + size) for at, size in zip(starts, sizes, strict=True)]
        return x[(*[slice(None)] * dim, *parts)]

    def stack_calls(
        self, function: Callable[[Size], Tensor], count: Size, dtype: str
    ) -> Tensor:
        """`function(0)`, `function(1)` and so on, one at a time, along a new axis."""
        raise NotImplementedError

    def piece[Function: Callable[..., object]](
        self, plan: Plan, function: Function
    ) -> Function:
        """The pass for one piece, in the form that a loop should call."""
        return function

    def relaid[Result](
        self, kernel: Callable[[Tensor], Result], job: Job, x: Tensor
    ) -> Result:
        """`kernel(x)`, with `x` stored in the other layout."""
        raise NotImplementedError

    def add_rows(self, x: Tensor, index: Tensor, rows: Tensor) -> Tensor:
        """`x` with each of `rows` added at its `index`. Autograd does not need it."""
        raise NotImplementedError

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        """`y[a, i, b] = x[a, index[a, i, b], b]`."""
        raise NotImplementedError

    def scatter(self, x: Tensor, index: Tensor, length: Size, how: str) -> Tensor:
        """The reverse of `gather`. What collides gives its "sum", or its "max" if it
        is a whole number from 0 to 2**24."""
        raise NotImplementedError

    def position_dtype(self, *sizes: Size) -> str:
        """An integer type that can number the cells of a tensor of these sizes."""
        if self.widest_int == "int32" and known(*sizes) and math.prod(sizes) >= 2**31:
            raise ValueError(
                "Flat indices for 2**31 cells or more need 64-bit integers, which JAX "
                f"has only with JAX_ENABLE_X64=1. Received: sizes {sizes}"
            )
        return self.widest_int

    def convolve(self, x: Tensor, lines: Sequence[Line]) -> Tensor:
        """One filter after another, each along its axis, with zeros around `x`."""
        for dim, fir, length, size in lines:
            shape = self.shape(x)
            outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
            x = self.reshape(x, (outer, length, inner, 1))
            x = self.pad(x, ((0, 0), (fir.before, fir.width + 1), (0, 0), (0, 0)))
            last = (fir.shift + size - 1) // len(fir.phases)
            # Without the reshape, LiteRT's converter forgets that there is one channel.
            size_in = last * fir.step + fir.width
            x = self.reshape(
                self.crop(x, 1, [0], [size_in]), (outer, size_in, inner, 1)
            )
            taps = self.constant(np.array(fir.phases).T[:, None, None], x.dtype, x)
            x = ops.conv(x, taps, (fir.step, 1), data_format="channels_last")
            x = ops.stack(ops.unstack(x, axis=3), axis=2)  # The phases interleave.
            x = self.reshape(x, (outer, (last + 1) * len(fir.phases), inner))
            x = self.crop(x, 1, [fir.shift], [size])
            x = self.reshape(x, (*shape[:dim], size, *shape[dim + 1 :]))
        return x

    # The framework's own kernels. A backend has those that its targets list.

    def pool(self, job: Windows, x: Tensor, adds: bool = False) -> Tensor:
        """Each window's extreme. If it `adds`, a positive multiple of its sum."""
        raise NotImplementedError

    def average(self, job: Windows, x: Tensor) -> Tensor:
        """The mean of the real cells of each window."""
        sizes, strides = zip(
            *[(axis.size, axis.stride) for axis in job.axes], strict=True
        )
        layout = "channels_last" if job.axes[0].dim == 1 else "channels_first"
        return ops.average_pool(x, sizes, strides, job.padding, layout)

    def average_gradient(self, job: Windows, g: Tensor) -> Tensor:
        raise NotImplementedError

    def shuffle(self, job: Shuffle, x: Tensor) -> Tensor:
        raise NotImplementedError

    def pool_gradient(self, job: Windows, g: Tensor, x: Tensor) -> Tensor:
        raise NotImplementedError

    def pool_with_indices(
        self, job: Windows, x: Tensor, wanted: bool
    ) -> tuple[Tensor, Tensor]:
        """The values, and the indices if they are `wanted`."""
        raise NotImplementedError

    def nearest(self, x: Tensor, axes: Sequence[Stretch], align: str) -> Tensor:
        """Nearest-neighbour resizing, where no gradient of our own is needed."""
        raise NotImplementedError

    def resize(self, route: Route, job: Filters | Resizing, x: Tensor) -> Tensor:
        raise NotImplementedError

    def depthwise(self, x: Tensor, lines: Sequence[Line], padded: bool) -> Tensor:
        """`convolve` in one pass. A `padded` input holds all that the filters read."""
        raise NotImplementedError

    def sparse_product(
        self, x: Tensor, places: Tensor, weights: Tensor, onto: Size
    ) -> Tensor:
        """The fields of a `Table`, along the second of three axes. Zeros are skipped.

        The result holds the right values in the right order, in any shape. Autograd
        does not need `onto`.
        """
        raise NotImplementedError

    def mirror(self, x: Tensor, lines: Sequence[Line]) -> Tensor:
        """`x` reflected outwards as far as the filters read."""
        raise NotImplementedError
