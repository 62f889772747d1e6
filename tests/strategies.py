"""Random pools for the property tests."""

import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from tests.helpers import MODES

# Mostly eager, because compiling is slow.
modes = st.sampled_from(["eager"] * len(MODES) + MODES)
layouts = st.sampled_from(["channels_last", "channels_first"])
# Both sides of each of the planner's thresholds.
channels = st.sampled_from([1, 2, 7, 8, 15, 16, 23, 24, 31, 32])
seeds = st.integers(0, 2**16).map(np.random.default_rng)


class Case(NamedTuple):
    shape: tuple
    geometry: dict


@st.composite
def pools(draw):
    rank = draw(st.integers(1, 3))

    def each(low, high):
        return tuple(draw(st.integers(low, high)) for _ in range(rank))

    size = each(1, draw(st.sampled_from([3, (70, 8, 4)[rank - 1]])))
    dilation = each(1, draw(st.sampled_from([1, 3])))
    spans = [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)]
    padding = draw(st.sampled_from(["valid", "same", "explicit"]))
    if padding == "explicit":
        padding = tuple(
            (draw(st.integers(0, n - 1)), draw(st.integers(0, n - 1))) for n in spans
        )
    extra = each(-2 if padding == "valid" else -8, 6)
    length = [max(span + more, 1) for span, more in zip(spans, extra, strict=True)]
    geometry = {
        "pool_size": size,
        "strides": draw(st.sampled_from([size, each(1, 4), (1,) * rank])),
        "padding": padding,
        "dilation_rate": dilation,
        "ceil_mode": draw(st.booleans()),
    }
    quick = math.prod(length) * math.prod(size) < 1000  # for the reference's loops
    count = draw(channels if quick else st.integers(1, 2))
    return Case((draw(st.integers(1, 2)), *length, count), geometry)


def to_layout(x, layout):
    return np.moveaxis(x, -1, 1) if layout == "channels_first" else x
