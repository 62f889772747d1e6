"""What every layer must do, whatever it computes."""

import json

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_pooling as kp
from tests import zoo
from tests.helpers import (
    BACKEND,
    array,
    assert_close,
    assert_same,
    gradient,
    noise,
    tensor,
)

# For each layer: its spatial axes, and arguments that are not the defaults.
POOL = {
    "pool_size": 3,
    "strides": 2,
    "padding": 1,
    "dilation_rate": 2,
    "ceil_mode": True,
}
LAYERS = {
    **{f"{m}Pooling{r}D": (r, POOL) for m in ("Max", "Min") for r in (1, 2, 3)},
    **{
        f"MaxUnpooling{r}D": (r, {"pool_size": 2, "output_size": 15, "overlap": "sum"})
        for r in (1, 2, 3)
    },
    "NNUpsample": (3, {"size": [1, 2, 3], "padding": "same"}),
    "BedOfNails": (2, {"size": 3, "output_size": (22, 21)}),
    "Decimate": (1, {"factor": 3, "kernel": [1, 2, 3], "boundary": "reflect"}),
    "BlurPool": (3, {"filter_size": (2, 3, 1), "strides": 3}),
    "FilteredUpsample": (2, {"size": (3, 2), "kernel": "cubic", "boundary": "zeros"}),
    **{
        f"AveragePooling{r}D": (r, {**POOL, "count_include_pad": True})
        for r in (1, 2, 3)
    },
    **{f"LpPooling{r}D": (r, {**POOL, "p": 3}) for r in (1, 2, 3)},
    "Resize": (
        3,
        {
            "scale": [1.5, 0.6, 2],
            "kernel": "cubic",
            "align": "origin",
            "antialias": True,
            "boundary": "edge",
            "cubic_a": -0.75,
        },
    ),
    "PixelShuffle": (2, {"size": (1, 3), "order": "tensorflow"}),
    "PixelUnshuffle": (2, {"size": 7}),
    "MatchSize": (2, {"use_mask": False}),
    **{
        f"Global{m}Pooling{r}D": (r, {"keepdims": True})
        for m in ("Max", "Min")
        for r in (1, 2, 3)
    },
}
every_layer = pytest.mark.parametrize("name", LAYERS)


def make(name, **kwargs):
    rank, arguments = LAYERS[name]
    return getattr(kp, name)(**arguments, **kwargs), noise(2, *[7] * rank, 3)


def call(layer, x):
    if "Unpooling" in type(layer).__name__:
        return layer([x, ops.cast(ops.greater(x, 0), "uint8")])
    if isinstance(layer, kp.MatchSize):
        return layer([x, ops.concatenate([x, x], 2)])
    return layer(x)


def test_no_layer_is_left_out():
    assert {*LAYERS, "ICNR"} == {name for name in kp.__all__ if name[0].isupper()}


@every_layer
def test_config_round_trip(name):
    layer, x = make(name)
    expected = array(call(layer, x))
    saved = json.dumps(keras.saving.serialize_keras_object(layer))
    assert json.loads(saved)["registered_name"] == f"keras_pooling>{name}"
    keras.config.set_image_data_format("channels_first")
    copy = keras.saving.deserialize_keras_object(json.loads(saved))
    assert copy.get_config() == layer.get_config()
    assert_same(call(copy, x), expected)
    assert not layer.weights


@every_layer
@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_symbolic_and_eager_calls_agree(name, policy):
    layer, x = make(name, dtype=policy)
    y, spec = call(layer, x), call(layer, keras.Input(x.shape[1:]))
    assert spec.shape == (None, *y.shape[1:])
    assert spec.dtype == keras.backend.standardize_dtype(y.dtype) == layer.compute_dtype
    unknown = call(layer, keras.Input([None] * (x.ndim - 2) + [3]))
    assert all(a in (None, b) for a, b in zip(unknown.shape, y.shape, strict=True))
    assert unknown.shape[-1] == y.shape[-1]
    rounded = ops.cast(ops.cast(x, layer.compute_dtype), "float32")
    assert_close(ops.cast(y, "float32"), array(call(make(name)[0], rounded)), 2e-2)


@every_layer
def test_channels_first(name):
    layer, x = make(name)
    first = make(name, data_format="channels_first")[0]
    if name == "MatchSize":
        y, expected = first([x, x[:, :, :4]]), x[:, :, :4]
    else:
        y = call(first, np.moveaxis(x, -1, 1))
        expected = np.moveaxis(array(call(layer, x)), -1, 1)
    assert_close(y, expected)


def test_an_empty_batch_in_each_kernel():
    x = noise(0, 9, 8, 32)
    assert tuple(kp.ops.decimate(x, 2, np.hanning(41)).shape) == (0, 5, 4, 32)
    assert tuple(kp.ops.decimate(x).shape) == (0, 5, 4, 32)
    assert tuple(kp.ops.filtered_upsample(x).shape) == (0, 18, 16, 32)
    assert tuple(kp.ops.max_pool(x, 3, 2).shape) == (0, 4, 3, 32)
    assert tuple(gradient(zoo.chain, tensor(x[:, :7])).shape) == (0, 7, 8, 32)


@every_layer
def test_an_empty_batch(name):
    layer, x = make(name)
    assert tuple(call(layer, x[:0]).shape) == (0, *call(layer, x).shape[1:])


@every_layer
def test_a_training_step(name):
    layer, x = make(name)
    inputs = keras.Input(x.shape[1:])
    model = keras.Model(inputs, call(layer, layers.Dense(3)(inputs)))
    model.compile(keras.optimizers.SGD(0.01), "mse", jit_compile=BACKEND != "torch")
    target = np.zeros((2, *model.output.shape[1:]), "float32")
    losses = [model.train_on_batch(x, target) for _ in range(2)]
    assert losses[1] < losses[0]


def test_shapes_without_tensors():
    shape = (None, 5, 5, 2)
    assert kp.MinPooling2D().compute_output_shape(shape) == (None, 2, 2, 2)
    assert kp.BedOfNails().compute_output_shape(shape) == (None, 10, 10, 2)
    assert kp.MaxUnpooling2D(3).compute_output_shape([shape, shape]) == (
        None,
        15,
        15,
        2,
    )
    frames = layers.TimeDistributed(kp.MinPooling2D())(noise(2, 3, 4, 4, 1))
    assert tuple(frames.shape) == (2, 3, 2, 2, 1)


@pytest.mark.parametrize("name", ["Decimate", "PixelShuffle", "MaxPooling1D"])
def test_a_dropped_mask_warns(name):
    layer = getattr(kp, name)(**({"use_mask": False} if "Pool" in name else {}))
    masked = layers.Masking()(tensor(noise(1, 4, 2)))
    with pytest.warns(UserWarning, match="mask"):
        layer(masked)
