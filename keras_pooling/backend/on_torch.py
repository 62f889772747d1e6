"""PyTorch. It fuses nothing, so its own kernels and their derivatives do the work.

Nothing here reads a value from a GPU or sends it a table twice. Either would stall it.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import cast

import numpy as np
import torch
from keras import tree
from torch.nn import functional

from keras_pooling.backend.base import Backend, Dims, Step
from keras_pooling.backend.torch_sparse import Matrix, Product
from keras_pooling.geometry import Axis
from keras_pooling.hints import Shape, Size, Tensor
from keras_pooling.jobs import Filters, Job, Line, Resizing, Shuffle, Stretch, Windows
from keras_pooling.kernels import Filter
from keras_pooling.plan import SHORT_RUN, eager_sparse, joined_rows
from keras_pooling.routes import Plan, Planner, Route, Target
from keras_pooling.shapes import Check, known

_KERNELS = Route.POOL_WITH_INDICES, Route.NEAREST, Route.SHUFFLE
# `torch.compile` rewrites linear resizing with differences, which lose infinity.
COMPILED = Target((*_KERNELS, Route.DEPTHWISE, Route.MIRROR), autograd=True)
COMPILED_DEVICE = COMPILED._replace(cpu=False)
DEVICE = COMPILED_DEVICE._replace(
    kernels=(*COMPILED.kernels, Route.LINEAR, Route.CUBIC), eager=True
)
EAGER = DEVICE._replace(kernels=(*DEVICE.kernels, Route.SPARSE), cpu=True)
LARGE_EAGER = EAGER._replace(large=True)
EXPORT = Target((*_KERNELS, Route.LINEAR), autograd=True, exported=True)

_LINEAR = "linear", "bilinear", "trilinear"
_KEEP = Filter(((1.0,),), 1, 0, 0)
_TABLE_BYTES = 2**26  # The most to keep on devices.
_tables: dict[Hashable, tuple[object, int]] = {}


def _tracing() -> bool:
    return bool(torch.compiler.is_compiling() or torch.jit.is_tracing())


def _is_finite(x: Tensor) -> bool:
    """True if `x` is known to be finite. Only on a CPU is it cheap to ask."""
    readable = backend.target(x).cpu and backend.is_concrete(x)
    return readable and math.isfinite(x.detach().sum())


def _constant(
    near: Tensor, data: bytes, stored: np.dtype, shape: Shape, dtype: torch.dtype
) -> Tensor:
    array = np.frombuffer(data, stored).reshape(shape).copy()
    return torch.tensor(array, dtype=dtype, device=near.device)


def _first(x: Tensor, axes: Sequence[Axis | Line | Stretch]) -> Tensor:
    """`x` with its channels where PyTorch wants them."""
    return x.movedim(x.ndim - 1, 1) if axes[0].dim == 1 else x


def _for_pool(x: Tensor, axes: Sequence[Axis]) -> Tensor:
    """`_first`. A lone channel is in either layout at once, so no plan need copy it.

    Pools are quicker if its strides say channels first. Long filters are slower.
    """
    if axes[0].dim == 1 and backend.target(x).eager_cpu and x.shape[-1] == 1:
        return x.squeeze(-1).unsqueeze(1)
    return _first(x, axes)


def _last(x: Tensor, axes: Sequence[Axis | Line | Stretch]) -> Tensor:
    """The reverse of `_first`."""
    return x.movedim(1, x.ndim - 1) if axes[0].dim == 1 else x


def _back(x: Tensor, axes: Sequence[Axis | Line]) -> Tensor:
    """`_last`, and a crop to the `outputs` of each axis."""
    sizes = [axis.outputs for axis in axes]
    if torch.jit.is_tracing() or list(x.shape[2:]) != sizes:
        x = x[(..., *[slice(size) for size in sizes])]
    return _last(x, axes)


def _transposed(x: Tensor, rows: int) -> Tensor:
    """Each sample as a matrix of that many rows, transposed, and its gradient too.

    This kernel is three times as quick as a copy of a permuted tensor.
    """
    flat = x.reshape(len(x), 1, 1, math.prod(x.shape[1:])).movedim(-1, 1)
    return torch.channel_shuffle(flat, rows).movedim(1, -1)


def _dense(y: Tensor) -> Tensor:
    """A result in the order of its axes: code for channels first may take a `view`."""
    if y is None or y.is_contiguous():
        return y
    return _transposed(y.movedim(1, -1), math.prod(y.shape[2:])).view(y.shape)


def _padded(x: Tensor, ends: Sequence[int], value: float) -> Tensor:
    if max(ends) <= 0:
        return x
    pads = [n for end in reversed(ends) for n in (0, max(end, 0))]
    return functional.pad(x, pads, value=value)


def _may_round(x: Tensor) -> bool:
    """Whether cuDNN may convolve `x` in TF32, which keeps only three digits."""
    return x.is_cuda and x.dtype == torch.float32 and not backend.target(x).exported


def _depthwise(x: Tensor, filters: Sequence[Filter], sizes: Sequence[Size]) -> Tensor:
    """At least `sizes` outputs of the filters, on a channels-first tensor."""
    if _may_round(x):
        return _depthwise(x.double(), filters, sizes).float()
    up = any(len(fir.phases) > 1 for fir in filters)
    rows, strides, pads, missing = [], [], [], []
    for fir, length, size in zip(filters, x.shape[2:], sizes, strict=True):
        columns = range(fir.width)[:: -1 if up else 1]
        taps = [phase[q] for q in columns for phase in fir.phases]
        # PyTorch pads, or trims, both ends alike. If the end needs more, it gets zeros.
        if up:
            while taps[-1] == 0:  # A filler, which would make NaN of an infinity.
                taps.pop()
            stride = len(fir.phases)
            pad = (fir.width - 1 - fir.before) * stride + fir.shift
            needed = (size + 2 * pad - len(taps) + stride - 1) // stride + 1
        else:
            stride, pad = fir.step, fir.before
            needed = (size - 1) * stride + fir.width - 2 * pad
        rows.append(tuple(taps))
        strides.append(stride)
        pads.append(pad)
        missing.append(fir.width + 1 if torch.jit.is_tracing() else needed - length)
    channels = int(x.shape[1])
    kernel = backend.table(_kernel, x, tuple(rows), channels)
    convolve = getattr(functional, f"conv{'_transpose' * up}{len(filters)}d")
    return convolve(
        _padded(x, missing, 0), kernel, None, strides, pads, groups=channels
    )


def _kernel(near: Tensor, rows: Sequence[Sequence[float]], channels: int) -> Tensor:
    kernel = near.new_ones(())
    for taps in rows:
        kernel = kernel[..., None] * near.new_tensor(taps)
    return kernel.expand(channels, 1, *kernel.shape).contiguous()


def _linear(x: Tensor, axes: Sequence[Stretch], align: str, exact: bool) -> Tensor:
    """Linear resizing of a channels-first tensor."""
    if not axes:
        return x
    size, mode = [axis.outputs for axis in axes], _LINEAR[len(axes) - 1]
    y = functional.interpolate(x, size, None, mode, align == "corners")
    # An output on a cell weighs the next by zero, which makes NaN of an infinity.
    for i, axis in enumerate(axes if exact else ()):
        for cells, outputs in _on_cells(axis, align):
            front = (slice(None),) * (2 + i)
            part = x.detach()[(*front, cells)].movedim(2 + i, 0)
            others = [*axes[:i], *axes[i + 1 :]]
            resized = _linear(part.flatten(0, 1), others, align, exact)
            resized = resized.unflatten(0, part.shape[:2]).movedim(0, 2 + i)
            y.detach()[(*front, outputs)].copy_(resized)
    return y


@functools.lru_cache(maxsize=1024)
def _on_cells(axis: Stretch, align: str) -> list[tuple[slice, slice]]:
    """Runs of cells, each with the outputs that lie on them or before the first."""
    a, d = axis.slope(align)
    shift = (a - d) * (align == "centers")  # Output `i` is at `(2ia + shift) / 2d`.
    early = axis.outputs if a == 0 else max(-(shift // (2 * a)), 0)
    runs = [(slice(1), slice(early))] * (early > 0)
    period = d // math.gcd(a, d)
    for i in range(early, min(early + period, axis.outputs)):
        cell, rest = divmod(2 * i * a + shift, 2 * d)
        if rest == 0:
            step, count = period * a // d, len(range(i, axis.outputs, period))
            runs.append(
                (slice(cell, cell + step * count, step), slice(i, None, period))
            )
    return runs


def _starts(axis: Axis, windows: Size, near: Tensor) -> Tensor:
    window = torch.arange(windows, dtype=torch.int32, device=near.device)
    return window * axis.stride - axis.before


def _first_cells(
    x: Tensor, axes: Sequence[Axis], lengths: Shape, outputs: Shape
) -> Tensor:
    """The flat position of the first real cell of each window."""
    flat = x.new_zeros((), dtype=torch.int64)
    for axis, length, windows in zip(axes, lengths, outputs, strict=True):
        start = _starts(axis, windows, x)
        start = torch.where(start < 0, start % axis.dilation, start)
        flat = flat[..., None] * length + start.clamp(max=length - 1).long()
    return flat


def _strays(x: Tensor) -> bool:
    """Whether a pool may send a window of -inf to a cell outside it.

    The kernels for channels last do, except on a CPU with one or two axes.
    """
    if (x.is_cpu and x.ndim < 5) or backend.target(x).exported:
        return False
    return not (backend.is_concrete(x) and x.is_contiguous() and x.stride(1) > 1)


def _at(x: Tensor, flat: Tensor, axes: Sequence[Axis]) -> Tensor:
    """The cells of `x` at those flat positions, stored in the layout of `axes`."""
    dim = axes[0].dim
    cells, found = (a.flatten(2).transpose(2, dim) for a in (x, flat))
    return cells.gather(dim, found).transpose(2, dim).reshape(flat.shape)


def _window_indices(flat: Tensor, x: Tensor, job: Windows) -> Tensor:
    """PyTorch's flat indices as ours, by one lookup instead of several divisions.

    Number the input's cells as if one window held them all. A winner's index is
    then its number less that of its window's first cell, even if both wrap round.
    """
    dtype = getattr(torch, job.index_dtype)
    # ONNX Runtime cannot subtract bytes.
    work = torch.int32 if torch.jit.is_tracing() else dtype
    cells, firsts = backend.table(_numbers, x, job.axes, tuple(x.shape[2:]), work)
    cells = cells.expand(flat.shape[0], -1)
    return (cells.gather(1, flat.flatten(1)).view(flat.shape) - firsts).to(dtype)


def _numbers(
    x: Tensor, axes: Sequence[Axis], lengths: Shape, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Those of all the cells, and those of the windows' first."""

    def counted(numbers: Tensor, positions: Tensor, axis: Axis) -> Tensor:
        positions = positions // axis.dilation if axis.dilation > 1 else positions
        return (numbers[..., None].int() * axis.size).to(dtype) + positions.to(dtype)

    cells = firsts = x.new_zeros((), dtype=dtype)
    for axis, length in zip(axes, lengths, strict=True):
        cell = torch.arange(length, dtype=torch.int32, device=x.device)
        cells = counted(cells, cell, axis)
        firsts = counted(firsts, _starts(axis, axis.outputs, x), axis)
    return cells.flatten(), firsts[..., None] if axes[0].dim == 1 else firsts


class Torch(Backend):
    where = staticmethod(torch.where)
    reshape = staticmethod(torch.reshape)
    maximum = staticmethod(torch.maximum)
    minimum = staticmethod(torch.minimum)
    cast = staticmethod(lambda x, dtype: x.to(getattr(torch, dtype)))
    total = staticmethod(torch.sum)
    square = staticmethod(torch.square)
    concatenate = staticmethod(torch.cat)
    swap = staticmethod(torch.transpose)
    transpose = staticmethod(torch.permute)

    def _least_unknown(self, a: Size, b: Size) -> Size:
        return torch.minimum(torch.as_tensor(a), torch.as_tensor(b))

    def best(self, largest: bool, x: Tensor, dims: Dims, keep: bool = False) -> Tensor:
        return (torch.amax if largest else torch.amin)(x, dims, keep)

    def take(self, x: Tensor, index: Tensor, dim: int) -> Tensor:
        index = self.constant(index, "int64", x)
        if _tracing() or x.stride(dim) >= SHORT_RUN:
            return x.index_select(dim, index)
        shape = *x.shape[:dim], len(index), *x.shape[dim + 1 :]
        return x.gather(dim, index.view(-1, *[1] * (x.ndim - dim - 1)).expand(shape))

    def target(self, x: Tensor) -> Target:
        if torch.onnx.is_in_onnx_export():
            return EXPORT
        if _tracing():
            return COMPILED if x.is_cpu else COMPILED_DEVICE
        if not x.is_cpu:
            return DEVICE
        return LARGE_EAGER if eager_sparse(x.numel()) else EAGER

    def plan(self, planner: Planner, job: Job, x: Tensor) -> Plan:
        if _tracing():  # Traced sizes must not stay in a cache.
            planner = planner.__wrapped__  # type: ignore[attr-defined]
        first, *others = planner(job, self.target(x))
        if first.guard is None or _is_finite(x):
            return first
        return next(plan for plan in others if plan.guard is None)

    def run(self, step: Step, *tensors: Tensor) -> Tensor:
        return self.in_line(step, *[x.detach() for x in tensors])

    def is_concrete(self, x: Tensor) -> bool:
        return not (_tracing() or x.is_meta or torch.func.debug_unwrap(x) is not x)

    def readable(self, x: Tensor) -> Tensor:
        return x

    def vouch(self, indices: Tensor, axes: Sequence[Axis]) -> None:
        if self.is_concrete(indices):
            indices.keras_pooling_origin = _origin(indices, axes)

    def is_vouched(self, indices: Tensor, axes: Sequence[Axis]) -> bool:
        return getattr(indices, "keras_pooling_origin", None) == _origin(indices, axes)

    def checked(self, x: Tensor, pending: Sequence[Check]) -> Tensor:
        for a, holds, b, message in pending:  # The sizes of a traced example.
            if not holds(a, b):
                raise ValueError(message)
        return x

    def constant(self, value: Tensor, dtype: str, near: Tensor) -> Tensor:
        kind = getattr(torch, dtype)
        if isinstance(value, torch.Tensor):
            return value.to(near.device, kind)
        if not self.is_concrete(near):
            return torch.as_tensor(value, dtype=kind, device=near.device)
        array = np.asarray(value)
        return self.table(
            _constant, near, array.tobytes(), array.dtype, array.shape, kind
        )

    def once[Result](
        self, function: Callable[..., Result], *settings: object
    ) -> Result:
        return function(*settings) if _tracing() else super().once(function, *settings)

    def table[Result](
        self, function: Callable[..., Result], near: Tensor, *settings: Hashable
    ) -> Result:
        if not self.is_concrete(near):
            return function(near, *settings)
        key = function, settings, near.device, near.dtype, near.ndim
        if (kept := _tables.get(key)) is None:
            if sum(size for _, size in list(_tables.values())) > _TABLE_BYTES:
                _tables.clear()
            with torch.inference_mode(False):  # Training may need it later.
                made = function(near, *settings)
            size = sum(getattr(x, "nbytes", 0) for x in tree.flatten(made))
            kept = _tables[key] = made, max(size, 2**16)
        return cast(Result, kept[0])

    def relaid[Result](
        self, kernel: Callable[[Tensor], Result], job: Job, x: Tensor
    ) -> Result:
        if job.axes[0].dim == 1:
            return kernel(x.movedim(-1, 1).contiguous().movedim(1, -1))
        last = _transposed(x, x.shape[1]).view(len(x), *x.shape[2:], x.shape[1])
        return cast(Result, tree.map_structure(_dense, kernel(last.movedim(-1, 1))))

    def pad(self, x: Tensor, pads: Sequence[tuple[Size, Size]]) -> Tensor:
        return functional.pad(x, [n for pad in reversed(pads) for n in pad])

    def stack_calls(
        self, function: Callable[[Size], Tensor], count: Size, dtype: str
    ) -> Tensor:
        return torch.stack([function(i) for i in range(count)])

    def gather(self, x: Tensor, index: Tensor) -> Tensor:
        return x.gather(1, index)

    def scatter(self, x: Tensor, index: Tensor, length: Size, how: str) -> Tensor:
        # Under `vmap`, the zeros must be mapped if either argument is.
        zeros = x.new_zeros(()).expand(x.shape[0], length, x.shape[2])
        if how == "sum":
            return zeros.scatter_add(1, index, x)
        return zeros.scatter_reduce(1, index, x, "amax")

    def convolve(self, x: Tensor, lines: Sequence[Line]) -> Tensor:
        x = _first(x, lines)
        for i, line in enumerate(lines):
            alone, sizes = [_KEEP] * len(lines), list(x.shape[2:])
            alone[i], sizes[i] = line.filter, line.outputs
            x = _depthwise(x, alone, sizes)
        return _back(x, lines)

    def depthwise(self, x: Tensor, lines: Sequence[Line], padded: bool) -> Tensor:
        sizes = [line.outputs for line in lines]
        y = _depthwise(_first(x, lines), [line.filter for line in lines], sizes)
        return _back(y, lines)

    def sparse_product(
        self, x: Tensor, places: Tensor, weights: Tensor, onto: Size
    ) -> Tensor:
        outer, length, inner = x.shape
        terms, size = places.shape
        joined = joined_rows(outer, inner, terms)
        apart, matrix = -(-outer // joined), Matrix(size, length, False, self.table)
        if joined == 1:
            return Product.apply(x.flatten(0, 1), places, weights, matrix)
        x = _padded(x, [-outer % joined, 0, 0], 0)
        x = _transposed(x.reshape(apart, joined * length * inner), joined)
        y = Product.apply(x.view(apart * length, -1), places, weights, matrix)
        y = _transposed(y.view(apart, -1), size * inner)
        return y.view(apart * joined, size, inner)[:outer]

    def mirror(self, x: Tensor, lines: Sequence[Line]) -> Tensor:
        ends = [n for a in reversed(lines) for n in (a.filter.before, a.filter.after)]
        y = functional.pad(_first(x, lines), ends, "reflect")
        return _last(y, lines)

    def pool_with_indices(
        self, job: Windows, x: Tensor, wanted: bool
    ) -> tuple[Tensor, Tensor]:
        axes = job.axes
        # PyTorch pads both ends alike. More padding at the end never wins a tie.
        ends = [
            a.after - a.before
            if a.static
            else (a.size - 1) * a.dilation * (not a.unpadded)
            for a in axes
        ]
        x = _padded(_for_pool(x if job.largest else -x, axes), ends, -math.inf)
        pool = functools.partial(
            getattr(functional, f"max_pool{len(axes)}d"),
            kernel_size=[axis.size for axis in axes],
            stride=[axis.stride for axis in axes],
            padding=[axis.before for axis in axes],
            dilation=[axis.dilation for axis in axes],
        )
        if self.target(x).exported and not wanted:
            y, flat = pool(x), None
        else:
            y, flat = pool(x, return_indices=True)
        if (wanted or torch.is_grad_enabled()) and _strays(x) and not _is_finite(y):
            sizes = tuple(x.shape[2:]), tuple(y.shape[2:])
            firsts = self.table(_first_cells, x, axes, *sizes)
            flat = torch.where(y == -math.inf, firsts, flat)
            y = _at(x, flat, axes)
        indices = _window_indices(_back(flat, axes), x, job) if wanted else None
        return _back(y if job.largest else -y, axes), indices

    def nearest(self, x: Tensor, axes: Sequence[Stretch], align: str) -> Tensor:
        slopes, x = [axis.slope(align) for axis in axes], _first(x, axes)
        if all(known(a) and a == 1 for a, _ in slopes):
            mode = "nearest" if self.target(x).exported else "nearest-exact"
            factors = [float(d) for _, d in slopes]
            return _last(functional.interpolate(x, None, factors, mode), axes)
        # With a nudge, float32 cannot fall short of a position that starts a cell.
        scales = [d / a / (1 + 2**-21) for a, d in slopes]
        name = "_upsample_nearest_exact" if align == "centers" else "upsample_nearest"
        kernel = getattr(torch.ops.aten, f"{name}{len(axes)}d").default
        return _last(kernel(x, [axis.outputs for axis in axes], *scales), axes)

    def resize(self, route: Route, job: Filters | Resizing, x: Tensor) -> Tensor:
        axes = [Stretch(a.dim, a.length, a.outputs) for a in job.axes]
        if route is Route.CUBIC:
            size, corners = [axis.outputs for axis in axes], job.align == "corners"
            antialias = job.boundary == "normalize"  # Which also makes `a` -0.5.
            y = functional.interpolate(
                _first(x, axes), size, None, "bicubic", corners, antialias=antialias
            )
            return _last(y, axes)
        exact = not (self.target(x).exported or _is_finite(x))
        return _last(_linear(_first(x, axes), axes, job.align, exact), axes)

    def average(self, job: Windows, x: Tensor) -> Tensor:
        y = getattr(functional, f"avg_pool{len(job.axes)}d")(
            _for_pool(x, job.axes),
            kernel_size=[axis.size for axis in job.axes],
            stride=[axis.stride for axis in job.axes],
            padding=[axis.before for axis in job.axes],
            count_include_pad=False,
        )
        return _back(y, job.axes)

    def shuffle(self, job: Shuffle, x: Tensor) -> Tensor:
        x, size = _first(x, job.axes), job.axes[0].size
        y = (torch.pixel_unshuffle if job.transposed else torch.pixel_shuffle)(x, size)
        if (
            job.transposed and not _tracing()
        ):  # An empty batch comes back as it went in.
            y = y.reshape(len(x), x.shape[1] * size**2, *[a.outputs for a in job.axes])
        return _last(y, job.axes)


def _origin(indices: Tensor, axes: Sequence[Axis]) -> Hashable:
    """It changes if the indices are written to. Plain values, so that they pickle."""
    return tuple(map(tuple, axes)), indices.is_inference() or indices._version


backend = Torch()
