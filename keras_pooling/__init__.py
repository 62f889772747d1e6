"""Pooling, unpooling and filtered resampling layers for Keras 3."""

from keras_pooling import datasets, models, ops
from keras_pooling.layers.filters import BlurPool, Decimate, FilteredUpsample
from keras_pooling.layers.global_pooling import (
    GlobalMaxPooling1D,
    GlobalMaxPooling2D,
    GlobalMaxPooling3D,
    GlobalMinPooling1D,
    GlobalMinPooling2D,
    GlobalMinPooling3D,
)
from keras_pooling.layers.pooling import (
    MaxPooling1D,
    MaxPooling2D,
    MaxPooling3D,
    MinPooling1D,
    MinPooling2D,
    MinPooling3D,
)
from keras_pooling.layers.unpooling import (
    MaxUnpooling1D,
    MaxUnpooling2D,
    MaxUnpooling3D,
)
from keras_pooling.layers.upsampling import BedOfNails, MatchSize, NNUpsample
from keras_pooling.sizes import shape_trace
from keras_pooling.splitting import split

__version__ = "0.2.0"

__all__ = [
    "BedOfNails",
    "BlurPool",
    "Decimate",
    "FilteredUpsample",
    "GlobalMaxPooling1D",
    "GlobalMaxPooling2D",
    "GlobalMaxPooling3D",
    "GlobalMinPooling1D",
    "GlobalMinPooling2D",
    "GlobalMinPooling3D",
    "MatchSize",
    "MaxPooling1D",
    "MaxPooling2D",
    "MaxPooling3D",
    "MaxUnpooling1D",
    "MaxUnpooling2D",
    "MaxUnpooling3D",
    "MinPooling1D",
    "MinPooling2D",
    "MinPooling3D",
    "NNUpsample",
    "datasets",
    "models",
    "ops",
    "shape_trace",
    "split",
]
