"""Finds the pool that a layer undoes.

A Sequential config stores no edges, so these rules run again on every load and are
part of the save format. The outcome is kept in the graph, not on the layer, as two
arguments of the layer's call: `pairing`, a `Pairing` as JSON, and `pool_input`.
"""

import functools
import json
from typing import Any, NamedTuple

import keras
from keras import layers

from keras_pooling.geometry import Pool, Shape, spatial
from keras_pooling.layers import graph
from keras_pooling.layers.base import SpatialLayer
from keras_pooling.layers.graph import Node
from keras_pooling.layers.pooling import BasePooling

_MAX_OR_MIN = (
    BasePooling,
    layers.MaxPooling1D,
    layers.MaxPooling2D,
    layers.MaxPooling3D,
)
_AVERAGE = (layers.AveragePooling1D, layers.AveragePooling2D, layers.AveragePooling3D)

ADVICE = (
    'Name a pool of the same model with `pool="name"`, or pass the indices: '
    "`x, indices = MaxPooling2D(return_indices=True)(x)`, and later "
    "`MaxUnpooling2D()([x, indices])`. Between two models, they go through "
    '`keras.Input(shape, dtype="uint8")`, and the unpooling needs `pool_size`.'
)


class Pairing(NamedTuple):
    name: str
    pool: Pool
    largest: bool
    dtype: str  # that the pool compared in
    input_size: Shape

    @classmethod
    def of(cls, node: Node) -> "Pairing":
        layer = node.operation
        if isinstance(layer, BasePooling):
            pool, largest = layer.geometry, layer.largest
        else:
            geometry = layer.pool_size, layer.strides, layer.padding
            rank, largest = len(layer.pool_size), True
            pool = Pool.of(rank, *geometry, data_format=layer.data_format)
        size = spatial(node.input_tensors[0].shape, pool.data_format)
        return cls(layer.name, pool, largest, node.output_tensors[0].dtype, size)

    def dumps(self) -> str:
        return json.dumps({**self._asdict(), "pool": self.pool.settings()})


@functools.lru_cache(maxsize=1024)
def loads(text: str) -> Pairing:
    fields = json.loads(text)
    size = tuple(fields["input_size"])
    pool = Pool.of(len(size), **fields["pool"])
    return Pairing(**{**fields, "pool": pool, "input_size": size})


class PairedLayer(SpatialLayer):
    """A layer that can undo a pool."""

    needs_indices = False

    def __init__(self, pool: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pool = pool.name if isinstance(pool, layers.Layer) else pool
        if not isinstance(self.pool, str | None):
            raise ValueError(f"`pool` must be a layer's name. Received: pool={pool!r}")

    def _agreed(self, given: dict[str, Any], paired: Pairing) -> None:
        """Raises if an argument that is not None contradicts the paired pool."""
        for name, theirs in given.items():
            ours = getattr(self, name)
            if ours is not None and ours != theirs:
                raise ValueError(
                    f"`{name}` must be None or agree with the paired pool "
                    f"'{paired.name}', which gives {theirs!r}. Received: "
                    f"{name}={ours!r} in '{self.name}'"
                )

    def _pair(self, node: Node, keep_input: bool) -> dict[str, Any]:
        """The call arguments that tie this layer to the pool called in `node`."""
        pairing = Pairing.of(node)
        for call in graph.calls(self):
            text = graph.keyword(call, "pairing")
            if text and loads(text)[1:3] != pairing[1:3]:
                raise ValueError(
                    f"'{self.name}' is shared between the differing pools "
                    f"'{loads(text).name}' and '{pairing.name}'. Give each pool a "
                    "layer of its own, with `pool=` if need be."
                )
        # An edge that is not needed would stop users from cutting out the decoder.
        needed = keep_input or None in pairing.input_size
        edge = {"pool_input": node.input_tensors[0]} if needed else {}
        return {"pairing": pairing.dumps(), **edge}

    def _find_pool(self, x: keras.KerasTensor, saved: bool) -> Node | None:
        """The call of the pool to undo. None if a `saved` pairing has to stand in.

        That happens in a model that was cut out of a larger one, without its pools.
        """
        kinds = _MAX_OR_MIN if self.needs_indices else _MAX_OR_MIN + _AVERAGE
        history = graph.ancestors(x)
        pools = [node for node in history if isinstance(node.operation, kinds)]
        if self.pool is None:
            found = _latest_open(x, history)
        else:
            found = [node for node in pools if node.operation.name == self.pool]
        if saved and not found:
            return None
        if not found and self.pool is None:
            doubt = "no max or min pool before it is left to undo"
        elif not found:
            kind = "max or min pool" if self.needs_indices else "pool"
            doubt = f"no {kind} before it in this model is named {self.pool!r}"
        elif hidden := [node for node in found if node not in pools]:
            doubt = f"it cannot see which pools {_names(hidden)} leaves open"
        elif len({node.operation for node in found}) > 1:
            doubt = f"its branches lead to different pools, {_names(found)}"
        elif sum(node.operation is found[0].operation for node in pools) > 1:
            doubt = f"the pool {_names(found)} is called more than once"
        else:
            return found[0]
        raise ValueError(
            f"'{self.name}' cannot tell which pool to undo: {doubt}. Pools before it: "
            f"{_names(pools) or 'none'}. {ADVICE}"
        )


def pool_of_indices(indices: Any) -> Node | None:
    """The call of the pool that made `indices`, if they come straight from one."""
    node = graph.producer(indices)
    if node is None or not isinstance(node.operation, BasePooling):
        return None
    return node


def _latest_open(x: keras.KerasTensor, history: list[Node]) -> list[Node]:
    """On each branch that leads to `x`, the latest pool that nothing has undone."""
    names, undone = set(), set()
    for node in history:
        if isinstance(node.operation, PairedLayer):
            if by_indices := _pool_of_call(node):
                undone.add(by_indices)
            elif text := graph.keyword(node, "pairing"):
                names.add(loads(text).name)

    def is_open(node: Node) -> bool:
        layer = node.operation
        if isinstance(layer, _MAX_OR_MIN):
            return node not in undone and layer.name not in names
        if _undoes(layer):  # With indices from elsewhere, it may have undone any pool.
            return graph.keyword(node, "pairing") is None
        inside = graph.sublayers(layer)
        pools = sum(isinstance(inner, _MAX_OR_MIN) for inner in inside)
        return pools != sum(map(_undoes, inside))

    return [node for node in graph.ancestors(x, stop=is_open) if is_open(node)]


def _pool_of_call(node: Node) -> Node | None:
    inputs = node.arguments.args[0]
    return pool_of_indices(inputs[1]) if isinstance(inputs, list | tuple) else None


def _undoes(layer: Any) -> bool:
    return isinstance(layer, PairedLayer) and bool(layer.needs_indices or layer.pool)


def _names(nodes: list[Node]) -> str:
    return ", ".join(sorted({repr(node.operation.name) for node in nodes}))
