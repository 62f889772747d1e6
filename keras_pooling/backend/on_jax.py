"""JAX."""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from keras_pooling.backend.base import Backend, Function, Tensor
from keras_pooling.geometry import Size


def _fence(x: Tensor) -> Tensor:
    if x.dtype == bool or 0 in x.shape:
        return x
    return x.at[(np.zeros(2, "int32"),) * x.ndim].add(0)


class Jax(Backend):
    widest_int = jax.dtypes.canonicalize_dtype("int64").name

    where = staticmethod(jnp.where)
    reshape = staticmethod(jnp.reshape)
    take = staticmethod(lambda x, index, dim: jnp.take(x, index, axis=dim, mode="clip"))

    def is_concrete(self, x: Tensor) -> bool:
        return not isinstance(x, jax.core.Tracer)

    def compiled(self, function: Function) -> Function:
        return cast(Function, jax.jit(function, static_argnums=0))

    def one_pass(self, function: Callable[[], Tensor]) -> Tensor:
        return jax.tree.map(_fence, function())

    def with_gradient(
        self,
        forward: Callable[..., Tensor],
        backward: Callable[..., Tensor],
        x: Tensor,
        *indices: Tensor,
    ) -> Tensor:
        def gradient(inputs: Any, g: Tensor) -> tuple[Tensor, ...]:
            return backward(g, *inputs), *[None] * len(indices)

        if not jnp.issubdtype(x.dtype, jnp.floating):
            return forward(x, *indices)
        function = jax.custom_vjp(forward)
        function.defvjp(lambda *inputs: (function(*inputs), inputs), gradient)
        return function(x, *indices)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        return jnp.take_along_axis(x, index, 1, mode="clip")

    def scatter(self, x: Tensor, index: Tensor, length: Size, how: str) -> Tensor:
        outer, _, inner = x.shape
        zeros = jnp.zeros((outer, length, inner), x.dtype)
        cells = zeros.at[jnp.arange(outer)[:, None, None], index, jnp.arange(inner)]
        return cells.add(x) if how == "sum" else cells.max(x)


backend = Jax()
