"""Max unpooling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras

from keras_pooling import arguments
from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import Axis, Checks, Pool, Shape, Undo, show, spatial_rank
from keras_pooling.ops import scatter, windows
from keras_pooling.ops.pooling import find_indices
from keras_pooling.ops.tensors import as_tensor, or_zero, shape_of, widen


class Unpooling(NamedTuple):
    undo: Undo
    trusted: bool = False  # Whether each index is known to name a real cell.
    largest: bool = True  # Used where the indices are found from the pool's input.

    def axes(
        self,
        checks: Checks,
        values: Shape,
        indices: Shape | None,
        like: Shape | None,
        pool_input: Shape | None,
    ) -> list[Axis]:
        """The pool's windows, given the shapes of the tensors."""
        pool = self.undo.pool
        if self.undo.size(like, pool_input) is None and any(
            window.before(1) != window.before(window.stride) for window in pool.windows
        ):
            raise ValueError(
                'Under "same" padding, where these windows lie depends on the size '
                "before pooling. Give it with `like=` or `output_size=`. Received: "
                f"{pool.describe()}"
            )
        axes = self.undo.under(checks, values, like, pool_input)
        expected = indices or pool.pooled(pool_input or ())
        checks.equal(
            values,
            expected,
            lambda: (
                "The values must have the shape of the pool's output and indices, "
                "channels included. If this is the wrong pool, name the right one with "
                f"`pool=`. Received: values of shape {show(values)} for indices of "
                f"shape {show(expected)}"
            ),
        )
        return axes


def check_index_dtype(indices: Any, pool: Pool) -> None:
    """Refuses foreign indices. Call it before a conversion can narrow them."""
    dtype = getattr(indices, "dtype", None)
    dtype = keras.backend.standardize_dtype(dtype) if dtype is not None else None
    if dtype != pool.index_dtype:
        raise ValueError(
            f"`indices` must be {pool.index_dtype} positions inside each window, as a "
            "pool with `return_indices=True` gives them. Convert flat indices with "
            "`keras_pooling.ops.from_flat_indices`; cast window positions with "
            f'`keras.ops.cast(indices, "{pool.index_dtype}")`. Received: indices of '
            f"type {dtype or type(indices).__name__}"
        )


def unpool_by_indices(
    undo: Undo, values: Tensor, indices: Tensor, like: Tensor, pool_input: Tensor
) -> Tensor:
    """Unpools by indices that were passed in, checking them where they can be read."""
    tensors = values, indices, like, pool_input
    concrete = backend.is_concrete(indices)
    if concrete:
        axes = Unpooling(undo).axes(Checks(), *map(shape_of, tensors))
        check_index_range(indices, axes, undo.pool)
    return run_unpooling(Unpooling(undo, concrete), *tensors)


def check_index_range(indices: Tensor, axes: Sequence[Axis], pool: Pool) -> None:
    if 0 in indices.shape:
        return
    numbers = backend.readable(indices)
    if not 0 <= int(numbers.min()) <= int(numbers.max()) < pool.cells:
        raise ValueError(
            f"`indices` must be from 0 to {pool.cells - 1}, the cells of one window. "
            "Convert flat indices with `keras_pooling.ops.from_flat_indices`. "
            f"Received: indices from {numbers.min()} to {numbers.max()}"
        )
    if not scatter.all_real(numbers, axes):
        raise ValueError(
            "`indices` must name cells of the output, not padding. If the pool's input "
            "was larger, give its size with `like=` or `output_size=`. Received: an "
            f"output size of {tuple(a.length for a in axes)} and {pool.describe()}"
        )


@backend.compiled
def run_unpooling(
    settings: Unpooling,
    values: Tensor,
    indices: Tensor,
    like: Tensor,
    pool_input: Tensor,
) -> Tensor:
    checks = Checks()
    axes = settings.axes(checks, *map(shape_of, (values, indices, like, pool_input)))
    values = backend.guard(values, checks.pending)
    if indices is None:
        indices = find_indices(pool_input, settings.undo.pool, settings.largest)
    if windows.overlap(axes) > windows.overlap_limit(values, axes):
        return scatter.place(values, indices, axes, add=False, trusted=settings.trusted)

    def forward(values: Tensor, indices: Tensor) -> Tensor:
        return windows.place(values, indices, axes, add=False)

    def backward(g: Tensor, _: Tensor, indices: Tensor) -> Tensor:
        g = _pick(g, indices, axes)
        if all(axis.overlap == 1 for axis in axes):
            return g
        # Only the window whose value stayed in a cell gets that cell's gradient.
        stayed = _pick(forward(indices, indices), indices, axes)
        return backend.one_pass(lambda: or_zero(widen(stayed) == widen(indices), g))

    return backend.with_gradient(forward, backward, values, indices)


def _pick(x: Tensor, indices: Tensor, axes: Sequence[Axis]) -> Tensor:
    if windows.is_small(axes):
        return windows.pick(x, indices, axes)
    return scatter.pick(x, indices, axes, trusted=False)


@backend.entry_point
def max_unpool(
    values: Tensor,
    indices: Tensor,
    pool_size: Any,
    strides: Any = None,
    padding: Any = "valid",
    *,
    dilation_rate: Any = 1,
    ceil_mode: bool = False,
    output_size: Any = None,
    like: Tensor = None,
    data_format: str | None = None,
) -> Tensor:
    """Each value back where its window's winner was. See `MaxUnpooling2D`."""
    values = as_tensor(values)
    rank = spatial_rank(values.shape, arguments.fixed_rank(pool_size=pool_size))
    pool = Pool.of(
        rank, pool_size, strides, padding, dilation_rate, ceil_mode, data_format
    )
    check_index_dtype(indices, pool)
    undo = Undo.of(pool, output_size)
    return unpool_by_indices(undo, values, as_tensor(indices), as_tensor(like), None)
