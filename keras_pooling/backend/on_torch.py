"""PyTorch. It fuses nothing, so its own kernels and their gradients do the work."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from keras_pooling.backend.base import Backend, Tensor
from keras_pooling.geometry import Axis, Size
from keras_pooling.kernels import Filter

_DENSE_TAPS = 9  # Up to here, one convolution beats one for each axis.
_FEW_CHANNELS = 8  # Below this, channels-last kernels cannot fill a vector.
_KEEP = Filter(((1.0,),), 1, 0, 0)


def _cropped(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    whole = not torch.jit.is_tracing() and x.shape[2:] == tuple(sizes)
    return x if whole else x[(..., *[slice(size) for size in sizes])]


def _padded(x: Tensor, ends: Sequence[int], value: float) -> Tensor:
    if max(ends) <= 0:
        return x
    pads = [n for end in reversed(ends) for n in (0, max(end, 0))]
    return functional.pad(x, pads, value=value)


def _depthwise(x: Tensor, filters: Sequence[Filter], sizes: Sequence[Size]) -> Tensor:
    """At least `sizes` outputs of the filters, on a channels-first tensor."""
    up = any(len(fir.phases) > 1 for fir in filters)
    kernel, strides, pads, missing = x.new_ones(()), [], [], []
    for fir, length, size in zip(filters, x.shape[2:], sizes, strict=True):
        taps = x.new_tensor(fir.phases).T
        kernel = kernel[..., None] * (taps.flip(0) if up else taps).flatten()
        # PyTorch pads, or trims, both ends alike. If the end needs more, it gets zeros.
        if up:
            stride = len(fir.phases)
            pad = (fir.width - 1 - fir.before) * stride + fir.shift
            needed = (size + 2 * pad - 1) // stride + 2 - fir.width
        else:
            stride, pad = fir.step, fir.before
            needed = (size - 1) * stride + fir.width - 2 * pad
        strides.append(stride)
        pads.append(pad)
        missing.append(fir.width + 1 if torch.jit.is_tracing() else needed - length)
    channels = int(x.shape[1])
    kernel = kernel.expand(channels, 1, *kernel.shape).contiguous()
    convolve = getattr(functional, f"conv{'_transpose' * up}{len(filters)}d")
    return convolve(
        _padded(x, missing, 0), kernel, None, strides, pads, groups=channels
    )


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
    numbers = cells.to(dtype).flatten().expand(len(flat), -1).gather(1, flat.flatten(1))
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
        if math.prod([fir.width for fir in filters]) <= _DENSE_TAPS:
            x = _depthwise(x, filters, sizes)
        else:
            for i, fir in enumerate(filters):
                alone, wanted = [_KEEP] * len(dims), list(x.shape[2:])
                alone[i], wanted[i] = fir, sizes[i]
                x = _depthwise(x, alone, wanted)
        return _cropped(x, sizes).movedim(1, channels)

    def native_pool(
        self, x: Tensor, axes: Sequence[Axis], largest: bool, index_dtype: str | None
    ) -> tuple[Tensor, Tensor] | None:
        if not x.is_floating_point() or x.numel() == 0:
            return None
        if not all(axis.static and axis.before <= axis.size // 2 for axis in axes):
            return None
        if math.prod([axis.overlap for axis in axes]) > 64:  # It reads every window.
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
        self, x: Tensor, dims: range, factors: Sequence[Any], mode: str
    ) -> Tensor | None:
        if not x.is_floating_point() or x.numel() == 0 or torch.jit.is_tracing():
            return None
        if mode in ("cubic", "lanczos3") or min(factors) < 1:
            return None
        sizes = [x.shape[dim] * n for dim, n in zip(dims, factors, strict=True)]
        if mode == "zeros":
            shape = (*x.shape[: dims.start], *sizes, *x.shape[dims.stop :])
            for dim in reversed(dims):
                x = x.unsqueeze(dim + 1)
            ends = [end for n in factors for end in (0, n - 1)]
            return _padded(x, ends + [0] * (len(shape) - dims.stop), 0).reshape(shape)
        channels = x.ndim - 1 if dims[0] == 1 else 1
        x = x.movedim(channels, 1)
        few = x.shape[1] < _FEW_CHANNELS
        # It locates cells in float32, which is exact on short axes only, and weighs
        # them exactly only if the factors are powers of two.
        if max(sizes) > 2**20:
            return None
        if mode == "nearest":
            x, mode = x.contiguous() if few else x, "nearest-exact"
        elif few or any(n & n - 1 for n in factors):
            return None
        else:
            mode = ("linear", "bilinear", "trilinear")[len(dims) - 1]
        return functional.interpolate(x, sizes, mode=mode).movedim(1, channels)

    def native_mirror(
        self, x: Tensor, dims: range, pads: Sequence[tuple[Size, Size]]
    ) -> Tensor | None:
        if torch.jit.is_tracing() or any(
            max(pad) >= x.shape[dim] for dim, pad in zip(dims, pads, strict=True)
        ):
            return None
        channels = x.ndim - 1 if dims[0] == 1 else 1
        ends = [n for pad in reversed(pads) for n in pad]
        return functional.pad(x.movedim(channels, 1), ends, "reflect").movedim(
            1, channels
        )


backend = Torch()
