"""The contract of a backend, with defaults on `keras.ops`."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from keras import ops

from keras_pooling.geometry import Axis, Size, known
from keras_pooling.kernels import Filter

Tensor = Any
Function = TypeVar("Function", bound=Callable[..., Any])


def beats(cell: Tensor, best: Tensor, largest: bool) -> Tensor:
    """Whether a later cell takes a window: NaN always does, and a tie does not."""
    return (cell > best if largest else cell < best) | (cell != cell)


class Backend:
    # Whether a chain of small operations runs as one pass over memory. Where it
    # does not, the framework's own pooling, scatter and convolution do the work.
    fuses = True
    widest_int = "int64"

    # The framework's own, because `keras.ops` narrows int64 on PyTorch.
    where: Callable[..., Tensor]
    reshape: Callable[..., Tensor]
    # take(x, index, dim), for a vector of indices that are in range.
    take: Callable[..., Tensor]

    def constant(self, value: Any, dtype: str, near: Tensor) -> Tensor:
        """A number, array or tensor as a tensor on the device of `near`."""
        return ops.convert_to_tensor(value, dtype)

    def best(self, a: Tensor, b: Tensor, largest: bool) -> Tensor:
        """The larger or the smaller of the two, or NaN if either is."""
        return self.where(beats(b, a, largest), b, a)

    def total(self, terms: Sequence[Tensor]) -> Tensor:
        return functools.reduce(operator.add, terms)

    def is_concrete(self, x: Tensor) -> bool:
        """True if Python can read the values of `x` now."""
        raise NotImplementedError

    def readable(self, x: Tensor) -> Any:
        """A concrete tensor in the form whose `min`, `max` and slices are cheapest."""
        return np.asarray(x)

    def guard(self, x: Tensor, pending: Sequence[Any]) -> Tensor:
        """`x`, once the `geometry.Checks` on unknown sizes pass at run time."""
        return x

    # Compilation and gradients

    def entry_point(self, function: Function) -> Function:
        """Marks a function that users call, whose Python must run as written."""
        return function

    def compiled(self, function: Function) -> Function:
        """Compiles eager calls of `function(hashable settings, *tensors or Nones)`."""
        return function

    def one_pass(self, function: Callable[[], Tensor]) -> Tensor:
        """Fuses the operations of `function` with each other and with nothing else.

        Left alone, XLA merges neighbouring passes, and computes a value again for
        every cell that reads it. Its own barrier does not stop that on a CPU, or lets
        a gather's transposed layout through. Adding zero to the first cell with a
        scatter (twice, or XLA rewrites it) stops both, and costs nothing.
        """
        return function()

    def once(self, key: Hashable, x: Tensor, function: Callable[[], Tensor]) -> Tensor:
        """`function()`, shared within a graph by all who ask with this key and `x`."""
        return function()

    def with_gradient(
        self,
        forward: Callable[..., Tensor],
        backward: Callable[..., Tensor],
        x: Tensor,
        *indices: Tensor,
    ) -> Tensor:
        """`forward(x, *indices)`, whose gradient is `backward(g, x, *indices)`."""
        return forward(x, *indices)

    # Kernels for windows and filters that are too large to unroll.

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        """`y[a, i, b] = x[a, index[a, i, b], b]`."""
        raise NotImplementedError

    def scatter(self, x: Tensor, index: Tensor, length: Size, how: str) -> Tensor:
        """The reverse of `gather`. What collides gives its "sum" or its "max"."""
        raise NotImplementedError

    def index_dtype(self, *sizes: Size) -> str:
        """An integer type that can number the cells of a tensor of these sizes."""
        if not known(*sizes):
            return self.widest_int
        if math.prod(sizes) < 2**31:
            return "int32"
        if self.widest_int == "int32":
            raise ValueError(
                "Flat indices for 2**31 cells or more need 64-bit integers, which JAX "
                f"has only with JAX_ENABLE_X64=1. Received: sizes {sizes}"
            )
        return self.widest_int

    def correlate(
        self, x: Tensor, dims: range, filters: Sequence[Filter], sizes: Sequence[Size]
    ) -> Tensor:
        """The first `sizes` outputs of one filter per axis, with zeros around `x`."""
        for dim, fir, size in zip(dims, filters, sizes, strict=True):
            shape = ops.shape(x)
            outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
            x = ops.reshape(x, (outer, shape[dim], inner, 1))
            x = ops.pad(x, ((0, 0), (fir.before, fir.width + 1), (0, 0), (0, 0)))
            starts = (fir.shift + size - 1) // len(fir.phases) * fir.step
            x = ops.slice(x, (0, 0, 0, 0), (outer, starts + fir.width, inner, 1))
            taps = self.constant(np.array(fir.phases).T[:, None, None], x.dtype, x)
            x = ops.conv(x, taps, (fir.step, 1), data_format="channels_last")
            x = ops.stack(ops.unstack(x, axis=3), axis=2)  # The phases interleave.
            x = ops.reshape(x, (outer, ops.shape(x)[1] * len(fir.phases), inner))
            x = x[:, fir.shift : fir.shift + size]
            x = ops.reshape(x, (*shape[:dim], size, *shape[dim + 1 :]))
        return x

    # Whole jobs for the framework's own kernels. None means that it has none that
    # is both fast and true to our rules.

    def native_pool(
        self, x: Tensor, axes: Sequence[Axis], largest: bool, index_dtype: str | None
    ) -> tuple[Tensor, Tensor] | None:
        """The values, and the indices if a dtype is given for them."""
        return None

    def native_resize(
        self, x: Tensor, dims: range, factors: Sequence[Any], mode: str
    ) -> Tensor | None:
        """Scales by "nearest", "zeros" (a bed of nails) or a named kernel."""
        return None

    def native_mirror(
        self, x: Tensor, dims: range, pads: Sequence[tuple[Size, Size]]
    ) -> Tensor | None:
        """`x` reflected outwards by `(before, after)` cells along each axis."""
        return None
