"""Takes a model apart into an encoder and a decoder."""

from collections.abc import Callable, Hashable

import keras
from keras import KerasTensor, tree

from keras_pooling.layers import graph
from keras_pooling.layers.crossing import FromPool, SizeOf, SplitDecoder, SplitEncoder
from keras_pooling.layers.graph import Node
from keras_pooling.layers.masks import MaskOf, WithMask, first
from keras_pooling.layers.paired import PairedLayer
from keras_pooling.layers.pairing import Pairing, paired_in
from keras_pooling.layers.resizing import Resize
from keras_pooling.layers.upsampling import MatchSize
from keras_pooling.shapes import spatial


def split(
    model: keras.Model, at: str | keras.layers.Layer
) -> tuple[keras.Model, keras.Model]:
    """Cuts a Sequential or Functional model after the layer `at`.

    The encoder returns a list: that layer's output, then whatever else crosses the
    cut. `decoder(encoder(x))` equals `model(x)`, and both share the model's weights.
    """
    whole = graph.required(model, "split")
    name, nodes = getattr(at, "name", at), graph.nodes(whole)
    calls = [n for n in nodes if n.operation is at or n.operation.name == at]
    if len(calls) != 1:
        raise ValueError(
            f"`at` must be a layer that '{model.name}' itself calls once: one of "
            f"{[layer.name for layer in model.layers]}. Received: at={name!r}, which "
            f"it calls {len(calls)} times"
        )
    code = calls[0].outputs[0]
    before = set(graph.ancestors(code)) | set(map(graph.producer, whole.inputs))
    after = [node for node in nodes if node not in before]
    if not after:
        raise ValueError(f"`at` must leave a layer for the decoder. Received: {name!r}")
    needed = [x for node in after for x in _values_read(node)]
    decoder = _Builder(before, {id(x) for x in (code, *needed, *whole.outputs)})
    decoder.tensor(code)
    for node in after:
        decoder.replay(node)
    outputs = tree.map_structure(decoder.tensor, whole.output)
    sent, received = map(list, zip(*decoder.crossing.values(), strict=True))
    return (
        SplitEncoder(whole.input, sent, name=f"{model.name}_encoder"),
        SplitDecoder(received, outputs, name=f"{model.name}_decoder"),
    )


def _values_read(node: Node) -> list[KerasTensor]:
    """A call's tensors, without those that only give it a size or indices."""
    if isinstance(node.operation, MatchSize | Resize):
        return list(node.input_tensors[:1])
    paired = isinstance(node.operation, PairedLayer)
    return list(tree.flatten(node.arguments.args) if paired else node.input_tensors)


class _Builder:
    """Calls the layers after the cut again, and asks the encoder for what they need."""

    def __init__(self, before: set[Node], needed: set[int]) -> None:
        self.before, self.needed = before, needed
        self.copies: dict[int, KerasTensor] = {}
        # An output of the encoder, and the decoder's input for it.
        self.crossing: dict[Hashable, tuple[KerasTensor, KerasTensor]] = {}

    def receive(
        self, x: KerasTensor, part: str, make: Callable[..., KerasTensor]
    ) -> KerasTensor:
        """The input for `make(x)`."""
        if (key := (id(x), part)) not in self.crossing:
            sent = make(x)
            name = f"{part}_{len(self.crossing)}"
            received = keras.Input(batch_shape=sent.shape, dtype=sent.dtype, name=name)
            self.crossing[key] = sent, received
        return self.crossing[key][1]

    def tensor(self, x: KerasTensor) -> KerasTensor:
        """The decoder's copy of a tensor of the model."""
        if id(x) not in self.copies:
            self.copies[id(x)] = self.masked(self.receive(x, "output", lambda x: x), x)
        return self.copies[id(x)]

    def masked(self, y: KerasTensor, x: KerasTensor) -> KerasTensor:
        """`y` with the mask of the encoder's `x`."""
        if graph.mask_of(x) is None:
            return y
        make = graph.mask_of if graph.loses_mask(x, self.before) else MaskOf()
        return WithMask()([y, self.receive(x, "mask", make)])

    def is_copied(self, x: KerasTensor) -> bool:
        return id(x) in self.needed or graph.producer(x) not in self.before

    def size(self, x: KerasTensor, near: KerasTensor, layout: str) -> KerasTensor:
        """A blank tensor with the size of `x`."""
        if None not in (size := spatial(x.shape, layout)):
            return SizeOf(size, layout)(near)
        if self.is_copied(x):
            return SizeOf(None, layout)(self.tensor(x))
        return self.receive(x, "size", SizeOf(None, layout))

    def replay(self, node: Node) -> None:
        layer, (inputs, *_) = node.operation, node.arguments.args or [None]
        like = graph.keyword(node, "like")
        if isinstance(layer, PairedLayer):
            outputs = self.replay_paired(node)
        elif isinstance(layer, MatchSize) and not self.is_copied(inputs[1]):
            x = self.tensor(inputs[0])
            outputs = layer([x, self.size(inputs[1], x, layer.data_format)])
        elif (
            isinstance(layer, Resize) and like is not None and not self.is_copied(like)
        ):
            x = self.tensor(inputs)
            outputs = layer(x, like=self.size(like, x, layer.data_format))
        else:
            copies = {id(x): self.tensor(x) for x in node.input_tensors}
            args, kwargs = node.arguments.fill_in(copies)
            outputs = layer(*args, **kwargs)
        self.copies.update(
            zip(map(id, node.outputs), tree.flatten(outputs), strict=True)
        )

    def replay_paired(self, node: Node) -> KerasTensor:
        layer, paired, given = node.operation, paired_in(node), node.arguments.args[0]
        inputs, kwargs = tree.map_structure(self.tensor, given), {}
        near, layout = first(inputs), (paired.pool if paired else layer).data_format
        if (like := graph.keyword(node, "like")) is not None and self.is_copied(like):
            kwargs["like"] = self.tensor(like)
        elif like is not None:
            kwargs["like"] = self.masked(self.size(like, near, layout), like)
        pool = None if paired is None else _pool_of(node, paired.name)
        if paired and pool is None:  # The model was itself cut out of another.
            kwargs["pairing"] = graph.keyword(node, "pairing")
            if (x := graph.keyword(node, "pool_input")) is not None:
                kwargs["pool_input"] = self.tensor(x)
        elif pool and pool in self.before:
            x, y = pool.input_tensors[0], pool.outputs[0]
            if layer.needs_indices and near is inputs and len(pool.outputs) == 2:
                inputs = [near, self.tensor(pool.outputs[1])]
            elif layer.needs_indices and near is inputs:
                inputs = [near, self.receive(y, "indices", _part("indices", node))]
            mask = graph.mask_of(x), graph.keyword(pool, "mask")
            masked = layer.use_mask and mask != (None, None)
            kwargs["pairing"] = Pairing(pool)
            if masked or None in spatial(x.shape, layout):
                kwargs["pool_input"] = self.size(x, near, layout)
            if masked:
                pair = [
                    kwargs["pool_input"],
                    self.receive(y, "input_mask", _part("mask", node)),
                ]
                kwargs["pool_input"] = WithMask()(pair)
        return layer(inputs, **kwargs)


def _part(part: str, node: Node) -> FromPool:
    """A layer for that part of the pool which `node` undoes. It trusts it alike."""
    lenient = node.operation.get_config().get("lenient", False)
    name = graph.keyword(node, "pairing").now.name
    config = {"part": part, "pool": name, "use_mask": True, "lenient": lenient}
    return FromPool.from_config(config)


def _pool_of(node: Node, name: str) -> Node | None:
    """The call of the pool that `node` undoes."""
    last = tree.flatten(node.arguments.args[0])[-1]  # The indices, if there are any.
    calls = [call for call in graph.ancestors(last) if call.operation.name == name]
    return calls[0] if calls else None
