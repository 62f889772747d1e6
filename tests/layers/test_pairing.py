import keras
import numpy as np
import pytest
from keras import layers

import keras_pooling as kp
from tests.helpers import BACKEND, MODES, array, assert_same, noise, plain, run, single

X = noise(2, 13, 13, 3)


def stack(*parts, shape=(13, 13, 3)):
    return keras.Sequential([keras.Input(shape), *parts])


def round_trip(x, *geometry, pool=kp.ops.max_pool):
    found = pool(x, *geometry, return_indices=True)
    return array(kp.ops.max_unpool(*found, *geometry, like=x))


def reloaded(model, path):
    model.save(path)
    return keras.saving.load_model(path)


@pytest.mark.parametrize("shape", [(13, 13, 3), (None, None, 3)])
@pytest.mark.parametrize("geometry", [(2, 2), (3, 2, "same")])
@pytest.mark.parametrize("form", ["ours", "keras", "min", "indices"])
def test_every_form_runs_clones_and_reloads(form, geometry, shape, tmp_path):
    if form == "indices":
        x = keras.Input(shape)
        found = kp.MaxPooling2D(*geometry, return_indices=True)(x)
        model = keras.Model(x, kp.MaxUnpooling2D()(found))
    else:
        kinds = {"ours": kp.MaxPooling2D, "keras": layers.MaxPooling2D}
        pool = kinds.get(form, kp.MinPooling2D)(*geometry)
        model = stack(pool, kp.MaxUnpooling2D(), shape=shape)
    assert model.output_shape == (None, *shape)
    pool = kp.ops.min_pool if form == "min" else kp.ops.max_pool
    functional = keras.Model(model.inputs[0], model.outputs[0])
    for original in (model, functional):
        copies = [reloaded(original, tmp_path / name) for name in ("a.keras", "a.h5")]
        for copy in (original, keras.models.clone_model(original), *copies):
            assert_same(copy(X), round_trip(X, *geometry, pool=pool))


def test_the_summary_shows_13_6_13(capsys):
    model = keras.Sequential()  # Built layer by layer, so each `add` pairs anew.
    for part in (keras.Input((13, 13, 8)), kp.MaxPooling2D(), kp.MaxUnpooling2D()):
        model.add(part)
    model.add(layers.ReLU())
    model.summary()
    text = capsys.readouterr().out
    assert text.index("(None, 6, 6, 8)") < text.index("(None, 13, 13, 8)")


@pytest.mark.parametrize("jit", [False, True])
def test_a_sequential_without_an_input_trains(jit):
    convs = [layers.Conv2D(3, 3, padding="same") for _ in range(2)]
    model = keras.Sequential(
        [convs[0], kp.MaxPooling2D(), convs[1], kp.MaxUnpooling2D()]
    )
    model.compile("adam", "mse", jit_compile=jit and BACKEND != "torch")
    x = noise(5, 13, 13, 3)
    losses = model.fit(x, x, batch_size=2, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def skipping(pool=None, shape=(12, 12, 3)):
    pools = kp.MaxPooling2D(name="first"), kp.MaxPooling2D(name="second")
    return stack(
        *pools, layers.UpSampling2D(), kp.MaxUnpooling2D(pool=pool), shape=shape
    )


def test_shape_never_chooses():
    with pytest.raises(ValueError, match="pool="):
        skipping()
    for shape in ((12, 12, 3), (None, None, 3)):
        assert tuple(skipping("first", shape)(X[:, 1:, 1:]).shape) == (2, 12, 12, 3)


@pytest.mark.parametrize("mode", MODES)
def test_unknown_sizes_are_checked_at_run_time(mode):
    model = skipping(shape=(None, None, 3))
    with pytest.raises(Exception, match="right.pool.with..?pool"):
        run(mode, model, X[:, 1:, 1:])


def test_indices_are_found_in_the_pools_dtype():
    model = stack(kp.MaxPooling1D(), kp.MaxUnpooling1D(dtype="float16"), shape=(2, 1))
    assert_same(model(single([1, 1.0001])), single([0, 1], "float16"))
    model = stack(kp.MaxPooling1D(dtype="float16"), kp.MaxUnpooling1D(), shape=(2, 1))
    assert_same(model(single([1, 1.0001])), single([1, 0]))


def test_residual_blocks_and_skips_pair():
    inputs = keras.Input((13, 13, 3))
    outer = kp.MaxPooling2D()(inputs)
    inner = kp.MaxUnpooling2D()(kp.MinPooling2D()(outer))
    x = layers.Add()([outer, inner * 0])
    assert_same(keras.Model(inputs, kp.MaxUnpooling2D()(x))(X), round_trip(X, 2))


def test_the_forms_mix():
    inputs = keras.Input((13, 13, 3))
    x = kp.MaxPooling2D()(inputs)
    x = kp.MaxUnpooling2D()(kp.MaxPooling2D(1, return_indices=True)(x))
    x = kp.NNUpsample(pool="p")(kp.MaxPooling2D(1, name="p")(x))
    x = stack(kp.MaxPooling2D(1), kp.MaxUnpooling2D(), shape=(6, 6, 3))(x)
    assert_same(keras.Model(inputs, kp.MaxUnpooling2D()(x))(X), round_trip(X, 2))


def test_a_clone_pairs_with_its_own_pool():
    def swap(layer):
        kind = kp.MinPooling2D if isinstance(layer, kp.MaxPooling2D) else type(layer)
        return kind.from_config(layer.get_config())

    x = keras.Input((13, 13, 3))
    model = keras.Model(x, kp.MaxUnpooling2D()(kp.MaxPooling2D()(x)))
    clone = keras.models.clone_model(model, clone_function=swap)
    assert_same(clone(X), round_trip(X, 2, pool=kp.ops.min_pool))


def _branches(x):
    a, b = kp.MaxPooling2D(name="a")(x), kp.MinPooling2D(name="b")(x)
    return kp.MaxUnpooling2D()(a + b)


def _side_pool(x):
    x = kp.MaxPooling2D(name="a")(x)
    return kp.MaxUnpooling2D()(x + kp.MaxPooling2D(3, 1, "same", name="b")(x))


def _twice(x):
    pool = kp.MaxPooling2D(name="a")
    return kp.MaxUnpooling2D()(pool(pool(x)))


def _shared(x):
    unpool = kp.MaxUnpooling2D()
    return unpool(kp.MaxPooling2D(2)(x)), unpool(kp.MaxPooling2D(3)(x))


def _hidden(x):
    inner = keras.Sequential([kp.MaxPooling2D(3, 1, "same")], name="inner")
    return kp.MaxUnpooling2D()(inner(kp.MaxPooling2D()(x)))


def _after(pool, *parts):
    return lambda _: stack(pool(), *[part() for part in parts])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: kp.MaxUnpooling2D()(x), "no max or min pool.*pool="),
        (_branches, "different pools, 'a', 'b'.*pool="),
        (_side_pool, "different pools, 'a', 'b'"),
        (_twice, "'a' is called more than once.*return_indices"),
        (_shared, "shared between the differing pools"),
        (_hidden, "'inner' leaves open"),
        (
            _after(
                lambda: keras.Sequential([kp.MaxPooling2D()]),
                lambda: keras.Sequential([kp.MaxUnpooling2D()]),
            ),
            r"MaxUnpooling2D\(\)\(\[x, indices\]\)",
        ),
        (_after(kp.MaxPooling2D, kp.MaxUnpooling2D, kp.MaxUnpooling2D), "left to undo"),
        (_after(kp.MaxPooling2D, lambda: kp.MaxUnpooling2D(pool="b")), "named 'b'"),
        (_after(kp.MaxPooling2D, lambda: kp.MaxUnpooling2D(3)), "`pool_size`.*agree"),
        (_after(kp.MaxPooling2D, lambda: kp.MaxUnpooling2D(padding=1)), "`padding`"),
        (_after(kp.MaxPooling2D, kp.MaxUnpooling1D), "1 spatial axes"),
        (
            _after(kp.MaxPooling2D, lambda: layers.Dense(5), kp.MaxUnpooling2D),
            "channels",
        ),
        (
            _after(
                lambda: kp.MaxPooling2D(3, 2, "same"),
                lambda: kp.MaxUnpooling2D(output_size=14),
            ),
            "would shift",
        ),
        (
            _after(
                lambda: kp.MaxPooling2D(name="a"), lambda: kp.NNUpsample(3, pool="a")
            ),
            "`size`.*agree",
        ),
        (
            _after(
                lambda: layers.AveragePooling2D(2, name="a"),
                lambda: kp.MaxUnpooling2D(pool="a"),
            ),
            "no max or min pool",
        ),
    ],
)
def test_doubt_is_an_error(build, message):
    with pytest.raises(ValueError, match=message):
        build(keras.Input((13, 13, 3)))


def test_a_paired_layer_alone_on_a_real_tensor():
    model = stack(kp.MaxPooling2D(name="a"), kp.MaxUnpooling2D())
    model(X)
    for layer in (model.layers[-1], kp.NNUpsample(pool="a")):
        with pytest.raises(ValueError, match="On real tensors"):
            layer(X[:, :6, :6])


@pytest.mark.parametrize("length", [5, None])
@pytest.mark.parametrize(
    ("layer", "geometry", "expected"),
    [
        (kp.NNUpsample, (2, 2), [1, 1, 1, 1, 1]),
        (kp.BedOfNails, (2, 2), [1, 0, 1, 0, 0]),
        (kp.BedOfNails, (3, 2, "same"), [1, 1, 0, 1, 0]),
        (kp.BedOfNails, (5, 1, "same"), [1, 1, 1, 1, 1]),
    ],
)
def test_upsamplers_undo_a_named_pool(layer, geometry, expected, length, tmp_path):
    pool = layers.AveragePooling1D(*geometry, name="down")
    model = stack(pool, layer(pool="down"), shape=(length, 1))
    assert plain(reloaded(model, tmp_path / "a.keras")(single([1] * 5))) == expected


def test_a_sequential_runs_at_another_size_than_it_was_built_for():
    for back in (kp.NNUpsample(pool="a"), kp.MaxUnpooling2D()):
        model = keras.Sequential([kp.MaxPooling2D(name="a"), back])
        for x in (X, X[:, 1:]):
            assert tuple(model(x).shape) == x.shape


def test_the_layout_comes_from_the_pool():
    pool = kp.MaxPooling2D(data_format="channels_first")
    x = np.moveaxis(X, -1, 1)
    model = stack(pool, kp.MaxUnpooling2D(), shape=x.shape[1:])
    assert_same(model(x), np.moveaxis(round_trip(X, 2), -1, 1))


def test_a_split_decoder_keeps_its_layout(tmp_path):
    keras.config.set_image_data_format("channels_first")
    inputs = [keras.Input((3, 6, 6)), keras.Input((3, 6, 6), dtype="uint8")]
    decoder = keras.Model(inputs, kp.MaxUnpooling2D(2, output_size=13)(inputs))
    found = kp.ops.max_pool(np.moveaxis(X, -1, 1), return_indices=True)
    decoder.save(tmp_path / "a.keras")
    keras.config.set_image_data_format("channels_last")
    y = keras.saving.load_model(tmp_path / "a.keras")(list(found))
    assert_same(y, np.moveaxis(round_trip(X, 2), -1, 1))


def test_a_decoder_cut_out_of_a_model_reloads(tmp_path):
    found = list(kp.MaxPooling2D(return_indices=True)(keras.Input((13, 13, 3))))
    decoder = keras.Model(found, kp.MaxUnpooling2D()(found))
    values, indices = kp.ops.max_pool(X, return_indices=True)
    decoder = reloaded(decoder, tmp_path / "a.keras")
    assert_same(decoder([values, indices]), round_trip(X, 2))
    with pytest.raises(ValueError, match="from 0 to 3"):
        decoder([values, indices + 4])


SQUARE = single([[1, 2], [4, 3]])


def swapped(model, old, new):
    """A clone with `new()` for each layer of the class `old`."""

    def swap(layer):
        return (
            new() if isinstance(layer, old) else layer.from_config(layer.get_config())
        )

    return keras.models.clone_model(model, clone_function=swap)


def functional(*parts, shape=(2, 2, 1)):
    x = inputs = keras.Input(shape)
    for part in parts:
        x = part(x)
    return keras.Model(inputs, x)


@pytest.mark.parametrize("base", [kp.MaxPooling2D, layers.MaxPooling2D])
def test_a_subclass_that_overrides_call_is_refused(base):
    class Smallest(base):
        def call(self, inputs):
            return -super().call(-inputs)

    class Renamed(base):
        pass

    with pytest.raises(ValueError, match="overrides `call`"):
        stack(Smallest(2), kp.MaxUnpooling2D())
    assert plain(functional(Renamed(2), kp.MaxUnpooling2D())(SQUARE)) == [
        [0, 0],
        [4, 0],
    ]
    model = functional(Smallest(2, name="p"), kp.NNUpsample(pool="p"))
    assert plain(model(SQUARE)) == [[1, 1], [1, 1]]


@pytest.mark.parametrize("name", ["p", None])
@pytest.mark.parametrize("how", ["clone", "config"])
def test_a_pool_that_was_swapped_out_is_missed(name, how):
    model = functional(kp.MaxPooling2D(name="p"), kp.MaxUnpooling2D(pool=name))
    config = model.get_config()
    mean = layers.AveragePooling2D(2, name="p")
    config["layers"][1].update(keras.saving.serialize_keras_object(mean))
    with pytest.raises(ValueError, match="cannot tell which pool"):
        if how == "config":
            keras.Model.from_config(config)
        swapped(model, kp.MaxPooling2D, lambda: mean) if how == "clone" else None


def test_a_renamed_pool_is_missed():
    for back in (kp.MaxUnpooling2D(pool="p"), kp.NNUpsample(pool="p")):
        model = functional(kp.MaxPooling2D(name="p"), back)
        with pytest.raises(ValueError, match="named 'p'"):
            swapped(model, kp.MaxPooling2D, lambda: kp.MinPooling2D(name="q"))


def test_indices_from_a_new_source_lose_the_old_pairing():
    model = functional(kp.MaxPooling2D(return_indices=True), kp.MaxUnpooling2D())
    inner = functional(kp.MaxPooling2D(2, 1, return_indices=True))
    with pytest.raises(ValueError, match="needs `pool_size`"):
        swapped(model, kp.MaxPooling2D, lambda: inner)


def test_a_clone_can_swap_the_unpooling_for_any_layer():
    model = functional(kp.MaxPooling2D(), kp.MaxUnpooling2D())
    clone = swapped(model, kp.MaxUnpooling2D, layers.UpSampling2D)
    assert plain(clone(SQUARE)) == [[4, 4], [4, 4]]


def test_a_clone_can_share_the_unpooling():
    model = functional(kp.MaxPooling2D(), kp.MaxUnpooling2D())
    clone = keras.models.clone_model(
        model, clone_function=lambda x: kp.MinPooling2D() if x is model.layers[1] else x
    )
    assert plain(clone(SQUARE)) == [[1, 0], [0, 0]]
    assert plain(model(SQUARE)) == [[0, 0], [4, 0]]


@pytest.mark.parametrize("kind", [kp.MaxPooling1D, layers.MaxPooling1D])
def test_a_reconfigured_pool_is_read_as_it_is_now(kind, tmp_path):
    model = functional(kind(2), kp.MaxUnpooling1D(), shape=(3, 1))
    pool = model.layers[1]
    pool.dtype_policy = "float16"
    assert plain(model(single([1, 1.0001, 2]))) == [1, 0, 0]
    pool.pool_size = (3,)
    for copy in (model, reloaded(model, tmp_path / "a.keras")):
        assert plain(copy(single([1, 1, 2]))) == [0, 0, 2]


def test_a_nested_model_is_read_by_its_graph():
    def inner(*rest):
        mean = layers.AveragePooling2D(1, name="mean")
        return functional(mean, kp.NNUpsample(pool="mean"), *rest, shape=(6, 6, 3))

    model = stack(kp.MaxPooling2D(), inner(), kp.MaxUnpooling2D())
    assert_same(model(X), round_trip(X, 2))
    with pytest.raises(ValueError, match="leaves open"):
        stack(kp.MaxPooling2D(), inner(kp.MaxPooling2D(1)), kp.MaxUnpooling2D())


def test_the_error_for_two_halves_shows_a_cure_that_works():
    cure = r"Sequential\(\[\*encoder.layers, \*decoder.layers\]\).*kp.split"
    for build in (keras.Sequential, lambda parts: stack(*parts)):
        encoder = keras.Sequential([kp.MaxPooling2D()])
        decoder = keras.Sequential([kp.MaxUnpooling2D()])
        with pytest.raises(ValueError, match=cure):
            build([encoder, decoder])(X)
    assert_same(
        keras.Sequential([*encoder.layers, *decoder.layers])(X), round_trip(X, 2)
    )


@pytest.mark.parametrize("indices", [False, True])
def test_rematerialization_keeps_the_gradients(indices):
    def trained(mode):
        keras.utils.set_random_seed(0)
        inputs = keras.Input((None, None, 3))
        x = layers.Dense(3)(inputs)
        with keras.RematScope(mode):
            y = kp.MaxUnpooling2D()(kp.MaxPooling2D(return_indices=indices)(x))
            y = kp.NNUpsample()(kp.MinPooling2D()(y), like=x)
        model = keras.Model(inputs, y)
        model.compile("sgd", "mse")
        model.train_on_batch(X, X)
        return model.get_weights()[0]

    assert_same(trained("full"), trained(None))


def test_another_length_than_the_model_was_built_for():
    pool = kp.MaxPooling1D(3, 2, "same", return_indices=True)
    model, x = (
        functional(pool, kp.MaxUnpooling1D(), shape=(13, 1)),
        single(np.eye(14)[5]),
    )
    if BACKEND == "jax":
        assert_same(model.predict(x, verbose=0), x)
    assert_same(run(MODES[-1 if BACKEND == "tensorflow" else 0], model.call, x), x)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("geometry", [(2, 2), (3, 3, "same")])
def test_each_value_of_keras_pool_goes_to_its_own_cell(mode, geometry):
    x = noise(8, 29, 30, 32)
    x[noise(*x.shape, seed=1) > 1] = np.nan
    x[0, :2, :2, 0] = [[np.nan, 1], [5, 2]]
    inputs = keras.Input(x.shape[1:])
    pooled = layers.MaxPooling2D(*geometry)(inputs)
    pooled, y = run(mode, keras.Model(inputs, [pooled, kp.MaxUnpooling2D()(pooled)]), x)
    placed = (y != 0) & ~(y < -1e30)  # That stands for a window of nothing but NaN.
    assert_same(y[placed], x[placed])
    assert placed.sum() == (~(pooled < -1e30)).sum()
