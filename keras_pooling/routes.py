"""The terms in which a backend says what it can do, and the planner what to do."""

import enum
from collections.abc import Callable
from typing import Literal, NamedTuple


class Route(enum.Enum):
    UNROLLED = "a short loop over the cells of a window"
    MATCHED = "the first cell that equals the pooled value"
    SCATTER = "gathers and scatters at flat positions, whatever the window's size"
    BY_INDICES = "through the indices"
    BY_AXES = "one pool for each axis"
    TABLE = "a gather for each input that an output reads"
    STACKED = "one gather for all the inputs that an output reads"
    PAD = "padding with zeros: after each cell, or around the input of a kernel"
    COPY = "a concatenation of copies of each cell"
    FOLD = "a reshape, and a reduction over each block"
    CONVOLVE = "a convolution, whose memory does not grow with the filter"
    TRANSPOSE = "a reshape, a transposition and a reshape"
    # The frameworks' own kernels.
    POOL = "pooling"
    SHUFFLE = "pixel shuffling, of images by square blocks"
    POOL_GRADIENT = "the gradient of max pooling"
    POOL_WITH_INDICES = "max pooling that gives indices too"
    NEAREST = "nearest-neighbour resizing"
    LINEAR = "linear resizing"
    CUBIC = "PyTorch's bicubic resizing"
    RESIZE = "resizing by any named kernel"
    DEPTHWISE = "one depthwise convolution"
    SPARSE = "a product with a sparse matrix: one pass for a table of any width"
    MIRROR = "reflecting a tensor outwards, by less than its size"


class Target(NamedTuple):
    """What runs a graph, and what it can do. Each backend states its own."""

    kernels: tuple[Route, ...] = ()
    finite_only: bool = False  # Do its pooling and resizing lose NaN and infinity?
    onednn: bool = False  # Is its pooling as quick as one pass over memory?
    fuses: bool = False  # Does a chain of operations run as one pass over memory?
    cpu: bool = True
    exported: bool = False  # Will ONNX Runtime or LiteRT run it?
    # PyTorch's way: slices are free views, and each kernel brings its derivatives.
    autograd: bool = False
    eager: bool = False  # Does it never see a graph?
    large: bool = False  # On PyTorch's CPU, does the batch dwarf Python's overhead?

    @property
    def eager_cpu(self) -> bool:
        return self.eager and self.cpu


class Style(NamedTuple):
    """How the arithmetic is spelled."""

    work: str  # The type in which values are compared and added.
    counter: str  # The type in which the numbers of cells are compared.
    select: Literal["where", "product", "weigh", "xor", "shift"]
    best: Literal["compare", "maximum", "reduce"]
    slices: bool  # Read every n-th cell with a slice, or with a gather?
    fenced: bool  # Keep XLA from merging passes?
    prunes: bool  # Look into tables for work to skip? `torch.compile` cannot.
    pieces: int  # The most pieces to cut a long axis into.


# What must hold for a kernel, beside sizes that it takes. If not, a safe plan runs.
Guard = Literal[
    "sizes",  # Nothing more.
    "input",  # That is finite. On TensorFlow, so is the sum of its squares.
    "late",  # The same, asked after the kernel, so that a graph can merge its pools.
    "output",  # The same, of the output.
    "probe",  # The step's own test passes.
    None,
]


class Plan(NamedTuple):
    route: Route
    style: Style
    guard: Guard = None
    longest: int = 0  # The longest input that a resizing kernel takes at any scale.
    restores_nan: bool = False  # XLA's window maximum drops it from large tensors.
    automatic: bool = False  # Leave the derivatives to the framework?
    parts: tuple[Plan, ...] = ()  # The plans of the passes that this one calls.
    joins: tuple[tuple[tuple[int, ...], ...], ...] = ()  # See `_joins`.
    groups: tuple[tuple[int, ...], ...] = ()  # For each pass, the axes that it takes.
    relays: bool = False  # Copy the input into the other layout for the kernel?
    staggers: bool = False  # See `unrolled._staggered`.
    run: int = 1  # The cells in each window of a pool before a global one.
    merges: bool = False  # Transpose the axes that stay neighbours as one?
    mirror: Route = Route.TABLE  # How to reflect the input of a convolution.

    @property
    def pieces(self) -> int:
        """These routes hold no positions, and a loop would slow them down."""
        lean = (
            Route.POOL,
            Route.PAD,
            Route.COPY,
            Route.NEAREST,
            Route.TRANSPOSE,
            Route.SHUFFLE,
        )
        return 1 if self.route in lean else self.style.pieces


Plans = tuple[Plan, ...]
Planner = Callable[..., Plans]  # Of a job and a target.
