"""The base of the layers that pool windows."""

from typing import ClassVar, Unpack

import keras

from keras_pooling.backend import backend
from keras_pooling.geometry import POOL_ARGUMENTS, Pool
from keras_pooling.hints import LayerOptions, Shape, Tensor, Tensors
from keras_pooling.layers import graph
from keras_pooling.layers.graph import Note
from keras_pooling.layers.masks import MaskedLayer, apart, mask_spec
from keras_pooling.ops.pooling import pool_mask
from keras_pooling.passes.tensors import shape_of
from keras_pooling.shapes import spatial


class WindowLayer(MaskedLayer):
    rank: ClassVar[int]
    largest: ClassVar[bool] = True
    return_indices = False
    is_undone = False  # A hint that an unpooling will want its indices.

    def __init__(
        self, pool: Pool, use_mask: bool, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(use_mask, **kwargs)
        for name, value in pool.settings().items():
            setattr(self, name, value)

    @property
    def geometry(self) -> Pool:
        """From the attributes as they are now, which are what gets saved."""
        given = [getattr(self, name) for name in (*POOL_ARGUMENTS, "data_format")]
        return backend.once(Pool.of, self.rank, *given)

    def _pool(self, pool: Pool, x: Tensor, mask: Tensor) -> Tensors:
        raise NotImplementedError

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensors:
        x, pool = self._values(inputs), self.geometry
        pooled = self._pool(pool, x, mask if self.use_mask else None)
        values, indices = pooled if isinstance(pooled, tuple) else (pooled, None)

        def note(found: tuple[object, Tensor] | None = None) -> Note:
            return Note(spatial(shape_of(x), pool.data_format), mask, found)

        # The input's own mask will not do: it may be passed by hand, or deleted later.
        if indices is not None and not self.return_indices:
            graph.set_note(inputs, self.name, note(((pool, self.largest), indices)))
        elif mask is not None or graph.note_of(inputs, self.name):
            graph.set_note(inputs, self.name, note())
        if not self.return_indices:
            return apart(values, inputs)
        graph.set_note(indices, self.name, note())
        return apart(values, inputs), indices

    def _mask(self, inputs: Tensor, mask: Tensor) -> Tensors:
        if mask is None:
            return None
        if isinstance(inputs, keras.KerasTensor):
            mask = mask_spec(self.geometry.pooled(inputs.shape), self.data_format)
        else:
            mask = pool_mask(self.geometry, inputs, mask)
        return (mask, None) if self.return_indices else mask

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = self.geometry.pooled(tuple(input_shape))
        return (shape, shape) if self.return_indices else shape

    def compute_output_spec(self, inputs: Tensor, **_: object) -> Tensors:
        x = self._values(inputs)
        values = keras.KerasTensor(self.geometry.pooled(x.shape), x.dtype)
        if self.return_indices:
            return values, keras.KerasTensor(values.shape, self.geometry.index_dtype)
        return values
