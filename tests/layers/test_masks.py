"""A padded batch gives what each sequence gives alone."""

import warnings

import keras
import numpy as np
import pytest
from keras import layers

import keras_pooling as kp
from tests.helpers import MODES, array, assert_close, noise, plain, run, single, tensor

pytestmark = pytest.mark.filterwarnings(
    "error:.*of type .*(Pool|Unpool|Upsample|Nails|Size|Mask).* was passed"
)
PADDED = single([-3, -1, -2, 0, 0, 0])


def with_mask(function, x):
    """The output and its mask, from a call on real tensors and from a model."""
    inputs = keras.Input([None] * (x.ndim - 2) + [x.shape[-1]])
    y = function(layers.Masking()(inputs))
    model = keras.Model(inputs, [y, y._keras_mask])
    results = [array(model(x)), model.predict(x, verbose=0)]
    assert y._keras_mask.ndim == results[0][1].ndim
    assert all(np.array_equal(a, b) for a, b in zip(*results, strict=True))
    return plain(results[0][0]), results[0][1][0].astype(int).tolist()


def unpool(pool, **kwargs):
    return lambda x: kp.MaxUnpooling1D(**kwargs)(pool()(x))


@pytest.mark.parametrize(
    ("function", "values", "mask"),
    [
        (lambda x: kp.MaxPooling1D()(x), [-1, -2, 0], [1, 1, 0]),
        (lambda x: kp.MinPooling1D(1)(x), [-3, -1, -2, 0, 0, 0], [1, 1, 1, 0, 0, 0]),
        (lambda x: kp.GlobalMaxPooling1D(keepdims=True)(x), [-1], [1]),
        (lambda x: kp.LpPooling1D(p=1)(x), [4, 2, 0], [1, 1, 0]),
        (
            lambda x: kp.NNUpsample(pool="p")(kp.AveragePooling1D(name="p")(x)),
            [-2, -2, -2, -2, 0, 0],
            [1, 1, 1, 0, 0, 0],
        ),
        (
            lambda x: kp.MaxUnpooling1D()(kp.AveragePooling1D(1)(kp.MaxPooling1D()(x))),
            [0, -1, -2, 0, 0, 0],
            [1, 1, 1, 0, 0, 0],
        ),
        (unpool(kp.MaxPooling1D), [0, -1, -2, 0, 0, 0], [1, 1, 1, 0, 0, 0]),
        (
            unpool(lambda: kp.MaxPooling1D(return_indices=True), output_size=7),
            [0, -1, -2, 0, 0, 0, 0],
            [1, 1, 1, 0, 0, 0, 0],
        ),
        (
            lambda x: kp.NNUpsample(pool="p")(kp.MaxPooling1D(name="p")(x)),
            [-1, -1, -2, -2, 0, 0],
            [1, 1, 1, 0, 0, 0],
        ),
        (
            lambda x: kp.BedOfNails()(kp.MaxPooling1D()(x), like=x),
            [-1, 0, -2, 0, 0, 0],
            [1, 1, 1, 0, 0, 0],
        ),
        (
            lambda x: kp.BedOfNails()(kp.MaxPooling1D()(x)),
            [-1, 0, -2, 0, 0, 0],
            [1, 1, 1, 1, 0, 0],
        ),
        (
            lambda x: kp.MatchSize()([kp.MaxPooling1D()(x), x]),
            [-1, -2, 0, 0, 0, 0],
            [1, 1, 0, 0, 0, 0],
        ),
        (
            lambda x: kp.MatchSize()([x, kp.MaxPooling1D(3)(x)]),
            [-3, -1],
            [1, 1],
        ),
    ],
)
def test_values_and_masks(function, values, mask):
    assert with_mask(function, PADDED) == (values, mask)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_a_mask_given_by_hand_in_three_dimensions(layout):
    keras.config.set_image_data_format(layout)
    mask = noise(2, 4, 5, 4) > 0
    x = np.expand_dims(np.where(mask, -1, 9), -1 if layout == "channels_last" else 1)
    inputs = [keras.Input(x.shape[1:]), keras.Input(mask.shape[1:], dtype="bool")]
    y = kp.MaxUnpooling3D()(kp.MaxPooling3D(2, 2, "same")(inputs[0], mask=inputs[1]))
    y = keras.Model(inputs, y)([x, mask])
    assert (array(y._keras_mask) == mask).all()
    assert set(array(y).squeeze()[mask]) == {0, -1}
    assert not array(y).squeeze()[~mask].any()


def test_real_tensors_and_a_model_that_was_built_without_a_mask():
    x = layers.Masking()(tensor(PADDED))
    found = kp.MaxPooling1D(return_indices=True)(x)
    for kwargs, mask in (({}, [1, 1, 1, 1, 0, 0]), ({"like": x}, [1, 1, 1, 0, 0, 0])):
        y = kp.MaxUnpooling1D(2)(found, **kwargs)
        assert array(y._keras_mask)[0].tolist() == mask
    inputs = keras.Input((6, 1))
    model = keras.Model(
        inputs, unpool(lambda: kp.MaxPooling1D(return_indices=True))(inputs)
    )
    assert array(model(x)._keras_mask)[0].tolist() == [1, 1, 1, 0, 0, 0]
    assert plain(model(x)) == [0, -1, -2, 0, 0, 0]


def test_a_mask_that_attention_deleted_still_counts():
    def function(x):
        y = kp.MaxPooling1D()(x)
        return kp.MaxUnpooling1D()(y + 0 * layers.MultiHeadAttention(1, 1)(y, x))

    assert with_mask(function, PADDED) == ([0, -1, -2, 0, 0, 0], [1, 1, 1, 0, 0, 0])


@pytest.mark.skipif(layers.GRU(1).supports_masking, reason="Keras carries this mask")
def test_a_recurrent_layer_beside_attention():
    inputs = keras.Input((None, 1))
    x = layers.Masking()(inputs)
    early = layers.MultiHeadAttention(1, 1)(x, x)
    y = kp.MaxPooling1D()(layers.GRU(2, return_sequences=True)(x))
    model = keras.Model(inputs, [y, layers.ReLU()(layers.ReLU()(early) * 2 + 1)])
    assert array(model(PADDED)[0]._keras_mask)[0].tolist() == [1, 1, 0]


def test_a_mask_as_a_list():
    y = kp.MaxPooling1D()(single([-3, 0]), mask=[[True, False]])
    assert plain(y) == [-3]


def test_use_mask_false_drops_it():
    warnings.simplefilter("ignore")
    x = layers.Masking()(tensor(PADDED))
    for layer in (kp.MaxPooling1D(1, use_mask=False), kp.NNUpsample(1, use_mask=False)):
        assert getattr(layer(x), "_keras_mask", None) is None
    parts = [layers.Masking(), kp.MaxPooling1D(use_mask=False), kp.MaxUnpooling1D()]
    assert plain(keras.Sequential(parts)(PADDED)) == [
        0,
        -1,
        0,
        0,
        0,
        0,
    ]
    parts = [layers.Masking(), kp.MaxPooling1D(), kp.MaxUnpooling1D(use_mask=False)]
    assert plain(keras.Sequential(parts)(PADDED)) == [0, -1, -2, 0, 0, 0]


@pytest.mark.parametrize("mode", MODES)
def test_global_pools_leave_out_masked_cells(mode):
    x = np.concatenate([single([-3, -1, np.nan]), single([5, 6, 7])])
    mask = np.array([[True, True, False], [False] * 3])
    high, low = kp.GlobalMaxPooling1D(), kp.GlobalMinPooling1D()
    results = run(mode, lambda x, m: (high(x, mask=m), low(x, mask=m)), x, mask)
    assert [y.tolist() for y in results] == [[[-1], [0]], [[-3], [0]]]


def classifier():
    both = layers.Bidirectional(layers.GRU(8, return_sequences=True))
    tail = both, layers.Dense(9), kp.GlobalMaxPooling1D()
    return [kp.MaxPooling1D(3, 2, [(0, 2)]), *tail]


def tagger():
    middle = layers.Bidirectional(layers.LSTM(2, return_sequences=True))
    return [kp.MinPooling1D(2, 2, "same"), middle, kp.MaxUnpooling1D(), layers.Dense(3)]


@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize("rest", [classifier, tagger])
def test_a_padded_batch_trains_as_its_sequences_do(rest, tmp_path):
    embed = layers.Embedding(9, 4, mask_zero=True)
    model = keras.Sequential([keras.Input((None,), dtype="int32"), embed, *rest()])
    model.compile("sgd", "mse")
    batch = np.array([[3, 1, 4, 0, 0, 0, 0, 0], [5, 8, 2, 6, 5, 3, 0, 0]], "int32")
    alone = [array(model(row[row > 0][None]))[0] for row in batch]
    y = model.predict(batch, verbose=0)
    for saved in (model, keras.Model(model.inputs[0], model.outputs[0])):
        saved.save(tmp_path / "a.keras")
        assert_close(keras.saving.load_model(tmp_path / "a.keras")(batch), y)
    for padded, wanted in zip(y, alone, strict=True):
        assert_close(padded[: len(wanted)], wanted)
    loss = model.train_on_batch(batch, np.ones_like(y))
    assert loss == pytest.approx(np.mean((np.concatenate(alone) - 1) ** 2), 1e-4)
