"""Reads a Keras graph backwards. The only module that uses Keras's private history."""

from collections.abc import Callable
from typing import Any

import keras

Node = Any  # One call of a layer: `operation`, `input_tensors`, `parent_nodes`.


def producer(tensor: keras.KerasTensor) -> Node | None:
    """The call that made a symbolic tensor."""
    layer, index, _ = getattr(tensor, "_keras_history", (None, 0, 0))
    return None if layer is None else layer._inbound_nodes[index]


def ancestors(
    tensor: keras.KerasTensor, stop: Callable[[Node], bool] = lambda _: False
) -> list[Node]:
    """The calls that lead to `tensor`, leaving out what lies behind a `stop`."""
    found: dict[Node, None] = {}
    waiting = [producer(tensor)]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found:
            found[node] = None
            if not stop(node):
                waiting.extend(node.parent_nodes)
    return list(found)


def calls(layer: keras.layers.Layer) -> list[Node]:
    """Every symbolic call of `layer` so far."""
    return list(layer._inbound_nodes)


def keyword(node: Node, name: str) -> Any:
    return node.arguments.kwargs.get(name)


def sublayers(operation: Any) -> list[keras.layers.Layer]:
    """The layers inside a nested model or a composite layer, at any depth."""
    if not isinstance(operation, keras.layers.Layer):
        return []
    return list(operation._flatten_layers(include_self=False))
