"""PyTorch. It fuses nothing, so its own kernels and their gradients do the work."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from keras_pooling.backend.base import Backend, Tensor
from keras_pooling.geometry import Axis, Size
from keras_pooling.kernels import Filter

_DENSE_TAPS = 27  # Up to here, one convolution beats one for each axis.
_KEEP = Filter(((1.0,),), 1, 0, 0)


def _cropped(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    whole = not torch.jit.is_tracing() and x.shape[2:] == tuple(sizes)
    return x if whole else x[(..., *[slice(size) for size in sizes])]


def _padded(x: Tensor, ends: Sequence[int], value: float) -> Tensor:
    if max(ends) <= 0:
        return x
    pads = [n for end in reversed(ends) for n in (0, max(end, 0))]
    return functional.pad(x, pads, value=value)


def _depthwise(x: Tensor, filters: Sequence[Filter]) -> Tensor:
    """At least the outputs of all the filters, on a channels-first tensor."""
    rank, channels = len(filters), int(x.shape[1])
    up = any(len(fir.phases) > 1 for fir in filters)
    kernel = x.new_ones(())
    for fir in filters:
        taps = x.new_tensor(fir.phases).T
        kernel = kernel[..., None] * (taps.flip(0) if up else taps).flatten()
    kernel = kernel.expand(channels, 1, *kernel.shape).contiguous()
    # PyTorch pads, or trims, both ends alike. Where the end needs more, it gets zeros.
    if up:
        strides = [len(fir.phases) for fir in filters]
        pads = [(f.width - 1 - f.before) * len(f.phases) + f.shift for f in filters]
        short = [
            -((stride * (fir.width - 1) - 2 * pad) // stride)
            for fir, stride, pad in zip(filters, strides, pads, strict=True)
        ]
    else:
        strides, pads = [fir.step for fir in filters], [fir.before for fir in filters]
        short = [fir.width - 1 - 2 * fir.before for fir in filters]
    convolve = getattr(functional, f"conv{'_transpose' * up}{rank}d")
    return convolve(_padded(x, short, 0), kernel, None, strides, pads, groups=channels)


def _window_indices(flat: Tensor, axes: Sequence[Axis], dtype: torch.dtype) -> Tensor:
    """PyTorch's flat indices as ours, by one lookup instead of several divisions.

    Number the input's cells as if one window held them all. A winner's index is
    then its number less that of its window's first cell, even if both wrap round.
    """
    cells = firsts = torch.zeros((), dtype=torch.int64, device=flat.device)
    for axis in axes:
        cell = torch.arange(axis.length, device=flat.device)
        first = torch.arange(axis.windows, device=flat.device) * axis.stride
        cells = cells[..., None] * axis.size + cell // axis.dilation
        firsts = firsts[..., None] * axis.size + (first - axis.before) // axis.dilation
    numbers = cells.to(dtype).flatten().index_select(0, flat.flatten())
    if axes[0].dim == 1:
        firsts = firsts[..., None]
    return numbers.view(flat.shape) - firsts.to(dtype)


class Torch(Backend):
    fuses = False

    where = staticmethod(torch.where)
    reshape = staticmethod(torch.reshape)

    @staticmethod
    def take(x: Tensor, index: Any, dim: int) -> Tensor:
        if not isinstance(index, torch.Tensor):
            index = torch.as_tensor(index)
        return x.index_select(dim, index.to(x.device))

    def constant(self, value: Any, dtype: str, near: Tensor) -> Tensor:
        if not isinstance(value, torch.Tensor):
            value = torch.as_tensor(value, dtype=getattr(torch, dtype))
        return value.to(near.device, getattr(torch, dtype))

    def is_concrete(self, x: Tensor) -> bool:
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        return not (traced or x.is_meta)

    def guard(self, x: Tensor, pending: Sequence[Any]) -> Tensor:
        for a, holds, b, message in pending:  # The sizes of a traced example.
            if not holds(a, b):
                raise ValueError(message)
        return x

    def readable(self, x: Tensor) -> Any:
        return x

    def index_dtype(self, *sizes: Size) -> str:
        return "int64"

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        return x.gather(1, index)

    def scatter(self, x: Tensor, index: Tensor, length: Size, how: str) -> Tensor:
        zeros = x.new_zeros((x.shape[0], length, x.shape[2]))
        if how == "sum":
            return zeros.scatter_add_(1, index, x)
        return zeros.scatter_reduce_(1, index, x, "amax")

    def correlate(
        self, x: Tensor, dims: range, filters: Sequence[Filter], sizes: Sequence[Size]
    ) -> Tensor:
        channels = x.ndim - 1 if dims[0] == 1 else 1
        x = x.movedim(channels, 1)
        passes = [filters]
        if math.prod([fir.width for fir in filters]) > _DENSE_TAPS:
            rank = range(len(filters))
            passes = [[filters[i] if i == j else _KEEP for i in rank] for j in rank]
        for firs in passes:
            x = _depthwise(x, firs)
        return _cropped(x, sizes).movedim(1, channels)

    def native_pool(
        self, x: Tensor, axes: Sequence[Axis], largest: bool, index_dtype: str | None
    ) -> tuple[Tensor, Tensor] | None:
        if not x.is_floating_point() or x.numel() == 0:
            return None
        if not all(axis.static and axis.before <= axis.size // 2 for axis in axes):
            return None
        channels = x.ndim - 1 if axes[0].dim == 1 else 1
        y = (x if largest else -x).movedim(channels, 1)
        # PyTorch pads both ends alike. More padding at the end never wins a tie.
        y = _padded(y, [axis.after - axis.before for axis in axes], -math.inf)
        axes = [a._replace(length=n) for a, n in zip(axes, y.shape[2:], strict=True)]
        _, size, stride, dilation, before, _, windows, _ = zip(*axes, strict=True)

        def pool(y: Tensor) -> Any:
            kernel = getattr(functional, f"max_pool{len(axes)}d")
            return kernel(y, size, stride, before, dilation, return_indices=True)

        # Channels-last kernels can send a window of -inf to a cell outside it. Those
        # for one and two axes on a CPU are tested not to.
        if len(axes) < 3 and x.is_cpu:
            found = pool(y)
        elif not (self.is_concrete(y) and (found := pool(y))[0].amin() > -math.inf):
            found = pool(y.clone(memory_format=torch.contiguous_format))
        values, flat = (_cropped(part, windows).movedim(1, channels) for part in found)
        indices = None
        if index_dtype is not None:
            indices = _window_indices(flat, axes, getattr(torch, index_dtype))
        return values if largest else -values, indices

    def native_resize(
        self, x: Tensor, dims: range, factors: Sequence[int], mode: str
    ) -> Tensor | None:
        if not x.is_floating_point() or x.numel() == 0 or torch.jit.is_tracing():
            return None
        sizes = [x.shape[dim] * n for dim, n in zip(dims, factors, strict=True)]
        if mode == "zeros":
            y = x.new_zeros((*x.shape[: dims.start], *sizes, *x.shape[dims.stop :]))
            steps = [1] * dims.start + list(factors)
            y[tuple(slice(None, None, step) for step in steps)] = x
            return y
        # It locates cells in float32, which is exact on short axes only, and for
        # linear weights only if the factors are powers of two.
        if max(sizes) > 2**20 or (mode == "linear" and any(n & n - 1 for n in factors)):
            return None
        linear = ("linear", "bilinear", "trilinear")[len(dims) - 1]
        mode = linear if mode == "linear" else "nearest-exact"
        channels = x.ndim - 1 if dims[0] == 1 else 1
        y = functional.interpolate(x.movedim(channels, 1), sizes, mode=mode)
        return y.movedim(1, channels)


backend = Torch()
