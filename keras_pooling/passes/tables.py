"""Linear maps along the spatial axes, in which each output reads a few inputs.

The transpose of such a map is another one, so both run as the same pass.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_pooling.backend import backend
from keras_pooling.hints import Size, Tensor
from keras_pooling.passes.tensors import (
    across,
    along,
    cast,
    dtype_of,
    select,
    shape_of,
    stored,
    with_sizes,
)
from keras_pooling.routes import Plan, Route, Style


class Table(NamedTuple):
    """`y[i] = sum over t of weights[t, i] * x[places[t, i]]`, along axis `dim`.

    A weight of zero cancels NaN and infinity too. Weights of None are all one.
    """

    dim: int
    places: Tensor
    weights: Tensor = None
    onto: Size = None  # For a sparse product: apply the transpose, to give this length.


def apply(plan: Plan, tables: Sequence[Table | None], x: Tensor) -> Tensor:
    """Applies one table for each axis. None leaves an axis as it is."""
    run = {Route.STACKED: _stacked, Route.SPARSE: _sparse}.get(plan.route, _unrolled)
    dtype = dtype_of(x)
    for number, group in enumerate(plan.groups):
        x = cast(stored(plan.style, x) if number else x, plan.style.work)
        for i in group:
            if (table := tables[i]) is not None:
                x = run(plan.style, _compact(table) if plan.style.prunes else table, x)
        x = cast(x, dtype)
    return x


def transposed(table: Table, length: int) -> Table:
    """The transpose of a NumPy table that reads an axis of that length."""
    count = table.places.shape[1]
    weights = np.ones(table.places.shape) if table.weights is None else table.weights
    keys = (table.places.astype("int64") * count + np.arange(count))[weights != 0]
    pairs, which = np.unique(keys, return_inverse=True)
    cell, output = np.divmod(pairs, count)
    term = np.arange(len(cell)) - np.searchsorted(cell, cell)
    shape = term.max(initial=0) + 1, length
    places, sums = np.zeros(shape, "int32"), np.zeros(shape)
    places[term, cell], sums[term, cell] = (
        output,
        np.bincount(which, weights[weights != 0]),
    )
    # What no weight needs repeats a neighbour, which the cache has.
    places = np.where(sums != 0, places, np.maximum.accumulate(places[0]))
    return Table(table.dim, places, sums != 0 if table.weights is None else sums)


def _compact(table: Table) -> Table:
    """The table without the terms that no output needs, where NumPy can tell."""
    if not isinstance(table.weights, np.ndarray) or table.weights.all():
        return table
    terms = max(int((table.weights != 0).sum(0).max(initial=0)), 1)
    if terms == len(table.weights):
        return table
    order = np.argsort(table.weights == 0, axis=0, kind="stable")[:terms]
    places, weights = (np.take_along_axis(a, order, 0) for a in table[1:3])
    return table._replace(places=places, weights=weights)


def _read(style: Style, x: Tensor, places: Tensor, dim: int) -> Tensor:
    if style.slices and style.prunes and isinstance(places, np.ndarray):
        steps = np.unique(np.diff(places))
        if len(steps) == 1 and steps[0] > 0:
            run = slice(int(places[0]), int(places[-1]) + 1, int(steps[0]))
            return x[(*[slice(None)] * dim, run)]
    return backend.take(x, places, dim)


def _unrolled(style: Style, table: Table, x: Tensor) -> Tensor:
    def term(t: int) -> Tensor:
        y = _read(style, x, table.places[t], table.dim)
        if table.weights is None:
            return y
        spread = functools.partial(along, dim=table.dim, x=y)
        return weighted(style, y, table.weights[t], spread)

    return functools.reduce(operator.add, map(term, range(table.places.shape[0])))


def _stacked(style: Style, table: Table, x: Tensor) -> Tensor:
    """The same in a few operations, however many terms there are."""

    def spread(weights: Tensor, dtype: str) -> Tensor:
        return backend.constant(weights[..., None], dtype, x)

    def total(terms: Tensor) -> Tensor:
        if table.weights is not None:
            terms = weighted(style, terms, table.weights, spread)
        return backend.total(terms, 1)

    return across(x, table.dim, table.places, total)


def _sparse(style: Style, table: Table, x: Tensor) -> Tensor:
    shape, (dim, places, weights, onto) = shape_of(x), table
    outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    weights = places * 0 + 1 if weights is None else weights
    y = backend.sparse_product(
        backend.reshape(x, (outer, shape[dim], inner)),
        backend.constant(places, "int32", x),
        backend.constant(weights, style.work, x),
        onto,
    )
    size = shape_of(places)[1] if onto is None else onto
    return backend.reshape(y, with_sizes(shape, dim, [size]))


def weighted(
    style: Style, x: Tensor, weights: Tensor, spread: Callable[..., Tensor]
) -> Tensor:
    """`x` times `spread(weights, dtype)`, where a weight of zero cancels anything."""
    if dtype_of(weights) != "bool":
        if style.select == "weigh":
            return backend.weigh(x, spread(weights, dtype=dtype_of(x)))
        x, weights = x * spread(weights, dtype=dtype_of(x)), weights != 0
        if style.select == "product":
            return x
    if style.prunes and isinstance(weights, np.ndarray) and weights.all():
        return x
    return select(style, spread(weights, dtype="bool"), x)
