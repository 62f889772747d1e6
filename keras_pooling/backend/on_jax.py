"""JAX."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from keras_pooling.backend.base import Backend, Linear, Step
from keras_pooling.hints import Size, Tensor
from keras_pooling.jobs import Line, Windows
from keras_pooling.routes import Route, Target

CPU = Target((Route.POOL,), fuses=True)
DEVICE = Target(fuses=True, cpu=False)

# A linear map with a transpose of our own. Of JAX's tools for that, `custom_vjp` has
# no forward mode, `custom_jvp` transposes by itself, and `linear_call` has no `vmap`.
_linear = Primitive("keras_pooling_linear")
Map = Callable[..., Tensor]


def _evaluate(*tensors: Tensor, forward: Map, backward: Map) -> Tensor:
    return forward(*tensors)


def _shape(*specs: Tensor, forward: Map, backward: Map) -> object:
    return jax.make_jaxpr(forward)(*specs).out_avals[0]


def _jvp(
    primals: Sequence[Tensor], tangents: Sequence[Tensor], **maps: Map
) -> tuple[Tensor, Tensor]:
    tangent = ad.instantiate_zeros(tangents[0])
    return _linear.bind(*primals, **maps), _linear.bind(tangent, *primals[1:], **maps)


def _transpose(
    g: Tensor, _: object, *fixed: Tensor, forward: Map, backward: Map
) -> tuple[Tensor, ...]:
    g = ad.instantiate_zeros(g)
    back = _linear.bind(g, *fixed, forward=backward, backward=forward)
    return back, *[None] * len(fixed)


def _vmap(
    tensors: Sequence[Tensor], dims: Sequence[int | None], **maps: Map
) -> tuple[Tensor, int]:
    # The transpose gets its input in another place, so all must be mapped alike.
    tensors = jax.vmap(lambda *same: same, tuple(dims))(*tensors)
    return _linear.bind(*tensors, **jax.tree.map(jax.vmap, maps)), 0


_linear.def_impl(_evaluate)
_linear.def_abstract_eval(_shape)
ad.primitive_jvps[_linear] = _jvp
ad.primitive_transposes[_linear] = _transpose
batching.primitive_batchers[_linear] = _vmap
mlir.register_lowering(_linear, mlir.lower_fun(_evaluate, multiple_results=False))


@functools.partial(jax.jit, static_argnums=0)
def _run(step: Step, *tensors: Tensor) -> Tensor:
    return _sharded_like(tensors[0], functools.partial(backend.in_line, step))(*tensors)


def _sharded_like(x: Tensor, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """On an explicit mesh, each gather would ask how to shard its result."""
    sharding = jax.typeof(x).sharding
    if not sharding.mesh.explicit_axes:
        return function
    axes = sharding.mesh.explicit_axes
    wrapped = jax.sharding.auto_axes(function, axes=axes, out_sharding=sharding)
    return cast(Callable[..., Tensor], wrapped)


class Jax(Backend):
    widest_int = jax.dtypes.canonicalize_dtype("int64").name

    where = staticmethod(jnp.where)
    reshape = staticmethod(jnp.reshape)
    absolute = staticmethod(lambda x: x * jnp.sign(x))
    take = staticmethod(lambda x, index, dim: jnp.take(x, index, axis=dim, mode="clip"))
    bitcast = staticmethod(jax.lax.bitcast_convert_type)
    opaque = staticmethod(jax.lax.optimization_barrier)

    def target(self, x: Tensor) -> Target:
        return CPU if jax.default_backend() == "cpu" else DEVICE

    def run(self, step: Step, *tensors: Tensor) -> Tensor:
        return _run(step, *map(jax.lax.stop_gradient, tensors))

    def with_derivative(
        self, step: Step, derivative: Callable[..., Linear], x: Tensor, *fixed: Tensor
    ) -> Tensor:
        def jvp(
            primals: Sequence[Tensor], tangents: Sequence[Tensor]
        ) -> tuple[Tensor, Tensor]:
            y = self.with_derivative(step.lone, derivative, *primals)
            return y, self.apply(derivative(*primals), tangents[0])

        if not jnp.issubdtype(x.dtype, jnp.floating):
            return _run(step, x, *fixed)
        function = jax.custom_jvp(lambda *tensors: _run(step, *tensors))
        function.defjvp(jvp)
        return function(x, *fixed)

    def apply(self, linear: Linear, x: Tensor) -> Tensor:
        forward, backward = (functools.partial(_run, step) for step in linear[:2])
        if self.plan(linear.step.planner, linear.step.job, x).automatic:
            return forward(x, *linear.fixed)
        return _linear.bind(x, *linear.fixed, forward=forward, backward=backward)

    def fence(self, x: Tensor) -> Tensor:
        if x.dtype == bool or 0 in x.shape:
            return x
        return x.at[(np.zeros(2, "int32"),) * x.ndim].add(0)

    def compiled[Function: Callable[..., object]](self, function: Function) -> Function:
        return cast(Function, jax.jit(function, static_argnums=0))

    def is_concrete(self, x: Tensor) -> bool:
        return not isinstance(x, jax.core.Tracer)

    def sized_like(self, x: Tensor, other: Tensor) -> Tensor:
        for dim, size in enumerate(other.shape):  # Exported inputs have own symbols.
            x = x if x.shape[dim] == size else self.take(x, jnp.arange(size), dim)
        return x

    def _least_unknown(self, a: Size, b: Size) -> Size:
        return jax.core.min_dim(a, b)

    def pad(self, x: Tensor, pads: Sequence[tuple[Size, Size]]) -> Tensor:
        return jax.lax.pad(x, jnp.zeros((), x.dtype), [(*pad, 0) for pad in pads])

    def crop(
        self, x: Tensor, dim: int, starts: Sequence[Size], sizes: Sequence[Size]
    ) -> Tensor:
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=True), dim):
            x = jax.lax.dynamic_slice_in_dim(x, start, size, axis)
        return x

    def stack_calls(
        self, function: Callable[[Size], Tensor], count: Size, dtype: str
    ) -> Tensor:
        return jax.lax.map(function, jnp.arange(count))

    def add_rows(self, x: Tensor, index: Tensor, rows: Tensor) -> Tensor:
        return x.at[index].add(rows)

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        return jnp.take_along_axis(x, index, 1, mode="clip")

    def scatter(self, x: Tensor, index: Tensor, length: Size, how: str) -> Tensor:
        # Mapped, not indexed, over the batch, so that a sharded one stays in place.
        def scatter(x: Tensor, index: Tensor) -> Tensor:
            inner = x.shape[1]
            cells = jnp.zeros((length, inner), x.dtype).at[index, jnp.arange(inner)]
            return cells.add(x) if how == "sum" else cells.max(x)

        return jax.vmap(scatter)(x, index)

    def convolve(self, x: Tensor, lines: Sequence[Line]) -> Tensor:
        with jax.default_matmul_precision("highest"):  # Or a GPU may round to TF32.
            return super().convolve(x, lines)

    def pool(self, job: Windows, x: Tensor, adds: bool = False) -> Tensor:
        size, stride, pads = [1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim
        for axis in job.axes:
            size[axis.dim], stride[axis.dim] = axis.size, axis.stride
            if not axis.unpadded:
                pads[axis.dim] = axis.before, jax.core.max_dim(axis.after, 0)
        worst, best = (-np.inf, jax.lax.max) if job.largest else (np.inf, jax.lax.min)
        start, join = (0.0, jax.lax.add) if adds else (worst, best)
        return jax.lax.reduce_window(x, start, join, size, stride, pads)


backend = Jax()
