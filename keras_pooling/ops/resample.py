"""Linear maps along the spatial axes, in which each output reads a few inputs.

The gradient of such a map is its transpose, which is another one, so both directions
run as the same fused pass.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import Size, known
from keras_pooling.ops.tensors import along, cast, dtype_of, or_zero, read

MAX_TERMS = 32  # The most inputs per output to unroll.


class Map(NamedTuple):
    """`y[i] = sum over t of weights[t][i] * x[places[t][i]]`, along axis `dim`."""

    dim: int
    length: Size  # of the input
    places: Sequence[Any]
    weights: Sequence[Any]
    exact: bool = False  # Weights are booleans, or None to keep every input.


def resample(x: Tensor, maps: Sequence[Map]) -> Tensor:
    """Applies one map for each axis."""
    if not backend.fuses or not all(map(_transposes, maps)):
        return _apply(x, maps)
    return backend.with_gradient(
        lambda x: _apply(x, maps),
        lambda g, _: _apply(g, [_transposed(m) for m in maps]),
        x,
    )


def _apply(x: Tensor, maps: Sequence[Map]) -> Tensor:
    def run(x: Tensor, maps: Sequence[Map]) -> Tensor:
        return cast(functools.reduce(_along_axis, maps, x), dtype_of(x))

    # One pass saves memory traffic but repeats arithmetic, which is cheap only if
    # there is none to speak of, or enough channels to do it in vectors.
    channels = x.shape[-1] if maps[0].dim == 1 else 1
    cheap = all(m.exact for m in maps) or (known(channels) and channels >= 16)
    together = cheap and math.prod([len(m.places) for m in maps]) <= 16
    # The first axis moves the longest runs of memory, so it gets the larger tensor.
    if (
        isinstance(maps[0].places[0], np.ndarray)
        and len(maps[0].places[0]) > maps[0].length
    ):
        maps = maps[::-1]
    for group in [maps] if together else [[m] for m in maps]:
        x = backend.one_pass(functools.partial(run, x, group))
    return x


def _along_axis(x: Tensor, m: Map) -> Tensor:
    terms = []
    for place, weight in zip(m.places, m.weights, strict=True):
        term = read(x, [(m.dim, place)])
        if not m.exact:
            term = term * along(weight, m.dim, term, dtype_of(term))
        if weight is not None and not (
            backend.fuses and isinstance(weight, np.ndarray) and weight.all()
        ):
            kept = weight if m.exact else weight != 0
            term = or_zero(along(kept, m.dim, term, "bool"), term)
        terms.append(term)
    return backend.total(terms)


def _transposes(m: Map) -> bool:
    """Whether the map is a table whose transpose is narrow enough to unroll."""
    table = isinstance(m.places[0], np.ndarray)
    return table and len(m.places) * len(m.places[0]) <= 2 * MAX_TERMS * m.length


def _transposed(m: Map) -> Map:
    places = np.array(m.places, "int64")
    outputs = places.shape[1]
    weights = np.array([np.ones(outputs) if w is None else w for w in m.weights], float)
    pairs = (places * outputs + np.arange(outputs))[weights != 0]
    pairs, repeated = np.unique(pairs, return_inverse=True)
    source, target = np.divmod(pairs, outputs)
    term = np.arange(len(pairs)) - np.searchsorted(source, source)
    shape = (term.max(initial=0) + 1, m.length)
    new_places = np.zeros(shape, "int32")
    new_weights = np.zeros(shape, bool if m.exact else float)
    new_places[term, source] = target
    new_weights[term, source] = np.bincount(repeated, weights[weights != 0])
    return Map(m.dim, outputs, list(new_places), list(new_weights), m.exact)
