"""A product with a sparse matrix on PyTorch's CPU, in one pass each way.

`embedding_bag` is up to twice as quick as a sparse tensor. Its own gradient cannot be
differentiated, so the transposed product takes its place.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch.nn import functional

from keras_pooling.hints import Tensor


class Matrix(NamedTuple):
    """What is known of a table's matrix, beside its places and weights."""

    height: int
    width: int
    transposed: bool
    keep: Callable[..., tuple[Tensor, Tensor, Tensor]]  # `Backend.table`


class _Context(Protocol):
    matrix: Matrix
    saved_tensors: tuple[Tensor, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...
    def save_for_forward(self, *tensors: Tensor) -> None: ...


def _compressed(
    _: Tensor, places: Tensor, weights: Tensor, matrix: Matrix
) -> tuple[Tensor, Tensor, Tensor]:
    """The columns and weights that are not zero, and where each row starts in them."""
    outputs, terms = torch.nonzero(weights.T, as_tuple=True)
    cells = places[terms, outputs].long()
    rows, columns = (cells, outputs) if matrix.transposed else (outputs, cells)
    rows, order = rows.sort(stable=True)
    starts = torch.searchsorted(rows, torch.arange(matrix.height, device="cpu"))
    return columns[order], weights[terms, outputs][order], starts


class Product(torch.autograd.Function):
    """The matrix times each run of `width` rows of `x`."""

    @staticmethod
    def forward(x: Tensor, places: Tensor, weights: Tensor, matrix: Matrix) -> Tensor:
        columns, values, starts = matrix.keep(_compressed, x, places, weights, matrix)
        runs = torch.arange(len(x) // matrix.width, device="cpu")[:, None]
        # `jacobian(vectorize=True)` hides from `apply` that `x` needs a gradient. Then,
        # and only then, the kernel's own is recorded.
        with torch.enable_grad():
            return functional.embedding_bag(
                (columns + runs * matrix.width).flatten(),
                (x.detach() if x.requires_grad else x).contiguous(),
                (starts + runs * len(columns)).flatten(),
                mode="sum",
                per_sample_weights=values.repeat(len(runs)),
            )

    @staticmethod
    def setup_context(
        ctx: _Context, inputs: tuple[Tensor, Tensor, Tensor, Matrix], output: Tensor
    ) -> None:
        _, *table, ctx.matrix = inputs
        ctx.save_for_backward(*table)
        ctx.save_for_forward(*table)

    @staticmethod
    def backward(ctx: _Context, g: Tensor) -> tuple[Tensor, None, None, None]:
        height, width, transposed, keep = ctx.matrix
        matrix = Matrix(width, height, not transposed, keep)
        return Product.apply(g, *ctx.saved_tensors, matrix), None, None, None

    @staticmethod
    def jvp(ctx: _Context, tangent: Tensor, *_: Tensor) -> Tensor:
        return Product.apply(tangent, *ctx.saved_tensors, ctx.matrix)

    @staticmethod
    def vmap(
        info: object,
        dims: tuple[int, ...],
        x: Tensor,
        places: Tensor,
        weights: Tensor,
        matrix: Matrix,
    ) -> tuple[Tensor, int]:
        x = x.movedim(dims[0], 0)
        y = Product.apply(x.flatten(0, 1), places, weights, matrix)
        return y.unflatten(0, (len(x), x.shape[1] // matrix.width * matrix.height)), 0
