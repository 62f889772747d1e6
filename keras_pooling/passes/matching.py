"""The indices behind the output of Keras's own max pool.

Around a NaN, that pool gives the NaN, the largest other value or yet another one,
depending on the backend and on the tensor's size. Only its output tells which.
"""

import math

from keras import ops

from keras_pooling.backend import backend
from keras_pooling.hints import Tensor
from keras_pooling.jobs import Windows
from keras_pooling.passes.tensors import along, cast
from keras_pooling.routes import Plan, Route


def rematch(
    plan: Plan, job: Windows, x: Tensor, pooled: Tensor, indices: Tensor
) -> Tensor:
    """`indices`, moved to the first cell that holds the pooled value if one does."""
    if plan.route is Route.BY_INDICES:
        return indices
    counter = plan.style.counter

    def visit(step: Tensor, winner: Tensor) -> Tensor:
        number, cell, real = job.cells - 1 - step, x, True
        for i, axis in enumerate(job.axes):
            at = number // math.prod([a.size for a in job.axes[i + 1 :]]) % axis.size
            wanted = axis.position(ops.arange(axis.outputs, dtype="int32"), at)
            place = ops.clip(wanted, 0, axis.length - 1)
            cell = backend.take(cell, place, axis.dim)
            real = along(place == wanted, axis.dim, x, "bool") & real
        return backend.where(
            (cell == pooled) & real, backend.constant(number, counter, x), winner
        )

    def search() -> Tensor:
        found = ops.fori_loop(0, job.cells, visit, cast(indices, counter))
        return cast(found, job.index_dtype)

    return ops.cond(ops.isnan(backend.total(x)), search, lambda: indices)
