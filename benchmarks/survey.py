"""Each layer against the best that a user could write, on inputs drawn from a seed."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np

from benchmarks import jobs
from benchmarks.compare import COLUMNS, Result, Shape, compare, draw
from benchmarks.tables import Rows
from benchmarks.timing import BACKEND, on_gpu

ROWS = 5  # For each layer.
SIZES = [{"size": size} for size in (2, 2, 3, 4)]
SCALES = [{"scale": scale} for scale in (0.4, 0.75, 1.3, 1.7, 2.5)]
WINDOWS = [
    {"size": size, "stride": stride}
    for size, stride in [(2, 2), (2, 2), (3, 2), (3, 3), (3, 1), (4, 4)]
]


class Layer(NamedTuple):
    job: str  # Its name in `JOBS`.
    settings: Sequence[Mapping[str, float]] = ({},)  # One is drawn for each row.
    grows: bool = False  # By its setting, or else by 2.
    images_only: bool = False  # As its peers are.
    backward: bool = True


DECIMATE = Layer("Decimate", images_only=True)
CUBIC = Layer("FilteredUpsample cubic", SIZES[1:3], grows=True, images_only=True)
LAYERS = {
    "pool + unpool": Layer("pool + unpool, form 3", SIZES[:3]),
    "MaxPooling": Layer("MaxPooling 2/2", WINDOWS),
    "MinPooling": Layer("MinPooling 2/2", WINDOWS),
    "AveragePooling": Layer("AveragePooling 2/2", WINDOWS),
    "LpPooling": Layer("LpPooling 2/2"),
    "GlobalMaxPooling": Layer("GlobalMaxPooling"),
    "NNUpsample": Layer("NNUpsample", SIZES, grows=True),
    "BedOfNails": Layer("BedOfNails", grows=True),
    "BlurPool": Layer("BlurPool"),
    "Decimate": DECIMATE,
    "FilteredUpsample linear": Layer("FilteredUpsample linear", SIZES, grows=True),
    "FilteredUpsample cubic": CUBIC,
    "Resize linear": Layer("Resize linear 1.7", SCALES, grows=True),
    "PixelShuffle": Layer("PixelShuffle", grows=True, images_only=True),
    "PixelUnshuffle": Layer("PixelUnshuffle", images_only=True),
    "Resize nearest": Layer("Resize nearest 1.7", SCALES, grows=True),
    "MaxPooling, masked": Layer("MaxPooling 2/2, masked"),
    "MatchSize": Layer("MatchSize"),
    "Decimate, forward": DECIMATE._replace(backward=False),
    "FilteredUpsample cubic, forward": CUBIC._replace(backward=False),
}


def _shape(name: str, growth: float, row: int, rng: np.random.Generator) -> Shape:
    """8 to 32 MB on the larger side. The rows share out 1 to 512 channels.

    A GPU gets eight times the batch, or the time to launch would be all that shows.
    """
    rank = 2 if LAYERS[name].images_only else int(rng.choice([1, 2, 2, 2, 3]))
    channels = int(512 ** ((row + rng.random()) / ROWS) + 0.5)
    cells = 2**21 * 4 ** rng.random() / max(growth, 1) ** rank / channels
    batch = int(min(2 ** rng.uniform(0, 6), max(cells / 12**rank, 1)))
    side = (cells / batch) ** (1 / rank)
    size = [max(math.ceil(side * rng.uniform(1, 1.15)), 5) for _ in range(rank)]
    batch *= 8 if on_gpu() else 1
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
        if layer.job not in names:
            continue
        results = []
        for row in range(ROWS):
            layout = "channels_first" if own.random() < 0.25 else "channels_last"
            keras.config.set_image_data_format(layout)
            settings = layer.settings[own.integers(len(layer.settings))]
            growth = max(settings.values(), default=2) if layer.grows else 1
            shape = _shape(name, growth, row, own)
            job, x = jobs.JOBS[layer.job](shape, **settings), draw(shape)
            g = draw(tuple(job.ours(x).shape)) if layer.backward else None
            # On PyTorch our layers run eagerly, so there their peers do too.
            results.append(compare(job, x, g, compiled=BACKEND != "torch"))
            keras.config.set_image_data_format("channels_last")
            given = "/".join(map(str, settings.values()))
            yield name, f"{shape} {layout[9:]}", given, *results[-1].cells()
        everything += results * layer.backward
        yield _summary(name, results)
    yield _summary("All", everything)
