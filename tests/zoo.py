"""One model that uses every layer, and each of the ways that a layer can run."""

import keras
import numpy as np

import keras_pooling as kp


def every_layer(fixed=True, dtype="float32"):
    """The model. With `fixed=False` it does not know its spatial sizes."""
    line, image, volume = inputs = [
        keras.Input(
            shape[1:] if fixed else [None] * (len(shape) - 2) + [2], dtype=dtype
        )
        for shape in shapes(0)
    ]
    # "valid" cannot be traced on one cell, as JAX tries for unknown sizes.
    padding = "valid" if fixed or keras.backend.backend() == "tensorflow" else "same"
    outputs = []
    for x, geometry in ((line, (200, 200, padding)), (line, (28, 1, "same"))):
        values, indices = kp.MaxPooling1D(*geometry, return_indices=True)(x)
        outputs += [values, indices, kp.MaxUnpooling1D()([values, indices])]
    pooled = kp.MaxPooling2D(2, 2, padding, name="named")(image)
    dilated = kp.MinPooling1D(2, 3, [(0, 2)], dilation_rate=2, ceil_mode=True)(line)
    deep = kp.MaxPooling3D((2, 1, 2), None, padding)(volume)
    found = kp.MinPooling3D((1, 2, 1), None, padding, return_indices=True)(volume)
    outputs += [
        kp.MaxUnpooling1D()(dilated),
        kp.MaxUnpooling2D()(kp.MinPooling2D((3, 2), 2, "same")(image)),
        kp.MaxUnpooling3D()(deep),
        kp.MaxUnpooling3D()(found),
        kp.NNUpsample(pool="named")(pooled),
        kp.BedOfNails((2, 1, 3))(volume),
        kp.MatchSize()([pooled, image]),
        kp.BlurPool()(image),
        kp.Decimate(8)(line),
        kp.FilteredUpsample()(image),
        kp.AveragePooling2D(3, 2, "same")(image),
        kp.AveragePooling1D(3, 2, 1, ceil_mode=True, count_include_pad=True)(line),
        kp.AveragePooling1D(2, 2, "same", dilation_rate=2)(
            line, mask=line[:, :, 0] < 0
        ),
        kp.LpPooling3D(2, 2, "same")(volume),
        kp.Resize(align="corners")(pooled, like=image),
        kp.Resize(None, "cubic", scale=1.4)(line),
        kp.Resize((3, 9, 4), "nearest")(volume),
        kp.Resize()(kp.Resize((1, 2))(image), like=image),
        kp.Resize(100, antialias=True)(line),
        kp.PixelUnshuffle()(kp.NNUpsample()(image)),
        kp.PixelShuffle((1, 2, 1))(volume),
        kp.GlobalMinPooling2D()(image),
        kp.GlobalMaxPooling1D()(line, mask=line[:, :, 0] < 0),
        kp.MaxPooling1D(3, 2, "same")(line, mask=line[:, :, 0] < 0),
    ]
    return keras.Model(inputs, outputs)


def shapes(batch, more=0):
    return [
        (batch, 401 + more, 2),
        (batch, 9 + more, 8 + more, 2),
        (batch, 5 + more, 4, 3 + more, 2),
    ]


def inputs(batch, more=0):
    rng = np.random.default_rng(batch)
    return [rng.integers(-99, 99, s).astype("float32") / 8 for s in shapes(batch, more)]


def chain(x):
    """Every operation, one after another, on images of 7 x 8."""
    x = kp.ops.filtered_upsample(kp.ops.blur_pool(x), 2, "cubic")
    values, indices = kp.ops.max_pool(x, 3, 2, "same", return_indices=True)
    x = kp.ops.max_unpool(values, indices, 3, 2, "same", like=x)
    x = kp.ops.nn_upsample(kp.ops.min_pool(-x), output_size=(9, 8))
    return kp.ops.decimate(kp.ops.bed_of_nails(kp.ops.filtered_upsample(x)))


def round_trip(x, size=2, stride=None):
    found = kp.ops.max_pool(x, size, stride, return_indices=True)
    return kp.ops.max_unpool(*found, size, stride, like=x)


def family(x):
    """The layers that `chain` leaves out."""
    x = kp.ops.lp_pool(x + 1, 2, 1, "same") / 2
    x = kp.ops.average_pool(kp.ops.resize(x, (15, 12), align="corners"), 3, 2, 1)
    x = kp.ops.pixel_shuffle(kp.ops.pixel_unshuffle(x), order="tensorflow")
    return kp.ops.resize(x, None, "cubic", scale=0.7, antialias=True)


# Functions of images of 7 x 8 that between them take every kind of route.
FUNCTIONS = {
    "chain": chain,
    "family": family,
    "tiles": round_trip,
    "dense": lambda x: round_trip(x, 5, 1),
    "volume": lambda x: round_trip(keras.ops.stack([x, -x], 1)),
}


def slope(function, x, direction):
    """The derivative of a piecewise linear function, from a difference."""
    return (function(x + direction / 1024) - function(x)) * 1024


def distinct(channels=2):
    """An input whose winners no small step changes, and a direction."""
    rng = np.random.default_rng(1)
    x = rng.permutation(112 * channels).reshape(2, 7, 8, channels) / 32
    return x.astype("float32"), rng.choice([-1, 1], x.shape).astype("float32")
