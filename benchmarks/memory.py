"""Peak memory, on Linux. Run these without the `MALLOC_` settings."""

import math
import multiprocessing
import re
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from benchmarks.compare import prepare
from benchmarks.jobs import JOBS
from benchmarks.tables import UPSAMPLERS, Rows
from benchmarks.timing import BACKEND, Run, bind, seconds

SAMPLES, CAP = 125_000_000, 6 * 2**30


def _kilobytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def _peak(run: Run, x: Any, g: Any) -> tuple[str, str]:
    """How far a run raises the peak, over input plus output, and its seconds."""
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before, time = _kilobytes("VmRSS"), seconds(run)
    cells = math.prod(x.shape) + math.prod(g.shape)
    return f"{(_kilobytes('VmHWM') - before) * 256 / cells:.1f}", f"{time:.0f}"


def images(names: list[str], _: np.random.Generator) -> Rows:
    yield "Layer", "Peak ÷ (input + output) at 50 MB", "At 150 MB"
    for name in names:
        peaks = []
        for batch in (16, 48):
            side = 112 if name.startswith(UPSAMPLERS) else 224
            job, x, g = prepare(name, (batch, side, side, 16))
            run = bind(job.ours, x, g, "default")
            run()
            peaks.append(_peak(run, x, g)[0])
        yield name, *peaks


def _signal(name: str, interface: str) -> str:
    shape = 1, SAMPLES // (2 if name.startswith(UPSAMPLERS) else 1), 1
    shape = (1, shape[1], 2) if name.startswith("PixelShuffle") else shape
    layer = JOBS[name](shape).ours
    x = ops.convert_to_tensor(np.random.default_rng(0).random(shape, "float32"))
    g = ops.ones((1, *layer(keras.Input(shape[1:])).shape[1:]))
    resource.setrlimit(resource.RLIMIT_DATA, (_kilobytes("VmData") * 1024 + CAP,) * 2)
    return "{} in {} s".format(*_peak(bind(layer, x, g, interface), x, g))


def long_signals(names: list[str], _: np.random.Generator) -> Rows:
    """The first call of both passes on 500 MB, in a process that may take 6 GB more."""
    interfaces = ["default", *["eager", "any size"] * (BACKEND == "tensorflow")]
    yield "Layer", *[f"Peak ÷ (input + output), {way}" for way in interfaces]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    names = [name for name in names if not re.search("form [12]|MatchSize", name)]
    with ProcessPoolExecutor(2, context, max_tasks_per_child=1) as processes:
        rows = [
            [processes.submit(_signal, n, way) for way in interfaces] for n in names
        ]
        for name, row in zip(names, rows, strict=True):
            yield (
                name,
                *[
                    type(e).__name__ if (e := f.exception()) else f.result()
                    for f in row
                ],
            )
