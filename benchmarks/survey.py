"""Each layer against the best that a user could write, on inputs drawn from a seed."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np

from benchmarks import jobs
from benchmarks.compare import COLUMNS, Result, Shape, compare, draw
from benchmarks.tables import Rows
from benchmarks.timing import BACKEND

ROWS = 5  # For each layer.
WINDOWS = [(2, 2), (2, 2), (3, 2), (3, 3), (3, 1), (4, 4)]
SCALES = [(scale,) for scale in (0.4, 0.75, 1.3, 1.7, 2.5)]


class Layer(NamedTuple):
    job: Callable[..., jobs.Job]  # Of a shape and one of the settings.
    settings: Sequence[tuple[float, ...]] = ((),)
    grows: bool = False  # By the first of its settings.
    images_only: bool = False  # As its peers are.
    backward: bool = True


FACTORS = [(2,), (2,), (3,), (4,)]
DECIMATE = Layer(jobs.decimation, images_only=True)
CUBIC = Layer(lambda s, k: jobs.interpolation(s, "cubic", k), FACTORS[1:3], True, True)
LAYERS = {
    "pool + unpool": Layer(lambda s, k: jobs.round_trip(s, 3, k), FACTORS[:3]),
    "MaxPooling": Layer(lambda s, *w: jobs.pooling(s, "Max", *w), WINDOWS),
    "MinPooling": Layer(lambda s, *w: jobs.pooling(s, "Min", *w), WINDOWS),
    "AveragePooling": Layer(jobs.averaging, WINDOWS),
    "LpPooling": Layer(jobs.norm),
    "GlobalMaxPooling": Layer(jobs.whole),
    "NNUpsample": Layer(jobs.nearest, FACTORS, True),
    "BedOfNails": Layer(lambda s, _: jobs.nails(s), [(2,)], True),
    "BlurPool": Layer(jobs.blur),
    "Decimate": DECIMATE,
    "FilteredUpsample linear": Layer(
        lambda s, k: jobs.interpolation(s, "linear", k), FACTORS, True
    ),
    "FilteredUpsample cubic": CUBIC,
    "Resize linear": Layer(lambda s, k: jobs.resizing(s, k, "linear"), SCALES, True),
    "PixelShuffle": Layer(
        lambda s, _: jobs.shuffling(s, True, "torch"), [(2,)], True, True
    ),
    "PixelUnshuffle": Layer(
        lambda s: jobs.shuffling(s, False, "torch"), images_only=True
    ),
    "Resize nearest": Layer(lambda s, k: jobs.resizing(s, k, "nearest"), SCALES, True),
    "MaxPooling, masked": Layer(jobs.masked),
    "MatchSize": Layer(jobs.matching),
    "Decimate, forward": DECIMATE._replace(backward=False),
    "FilteredUpsample cubic, forward": CUBIC._replace(backward=False),
}


def _shape(name: str, growth: float, row: int, rng: np.random.Generator) -> Shape:
    """8 to 32 MB on the larger side. The rows share out 1 to 512 channels."""
    rank = 2 if LAYERS[name].images_only else int(rng.choice([1, 2, 2, 2, 3]))
    channels = int(512 ** ((row + rng.random()) / ROWS) + 0.5)
    cells = 2**21 * 4 ** rng.random() / max(growth, 1) ** rank / channels
    batch = int(min(2 ** rng.uniform(0, 6), max(cells / 12**rank, 1)))
    side = (cells / batch) ** (1 / rank)
    size = [max(math.ceil(side * rng.uniform(1, 1.15)), 5) for _ in range(rank)]
    first = keras.config.image_data_format() == "channels_first"
    return jobs.fitted(
        name, (batch, channels, *size) if first else (batch, *size, channels)
    )


def _summary(name: str, results: list[Result]) -> tuple[str, ...]:
    best = [result.best for result in results]
    first = [next(iter(result.ratios.values()), math.nan) for result in results]
    floors = [result.floors for result in results]
    return (
        f"**{name}**",
        "median, worst",
        "",
        "",
        f"{np.median(floors):.1f}, {max(floors):.1f}",
        *[
            f"{np.nanmedian(ratios):.2f}×, {np.nanmin(ratios):.2f}×"
            for ratios in (best, first)
        ],
        "",
    )


def survey(names: list[str], rng: np.random.Generator) -> Rows:
    yield "Layer", "Input", "Settings", *COLUMNS
    everything = []
    for (name, layer), own in zip(LAYERS.items(), rng.spawn(len(LAYERS)), strict=True):
        if not any(other.startswith(name.split(",")[0]) for other in names):
            continue
        results = []
        for row in range(ROWS):
            layout = "channels_first" if own.random() < 0.25 else "channels_last"
            keras.config.set_image_data_format(layout)
            settings = layer.settings[own.integers(len(layer.settings))]
            shape = _shape(name, settings[0] if layer.grows else 1, row, own)
            job, x = layer.job(shape, *settings), draw(shape)
            g = draw(tuple(job.ours(x).shape)) if layer.backward else None
            # On PyTorch our layers run eagerly, so there their peers do too.
            results.append(compare(job, x, g, compiled=BACKEND != "torch"))
            keras.config.set_image_data_format("channels_last")
            yield name, f"{shape} {layout[9:]}", settings, *results[-1].cells()
        everything += results * layer.backward
        yield _summary(name, results)
    yield _summary("All", everything)
