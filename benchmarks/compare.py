"""One layer against its peers and the memory floor, on one input."""

import itertools
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from benchmarks import jobs, timing
from benchmarks.jobs import JOBS
from benchmarks.timing import BACKEND, Plain, bind, medians

Shape = tuple[int, ...]


def draw(shape: Shape, dtype: str = "float32") -> Any:
    """Noise in which no window has a tie, so that every peer picks the same cell."""
    rng = np.random.default_rng(0)
    x = rng.permutation(min(math.prod(shape), 2**22)).astype("float32") / 2**22
    return ops.convert_to_tensor(np.resize(x, shape), dtype)


def prepare(name: str, shape: Shape, backward: bool, dtype: str) -> tuple[Any, ...]:
    shape = jobs.fitted(name, shape)
    job, x = JOBS[name](shape), draw(shape, dtype)
    g = draw(tuple(job.ours(x).shape), dtype) if backward else None
    return job, x, g


def compare(
    name: str,
    shape: Shape,
    backward: bool = True,
    interface: str = "default",
    dtype: str = "float32",
    alone: bool = False,
) -> tuple[str, ...]:
    """Our time, its distance from the floor, and the ratio to each peer."""
    job, x, g = prepare(name, shape, backward, dtype)
    layout = keras.config.image_data_format()
    ours = bind(job.ours, x, g, interface)
    results = ours()
    runs = {}
    for label, peer in () if alone else job.peers.items():
        if not isinstance(peer, Plain):
            options = [bind(peer, x, g, interface)]
            if (BACKEND, interface) == ("tensorflow", "default"):
                options += _jitted(peer, x, g)
        elif jobs.HAS_TORCH and _meets_plain(shape, interface):
            options = timing.bind_plain(peer, x, g, layout)
        else:
            continue
        try:
            theirs = options[0]()
        except Exception as error:  # Peers lack gradients, dtypes and XLA kernels.
            label = f"{label} fails ({type(error).__name__})"
            runs[label] = []
            continue
        # Half precision is full of ties, which peers break in ways of their own.
        kept = 1 if dtype != "float32" else 2
        if label not in job.unlike and not (kept == 1 and "unpool" in name):
            tolerance = 1e-3 if dtype == "float32" else 5e-2
            timing.check_agreement(results[:kept], theirs[:kept], tolerance)
        runs[label] = options
    passes = [
        bind(lambda a: a + 1, a, None, "default") for a in (x, g) if a is not None
    ]
    every = [ours, lambda: [run() for run in passes], *itertools.chain(*runs.values())]
    # PyTorch goes last, and its threads spin on into another framework's turn.
    spins = "PyTorch" in runs and BACKEND != "torch"
    own, floor, *rest = medians(every, pause=0.03 * spins)
    times = iter(rest)
    ratios = [
        f"{label} {min(next(times) for _ in options) / own:.2f}×" if options else label
        for label, options in runs.items()
    ]
    return f"{own:.1f}", f"{own / floor:.1f}", ", ".join(ratios)


def _jitted(peer: Any, x: Any, g: Any) -> list[timing.Run]:
    """The peer under XLA, if XLA has its operations."""
    run = bind(peer, x, g, "jit")
    try:
        run()
    except Exception:
        return []
    return [run]


def _meets_plain(shape: Shape, interface: str) -> bool:
    """Plain PyTorch has no Keras around it, so it meets only large, direct calls."""
    return interface != "model" and math.prod(shape) > 10**5
