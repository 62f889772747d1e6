"""What all the layers share: layout, dtypes and config."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self, Unpack

import keras

from keras_pooling import arguments
from keras_pooling.backend import backend
from keras_pooling.hints import Config, LayerOptions, Shape, Tensor, Tensors
from keras_pooling.layers import graph
from keras_pooling.ops.inputs import as_tensor
from keras_pooling.passes.tensors import cast, dtype_of

# The package name is part of the save format.
register = keras.saving.register_keras_serializable("keras_pooling")


def shapes(*tensors: Tensor) -> list[Shape | None]:
    """The shapes of symbolic tensors, with None for None."""
    return [None if x is None else tuple(x.shape) for x in tensors]


def _real(x: Tensor) -> Tensor:
    if not hasattr(x, "shape") or isinstance(x, keras.KerasTensor):
        return x
    y = as_tensor(x)
    if y is not x and (mask := graph.mask_of(x)) is not None:
        graph.set_mask(y, mask)
    return y


class SpatialLayer(keras.layers.Layer):
    """A layer without weights, whose config is the attributes named in `_saved`."""

    _saved: ClassVar[Sequence[str]] = ()
    _keeps_integers = True
    data_format: str

    def __init__(self, **kwargs: Unpack[LayerOptions]) -> None:
        autocast = kwargs.pop("autocast", True)
        # Keras would cast every float argument, but only the values may be cast.
        super().__init__(autocast=False, **kwargs)
        self.casts_values = autocast

    @backend.entry_point
    def __call__(self, inputs: Tensors, *args: Tensor, **kwargs: Tensor) -> Tensor:
        # Keras would pass variables on as they are, and wrap large integers round.
        many = isinstance(inputs, list | tuple)
        inputs = type(inputs)(map(_real, inputs)) if many else _real(inputs)
        kwargs = {name: _real(value) for name, value in kwargs.items()}
        return super().__call__(inputs, *args, **kwargs)

    def rematerialized_call[Function: Callable[..., object]](
        self, layer_call: Function, *_: object, **__: object
    ) -> Function:
        """Under `keras.RematScope`, run as usual.

        There are no activations to forget, and its wrappers lose masks and keywords.
        """
        return layer_call

    def build(self, input_shape: Shape) -> None:
        """There is nothing to build."""

    def _output_dtype(self, x: Tensor) -> str:
        dtype = dtype_of(x)
        floats = keras.backend.is_float_dtype(dtype)
        casts = self.casts_values if floats else not self._keeps_integers
        return str(self.compute_dtype) if casts else dtype

    def _values(self, x: Tensor) -> Tensor:
        """`x` in the dtype that it is to come out in."""
        if isinstance(x, list | tuple | dict):
            raise ValueError(
                f"{type(self).__name__} takes one tensor. Received: a "
                f"{type(x).__name__} of {len(x)}. A pool with `return_indices=True` "
                "gives two, which only MaxUnpooling takes together."
            )
        if isinstance(x, keras.KerasTensor):
            return keras.KerasTensor(x.shape, self._output_dtype(x))
        return cast(x, self._output_dtype(x))

    def compute_output_spec(self, inputs: Tensor, **_: object) -> Tensors:
        x = self._values(inputs)
        return keras.KerasTensor(self.compute_output_shape(x.shape), x.dtype)

    def get_config(self) -> Config:
        config = {name: getattr(self, name) for name in (*self._saved, "data_format")}
        if not self.casts_values:
            config["autocast"] = False
        return {**super().get_config(), **config}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        layer: Self = super().from_config(arguments.exempt(config))
        return layer
