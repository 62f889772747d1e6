"""Each layer against the best that a user could write, on inputs drawn from a seed."""

import math
from collections.abc import Callable

import keras
import numpy as np

from benchmarks import jobs
from benchmarks.compare import COLUMNS, Result, Shape, compare, draw
from benchmarks.tables import Rows

ROWS = 5  # For each layer.
WINDOWS = [(2, 2), (2, 2), (3, 2), (3, 3), (3, 1), (4, 4)]
SCALES = [(scale,) for scale in (0.4, 0.75, 1.3, 1.7, 2.5)]

# For each layer: its job, the settings to draw from, and whether the first enlarges.
LAYERS: dict[str, tuple[Callable[..., jobs.Job], list[tuple[float, ...]], bool]] = {
    "pool + unpool": (lambda s, k: jobs.round_trip(s, 3, k), [(2,), (2,), (3,)], False),
    "MaxPooling": (lambda s, *w: jobs.pooling(s, "Max", *w), WINDOWS, False),
    "MinPooling": (lambda s, *w: jobs.pooling(s, "Min", *w), WINDOWS, False),
    "AveragePooling": (jobs.averaging, WINDOWS, False),
    "LpPooling": (jobs.norm, [()], False),
    "GlobalMaxPooling": (jobs.whole, [()], False),
    "NNUpsample": (jobs.nearest, [(2,), (2,), (3,), (4,)], True),
    "BedOfNails": (lambda s, _: jobs.nails(s), [(2,)], True),
    "BlurPool": (jobs.blur, [()], False),
    "Decimate": (jobs.decimation, [()], False),
    "FilteredUpsample linear": (
        lambda s, k: jobs.interpolation(s, "linear", k),
        [(2,), (2,), (3,), (4,)],
        True,
    ),
    "FilteredUpsample cubic": (
        lambda s, k: jobs.interpolation(s, "cubic", k),
        [(2,), (3,)],
        True,
    ),
    "Resize linear": (lambda s, k: jobs.resizing(s, k, "linear"), SCALES, True),
    "PixelShuffle": (lambda s, _: jobs.shuffling(s, True, "torch"), [(2,)], True),
}
IMAGES_ONLY = (
    "Decimate",
    "FilteredUpsample cubic",
    "PixelShuffle",
)  # As their peers are.


def _shape(name: str, growth: float, row: int, rng: np.random.Generator) -> Shape:
    """8 to 32 MB on the larger side. The rows share out 1 to 512 channels."""
    rank = 2 if name in IMAGES_ONLY else int(rng.choice([1, 2, 2, 2, 3]))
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
    for (name, (make, choices, grows)), own in zip(
        LAYERS.items(), rng.spawn(len(LAYERS)), strict=True
    ):
        if not any(other.startswith(name) for other in names):
            continue
        results = []
        for row in range(ROWS):
            layout = "channels_first" if own.random() < 0.25 else "channels_last"
            keras.config.set_image_data_format(layout)
            settings = choices[own.integers(len(choices))]
            shape = _shape(name, settings[0] if grows else 1, row, own)
            job, x = make(shape, *settings), draw(shape)
            g = draw(tuple(job.ours(x).shape))
            results.append(compare(job, x, g, compiled=True))
            keras.config.set_image_data_format("channels_last")
            yield name, f"{shape} {layout[9:]}", settings, *results[-1].cells()
        everything += results
        yield _summary(name, results)
    yield _summary("All", everything)
