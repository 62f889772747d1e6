"""Max unpooling."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import keras

from keras_pooling import arguments
from keras_pooling.backend import backend
from keras_pooling.geometry import Axis, Pool, Undo
from keras_pooling.hints import DataFormat, Ints, Overlap, Padding, Shape, Tensor
from keras_pooling.jobs import Windows
from keras_pooling.ops.inputs import as_tensor, checked, described
from keras_pooling.ops.pooling import placing
from keras_pooling.passes import scatter
from keras_pooling.passes.tensors import shape_if_any
from keras_pooling.shapes import Checks, show


def clean_overlap(value: object) -> str:
    return arguments.choice(value, "overlap", get_args(Overlap))


class Unpooling(NamedTuple):
    undo: Undo
    overlap: str = "last"
    trusted: bool = False  # Whether each index is known to name a real cell.

    def axes(
        self,
        values: Shape,
        indices: Shape | None,
        like: Shape | None,
        pool_input: Shape | None,
        checks: Checks,
    ) -> tuple[Axis, ...]:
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
        axes = self.undo.under(values, like, pool_input, checks)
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


def check_index_dtype(indices: object, pool: Pool) -> None:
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
    settings: Unpooling,
    values: Tensor,
    indices: Tensor,
    like: Tensor,
    pool_input: Tensor,
) -> Tensor:
    """Unpools by indices that were passed in, checking them where they can be read."""
    tensors = values, indices, like, pool_input
    concrete = backend.is_concrete(indices)
    settings = settings._replace(trusted=concrete)
    if concrete:
        axes = checked(values, Unpooling.axes, settings, *map(shape_if_any, tensors))[0]
        if not backend.is_vouched(indices, axes):
            check_index_range(indices, axes, settings.undo.pool)
    return run_unpooling(settings, *tensors)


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
    shapes = map(shape_if_any, (values, indices, like, pool_input))
    axes, values = checked(values, Unpooling.axes, settings, *shapes)
    job = Windows(axes, *described(values, settings.undo.pool.data_format))
    job = job._replace(add=settings.overlap == "sum", trusted=settings.trusted)
    return backend.apply(placing(job, backend.sized_like(indices, values)), values)


@backend.entry_point
def max_unpool(
    values: Tensor,
    indices: Tensor,
    pool_size: Ints,
    strides: Ints | None = None,
    padding: Padding = "valid",
    *,
    dilation_rate: Ints = 1,
    ceil_mode: bool = False,
    output_size: Ints | None = None,
    overlap: Overlap = "last",
    like: Tensor = None,
    data_format: DataFormat | None = None,
) -> Tensor:
    """Each value back where its window's winner was. See `MaxUnpooling2D`."""
    values = as_tensor(values)
    geometry = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
    pool = Pool.on(values.shape, *geometry)
    check_index_dtype(indices, pool)
    settings = Unpooling(Undo.of(pool, output_size), clean_overlap(overlap))
    return unpool_by_indices(
        settings, values, as_tensor(indices), as_tensor(like), None
    )
