"""Lists where a model changes its spatial size, and which pool each layer undoes."""

from collections.abc import Iterator
from typing import NamedTuple

import keras
from keras import KerasTensor, tree

from keras_pooling.layers import graph
from keras_pooling.layers.crossing import FromPool, SizeOf
from keras_pooling.layers.graph import Node
from keras_pooling.layers.masks import MaskOf
from keras_pooling.layers.paired import PairedLayer
from keras_pooling.layers.pairing import paired_in
from keras_pooling.layers.resizing import Resize
from keras_pooling.layers.upsampling import MatchSize
from keras_pooling.shapes import resized, spatial

Sizes = tuple[int | None, ...]
_PLUMBING = FromPool, MaskOf, SizeOf


class SizeStep(NamedTuple):
    layer: str
    input_size: Sizes
    output_size: Sizes
    undoes: str | None


class ShapeTrace(list[SizeStep]):
    """The steps. It prints as a table under the chain of sizes."""

    def __repr__(self) -> str:
        if not self:
            return "No layer changes the spatial size."
        chain, last = "", None
        for step in self:
            if step.input_size != last:  # Another branch starts.
                chain += f"{', ' if chain else ''}{_text(step.input_size)}"
            chain, last = f"{chain} → {_text(step.output_size)}", step.output_size
        rows = [("Layer", "From", "To", "Undoes")]
        for layer, before, after, undoes in self:
            rows.append((layer, _text(before), _text(after), undoes or ""))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=True)) for row in rows]
        return "\n".join([chain, "", *map(str.rstrip, lines)])


def _text(size: Sizes) -> str:
    """One number if all the axes have it."""
    sides = ["?" if n is None else str(n) for n in size]
    return "×".join(sides if len(set(sides)) > 1 else sides[:1])


def shape_trace(model: keras.Model) -> ShapeTrace:
    """One step for each layer that changes the spatial size or undoes a pool."""
    whole = graph.required(model, "shape_trace")
    layouts = [getattr(layer, "data_format", None) for layer in graph.sublayers(whole)]
    layout = next(filter(None, layouts), keras.config.image_data_format())
    return ShapeTrace(_steps(whole, whole.inputs, layout))


def _steps(
    model: keras.Model, inputs: list[KerasTensor], layout: str
) -> Iterator[SizeStep]:
    """Works the shapes out again, because a nested model may not know its own."""
    specs = {
        id(own): KerasTensor(x.shape, x.dtype)
        for own, x in zip(model.inputs, inputs, strict=True)
    }
    for node in graph.nodes(model):
        layer, (args, kwargs) = node.operation, node.arguments.fill_in(specs)
        outputs = tree.flatten(layer.compute_output_spec(*args, **kwargs))
        specs.update(zip(map(id, node.outputs), outputs, strict=True))
        x, y = specs[id(node.input_tensors[0])], outputs[0]
        if inner := graph.functional(layer):
            given = [specs[id(x)] for x in node.input_tensors[: len(inner.inputs)]]
            yield from _steps(inner, given, layout)
        elif min(x.ndim, y.ndim) > 2 and not isinstance(layer, _PLUMBING):
            paired = paired_in(node)
            own = (
                getattr(paired.pool if paired else layer, "data_format", None) or layout
            )
            before, after = spatial(x.shape, own), spatial(y.shape, own)
            if paired or before != after or (None in before and _resizes(node, x, own)):
                yield SizeStep(
                    layer.name, before, after, paired.name if paired else None
                )


def _resizes(node: Node, x: KerasTensor, layout: str) -> bool:
    """Whether a call would change an unknown size."""
    if len(node.input_tensors) > 1:
        return isinstance(node.operation, PairedLayer | MatchSize | Resize)
    size = tuple(n or 2**12 for n in spatial(x.shape, layout))
    example = KerasTensor(resized(x.shape, size, layout), x.dtype)
    args, kwargs = node.arguments.fill_in({id(node.input_tensors[0]): example})
    y = tree.flatten(node.operation.compute_output_spec(*args, **kwargs))[0]
    return spatial(y.shape, layout) not in (size, spatial(x.shape, layout))
