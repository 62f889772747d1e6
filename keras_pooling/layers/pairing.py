"""What a layer knows of the pool that it undoes."""

import json
from typing import NamedTuple, Self

import keras
from keras import layers

from keras_pooling import arguments
from keras_pooling.geometry import Pool
from keras_pooling.hints import Config, Shape, Tensor
from keras_pooling.layers import graph
from keras_pooling.layers.base import register
from keras_pooling.layers.graph import Note
from keras_pooling.layers.windows import WindowLayer
from keras_pooling.ops.pooling import Pooling, indices_of
from keras_pooling.passes.tensors import cast, dtype_of
from keras_pooling.shapes import spatial


class PairedPool(NamedTuple):
    """One call of a pool."""

    name: str
    pool: Pool
    largest: bool
    dtype: str | None  # that it compares floats in, if not in their own
    input_size: Shape
    use_mask: bool = False
    from_keras: bool = False

    def note(self, *tensors: Tensor) -> Note | None:
        """What the pool has just noted on its input or its indices."""
        notes = [graph.note_of(x, self.name) for x in tensors if x is not None]
        return next(filter(None, notes), None)

    def mask(self, pool_input: Tensor, indices: Tensor = None) -> Tensor:
        """The mask of the pool's input."""
        note = self.note(pool_input, indices)
        return graph.mask_of(pool_input) if note is None else note.mask

    def indices(self, pool_input: Tensor) -> Tensor:
        note = None if self.from_keras else self.note(pool_input)
        if note and note.found and note.found[0] == (self.pool, self.largest):
            return note.found[1]
        mask = self.mask(pool_input) if self.use_mask else None
        if self.dtype and keras.backend.is_float_dtype(dtype_of(pool_input)):
            pool_input = cast(pool_input, self.dtype)
        settings = Pooling(self.pool, self.largest, True, from_keras=self.from_keras)
        return indices_of(settings, pool_input, mask)


def _describe(layer: layers.Layer, shape: Shape) -> PairedPool:
    if ours := isinstance(layer, WindowLayer):
        pool, casts = layer.geometry, layer.casts_values
    else:
        geometry = layer.pool_size, layer.strides, layer.padding
        pool = Pool.of(len(shape) - 2, *geometry, data_format=layer.data_format)
        casts = layer.autocast
    return PairedPool(
        name=layer.name,
        pool=pool,
        largest=not ours or layer.largest,
        dtype=layer.compute_dtype if casts else None,
        input_size=spatial(shape, pool.data_format),
        use_mask=ours and layer.use_mask,
        from_keras=not ours,
    )


@register
class Pairing:
    """The call argument that ties a layer to its pool.

    It reads the pool whenever it is asked. Only when loaded is it a mere description.
    """

    def __init__(self, source: graph.Node | PairedPool) -> None:
        self._source = source

    @property
    def now(self) -> PairedPool:
        if isinstance(self._source, PairedPool):
            return self._source
        return _describe(self._source.operation, self._source.input_tensors[0].shape)

    def get_config(self) -> Config:
        paired = self.now
        return {**paired._asdict(), "pool": paired.pool.settings()}

    @classmethod
    def from_config(cls, config: Config | str) -> Self:
        """Format 1 holds the config as JSON."""
        fields = json.loads(config) if isinstance(config, str) else config
        size = tuple(fields["input_size"])
        pool = Pool.of(len(size), **arguments.exempt(fields["pool"]))
        return cls(PairedPool(**{**fields, "pool": pool, "input_size": size}))


def paired_in(node: graph.Node) -> PairedPool | None:
    """The pool that a call undoes."""
    pairing = graph.keyword(node, "pairing")
    return pairing.now if isinstance(pairing, Pairing) else None
