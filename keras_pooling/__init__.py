"""Pooling, unpooling and filtered resampling layers for Keras 3."""

from keras_pooling import datasets, models, ops
from keras_pooling.layers.averaging import (
    AveragePooling1D,
    AveragePooling2D,
    AveragePooling3D,
    LpPooling1D,
    LpPooling2D,
    LpPooling3D,
)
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
from keras_pooling.layers.resizing import Resize
from keras_pooling.layers.shuffling import ICNR, PixelShuffle, PixelUnshuffle
from keras_pooling.layers.unpooling import (
    MaxUnpooling1D,
    MaxUnpooling2D,
    MaxUnpooling3D,
)
from keras_pooling.layers.upsampling import BedOfNails, MatchSize, NNUpsample
from keras_pooling.sizes import shape_trace
from keras_pooling.splitting import split

__version__ = "0.4.0"

__all__ = [
    "AveragePooling1D",
    "AveragePooling2D",
    "AveragePooling3D",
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
    "ICNR",
    "LpPooling1D",
    "LpPooling2D",
    "LpPooling3D",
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
    "PixelShuffle",
    "PixelUnshuffle",
    "Resize",
    "datasets",
    "models",
    "ops",
    "shape_trace",
    "split",
]
