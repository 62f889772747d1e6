"""Every choice of route, and every threshold with its reason. No tensors.

Each planner lists the plans that are legal for a job on a target, the best first.
They all give the same result. The thresholds were measured on an x86 CPU, and those for
PyTorch on other devices on an H100.
"""

import functools
import math
from collections.abc import Sequence
from typing import Literal, cast

from keras_pooling.geometry import Axis
from keras_pooling.hints import Size
from keras_pooling.jobs import (
    Blocks,
    Filters,
    Job,
    Line,
    Resizing,
    Shuffle,
    Stretch,
    Sums,
    Windows,
)
from keras_pooling.kernels import EXTENDED, RADIUS
from keras_pooling.routes import Guard, Plan, Planner, Plans, Route, Style, Target
from keras_pooling.shapes import known

# From here on, one cell's channels fill vector instructions.
MANY_CHANNELS = 16
# Below this, they fill none, and loops over them are mostly overhead.
FEW_CHANNELS = 8
# Below this many values in a row, PyTorch's `gather` beats its `index_select`.
SHORT_RUN = 32
# From this many values in a row, a sparse product needs no transposition.
LONG_ROW = 2**8
# The most terms in one unrolled pass. Compile time grows with them.
MAX_TERMS = 27
# Past this overlap, stages save more arithmetic than they add memory traffic.
MAX_OVERLAP = 9
# How many times longer each stage makes a large window, if windows overlap.
RADIX = 4
# Resizing kernels locate cells in float32, which is exact on axes up to this long.
MAX_RESIZED = 2**20
# At other scales than powers of two it only rounds, by 2**-15 of a cell, up to here.
MAX_ROUNDED = 2**8
# With fewer values than this in a sample, the number of operations decides the time.
SMALL = 2**16
# Around this many values in a batch, a pass over memory starts to take milliseconds.
LARGE = 2**21
# The most passes that eager TensorFlow compiles. It keeps 0.4 MB of each for ever.
MAX_COMPILED = 128
# A long signal runs in pieces of about this many cells, if it has this many of them.
PIECE, MIN_PIECES = 2**16, 8

_Option = tuple[Plan, bool, bool]  # A plan, whether it is legal, and whether wanted.
_BITS: tuple[Literal["shift", "xor"], ...] = "shift", "xor"
_CLAMPED = "normalize", "edge"  # For two linear taps, these boundaries are the same.
_cached = functools.lru_cache(maxsize=1024)


def fits_table(*sizes: Size) -> bool:
    """Whether to work out positions in advance. Longer tables would bloat a graph."""
    return known(*sizes) and max(sizes) <= 2**18


def graph_compiles(shape: Sequence[int | None], training: bool) -> bool:
    """Whether a TensorFlow graph should ask for XLA for one pass on a CPU.

    XLA stalls for about 0.1 s at each new shape. Training repays that at each of its
    few batch sizes. Serving, and images of changing sizes, do not.
    """
    return known(*shape[1 if training else 0 :])


def shuffles_plainly(job: Job, cpu: Target) -> bool:
    """Whether this is a shuffle that TensorFlow's own transposition does best.

    Without oneDNN it is up to five times slower than XLA's, unless it moves long runs.
    """
    if not isinstance(job, Shuffle):
        return False
    runs = job.order == "tensorflow" and job.axes[0].dim == 1
    long = (job.channels or 0) * job.axes[-1].size >= FEW_CHANNELS or len(job.axes) == 1
    return cpu.onednn or (runs and long)


def skips_xla(
    planner: Planner, job: Job, shape: Sequence[int | None], training: bool, cpu: Target
) -> bool:
    """The exceptions to `graph_compiles`, which sees only the input.

    They are some shuffles, an output of changing size, and small pools that the plain
    `cpu` does well. For those XLA would save under a millisecond, which only counts in
    a model that predicts at one size again and again.
    """
    if shuffles_plainly(job, cpu) or not all(axis.static for axis in job.axes):
        return True
    small = known(*shape) and math.prod(cast(list[int], shape)) < LARGE
    if not (small and isinstance(job, Windows)):
        return False
    if cpu.onednn and _many_channels(job) and extreme(job, cpu)[0].route is Route.POOL:
        return planner in (pooling, extreme, pool_gradient)
    return planner is extreme and _tiles(job) and (training or not job.steady)


def eager_compiles(
    planner: Planner, job: Job, cpu: Target, calls: int, values: int, compiled: int
) -> bool:
    """Whether eager TensorFlow should now compile a pass for one shape.

    It waits until the calls so far have cost about what compiling will. One call on a
    long signal does. XLA's convolution never would, nor would some large shuffles.
    """
    plan, large = planner(job, cpu)[0], values > LARGE
    loses = plan.route is Route.CONVOLVE or (large and shuffles_plainly(job, cpu))
    if loses or compiled >= MAX_COMPILED:
        return False
    repays = calls > 2 and calls * (values + 2**19) > 2**25
    return repays or (plan.pieces > 1 and large)


def compiles_whole(plan: Plan, job: Job) -> bool:
    """Whether TensorFlow gives XLA the whole pass, and not each of its pieces.

    The pieces of a resizing add into one tensor, which only XLA does in place.
    """
    return plan.pieces == 1 or isinstance(job, Resizing)


def eager_sparse(values: int) -> bool:
    """Whether a sparse product saves more than the Python that builds its matrix."""
    return values >= 2**19


def joined_rows(outer: int, inner: int, terms: int) -> int:
    """How many of `outer` rows of `inner` values PyTorch's sparse product moves as one.

    Short ones would be outweighed by their `terms` in the matrix. Transposing so few at
    a time stays in the cache, and a divisor saves padding.
    """
    if inner >= max(FEW_CHANNELS, terms) or outer < 2:
        return 1
    fewest = min(outer, MANY_CHANNELS)
    return next((n for n in range(fewest, LONG_ROW) if outer % n == 0), fewest)


def joins_forward_pass(planner: Planner, cpu: Target) -> bool:
    """Whether a training graph must hold a pass as plain operations.

    Otherwise oneDNN's gradient of a pool could not see its forward pass.
    """
    pools = extreme, pool_gradient, masked_extreme, masked_gradient
    return cpu.onednn and planner in pools


def _ranked(*options: _Option) -> Plans:
    """The legal plans: first those that are wanted."""
    first = [plan for plan, legal, wanted in options if legal and wanted]
    return (*first, *[plan for plan, legal, wanted in options if legal and not wanted])


def _many_channels(job: Job, least: int = MANY_CHANNELS) -> bool:
    return job.axes[0].dim == 1 and (job.channels or 0) >= least


def _repays_copies(job: Job, target: Target, reads: float = 1) -> bool:
    """Whether a slow layout costs PyTorch's CPU kernels more than copies would."""
    return target.eager_cpu and not _is_small(job, reads)


def _slow_last(job: Job, target: Target) -> bool:
    """Its kernels for channels last go cell by cell on two or three."""
    return (
        job.axes[0].dim == 1 and job.channels in (2, 3) and _repays_copies(job, target)
    )


def _slow_first(job: Job, target: Target, least: int, reads: float = 1) -> bool:
    """Those for channels first lose to the others from that many channels on."""
    slow = job.axes[0].dim == 2 and (job.channels or 0) >= least
    return slow and _repays_copies(job, target, reads)


def _slow_signal(job: Job, target: Target) -> bool:
    """Those that resize a signal have no form for channels last."""
    return target.large and len(job.axes) == 1 and _many_channels(job)


def _pieces(job: Job, target: Target) -> int:
    """Positions only weigh beside the values if those are long, and nothing else."""
    sizes = [size for axis in job.axes for size in (axis.length, axis.outputs)]
    # Pieces triple the time, and XLA stores few positions if each output reads few.
    few = not isinstance(job, Resizing) and all(axis.size <= 4 for axis in job.axes)
    start = PIECE * MIN_PIECES * (8 if target.fuses and few else 1)
    long = max(sizes) >= start if known(*sizes) else len(job.axes) == 1
    # Sizes that are unknown to JAX or PyTorch are being exported.
    free = any(size is not None and not known(size) for size in sizes)
    if not long or free or target.exported or _many_channels(job, FEW_CHANNELS):
        return 1
    # There the gradient of each piece is as large as the whole input.
    return 32 if target.autograd else 2**10


def _style(job: Job, target: Target) -> Style:
    # Without XLA, TensorFlow keeps int32 in host memory and gathers no bytes on a GPU.
    # LiteRT cannot compare or select bytes, and nothing orders booleans.
    wide = "int32" if target.cpu or target.fuses or target.autograd else "int64"
    work = job.dtype
    if work in ("bool", "int8", "uint8", "int16", "uint16", "int32"):
        work = wide
    elif work in ("float16", "bfloat16"):  # Sums of halves lose digits.
        work = "float32"
    style = Style(
        work,
        counter=wide,
        select="where",
        best="maximum",
        slices=target.autograd,
        fenced=False,
        prunes=not target.autograd,
        pieces=_pieces(job, target),
    )
    if target.fuses:  # TensorFlow's XLA drops NaN from a maximum.
        return style._replace(best="compare", slices=True, fenced=target.cpu)
    if target.exported and "float" in work and not target.autograd:
        # In an int8 file, a select or a maximum clips its inputs to the range of its
        # output, for every other layer that reads them too.
        return style._replace(select="product", best="reduce")
    if target.cpu and not target.autograd:  # TensorFlow's select is not vectorized.
        return style._replace(select="weigh")
    return style


# Pooling and unpooling


def _joins(axis: Axis, target: Target) -> tuple[tuple[int, ...], ...]:
    """For each stage along one axis, where the runs that it joins start.

    Each stage joins the runs of the one before into longer runs, so the work per cell
    grows with the logarithm of the window. The last run may overlap its neighbour.
    """
    most = MAX_TERMS if target.fuses else RADIX + 2  # Or each term is a pass.
    joins: list[tuple[int, ...]] = []
    size, run, shared = axis.size, 1, math.gcd(axis.size, axis.stride)
    while run < size or not joins:
        # Runs that divide both the window and the stride need not overlap.
        tile = max([n for n in range(1, most + 1) if n == 1 or shared % (run * n) == 0])
        # Windows that hardly overlap can afford many terms.
        terms = most if axis.overlap <= RADIX and tile <= 2 else min(most, MAX_OVERLAP)
        joined = run * (tile if tile > 2 else RADIX) if size > run * terms else size
        joins.append(tuple([min(at, joined - run) for at in range(0, joined, run)]))
        run = joined
    return tuple(joins)


def _reductions(job: Windows, target: Target, at_once: bool) -> list[_Option]:
    """A whole window in one pass, or axis by axis in stages."""
    whole = Plan(Route.UNROLLED, _style(job, target))
    staged = whole._replace(joins=tuple([_joins(axis, target) for axis in job.axes]))
    wanted = at_once and job.overlap <= MAX_OVERLAP
    return [(whole, job.cells <= MAX_TERMS, wanted), (staged, True, True)]


def _kernel(route: Route, job: Job, target: Target, guard: Guard = "input") -> Plan:
    """A framework's own kernel. XLA may fuse it with the convolutions around it."""
    style = _style(job, target)._replace(fenced=False)
    guard = guard if target.finite_only else None
    return Plan(route, style, guard, MAX_RESIZED, restores_nan=target.fuses)


def _pools_natively(job: Windows, target: Target, route: Route) -> bool:
    floats = job.dtype in ("float16", "bfloat16", "float32")
    return route in target.kernels and floats and all(a.dilation == 1 for a in job.axes)


def _tiles(job: Windows) -> bool:
    tiles = all(axis.size == axis.stride and axis.dilation == 1 for axis in job.axes)
    return tiles and job.padding == "valid"


def _is_small(job: Job, reads: float = 1) -> bool:
    """Whether a sample is little work, if each value is read that many times."""
    sizes: list[Size] = [job.channels, *[axis.length for axis in job.axes]]
    return known(*sizes) and math.prod(sizes) * max(reads, 1) < SMALL


def _reads(job: Windows, target: Target) -> list[float]:
    """How often a kernel reads a cell, for each axis. Few windows read few."""
    if not target.eager_cpu:
        return [axis.overlap for axis in job.axes]
    return [min(a.overlap, a.outputs * a.size / max(a.length, 1)) for a in job.axes]


def _is_dense(job: Windows, target: Target) -> bool:
    """Whether reading every cell of every window, as kernels do, loses to stages."""
    return max(_reads(job, target)) > 3


def _in_vectors(job: Windows, target: Target) -> bool:
    """Whether PyTorch's kernel can read a cell's channels at once: far quicker."""
    return target.eager_cpu and (job.channels or 0) >= FEW_CHANNELS


def _with_indices(job: Windows, target: Target) -> _Option:
    legal = Route.POOL_WITH_INDICES in target.kernels and "float" in job.dtype
    legal = legal and all(known(a.before) and a.before <= a.size // 2 for a in job.axes)
    reads, vectors = math.prod(_reads(job, target)), _in_vectors(job, target)
    relays = _slow_last(job, target) and job.overlap > 1
    saved = reads if vectors else 1  # Vectors gain at every read.
    relays = relays or _slow_first(job, target, FEW_CHANNELS // 2, saved)
    plan = Plan(Route.POOL_WITH_INDICES, _style(job, target), relays=relays)
    return plan, legal, reads <= (512 if vectors else 64)


def _saves_reads(job: Windows, target: Target) -> bool:
    """Whether that kernel is quickest along one axis at a time."""
    reads = _reads(job, target)
    least, most = (50, 512) if _in_vectors(job, target) else (20, 32)
    saves = math.prod(reads) > least and sum(reads) <= most
    return saves and target.eager_cpu and not job.indexed


@_cached
def pooling(job: Windows, target: Target) -> Plans:
    """How a pool and its derivatives are put together from passes."""
    style = _style(job, target)
    several = sum(not axis.is_identity for axis in job.axes) > 1
    if target.autograd:
        kernel, legal, wanted = _with_indices(job, target)
        return _ranked(
            (Plan(Route.BY_AXES, style), legal and several, _saves_reads(job, target)),
            (kernel, legal, wanted),
            (Plan(Route.SCATTER, style), True, True),
        )
    each, limit = max(axis.overlap for axis in job.axes), _overlap_limit(target)
    own = pool_gradient(job, target)[0].route is Route.POOL_GRADIENT
    return _ranked(
        (Plan(Route.POOL_GRADIENT, style), Route.POOL_GRADIENT in target.kernels, own),
        (Plan(Route.BY_AXES, style), several, each <= limit < job.overlap),
        (Plan(Route.BY_INDICES, style), True, True),
    )


@_cached
def extreme(job: Windows, target: Target) -> Plans:
    """The largest or smallest value of each window."""
    legal = _pools_natively(job, target, Route.POOL)
    # Other kernels go cell by cell, which takes many channels to be quick.
    wanted = target.onednn or _many_channels(job) or _is_small(job)
    wanted = wanted and not _is_dense(job, target)
    if target.fuses:
        # XLA runs such a pool in one loop with the convolutions around it, which
        # can halve a model's time. Fewer channels or larger tiles gain nothing by that.
        wanted = _tiles(job) and _many_channels(job, 24) and job.cells <= MAX_TERMS
        wanted = wanted and not job.lone
    # A reduction keeps NaN and infinity on a CPU, so it needs no guard.
    plain = target.cpu and not (target.fuses or target.exported or target.autograd)
    fold = Plan(Route.FOLD, _style(job, target)), plain and _tiles(job), True
    kernel = _kernel(Route.POOL, job, target, "late"), legal, wanted or target.exported
    return _ranked(
        *((kernel, fold) if target.onednn else (fold, kernel)),
        *_reductions(job, target, at_once=target.fuses),
    )


@_cached
def winners(job: Windows, target: Target) -> Plans:
    """The indices."""
    # Exported files compare every pair of cells, which stages keep few.
    at_once = _style(job, target).best != "reduce" or job.cells <= 4
    return _ranked(_with_indices(job, target), *_reductions(job, target, at_once))


def unrolls_eagerly(shape: Sequence[int]) -> bool:
    """Whether an eager pool should be `lone`, which takes XLA 0.1 s more to compile."""
    return math.prod(shape) >= LARGE


def hands_on_indices(target: Target) -> bool:
    """Whether a pool should find its unpooling's indices. A graph merges the two."""
    return target.eager


def mask_dtype(target: Target) -> str:
    """The type in which a mask is pooled. PyTorch's kernel takes only floats."""
    return "float32" if target.autograd else "bool"


@_cached
def masked_extreme(job: Windows, target: Target) -> Plans:
    """The best of the unmasked cells."""
    style = _style(job, target)
    if target.autograd:
        kernel, legal, wanted = _with_indices(job, target)
        return _ranked(
            (kernel._replace(guard="input"), legal and target.eager, wanted),
            (Plan(Route.BY_INDICES, style), True, True),
        )
    # The filling of masked cells parts the pool from the convolution before it.
    plans = extreme(job._replace(dtype=style.work, lone=True), target)
    return tuple([Plan(p.route, style, p.guard, parts=(p,)) for p in plans])


@_cached
def masked_winners(job: Windows, target: Target) -> Plans:
    """The indices, among the unmasked cells."""
    style = _style(job, target)
    wide, mask = job._replace(dtype=style.work), job.on_mask(mask_dtype(target))
    parts = winners(wide, target), winners(mask, target)
    return (Plan(Route.BY_INDICES, style, parts=tuple([p[0] for p in parts])),)


@_cached
def masked_gradient(job: Windows, target: Target) -> Plans:
    """`pool_gradient`, with the indices among the unmasked cells."""
    found = masked_winners(job, target)[0]
    # Such indices take several passes, so they lose to a kernel even without oneDNN.
    plans = _gradients(job, target, prefers_kernel=True)
    return tuple([plan._replace(parts=(found, *plan.parts[1:])) for plan in plans])


@_cached
def masked_tangent(job: Windows, target: Target) -> Plans:
    """The transpose of `masked_gradient`."""
    parts = masked_winners(job, target)[0], pick(job, target)[0]
    return (Plan(Route.BY_INDICES, _style(job, target), parts=parts),)


@_cached
def rematch(job: Windows, target: Target) -> Plans:
    """Whether to trust our indices for Keras's pool, which can pass over a NaN."""
    # PyTorch's pool keeps NaN, and exported files need not.
    trusted = target.autograd or target.exported or "float" not in job.dtype
    return (Plan(Route.BY_INDICES if trusted else Route.MATCHED, _style(job, target)),)


def _searches(job: Windows, target: Target, wanted: bool) -> list[_Option]:
    """Global pooling, with or without a pool over short runs of cells before it.

    That pool leaves little to search. Under XLA it also keeps NaN in one pass.
    """
    style, sizes = _style(job, target), [axis.length for axis in job.axes]
    direct = Plan(Route.FOLD, style, restores_nan=target.fuses)
    run = min(math.isqrt(math.prod(sizes)), 8) if known(*sizes) else 8
    pool = Plan(Route.UNROLLED, style)
    if not style.slices:  # One gather is quicker than one for each cell of a run.
        pool = Plan(Route.UNROLLED, style._replace(best="reduce"))
    traced = target.exported or (target.autograd and not target.eager)
    legal = run > 1 and not (job.masked or traced)
    return [
        (direct._replace(parts=(pool,), run=run), legal, wanted),
        (direct, True, True),
    ]


@_cached
def whole(job: Windows, target: Target) -> Plans:
    """Global pooling. A framework's own gradient would share it out among ties."""
    style, floats = _style(job, target), "float" in job.dtype and not job.masked
    if not target.autograd:
        wanted = target.fuses and target.cpu and not _many_channels(job)
        return _ranked(*_searches(job, target, wanted))
    wanted = _many_channels(job, FEW_CHANNELS) or _is_small(job)
    if target.eager and not target.cpu:  # One thread takes up to 0.6 µs for each cell.
        wanted = math.prod([axis.length for axis in job.axes]) <= 2**10
    return _ranked(
        (Plan(Route.POOL_WITH_INDICES, style), target.eager and floats, wanted),
        (Plan(Route.BY_INDICES, style), True, True),
    )


def picks_whole(route: Route, training: bool) -> bool:
    """Whether to read the value at its cell, which a gradient needs found anyway."""
    return route is Route.BY_INDICES or training


@_cached
def whole_winners(job: Windows, target: Target) -> Plans:
    """The cell that global pooling picks."""
    return _ranked(*_searches(job, target, target.cpu))


def _overlap_limit(target: Target) -> int:
    """The most overlap at which unrolled placing beats a scatter."""
    if target.autograd:
        return 0
    if target.exported:  # tf2onnx builds a scatter from a sort.
        return MAX_TERMS
    return 16 if target.fuses else 4


def _choices(job: Windows, target: Target, terms: int, limit: int) -> list[_Option]:
    style = _style(job, target)
    # LLVM makes a branch of a select in a short loop over channels, and random
    # indices defeat its prediction.
    bits = style.fenced and (style.work, job.index_dtype) == ("float32", "uint8")
    unrolls, short = terms <= MAX_TERMS, terms <= limit
    shift, xor = (Plan(Route.UNROLLED, style._replace(select=s)) for s in _BITS)
    # "shift" has more operations, which tell unless the loop is vectorized. LLVM does
    # that over channels, the sooner the more terms there are, and over picked cells.
    vectorized = _many_channels(job, 24 if terms == 1 else FEW_CHANNELS) and terms < 9
    vectorized = vectorized or terms == job.cells > job.overlap
    return [
        (shift, bits and unrolls and job.cells <= 32, short and vectorized),
        (xor, bits and unrolls, short),
        (Plan(Route.UNROLLED, style), unrolls, short),
        (Plan(Route.SCATTER, style), True, True),
    ]


@_cached
def place(job: Windows, target: Target) -> Plans:
    """Each value into the cell that its index names."""
    style, last = _style(job, target), job.axes[-1]
    inner = job.channels if job.axes[0].dim == 1 else 1
    # Staggering adds a pass, and constants as long as a row of values.
    legal = style.fenced and last.static and last.dilation == 1 and last.overlap > 1
    legal = legal and job.overlap <= MAX_TERMS
    legal = legal and 0 < last.length * (inner or 0) <= 2**16
    wanted = job.overlap >= 4 and not _many_channels(job, FEW_CHANNELS)
    return _ranked(
        (Plan(Route.UNROLLED, style, staggers=True), legal, wanted),
        *_choices(job, target, job.overlap, _overlap_limit(target)),
    )


@_cached
def pick(job: Windows, target: Target) -> Plans:
    """The transpose of `place`."""
    limit = 0 if target.autograd else MAX_TERMS
    plans = _ranked(*_choices(job, target, job.cells, limit))
    if job.add or job.overlap == 1:
        return plans
    # It must first place and pick the indices, to see whose value stayed in a cell.
    numbers = job._replace(dtype=job.index_dtype)
    parts = place(numbers, target)[0], pick(numbers._replace(add=True), target)[0]
    return tuple([plan._replace(parts=parts) for plan in plans])


def _gradients(job: Windows, target: Target, prefers_kernel: bool) -> Plans:
    legal = _pools_natively(job, target, Route.POOL_GRADIENT)
    legal = legal and len(job.axes) < 3 and job.padding != "other"
    wanted = prefers_kernel and not _is_dense(job, target)
    parts = winners(job, target)[0], place(job, target)[0]
    return _ranked(
        (_kernel(Route.POOL_GRADIENT, job, target, "late"), legal, wanted),
        (Plan(Route.BY_INDICES, _style(job, target), parts=parts), True, True),
    )


@_cached
def pool_gradient(job: Windows, target: Target) -> Plans:
    """The gradient of pooling, from the pool's input."""
    # Without overlap, the indices are as quick, and an unpooling can share them.
    return _gradients(job, target, target.onednn or job.overlap > 1 or _is_small(job))


@_cached
def pool_tangent(job: Windows, target: Target) -> Plans:
    """The transpose of `pool_gradient`."""
    parts = winners(job, target)[0], pick(job, target)[0]
    return (Plan(Route.BY_INDICES, _style(job, target), parts=parts),)


# Blocks and filters


def _tables(
    job: Job, target: Target, terms: Sequence[int], grows: bool
) -> list[_Option]:
    """Gathers, for outputs that read `terms` inputs along each axis."""
    # The first axis moves the longest runs of memory, so it gets the larger tensor.
    order = range(len(terms))[:: -1 if grows else 1]
    apart = Plan(Route.TABLE, _style(job, target), groups=tuple([(i,) for i in order]))
    # One pass saves memory traffic but repeats arithmetic, which must then be cheap.
    moves = isinstance(job, Blocks) or (isinstance(job, Sums) and not grows)
    most = 16 if moves else 9 if _many_channels(job) else 1
    cheap = math.prod(terms) <= most
    unrolls = max(terms) <= MAX_TERMS
    kinds = (Filters, Resizing, Sums) if target.autograd else (Filters, Resizing)
    sparse = Route.SPARSE in target.kernels and isinstance(job, kinds)
    sparse = sparse and "float" in job.dtype and apart.pieces == 1 and job.channels != 0
    rows = (len(terms) > 1 or _many_channels(job)) and not _is_small(job)
    if sparse and target.autograd:  # Each term would be several passes.
        rows = all(fits_table(axis.length, axis.outputs) for axis in job.axes)
    return [
        (apart._replace(route=Route.SPARSE), sparse, rows and max(terms) > 1),
        (apart._replace(groups=(tuple(order),)), unrolls and target.fuses, cheap),
        (apart, unrolls, True),
        (apart._replace(route=Route.STACKED), True, True),
    ]


def _wants_any_filter(job: Filters | Resizing, target: Target) -> bool:
    """TensorFlow's kernel for that goes cell by cell, unlike a sparse product."""
    quick = _many_channels(job, 2 * MANY_CHANNELS) or _is_small(job)
    return quick or Route.SPARSE not in target.kernels


def longest_block(axis: Axis) -> int:
    """The last block also takes the cells that no block covers."""
    start = (axis.outputs - 1) * axis.stride - min(axis.before, axis.stride - 1)
    return int(max(axis.stride, axis.length - start))


@_cached
def blocks(job: Blocks, target: Target) -> Plans:
    """Nearest-neighbour upsampling, a bed of nails, or the transpose of either."""
    style, axes = _style(job, target), job.axes
    static = all(axis.static for axis in axes)
    if job.transposed and job.repeat:
        terms = [longest_block(axis) for axis in axes] if static else [1]
        fold = Plan(Route.FOLD, style)
        tabular = static and target.fuses and max(terms) <= MAX_TERMS
        tables = _tables(job, target, terms, False) if tabular else []
        return _ranked(*tables, (fold, True, True))
    tables = _tables(job, target, [1] * len(axes), grows=not job.transposed)
    if job.transposed or "float" not in job.dtype:
        return _ranked(*tables)
    aligned = all(known(axis.before) and axis.before == 0 for axis in axes)
    order = tuple(range(len(axes))[::-1])
    if job.repeat:
        legal = Route.NEAREST in target.kernels and aligned and _resizable(job)
        legal = legal and (static or job.whole)
        copies = Plan(Route.COPY, style, groups=tuple([(i,) for i in order]))
        slow, few = _slow_last(job, target), max(axis.stride for axis in axes) <= 4
        quick = not (_slow_signal(job, target) if len(axes) == 1 else slow)
        return _ranked(
            (copies, legal and slow and few, True),
            (Plan(Route.NEAREST, style), legal, quick),
            *tables,
        )
    # Padding two axes at once is one pass, but a slow one on short runs of memory.
    at_once = _many_channels(job) or target.autograd or target.exported
    groups = [order[:2], order[2:]] if at_once else [(i,) for i in order]
    pad = Plan(Route.PAD, style, automatic=True, groups=tuple([g for g in groups if g]))
    return _ranked((pad, aligned, not target.fuses), *tables)


def _resizable(job: Blocks | Filters | Resizing) -> bool:
    """False if an axis is known to be too long for a resizing kernel."""
    sizes = [n for axis in job.axes for n in (axis.length, axis.outputs) if known(n)]
    return max(sizes, default=0) <= MAX_RESIZED


def _interpolates_slowly(job: Filters | Resizing, target: Target) -> bool:
    """Whether PyTorch's linear kernel loses to a sparse product."""
    few = len(job.axes) > 1 and (job.channels or 0) < FEW_CHANNELS
    return (target.large and few) or _slow_signal(job, target)


def _convolves_slowly(job: Filters, target: Target) -> bool:
    """The same of its convolution, except where the table would be long.

    It keeps up on signals with channels first, and in shrinking deep images.
    """
    rank, shrinks = len(job.axes), all(line.scale <= 1 for line in job.axes)
    quick = rank == 2 and shrinks and _many_channels(job, FEW_CHANNELS)
    quick = quick or (rank == 1 and job.axes[0].dim == 2)
    return target.large and not quick and all(a.length <= 2**12 for a in job.axes)


@_cached
def filters(job: Filters, target: Target) -> Plans:
    """Decimation, filtered upsampling, or the transpose of either."""
    style, firs = _style(job, target), [line.filter for line in job.axes]
    scales = [line.scale for line in job.axes]
    up, image = min(scales) > 1, len(firs) == 2 and style.work == "float32"

    # Kernels weigh cells exactly only if the scale is a power of two. A runtime's own
    # operator may round as it does for Keras's layer.
    exact = all(scale in (0.5, 2, 4, 8, 16, 32) for scale in scales)
    named = job.kernel is not None and job.boundary == "normalize" and _resizable(job)
    linear = job.kernel == "linear" and job.boundary in _CLAMPED and _resizable(job)
    short = target.eager and all(line.length <= MAX_ROUNDED for line in job.axes)
    linear = linear and up and (exact or short or target.exported)
    linear = linear and Route.LINEAR in target.kernels and (image or target.autograd)
    resizes = named and exact and image and Route.RESIZE in target.kernels
    smaller: Guard = "input" if up != job.transposed else "output"
    # PyTorch's linear kernel, and the transpose of TensorFlow's, go cell by cell.
    least = FEW_CHANNELS if target.autograd else 2 * MANY_CHANNELS
    quick = _many_channels(job, least) or not (target.autograd or job.transposed)
    # On a signal or a gray image, PyTorch's convolution is no better.
    lone = len(firs) == 1 or (image and job.channels == 1 and target.eager)
    quick = quick or (target.autograd and (lone or not target.cpu))
    if _interpolates_slowly(job, target) and _convolves_slowly(job, target):
        quick = False
    two_taps = _kernel(
        Route.LINEAR, job, target, "sizes" if job.transposed else "input"
    )
    any_filter = _kernel(Route.RESIZE, job, target, smaller)
    kernels = [
        (two_taps, linear, quick or target.exported),
        (any_filter, resizes, _wants_any_filter(job, target)),
    ]
    grows = (max(scales) > 1) != job.transposed
    if job.transposed:
        readers = [fir.readers(job.boundary) for fir in firs]
        return _ranked(*kernels, *_tables(job, target, readers, grows))

    widths = [fir.width for fir in firs]
    # Past this many taps in all, one convolution loses to one for each axis. On a GPU,
    # and in shrinking a volume, each convolution costs more than its taps do.
    volume = len(firs) == 3 and max(scales) <= 1
    most = MAX_TERMS if target.eager and (volume or not target.cpu) else 9
    legal = Route.DEPTHWISE in target.kernels and (
        target.autograd or (len(firs) < 3 and len(set(scales)) == 1 and scales[0] <= 1)
    )
    legal = legal and job.channels is not None
    mirrors = (
        Route.MIRROR in target.kernels
        and job.boundary == "reflect"
        and all(
            line.static and max(fir.before, fir.after) < line.length
            for line, fir in zip(job.axes, firs, strict=True)
        )
    )
    plan = Plan(Route.DEPTHWISE, style, mirror=Route.MIRROR if mirrors else Route.TABLE)
    few = (job.channels or 0) < FEW_CHANNELS  # On more, a convolution does well enough.
    plan = plan._replace(relays=few and _slow_first(job, target, 2))
    convolve = plan._replace(route=Route.CONVOLVE, automatic=True)
    if not target.autograd:  # Exporters get this graph too.
        convolve = convolve._replace(style=style._replace(pieces=1))
    # A table may read each input several times, but not once for each of many taps.
    long = any(fir.width > max(MAX_TERMS, 8 * fir.step) for fir in firs)
    # To transpose such a boundary, it would also go through the taps one by one.
    long = long or (job.boundary in EXTENDED and max(widths) > MAX_TERMS)
    convolutions = [
        (plan, legal, math.prod(widths) <= most),
        (convolve, True, long or target.autograd),
    ]
    sparse, *gathers = _tables(job, target, widths, grows)
    if not long and _convolves_slowly(job, target):
        return _ranked(*kernels, sparse, *convolutions, *gathers)
    return _ranked(*kernels, *convolutions, sparse, *gathers)


def _averages_rightly(axis: Axis) -> Size:
    """False if a window is longer than the input, and yet misses some of it.

    Without oneDNN, TensorFlow's gradient of such an average is wrong.
    """
    return (axis.length >= axis.size) | (axis.before + axis.length <= axis.size)


def _may_average_wrongly(axis: Axis) -> bool:
    if axis.static:
        return not _averages_rightly(axis)
    return not axis.unpadded and axis.size > max(axis.stride + 1, 4)


@_cached
def sums(job: Sums, target: Target) -> Plans:
    """Average and Lp pooling, or the transpose of their sums."""
    axes, style = job.axes, _style(job, target)
    windows, each = Windows(*job[:3]), tuple(range(len(axes)))
    # XLA's own gradient visits a whole window for each cell, whatever the overlap.
    overlap = max(axis.overlap for axis in axes)
    automatic = not target.fuses or overlap > MAX_TERMS
    if style.pieces > 1 and not target.autograd:  # TensorFlow's takes ten copies.
        automatic = overlap > 2**8
    dilated = any(axis.dilation > 1 for axis in axes)
    pads, guarded = windows.padding != "other" and not dilated, False
    if target.autograd:  # PyTorch pads both ends alike, by at most half a window.
        pads = all(
            a.static and a.after <= a.before <= a.size // 2 and a.size <= a.length
            for a in axes
        )
        # On a GPU, its gradient for channels last overlooks the padding.
        pads = windows.padding == "valid" or (pads and target.cpu)
    elif pads and automatic and any(map(_may_average_wrongly, axes)):
        # Padding first is safe but twice as slow, so free sizes ask when they run.
        free = not all(axis.static for axis in axes)
        pads = guarded = free and len(axes) < 3 and not target.fuses
        automatic = not guarded
    apart = dilated or (_is_dense(windows, target) and not target.exported)
    alone = tuple([(i,) for i in each if not axes[i].is_identity])
    groups = alone if apart and alone else (each,)
    relays = (len(axes) < 3 or overlap > 2) and _slow_first(job, target, FEW_CHANNELS)
    pool = Plan(Route.POOL, style, automatic=automatic, groups=groups, relays=relays)
    padded = pool._replace(route=Route.PAD)
    if job.transposed:
        plans = _ranked(*_tables(job, target, [a.overlap for a in axes], True))
        if guarded:
            return pool._replace(guard="sizes"), padded, *plans
        # What multiplies it next is cheap, and should join its loop.
        loose = [p._replace(style=style._replace(fenced=False)) for p in plans]
        return plans if job.mean or len(plans[0].groups) > 1 else tuple(loose)
    wide = max(axis.size for axis in axes) > MAX_TERMS
    wanted = wide or not (target.fuses or dilated)
    sparse, *gathers = _tables(job, target, [axis.size for axis in axes], False)
    # On PyTorch, a sparse product beats a copy for the padding. It beats the kernel
    # too if windows overlap, unless that reads many channels of an image at once.
    _, legal, quick = sparse
    beaten = target.large and legal and quick and not wide
    slow = len(axes) == 3 or (job.channels or 0) < FEW_CHANNELS
    slow = slow and len(axes) > 1 and windows.overlap >= 4
    return _ranked(
        (pool, pads and not dilated, wanted and not (beaten and slow)),
        (padded, True, wanted and not beaten),
        sparse,
        *gathers,
    )


def whole_factors(job: Resizing) -> tuple[bool, tuple[int, ...]]:
    """Whether a resizing grows, and by what, if blocks or a filter do just the same.

    Those have more of the frameworks' kernels, and need no table at free sizes.
    """
    slopes = [axis.slope(job.align) for axis in job.axes]
    aligns = ("centers", "origin") if job.kernel == "nearest" else ("centers",)
    keys = job.kernel != "cubic" or job.cubic_a == -0.5
    if not (job.align in aligns and keys and all(known(*s) for s in slopes)):
        return False, ()
    # Three factors of 2**8 make the largest block.
    if all(d % a == 0 and d // a <= 2**8 for a, d in slopes):
        return True, tuple([d // a for a, d in slopes])
    factors = tuple([a // d for a, d in slopes])
    divides = all(
        axis.static and axis.outputs * (a // d) == axis.length and a % d == 0
        for axis, (a, d) in zip(job.axes, slopes, strict=True)
    )
    shrinks = job.smooths and max(factors) <= 2**8
    return False, factors if divides and shrinks else ()


def _fits(job: Filters | Resizing, axis: Line | Stretch, longest: int) -> Size:
    short = axis.length <= longest
    if isinstance(axis, Stretch):  # A power of two is exact for longer.
        a, d = axis.slope(job.align)
        a = a + 1 // (a + 1)  # `max(a, 1)`, in a form that tensors take too.
        short = short | (32 * a % d == 0) & (32 * d % a == 0) & (axis.length <= 2**15)
    return short & (axis.outputs <= MAX_RESIZED)


def sizes_fit(plan: Plan, job: Job) -> Size:
    """Whether a kernel takes the sizes that the planner did not know."""
    fit = True
    if isinstance(job, Sums):
        for window in job.axes:
            fit = fit & _averages_rightly(window)
    elif isinstance(job, Filters | Resizing):
        for axis in job.axes:
            fit = fit & (axis.static or _fits(job, axis, plan.longest))
    return fit


def seldom_falls_back(job: Job) -> bool:
    """Whether a guard fails only on input that is not finite, or of an extreme size."""
    return not isinstance(job, Resizing) or all(axis.static for axis in job.axes)


def _resizes_relaid(job: Resizing, target: Target) -> bool:
    if not _slow_last(job, target):
        return _slow_first(job, target, MANY_CHANNELS)
    # A copy moves every cell, of which a kernel that shrinks may skip most.
    kept = math.prod([axis.outputs / max(axis.length, 1) for axis in job.axes])
    return kept >= 0.5 or job.smooths


def _resize_kernels(job: Resizing, target: Target) -> list[_Option]:
    axes, slopes = job.axes, [axis.slope(job.align) for axis in job.axes if axis.static]
    static = len(slopes) == len(axes)
    # A kernel knows only the sizes, not a `scale` that they round.
    sized = job.align == "corners" or all(
        not a.ratio or (a.static and a.length * a.ratio[1] == a.outputs * a.ratio[0])
        for a in axes
    )
    longest = MAX_RESIZED if target.exported else MAX_ROUNDED
    fits = all(_fits(job, axis, longest) for axis in axes if axis.static)
    image = len(axes) == 2 and _style(job, target).work == "float32"
    widens = job.antialias and not (static and all(a <= d for a, d in slopes))
    linear = job.kernel == "linear" and job.boundary in _CLAMPED and not widens
    linear = linear and Route.LINEAR in target.kernels
    linear = linear and (job.align != "origin" if target.autograd else image)
    named = job.kernel in RADIUS and (job.kernel != "cubic" or job.cubic_a == -0.5)
    named = named and (job.align, job.boundary) == ("centers", "normalize")
    named = named and image and Route.RESIZE in target.kernels
    cubic = job.kernel == "cubic" and image and Route.CUBIC in target.kernels
    if job.boundary == "normalize":
        cubic = cubic and (job.cubic_a, job.align) == (-0.5, "centers")
        cubic = cubic and (job.antialias or all(a <= d for a, d in slopes))
    else:
        cubic = cubic and (job.cubic_a, job.boundary) == (-0.75, "edge")
        cubic = cubic and job.align != "origin" and not widens
    routes = [
        (Route.LINEAR, linear, not _interpolates_slowly(job, target)),
        (Route.CUBIC, cubic, not target.large),
        (Route.RESIZE, named, _wants_any_filter(job, target)),
    ]
    plan = _kernel(Route.LINEAR, job, target)
    plan = plan._replace(relays=_resizes_relaid(job, target))
    # On float64, PyTorch rounds only the positions that are very near a cell.
    doubles = target.eager_cpu and all(a.length <= 2**10 for a in axes)
    if doubles and not (fits or target.large):
        plan, fits = plan._replace(style=plan.style._replace(work="float64")), True
    legal = sized and fits and _resizable(job)
    return [
        (plan._replace(route=route, longest=longest), ok and legal, wanted)
        for route, ok, wanted in routes
    ]


def _nearest_kernel(job: Resizing, target: Target) -> _Option:
    """PyTorch's, where its float32 can tell every position from the next cell."""
    legal = job.kernel == "nearest" and job.align != "corners" and "float" in job.dtype
    legal = legal and target.eager_cpu
    for axis in job.axes if legal else ():
        a, d = axis.slope(job.align)
        legal = legal and axis.length * d // math.gcd(a, d) <= 2**19
        # At these two sizes it ignores the scale.
        plain = axis.outputs in (axis.length, 2 * axis.length)
        legal = legal and (not plain or a * axis.outputs == d * axis.length)
    plan = Plan(Route.NEAREST, _style(job, target), relays=_resizes_relaid(job, target))
    gathers_win = _slow_first(job, target, MANY_CHANNELS) or _slow_signal(job, target)
    return plan, legal, not gathers_win


@_cached
def resize(job: Resizing, target: Target) -> Plans:
    """Resizing to any size, or its transpose."""
    style, radius = _style(job, target), RADIUS.get(job.kernel, 0.5)
    terms, grows = [], True
    for axis in job.axes:
        taps, spacing = 2 * radius, math.nan
        if axis.static or (axis.ratio and job.align != "corners"):
            inputs, outputs = axis.slope(job.align)
            spacing = max(inputs, 0.5) / outputs
        if job.smooths:
            taps *= max(spacing, 1)
        count = taps / spacing + 1 if job.transposed else taps
        terms.append(MAX_TERMS + 1 if math.isnan(count) else math.ceil(count))
        # Unknown is shrinking: the cheaper mistake. Only a branch turns a comparison
        # of `torch.compile`'s symbols into a bool.
        if not spacing <= 1:
            grows = False
    tables = _tables(job, target, terms, grows != job.transposed)
    if job.transposed:
        # A table is transposed in advance, and must not be much longer than it is.
        sizes = [n for axis in job.axes for n in (axis.length, axis.outputs)]
        sparse, *gathers = tables
        # Without XLA, each piece of a scatter copies the whole result.
        few = style if target.fuses else style._replace(pieces=min(style.pieces, 64))
        scatter = sparse[0]._replace(route=Route.SCATTER, style=few)
        ahead = fits_table(*sizes) and style.pieces == 1
        tables = [sparse, *gathers * ahead, (scatter, True, True)]
    # TensorFlow's nearest cells are right at most sizes. A probe finds out which.
    tried = _kernel(Route.RESIZE, job, target, "probe")
    legal = (job.kernel, job.dtype, len(job.axes)) == ("nearest", "float32", 2)
    legal = legal and Route.RESIZE in target.kernels and _resizable(job)
    free = not all(axis.static or axis.ratio for axis in job.axes)
    kernels = _nearest_kernel(job, target), *_resize_kernels(job, target)
    return _ranked((tried, legal, free), *kernels, *tables)


@_cached
def shuffle(job: Shuffle, target: Target) -> Plans:
    """Pixel shuffling, or its reverse."""
    style, each = _style(job, target), tuple(range(len(job.axes)))
    sizes = [axis.size for axis in job.axes]
    square = len(sizes) == 2 and sizes[0] == sizes[1] > 1
    legal = Route.SHUFFLE in target.kernels and square and "float" in job.dtype
    legal = legal and ((job.order == "torch") == target.autograd or job.channels == 1)
    # LiteRT transposes at most six axes. The cells that vary fastest must move first.
    order = each[:: -1 if (job.order == "torch") != job.transposed else 1]
    # XLA loops over the last axis, which should be long. Only in an unshuffling whose
    # channels fill whole vectors is that loop quicker if they stay an axis.
    vectors = _many_channels(job) and (job.channels or 0) % MANY_CHANNELS == 0
    merges = not (target.fuses and job.transposed and job.order != "torch" and vectors)
    groups = tuple([(i,) for i in order])
    apart = Plan(Route.TRANSPOSE, style, groups=groups, merges=merges)
    # On a GPU, PyTorch's kernel is the slower with channels last.
    slow = target.eager and not target.cpu and job.axes[0].dim == 1
    return _ranked(
        (Plan(Route.SHUFFLE, style), legal, not slow),
        (
            apart._replace(groups=(each,)),
            not (target.exported and len(sizes) == 3),
            True,
        ),
        (apart, True, True),
    )
