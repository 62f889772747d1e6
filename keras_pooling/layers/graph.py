"""Reads Keras's graphs and masks. The only module that uses Keras's private parts."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import keras
from keras.src.backend.common.tensor_attributes import get_tensor_attr, set_tensor_attr
from keras.src.ops.node import Node as Node  # One call of a layer.

from keras_pooling.hints import Shape, Tensor


class Note(NamedTuple):
    """What a pool was given in this very call, for the layer that undoes it."""

    size: Shape
    mask: Tensor
    found: tuple[object, Tensor] | None = None  # Its settings, and its indices.


def producer(tensor: Tensor) -> Node | None:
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


def loses_mask(
    tensor: keras.KerasTensor, among: Collection[Node] | None = None
) -> bool:
    """Whether attention reads it, which deletes the masks of its inputs."""
    nodes = tensor._keras_history.operation._outbound_nodes
    return any(
        isinstance(node.operation, keras.layers.MultiHeadAttention)
        for node in nodes
        if among is None or node in among
    )


def keyword(node: Node, name: str) -> Tensor:
    return node.arguments.kwargs.get(name)


def is_cut(node: Node) -> bool:
    """True for an input that `keras.Model` put in place of an inner tensor."""
    return bool(node.is_input and node.operation.name.endswith("CLONE"))


def add_arguments(node: Node, derived: Sequence[str], **arguments: object) -> None:
    """Adds keywords to a call. `clone_model` will not see those that are `derived`.

    It would pass them to whatever layer takes this one's place.
    """
    old = node.arguments
    node.arguments = type(old)(*old.args, **old.kwargs, **arguments)
    fill_in = node.arguments.fill_in

    def without_derived(tensors: dict[int, Tensor]) -> tuple[object, dict[str, object]]:
        args, kwargs = fill_in(tensors)
        if producer(tensors[id(node.input_tensors[0])]) is not None:
            kwargs = {name: kwargs[name] for name in kwargs if name not in derived}
        return args, kwargs

    node.arguments.fill_in = without_derived


def functional(layer: object) -> keras.Model | None:
    """The graph of a Functional model or of a built Sequential one."""
    model = layer._functional if isinstance(layer, keras.Sequential) else layer
    return model if isinstance(model, keras.Function) else None


def required(model: object, function: str) -> keras.Model:
    """`functional`, for a function that users call."""
    if (found := functional(model)) is None:
        raise ValueError(
            f"`{function}` takes a Functional model, or a Sequential one that starts "
            f"with `keras.Input` or has been built. Received: model={model!r}"
        )
    return found


def nodes(model: keras.Model) -> list[Node]:
    """The calls in a Functional model, in the order that it runs them."""
    levels = sorted(model._nodes_by_depth.items(), reverse=True)
    return [node for _, level in levels for node in level if not node.is_input]


def check_inputs(model: keras.Model, inputs: Tensor) -> None:
    model._assert_input_compatibility(inputs)


def sublayers(operation: object) -> list[keras.layers.Layer]:
    """The layers inside a nested model or a composite layer, at any depth."""
    if not isinstance(operation, keras.layers.Layer):
        return []
    return list(operation._flatten_layers(include_self=False))


def mask_of(x: Tensor) -> Tensor:
    return get_tensor_attr(x, "_keras_mask")


def set_mask(x: Tensor, mask: Tensor) -> None:
    set_tensor_attr(x, "_keras_mask", mask)


def note_of(x: Tensor, name: str) -> Note | None:
    """What the layer of that name has noted on a real tensor."""
    note: Note | None = get_tensor_attr(x, f"keras_pooling:{name}")
    return note


def set_note(x: Tensor, name: str, note: Note) -> None:
    set_tensor_attr(x, f"keras_pooling:{name}", note)
