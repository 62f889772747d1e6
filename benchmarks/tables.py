"""Layers alone. Each function yields one table: its heading, then its rows."""

import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np

import keras_pooling as kp
from benchmarks import jobs
from benchmarks.compare import COLUMNS, Shape, compare, draw, prepare
from benchmarks.jobs import Job
from benchmarks.timing import BACKEND, Plain, bind, medians, seconds

Rows = Iterator[tuple[Any, ...]]
UPSAMPLERS = (
    "NNUpsample",
    "BedOfNails",
    "FilteredUpsample",
    "Resize linear",
    "Resize nearest",
    "PixelShuffle",
)


def _shapes(name: str) -> list[Shape]:
    features = (12 if name.startswith(UPSAMPLERS) else 32, 56, 56, 64)
    photos = (4, 512, 512, 3)
    return [photos] if "15/1" in name else [features, photos]


def _random_shape(name: str, first: bool, rng: np.random.Generator) -> Shape:
    rank = rng.integers(1, 3 if "15/1" in name else 4)
    channels, batch = rng.choice([1, 3, 24, 96]), rng.choice([1, 4, 9])
    cells = 2.5e5 * 100 ** rng.random()  # 1 to 100 MB, on the larger side.
    cells /= 2**rank if name.startswith(UPSAMPLERS) else 8 if "15/1" in name else 1
    side = (cells / channels / batch) ** (1 / rank)
    size = [max(int(side * rng.uniform(0.8, 1.25)), 16) for _ in range(rank)]
    shape = (batch, channels, *size) if first else (batch, *size, channels)
    return tuple(map(int, shape))


def grid(names: list[str], rng: np.random.Generator) -> Rows:
    yield "Layer", "Input", "Call", *COLUMNS
    interfaces = ["eager", "default", "jit", "model"]
    interfaces += ["any batch"] * (BACKEND == "tensorflow")
    for i, name in enumerate(rng.permutation(names)):
        layout = "channels_first" if rng.random() < 0.3 else "channels_last"
        shape = _random_shape(name, layout == "channels_first", rng)
        dtype = str(rng.choice(["float32", "float16", "bfloat16"], p=[0.7, 0.15, 0.15]))
        interface, backward = interfaces[i % len(interfaces)], rng.random() < 0.7
        keras.config.set_image_data_format(layout)
        keras.config.set_dtype_policy(dtype)
        result = compare(*prepare(name, shape, backward, dtype), interface).cells()
        keras.config.set_image_data_format("channels_last")
        keras.config.set_dtype_policy("float32")
        call = f"{interface}, {'both passes' if backward else 'forward'}"
        yield name, f"{shape} {layout} {dtype}", call, *result


def eager(names: list[str], rng: np.random.Generator) -> Rows:
    yield "Layer", "One 32×32 image, ms", "Ratio", "50 new sizes, ms each", "Ratio"
    sizes = zip(*[rng.permutation(np.arange(64, 320))[:50] for _ in "hw"], strict=True)
    shapes = [(1, height, width, 3) for height, width in sizes]
    for name in names:
        job, x, _ = prepare(name, (1, 32, 32, 3), False, "float32")
        peer = next(iter(job.peers.values()))
        if isinstance(job.ours, keras.Model):  # It is built for one size.
            continue
        if isinstance(peer, Plain):
            if BACKEND != "torch":
                continue
            peer = jobs.Apply(lambda x, f=peer.function: f(x.movedim(-1, 1)))
        pair = job.ours, peer
        own, theirs = medians([bind(f, x, None, "eager") for f in pair], 0.3)
        images = [draw(jobs.fitted(name, shape)) for shape in shapes]
        each = [[seconds(bind(f, x, None, "eager")) for f in pair] for x in images]
        new, others = np.mean(each, axis=0) * 1000
        small = f"{own:.2f}", f"{theirs / own:.2f}×"
        yield name, *small, f"{new:.1f}", f"{others / new:.2f}×"


def _round_trip(size: int, x: Any) -> Any:
    found = kp.ops.max_pool(x, size, 1, return_indices=True)
    return kp.ops.max_unpool(*found, size, 1)


def first_call(names: list[str], _: np.random.Generator) -> Rows:
    yield "Layer", "Input", "First call of both passes, s"
    runs = []
    for name in names:
        job, x, g = prepare(name, (2, 61, 67, 5), True, "float32")
        runs.append((name, job.ours, x, g))
    for shape, size in (((2, 128, 128, 3), 31), ((2, 10000, 3), 1000)):
        x = draw(shape)
        runs.append((f"pool + unpool {size}/1", partial(_round_trip, size), x, x))
    for name, function, x, g in runs:
        yield name, tuple(x.shape), f"{seconds(bind(function, x, g, 'default')):.1f}"


def overlap(_: list[str], __: np.random.Generator) -> Rows:
    pools = {
        f"{kind}Pooling 3/{step}": partial(jobs.JOBS[f"{kind}Pooling 3/2"], stride=step)
        for kind in ("Max", "Average")
        for step in (2, 1)
    }
    yield "Channels, 13 MB", *[f"{name}, ÷ floor" for name in pools]
    for count in range(1, 9):
        side = math.isqrt(800_000 // count)
        x, floors = draw((4, side, side, count)), []
        for make in pools.values():
            ours = make(tuple(x.shape)).ours
            floors.append(compare(Job(ours, {}), x, draw(tuple(ours(x).shape))).floors)
        yield count, *[f"{n:.1f}" for n in floors]


def free_sizes(names: list[str], _: np.random.Generator) -> Rows:
    """TensorFlow graphs that know only the channel count."""
    yield "Layer", "Input", *COLUMNS
    for name in names if BACKEND == "tensorflow" else []:
        for shape in _shapes(name) if not re.search("form [12]|15/1", name) else []:
            yield name, shape, *compare(*prepare(name, shape), "any size").cells()
