"""One layer against its peers and the memory floor, on one input."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from benchmarks import jobs, timing
from benchmarks.jobs import JOBS, Job
from benchmarks.timing import BACKEND, Plain, Run, bind, medians
from keras_pooling.passes.tensors import dtype_of

Shape = tuple[int, ...]


def draw(shape: Shape, dtype: str = "float32") -> Any:
    """Noise in which no window has a tie, so that every peer picks the same cell."""
    rng = np.random.default_rng(0)
    x = rng.permutation(min(math.prod(shape), 2**22)).astype("float32") / 2**22
    return ops.convert_to_tensor(np.resize(x, shape), dtype)


def prepare(
    name: str, shape: Shape, backward: bool = True, dtype: str = "float32"
) -> tuple[Any, ...]:
    shape = jobs.fitted(name, shape)
    job, x = JOBS[name](shape), draw(shape, dtype)
    g = draw(tuple(job.ours(x).shape), dtype) if backward else None
    return job, x, g


class Result(NamedTuple):
    ms: float
    floors: float  # Our time over the floor's.
    # Each peer's time over ours. The first is Keras's default.
    ratios: dict[str, float]
    notes: list[str]

    @property
    def best(self) -> float:
        return min(self.ratios.values(), default=math.nan)

    def cells(self) -> tuple[str, ...]:
        """Under the headings `COLUMNS`."""
        fastest = min(self.ratios, key=self.ratios.__getitem__, default=None)
        peers = [name for name in (fastest, next(iter(self.ratios), None)) if name]
        ratios = [f"{self.ratios[name]:.2f}× {name}" for name in peers] or ["", ""]
        return f"{self.ms:.1f}", f"{self.floors:.1f}", *ratios, "; ".join(self.notes)


COLUMNS = "ms", "÷ floor", "Fastest peer", "First peer", "Notes"


def _contenders(
    job: Job, x: Any, g: Any, interface: str, compiled: bool
) -> Iterator[tuple[str, str, Run]]:
    """Each way to run each peer: the peer's name, the way, and the run."""
    for name, peer in job.peers.items():
        if not isinstance(peer, Plain):
            yield name, "", bind(peer, x, g, interface)
            if (BACKEND, interface) == ("tensorflow", "default"):
                yield name, ", jitted", bind(peer, x, g, "jit")
        # Plain PyTorch has no Keras around it, so it meets only large, direct calls.
        elif jobs.HAS_TORCH and interface != "model" and math.prod(x.shape) > 10**5:
            for way in ("eager", "jit")[: 1 + compiled]:
                for run in timing.bind_plain(peer, x, g, way):
                    yield name, ", compiled" * (way == "jit"), run


def compare(
    job: Job, x: Any, g: Any, interface: str = "default", compiled: bool = False
) -> Result:
    """Times one job, with `torch.compile` among the peers if `compiled`."""
    x = x * job.gain
    ours, exact = bind(job.ours, x, g, interface), dtype_of(x) == "float32"
    results, runs, notes = ours(), [], {}
    for name, way, run in _contenders(job, x, g, interface, compiled):
        try:
            theirs = run()
        except Exception as error:  # Peers lack gradients, dtypes and XLA kernels.
            notes[f"{name}{way} fails ({type(error).__name__})"] = None
            continue
        if name in job.unlike:
            notes[f"{name} unchecked: {job.why}"] = None
        elif exact:
            try:
                timing.check_agreement(results, theirs, 1e-3)
            except AssertionError:
                if not way:
                    raise
                # Under XLA, TensorFlow's bilinear gradient is wrong at some factors.
                notes[f"{name}{way} disagrees with itself uncompiled"] = None
                continue
        else:
            notes["unchecked: peers break the ties among halves otherwise"] = None
        runs.append((name + way, run))
    passes = [
        bind(lambda a: a + 1, a, None, "default") for a in (x, g) if a is not None
    ]
    every = [ours, lambda: [run() for run in passes], *[run for _, run in runs]]
    # PyTorch goes last, and its threads spin on into another framework's turn.
    spins = BACKEND != "torch" and any("PyTorch" in name for name, _ in runs)
    spins = spins and not timing.on_gpu()
    own, floor, *times = medians(every, pause=0.03 * spins, eager=interface == "eager")
    ratios: dict[str, float] = {}
    for (name, _), time in zip(runs, times, strict=True):
        ratios[name] = min(ratios.get(name, math.inf), time / own)
    return Result(own, own / floor, ratios, list(notes))
