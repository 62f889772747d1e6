"""The layers as functions of real tensors, for 1 to 3 spatial axes."""

from keras_pooling.ops.averaging import average_pool, lp_pool
from keras_pooling.ops.filters import blur_pool, decimate, filtered_upsample
from keras_pooling.ops.flat_indices import from_flat_indices, to_flat_indices
from keras_pooling.ops.global_pooling import global_max_pool, global_min_pool
from keras_pooling.ops.pooling import max_pool, min_pool
from keras_pooling.ops.resizing import resize
from keras_pooling.ops.shuffling import pixel_shuffle, pixel_unshuffle
from keras_pooling.ops.unpooling import max_unpool
from keras_pooling.ops.upsampling import bed_of_nails, nn_upsample

__all__ = [
    "average_pool",
    "bed_of_nails",
    "blur_pool",
    "decimate",
    "filtered_upsample",
    "from_flat_indices",
    "global_max_pool",
    "global_min_pool",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "min_pool",
    "nn_upsample",
    "pixel_shuffle",
    "pixel_unshuffle",
    "resize",
    "to_flat_indices",
]
