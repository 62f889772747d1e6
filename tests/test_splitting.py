"""`split` and `shape_trace`."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_pooling as kp
from tests.helpers import BACKEND, array, assert_close, noise
from tests.test_export import FORMATS


def autoencoder(length=None, masked=False, pool=layers.MaxPooling1D):
    return keras.Sequential(
        [
            keras.Input((length, 2)),
            *[layers.Masking()] * masked,
            layers.Dense(3),
            kp.MinPooling1D(3, 2, "same", name="outer"),
            pool(2, padding="same", name="middle"),
            kp.MaxPooling1D(2, padding="same", name="inner"),
            layers.Dense(3, name="code"),
            kp.NNUpsample(pool="inner", name="blocks"),
            kp.MaxUnpooling1D(name="up"),
            layers.Dense(3),
            kp.MaxUnpooling1D(name="top"),
        ]
    )


def padded(length):
    x = noise(2, length, 2)
    x[0, 5:] = 0
    return x


def check(model, at, x, folder=None):
    halves = encoder, decoder = kp.split(model, at)
    expected = keras.tree.flatten(array(model(x)))
    results = [decoder(encoder(x))]
    if folder:
        for i, half in enumerate(halves):
            half.save(folder / f"{i}.keras")
        encoder, decoder = (
            keras.saving.load_model(folder / f"{i}.keras") for i in (0, 1)
        )
        results.append(decoder.predict(encoder.predict(x, verbose=0), verbose=0))
    for outputs in results:
        for y, wanted in zip(keras.tree.flatten(outputs), expected, strict=True):
            assert_close(y, wanted)
    shared = {id(w) for half in halves for w in half.weights}
    assert shared == {id(w) for w in model.weights}
    assert isinstance(sent := encoder(x), list)
    return [(y.shape[1:], y.dtype.name) for y in array(sent)]


def test_known_sizes_send_only_the_code_and_bytes(tmp_path):
    sent = check(autoencoder(13), "code", padded(13), tmp_path)
    assert sent == [((2, 3), "float32"), ((4, 3), "uint8"), ((7, 3), "uint8")]


def test_free_sizes_cross_as_one_channel_of_bytes(tmp_path):
    sent = check(autoencoder(), "code", padded(14), tmp_path)
    assert [shape for shape, _ in sent if 1 in shape] == [(4, 1), (7, 1), (14, 1)]
    assert [dtype for _, dtype in sent[1:]] == ["uint8"] * 5


@pytest.mark.filterwarnings("error:.*does not support masking")
@pytest.mark.parametrize("length", [13, None])
def test_masks_cross_the_cut(length, tmp_path):
    model, x = autoencoder(length, True, kp.MaxPooling1D), padded(13)
    sent = check(model, "code", x, tmp_path)
    assert {dtype for _, dtype in sent[1:]} == {"uint8", "bool"}
    encoder, decoder = kp.split(model, "code")
    assert (array(decoder(array(encoder(x)))._keras_mask) == x.any(-1)).all()


def test_every_cut_works_and_leaves_the_model_whole(tmp_path):
    model, x = autoencoder(), padded(9)
    for layer in model.layers[:-1]:
        check(model, layer, x)
    model.save(tmp_path / "a.keras")
    check(keras.saving.load_model(tmp_path / "a.keras"), "code", x)
    encoder, decoder = kp.split(model, "inner")
    check(decoder, "blocks", array(encoder(x)))


@pytest.mark.parametrize("size", [9, None])
@pytest.mark.parametrize(("name", "floats"), [("segnet", 1), ("unet", 3), ("fcn", 2)])
def test_the_models(name, floats, size):
    widths = (2, 3, 4) if name == "unet" else (2, 3)
    model = getattr(kp.models, name)((size, size, 1), 2, widths)
    sent = check(model, "down2", noise(1, 9, 9, 1))
    assert sum(dtype == "float32" for _, dtype in sent) == floats


def test_several_inputs_and_outputs(tmp_path):
    x, extra = keras.Input((None, 2), name="x"), keras.Input((None, 2), name="extra")
    early = layers.Dense(2)(x)
    inner = keras.Sequential([keras.Input((None, 2)), layers.Dense(2)])
    code = layers.Dense(2, name="code")(kp.MaxPooling1D()(early * 2))
    y = kp.BedOfNails()(inner(code), like=x) + extra
    model = keras.Model({"extra": extra, "x": x}, {"early": early, "y": y})
    check(model, "code", {"x": padded(7), "extra": padded(7)}, tmp_path)


def test_a_resize_takes_only_a_size_across(tmp_path):
    inputs = keras.Input((None, 2))
    down = kp.AveragePooling1D(3, name="down")(layers.Dense(5)(inputs))
    up = kp.NNUpsample(pool="down")(layers.Dense(5, name="code")(down))
    model = keras.Model(
        inputs, kp.Resize(name="fit")(kp.Resize(scale=0.5)(up), like=inputs)
    )
    check(model, "code", noise(2, 11, 2), tmp_path)
    assert [y.dtype for y in kp.split(model, "code")[0].outputs[1:]] == ["uint8"] * 2
    steps = kp.shape_trace(model)
    assert [step.undoes for step in steps] == [None, "down", None, None]


@pytest.mark.parametrize("at", ["before", "attention"])
def test_a_cut_beside_attention(at):
    inputs = keras.Input((8, 2))
    x = layers.Dense(2, name="before")(layers.Masking()(inputs))
    y = layers.Add()([x, layers.MultiHeadAttention(1, 2, name="attention")(x, x)])
    check(keras.Model(inputs, kp.GlobalMaxPooling1D()(y)), at, padded(8))


def test_the_encoder_refuses_another_size():
    encoder, _ = kp.split(autoencoder(13), "code")
    with pytest.raises(ValueError, match="expected shape"):
        encoder.predict(padded(14), verbose=0)


@pytest.mark.parametrize("export", FORMATS)
@pytest.mark.parametrize("length", [13, None])
def test_each_half_exports(export, length, tmp_path):
    if BACKEND == "torch" and length is None:
        pytest.skip("PyTorch's exporter records unrelated free sizes as equal")
    model = autoencoder(length, True, kp.MaxPooling1D)
    model = keras.Model(model.inputs, model.outputs)  # The helpers pass lists.
    x = [padded(13)]
    for i, half in enumerate(kp.split(model, "code")):
        (tmp_path / str(i)).mkdir()
        half(x)
        x = export(half, tmp_path / str(i))(x)
    assert_close(x[0], array(model([padded(13)])))


@pytest.mark.parametrize(
    ("model", "at", "message"),
    [
        (autoencoder, "cod", "one of.*'code'.*at='cod'"),
        (autoencoder, "top", "leave a layer"),
        (lambda: keras.Sequential([layers.Dense(1, name="a")]), "a", "keras.Input"),
    ],
)
def test_mistakes_are_named(model, at, message):
    with pytest.raises(ValueError, match=message):
        kp.split(model(), at)


def test_a_trace_names_the_pool_that_each_layer_undoes():
    parts = [kp.MaxPooling2D(name="down"), layers.ReLU(), kp.MaxUnpooling2D(name="up")]
    trace = kp.shape_trace(keras.Sequential([keras.Input((13, 13, 8)), *parts]))
    assert trace == [("down", (13, 13), (6, 6), None), ("up", (6, 6), (13, 13), "down")]
    assert str(trace).splitlines() == [
        "13 → 6 → 13",
        "",
        "Layer  From  To  Undoes",
        "down   13    6",
        "up     6     13  down",
    ]


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_a_trace_holds_keras_layers_and_nested_ones(layout):
    keras.config.set_image_data_format(layout)
    shape = (32, 40, 3) if layout == "channels_last" else (3, 32, 40)
    free = [None if n > 3 else n for n in shape]
    inner = keras.Sequential([keras.Input(free), layers.UpSampling2D(2)])
    big = [2 * n if n > 3 else n for n in shape]
    model = keras.Sequential([keras.Input(shape), inner, kp.models.cifar10_cnn(big)])
    keras.config.set_image_data_format("channels_last")
    chain = "32×40 → 64×80 → 62×78 → 31×39 → 29×37 → 14×18 → 12×16"
    assert str(kp.shape_trace(model)).startswith(f"{chain}\n")


def test_a_trace_at_free_sizes():
    steps = [(step.layer, step.undoes) for step in kp.shape_trace(autoencoder())]
    pools = [(name, None) for name in ("outer", "middle", "inner")]
    assert steps == [*pools, ("blocks", "inner"), ("up", "middle"), ("top", "outer")]
    decoder = kp.split(autoencoder(), "code")[1]
    assert [step.undoes for step in kp.shape_trace(decoder)] == [
        "inner",
        "middle",
        "outer",
    ]
    assert np.unique(
        [s.input_size for s in kp.shape_trace(autoencoder(8))]
    ).tolist() == [1, 2, 4, 8]
