"""Max unpooling layers."""

from collections.abc import Sequence
from typing import ClassVar, Unpack

import keras

from keras_pooling import arguments
from keras_pooling.geometry import POOL_ARGUMENTS, Pool, Undo
from keras_pooling.hints import (
    DataFormat,
    Ints,
    LayerOptions,
    Overlap,
    Padding,
    Shape,
    Tensor,
    Tensors,
)
from keras_pooling.layers import search
from keras_pooling.layers.base import register, shapes
from keras_pooling.layers.masks import apart
from keras_pooling.layers.paired import PairedLayer
from keras_pooling.layers.pairing import PairedPool
from keras_pooling.ops.inputs import checked
from keras_pooling.ops.unpooling import (
    Unpooling,
    check_index_dtype,
    clean_overlap,
    run_unpooling,
    unpool_by_indices,
)
from keras_pooling.shapes import resized


class BaseUnpooling(PairedLayer):
    _saved = (*POOL_ARGUMENTS, "output_size", "pool", "overlap")
    needs_indices = True
    rank: ClassVar[int]

    def __init__(
        self,
        pool_size: Ints | None = None,
        strides: Ints | None = None,
        padding: Padding | None = None,
        data_format: DataFormat | None = None,
        *,
        dilation_rate: Ints | None = None,
        ceil_mode: bool | None = None,
        output_size: Ints | None = None,
        pool: str | keras.layers.Layer | None = None,
        overlap: Overlap = "last",
        use_mask: bool = True,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(pool, use_mask, **kwargs)
        self.overlap = clean_overlap(overlap)
        values = pool_size, strides, padding, dilation_rate, ceil_mode, data_format
        given = dict(zip((*POOL_ARGUMENTS, "data_format"), values, strict=True))
        given = {name: value for name, value in given.items() if value is not None}
        # The settings for indices that lead back to no pool.
        self.geometry = None if pool_size is None else Pool.of(self.rank, **given)
        clean = arguments.pool_settings(self.rank, **given)
        for name in (*POOL_ARGUMENTS, "data_format"):
            setattr(self, name, clean.get(name))
        if output_size is not None:
            output_size = arguments.per_axis(output_size, "output_size", self.rank)
        self.output_size = output_size

    def _agree(self, paired: PairedPool) -> None:
        if len(paired.pool.windows) != self.rank:
            raise ValueError(
                f"'{self.name}' has {self.rank} spatial axes, so it cannot undo "
                f"'{paired.name}', which has {len(paired.pool.windows)}. "
                f"{search.ADVICE}"
            )
        self._compare({**paired.pool.settings(), "pool": paired.name}, paired)

    def _accept(self, inputs: Tensors, paired: PairedPool | None) -> None:
        indices = _split(inputs)[1]
        pool = paired.pool if paired else self._unpaired(indices)
        if indices is not None:
            check_index_dtype(indices, pool)
        if paired is None and self.data_format is None:
            self.data_format = pool.data_format  # So that a saved model keeps it.

    def _unpaired(self, indices: object) -> Pool:
        if indices is None:
            raise ValueError(
                f"'{self.name}' finds its pool only while a Sequential or Functional "
                "model is built. On real tensors, pass the indices: "
                "`x, indices = MaxPooling2D(2, return_indices=True)(features)`, then "
                f"`MaxUnpooling2D(2)([x, indices], like=features)`. {search.ONE_MODEL}"
            )
        if self.geometry is None:
            raise ValueError(
                f"'{self.name}' needs `pool_size`, and the pool's other settings, "
                "because its indices do not come straight from a pool of the same "
                "Functional model. Received: pool_size=None"
            )
        return self.geometry

    def _undo(self, inputs: Tensors, paired: PairedPool | None) -> Undo:
        indices = _split(inputs)[1]
        if paired is None:
            return Undo(self._unpaired(indices), self.output_size)
        # On JAX, `predict` runs a model at sizes that it was not built for.
        note = paired.note(indices)
        size = note.size if note else paired.input_size
        return Undo(paired.pool, self.output_size, size)

    def call(
        self, inputs: Tensors, *, like: Tensor = None, pool_input: Tensor = None
    ) -> Tensor:
        (values, indices), paired = _split(inputs), self._call.paired
        x, undo = self._values(values), self._undo(inputs, paired)
        settings = Unpooling(undo, self.overlap, trusted=True)
        if paired is None or indices is not None:
            y = unpool_by_indices(settings, x, indices, like, pool_input)
        else:
            indices = paired.indices(pool_input)
            y = run_unpooling(settings, x, indices, like, pool_input)
        return apart(y, values)

    def compute_output_spec(
        self, inputs: Tensors, **kwargs: Tensor
    ) -> keras.KerasTensor:
        values, indices = _split(inputs)
        undo = self._undo(inputs, self._paired(kwargs))
        given = shapes(values, indices, kwargs.get("like"), kwargs.get("pool_input"))
        axes = checked(values, Unpooling.axes, Unpooling(undo), *given)[0]
        shape = resized(values.shape, [a.length for a in axes], undo.pool.data_format)
        return keras.KerasTensor(shape, self._output_dtype(values))

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        if not arguments.is_sequence(input_shape[0]):
            self._unpaired(None)
        dtypes = self.compute_dtype, self._unpaired(input_shape[1]).index_dtype
        inputs = list(map(keras.KerasTensor, input_shape, dtypes, strict=False))
        return tuple(self.compute_output_spec(inputs).shape)


def _split(inputs: Tensors) -> tuple[Tensor, Tensor]:
    if not isinstance(inputs, list | tuple):
        return inputs, None
    if len(inputs) != 2:
        raise ValueError(
            "Pass the values and the indices as one list, and `like` by keyword: "
            "`layer([values, indices], like=features)`."
        )
    return inputs[0], inputs[1]


@register
class MaxUnpooling1D(BaseUnpooling):
    """`MaxUnpooling2D` for sequences."""

    rank = 1


@register
class MaxUnpooling2D(BaseUnpooling):
    """Writes each value back where its window's winner was, with zeros elsewhere.

    It undoes min pooling too. There are three ways to call it:

    1. On one tensor, while a model is built. It undoes the latest pool that nothing
       has undone yet, or the one that `pool` names.
    2. On `[values, indices]` in a Functional model. The indices lead to their pool.
    3. On `[values, indices]` anywhere else, with the pool's settings given here, and
       `like=` the pool's input to restore its size.

    Args:
        pool_size, strides, padding, data_format, dilation_rate, ceil_mode: Those of
            the pool. What is left at None comes from the paired pool.
        output_size: The spatial size of the output, if `like` does not give it.
        pool: The name of the pool to undo.
        overlap: Where windows meet in a cell, "last" keeps the later value. "sum" adds
            them up, which makes this the transpose of the pool.
        use_mask: Whether to bring back the mask of the pool's input, or of `like`.

    >>> model = keras.Sequential(
    ...     [keras.Input((13, 13, 8)), kp.MaxPooling2D(), kp.MaxUnpooling2D()]
    ... )
    >>> [layer.output.shape for layer in model.layers]
    [(None, 6, 6, 8), (None, 13, 13, 8)]
    """

    rank = 2


@register
class MaxUnpooling3D(BaseUnpooling):
    """`MaxUnpooling2D` for volumes."""

    rank = 3
