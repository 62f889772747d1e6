"""What differs between TensorFlow, JAX and PyTorch. `base` states the contract."""

import importlib

import keras

from keras_pooling.backend.base import Backend, Linear, Step

_NAME = keras.backend.backend()
if _NAME not in ("tensorflow", "jax", "torch"):
    raise ImportError(
        f"keras_pooling runs on TensorFlow, JAX and PyTorch, not on {_NAME!r}."
    )

backend: Backend = importlib.import_module(f"{__name__}.on_{_NAME}").backend

__all__ = ["Linear", "Step", "backend"]
