"""Every layer in a full-integer LiteRT file, which is run."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_pooling as kp
from tests.helpers import array, needs, only, single

pytestmark = only("tensorflow")


def quantized(model, samples, folder, integers_only=True):
    """The model as a function of one array, through an int8 file."""
    module, path = needs("ai_edge_litert.interpreter"), folder / "model.tflite"
    sets = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    model.export(
        path,
        format="litert",
        verbose=False,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([x[None]] for x in samples),
        **({"target_spec": {"supported_ops": sets}} if integers_only else {}),
    )
    runner = module.Interpreter(str(path)).get_signature_runner()
    (name,) = runner.get_input_details()

    def run(x):
        outputs = runner(**{name: x})
        return [outputs[f"output_{i}"] for i in range(len(outputs))]

    return run


def levels(*shape):
    """Values from -1 to 1 that are equal, or else too far apart for int8 to merge."""
    return np.random.default_rng(0).integers(-32, 33, shape).astype("float32") / 32


def every_layer(x):
    def named(name, package=kp):
        return getattr(package, f"{name}{x.ndim - 2}D")

    def round_trip(pool):
        y = pool(x)
        return [y, named("MaxUnpooling")()(y)]

    values, indices = named("MinPooling")(3, 2, "same", return_indices=True)(x)
    return [
        *round_trip(named("MaxPooling")()),
        *round_trip(
            named("MaxPooling", layers if x.ndim < 5 else kp)(2)
        ),  # No 3-D kernel.
        *round_trip(named("MinPooling")(2, 3, 1, dilation_rate=2, ceil_mode=True)),
        *round_trip(named("MaxPooling")((30, 6, 4)[x.ndim - 3], 1, "same")),
        values,
        indices,
        named("MaxUnpooling")()([values, indices]),
        kp.NNUpsample()(x),
        kp.NNUpsample(2, "same")(values, like=x),
        kp.BedOfNails()(x),
        kp.MatchSize()([values, x]),
        kp.Resize(7, "nearest")(x),
        kp.PixelShuffle()(kp.PixelUnshuffle(order="tensorflow")(kp.NNUpsample()(x))),
        named("AveragePooling")(3, 2, "same")(x),
        named("AveragePooling")(3, 2, 1, count_include_pad=True)(x),
        named("AveragePooling")(2, 3, 1, dilation_rate=2)(x),
        named("LpPooling")()(x),
        kp.Resize()(values, like=x),
        kp.Resize(None, "cubic", scale=1.4)(x),
        kp.BlurPool()(x / 2),  # Or ties in `x` could go to either cell. See below.
        kp.Decimate()(x),
        kp.Decimate(2, np.hanning(41), "reflect")(x / 2),
        kp.FilteredUpsample()(x),
        kp.FilteredUpsample(3, "cubic")(x),
    ]


@pytest.mark.parametrize(
    ("size", "known"),
    [((41,), True), ((9, 8), True), ((9, 8), False), ((5, 4, 6), True)],
)
def test_every_layer(size, known, tmp_path):
    x = levels(8, *size, 2)
    inputs = keras.Input(x.shape[1:] if known else [None] * len(size) + [2])
    model = keras.Model(inputs, every_layer(inputs))
    expected = array(model(x))
    results = quantized(model, x, tmp_path)(x)
    for i, (y, wanted) in enumerate(zip(results, expected, strict=True)):
        assert (y.shape, y.dtype) == (wanted.shape, wanted.dtype), i
        # What only moves values stays within a step; a filter rounds each sum.
        tolerance = 0.012 if i < len(results) - 11 else 0.06
        np.testing.assert_allclose(y * 1.0, wanted * 1.0, 0, tolerance, err_msg=str(i))


def test_an_input_that_is_also_concatenated(tmp_path):
    """Then the converter reads it as floats in places, and as int8 in others."""
    x, inputs = levels(8, 40, 2), keras.Input((40, 2))
    x[:, ::2][x[:, ::2] == x[:, 1::2]] /= -2
    unpooled = kp.MaxUnpooling1D()(kp.MaxPooling1D()(inputs))
    others = kp.BlurPool()(inputs), layers.AveragePooling1D(3, 2, "same")(inputs)
    model = keras.Model(inputs, [layers.Concatenate()([inputs, unpooled]), *others])
    y = quantized(model, x, tmp_path)(x)[0]
    np.testing.assert_allclose(y, array(model(x))[0], 0, 0.012)


def test_masks_and_global_pools(tmp_path):
    x, inputs = -np.abs(levels(8, 9, 2)) - 0.05, keras.Input((9, 2))
    x[::2, 5:] = x[1] = 0
    masked = layers.Masking()(inputs)
    pooled = kp.MaxPooling1D(3, 2)(masked)
    pools = [kp.GlobalMaxPooling1D()(y) for y in (masked, inputs)]
    model = keras.Model(inputs, [pooled, kp.MaxUnpooling1D()(pooled), *pools])
    results = quantized(model, x, tmp_path, integers_only=False)(x)
    for y, wanted in zip(results, array(model(x)), strict=True):
        np.testing.assert_allclose(y, wanted, 0, 0.02)


@pytest.mark.parametrize("pool", [kp.MaxPooling2D, layers.MaxPooling2D])
def test_the_default_optimization(pool, tmp_path):
    x, inputs = single([[1, 2], [4, 3]]), keras.Input((2, 2, 1))
    y = pool(2)(inputs)
    model = keras.Model(inputs, [y, kp.MaxUnpooling2D()(y)])
    values, back = quantized(model, x, tmp_path, integers_only=False)(x)
    np.testing.assert_allclose(values, single([[4]]), atol=0.02)
    np.testing.assert_allclose(back, single([[0, 0], [4, 0]]), atol=0.02)
