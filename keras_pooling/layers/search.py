"""Finds the pool that a layer undoes.

A Sequential config stores no edges, so these rules run again on every load and are
part of the save format.
"""

import keras
from keras import layers

from keras_pooling.hints import Tensor
from keras_pooling.layers import graph
from keras_pooling.layers.graph import Node
from keras_pooling.layers.pairing import paired_in
from keras_pooling.layers.pooling import BasePooling
from keras_pooling.layers.windows import WindowLayer

_MAX_OR_MIN = (
    BasePooling,
    layers.MaxPooling1D,
    layers.MaxPooling2D,
    layers.MaxPooling3D,
)
_OTHERS = (
    WindowLayer,
    layers.AveragePooling1D,
    layers.AveragePooling2D,
    layers.AveragePooling3D,
)

ONE_MODEL = (
    "A pool and the layer that undoes it must be in one model. In place of "
    "`Sequential([encoder, decoder])`, write "
    "`Sequential([*encoder.layers, *decoder.layers])`, and take it apart with "
    "`encoder, decoder = kp.split(model, at)`."
)
ADVICE = (
    f'{ONE_MODEL} Or name the pool with `pool="name"`, or pass the indices: '
    "`x, indices = MaxPooling2D(return_indices=True)(x)`, and later "
    "`MaxUnpooling2D()([x, indices])`."
)


def find(
    layer: layers.Layer, x: keras.KerasTensor, cut: bool, lenient: bool = False
) -> Node:
    """The call of the pool to undo. None if it is missing and `x` was `cut` off.

    Format 1 was `lenient`: it trusted subclasses, and only counted nested pools.
    """
    kinds = _MAX_OR_MIN if layer.needs_indices else _MAX_OR_MIN + _OTHERS
    pools = [node for node in graph.ancestors(x) if isinstance(node.operation, kinds)]
    if layer.pool is None:
        found = _latest_open(x, lenient)
    else:
        found = [node for node in pools if node.operation.name == layer.pool]
    if cut and not found:
        return None
    if not found and layer.pool is None:
        doubt = "no max or min pool before it is left to undo"
    elif not found:
        kind = "max or min pool" if layer.needs_indices else "pool"
        doubt = f"no {kind} before it in this model is named {layer.pool!r}"
    elif hidden := [node for node in found if node not in pools]:
        doubt = f"it cannot see which pools {_names(hidden)} leaves open"
    elif len({node.operation for node in found}) > 1:
        doubt = f"its branches lead to different pools, {_names(found)}"
    elif sum(node.operation is found[0].operation for node in pools) > 1:
        doubt = f"the pool {_names(found)} is called more than once"
    else:
        return (
            _plain(layer, found[0]) if layer.needs_indices and not lenient else found[0]
        )
    raise ValueError(
        f"'{layer.name}' cannot tell which pool to undo: {doubt}. Pools before it: "
        f"{_names(pools) or 'none'}. {ADVICE}"
    )


def pool_of_indices(indices: Tensor) -> Node | None:
    """The call of the pool that made `indices`, if they come straight from one."""
    node = graph.producer(indices)
    if node is None or not isinstance(node.operation, BasePooling):
        return None
    return node


def is_cut_off(x: keras.KerasTensor, pool_input: Tensor) -> bool:
    """False if `x` is made from the pool's input: then the pool was swapped out."""
    source = graph.producer(pool_input)
    history = graph.ancestors(x, stop=lambda node: node is source)
    cuts = [node for node in history if graph.is_cut(node) and node is not source]
    return source not in history or bool(cuts)


def _plain(layer: layers.Layer, node: Node) -> Node:
    """The call of a pool, if its indices can be worked out from its settings."""
    pool = node.operation
    kind = next(kind for kind in _MAX_OR_MIN if isinstance(pool, kind))
    same_call = getattr(pool.call, "__func__", None) is kind.call
    if not same_call or type(pool).__call__ is not kind.__call__:
        raise ValueError(
            f"'{layer.name}' cannot tell which cells '{pool.name}' picks, because it "
            "overrides `call`. Let the pool return its indices, and pass them: "
            "`MaxUnpooling2D()([x, indices])`."
        )
    return node


def _latest_open(x: keras.KerasTensor, lenient: bool) -> list[Node]:
    """On each branch that leads to `x`, the latest pool that nothing has undone."""
    names, undone = set(), set()
    for node in graph.ancestors(x):
        inputs, paired = node.arguments.args[:1], paired_in(node)
        if paired and isinstance(inputs[0], list | tuple):
            undone.add(pool_of_indices(inputs[0][1]))
        elif paired:
            names.add(paired.name)

    def is_open(node: Node) -> bool:
        layer = node.operation
        if isinstance(layer, _MAX_OR_MIN):
            return node not in undone and layer.name not in names
        if _undoes(layer):  # With indices from elsewhere, it may have undone any pool.
            return paired_in(node) is None
        if not lenient and (model := graph.functional(layer)):
            return _is_open_model(model)
        inside = graph.sublayers(layer)
        pools = sum(isinstance(inner, _MAX_OR_MIN) for inner in inside)
        return pools != sum(map(_undoes, inside))

    return [node for node in graph.ancestors(x, stop=is_open) if is_open(node)]


def _is_open_model(model: keras.Model) -> bool:
    """Whether it leaves a pool open, or undoes one from outside."""
    undone = {paired.name for paired in map(paired_in, graph.nodes(model)) if paired}
    outside = undone - {layer.name for layer in model.layers}
    return bool(outside) or any(_latest_open(y, False) for y in model.outputs)


def _undoes(layer: layers.Layer) -> bool:
    paired = hasattr(layer, "needs_indices")
    return paired and bool(layer.needs_indices or layer.pool)


def _names(nodes: list[Node]) -> str:
    return ", ".join(sorted({repr(node.operation.name) for node in nodes}))
