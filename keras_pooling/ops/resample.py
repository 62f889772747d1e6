"""Linear maps along the spatial axes, in which each output reads a few inputs.

The gradient of such a map is its transpose, which is another one, so both directions
run as the same fused pass.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_pooling.backend import Tensor, backend
from keras_pooling.geometry import Size
from keras_pooling.ops.tensors import (
    along,
    cast,
    dtype_of,
    many_channels,
    or_zero,
    read,
    shape_of,
)

MAX_TERMS = 24  # The most inputs per output to unroll.


class Map(NamedTuple):
    """`y[i] = sum over t of weights[t, i] * x[places[t, i]]`, along axis `dim`."""

    dim: int
    length: Size  # of the input
    terms: int
    places: Any
    weights: Any
    exact: bool = False  # Weights are booleans, or None to keep every input.

    @property
    def is_table(self) -> bool:
        return isinstance(self.places, np.ndarray)


def resample(x: Tensor, maps: Sequence[Map]) -> Tensor:
    """Applies one map for each axis."""
    if not backend.fuses or not all(map(_is_even, maps)):
        return _apply(x, maps)
    return backend.with_gradient(
        lambda x: _apply(x, maps), lambda g, _: transpose(g, maps), x
    )


def transpose(g: Tensor, maps: Sequence[Map]) -> Tensor:
    """The gradient of `resample`, for maps that are NumPy tables."""
    return _apply(g, [_transposed(m) for m in maps])


def _apply(x: Tensor, maps: Sequence[Map]) -> Tensor:
    def run(x: Tensor, maps: Sequence[Map]) -> Tensor:
        return cast(functools.reduce(_along_axis, maps, x), dtype_of(x))

    # One pass saves memory traffic but repeats arithmetic, which must then be cheap.
    cheap = all(m.exact for m in maps) or many_channels(x, maps[0].dim)
    together = cheap and math.prod([m.terms for m in maps]) <= 16
    # The first axis moves the longest runs of memory, so it gets the larger tensor.
    if maps[0].is_table and maps[0].places.shape[1] > maps[0].length:
        maps = maps[::-1]
    for group in [maps] if together else [[m] for m in maps]:
        x = backend.one_pass(functools.partial(run, x, group))
    return x


def _along_axis(x: Tensor, m: Map) -> Tensor:
    if m.terms > MAX_TERMS:
        return _all_at_once(x, m)
    terms = []
    for t in range(m.terms):
        term = read(x, [(m.dim, m.places[t])])
        if m.weights is not None:
            term = _weighted(
                term, m, functools.partial(along, dim=m.dim, x=term), m.weights[t]
            )
        terms.append(term)
    return backend.total(terms)


def _all_at_once(x: Tensor, m: Map) -> Tensor:
    """The same in a few operations, however many terms there are."""
    shape, outputs = shape_of(x), shape_of(m.places)[1]
    front, back = shape[: m.dim], shape[m.dim + 1 :]
    x = backend.reshape(x, (math.prod(front), shape[m.dim], math.prod(back)))
    terms = read(x, [(1, m.places)])
    terms = _weighted(
        terms, m, lambda w, dtype: backend.constant(w[..., None], dtype, x), m.weights
    )
    return backend.reshape(ops.sum(terms, 1), (*front, outputs, *back))


def _weighted(x: Tensor, m: Map, spread: Any, weights: Any) -> Tensor:
    """`x * weights`, in which a weight of zero cancels NaN and infinity too."""
    if not m.exact:
        x, weights = x * spread(weights, dtype=dtype_of(x)), weights != 0
    if backend.fuses and m.is_table and weights.all():
        return x
    return or_zero(spread(weights, dtype="bool"), x)


def _is_even(m: Map) -> bool:
    """False if one input is read so often that the transpose would be mostly empty."""
    if not m.is_table:
        return False
    most = np.bincount(m.places.ravel()).max() if m.exact else 0
    return bool(most <= max(MAX_TERMS, 4 * m.places.size / m.length))


def _transposed(m: Map) -> Map:
    outputs = m.places.shape[1]
    weights = np.ones(m.places.shape) if m.weights is None else m.weights
    pairs = (m.places.astype("int64") * outputs + np.arange(outputs))[weights != 0]
    pairs, repeated = np.unique(pairs, return_inverse=True)
    source, target = np.divmod(pairs, outputs)
    term = np.arange(len(pairs)) - np.searchsorted(source, source)
    shape = (int(term.max(initial=0)) + 1, m.length)
    places = np.zeros(shape, "int32")
    transposed = np.zeros(shape, bool if m.exact else float)
    places[term, source] = target
    transposed[term, source] = np.bincount(repeated, weights[weights != 0])
    return Map(m.dim, outputs, shape[0], places, transposed, m.exact)
