"""What holds on every backend, on several devices, and in several threads."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from scipy import ndimage

import keras_pooling as kp
from tests import reference
from tests.helpers import (
    MODES,
    array,
    assert_close,
    assert_same,
    gradient,
    noise,
    only,
    python,
    run,
    tensor,
    with_gradient,
)
from tests.strategies import to_layout
from tests.zoo import chain, round_trip


@pytest.mark.parametrize("mode", MODES[:2])
def test_variables_are_inputs(mode):
    x = noise(2, 7, 8, 2)
    variable = keras.Variable(x)
    values, indices = kp.ops.max_pool(x, return_indices=True)
    kept = [
        keras.Variable(a, dtype=a.dtype, trainable=False)
        for a in array([values, indices])
    ]
    layers = [kp.MinPooling2D(), kp.NNUpsample(), kp.BedOfNails(), kp.BlurPool()]
    unpool, match = kp.MaxUnpooling2D(2), kp.MatchSize()

    def everything(x, pair):
        return [
            chain(x),
            unpool(pair, like=x),
            match([pair[0], x]),
            *[f(x) for f in layers],
        ]

    results = run(mode, lambda _: everything(variable, kept), x)
    for y, wanted in zip(results, everything(x, [values, indices]), strict=True):
        assert_close(y, array(wanted))


@only("tensorflow", "jax")
@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_xla_folds_constant_inputs_rightly(layout):
    keras.config.set_image_data_format(layout)

    def everything(_):
        results = []
        for shape, window in (((2, 7, 8, 24), (2,)), ((2, 5, 4, 5, 3), (3, 2))):
            x = to_layout(noise(*shape), layout)
            found = pooled.get(shape) or array(kp.ops.max_pool(x, *window, **both))
            pooled[shape] = found
            results += [kp.ops.max_unpool(*found, *window, like=x)]
            results += [gradient(lambda x, w=window: round_trip(x, *w), tensor(x), x)]
        return results

    pooled, both = {}, {"return_indices": True}
    expected = array(everything(None))
    for y, wanted in zip(run("xla", everything, noise(1)), expected, strict=True):
        assert_close(y, wanted)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("channels", [3, 32])
def test_nan_and_infinity_in_large_tensors(mode, channels):
    """XLA and TensorFlow switch to kernels that lose them only past some size."""
    x, rng = noise(8, 30, 30, channels), np.random.default_rng(0)
    x = np.choose(
        rng.choice(4, x.shape, p=[0.3, 0.6, 0.05, 0.05]), [x, -np.inf, np.inf, np.nan]
    )
    x = x.astype("float32")

    def pools(x):
        return kp.ops.max_pool(x), -kp.ops.min_pool(-x), kp.ops.max_pool(x, 3, 2)

    windows = np.lib.stride_tricks.sliding_window_view
    expected = [windows(x, (k, k), (1, 2))[:, ::2, ::2].max((4, 5)) for k in (2, 2, 3)]
    for y, wanted in zip(run(mode, pools, x), expected, strict=True):
        assert_same(y, wanted)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "shape", [(1, 4, 4, 1), (1, 4, 4, 8), (1, 4, 8), (1, 2, 3, 2, 8)]
)
def test_linear_filters_keep_infinity(mode, shape):
    def filters(x):
        up = [kp.ops.filtered_upsample(x, size) for size in (2, 3)]
        sizes = (7,) if mode in ("traced", "unknown_xla") else (1, 4, 7, 10)
        for size, align in itertools.product(sizes, ("centers", "corners")):
            up.append(kp.ops.resize(x, size, align=align))
        return [*up, kp.ops.blur_pool(x), kp.ops.decimate(x, 2, "linear")]

    for y in run(mode, filters, np.full(shape, np.inf, "float32")):
        assert (y == np.inf).all()


@pytest.mark.parametrize("up", [False, True])
@pytest.mark.parametrize(
    ("size", "channels", "kernel"),
    [
        ((64, 64), 1, "cubic"),
        ((12, 12, 12), 3, [1, 2, 4]),
        ((500,), 32, [*range(1, 70)]),
    ],
)
def test_filters_keep_more_digits_than_tf32(size, channels, kernel, up):
    matrices = [reference.filter_matrix(n, 2, kernel, "zeros", up) for n in size]
    x, g = (noise(2, *[m.shape[i] for m in matrices], channels) for i in (1, 0))
    resample = kp.ops.filtered_upsample if up else kp.ops.decimate
    function = with_gradient(lambda x: resample(x, 2, kernel, "zeros"))
    y, back = run("eager", function, x, g)
    assert_close(y, reference.apply(matrices, x))
    assert_close(back, reference.apply([m.T for m in matrices], g))


def test_the_gradient_of_an_average_minds_the_padding():
    pool = kp.AveragePooling2D(3, 1, "same", count_include_pad=True)
    x, g = noise(2, 6, 5, 8), noise(2, 6, 5, 8, seed=1)
    expected = ndimage.uniform_filter(g, (1, 3, 3, 1), mode="constant")
    assert_close(gradient(pool, tensor(x), tensor(g)), expected)


@only("tensorflow", "jax")
def test_two_devices_take_the_step_of_one(tmp_path):
    assert "2 devices" in python("-m", "tests.two_devices", tmp_path / "weights.npy")
    start, one, two = np.load(tmp_path / "weights.npy")
    assert np.abs(one - start).max() > 0.01
    assert_close(two, one, 1e-4)


def test_threads_get_their_own_answers():
    stack = [kp.MaxPooling2D(3, 2), keras.layers.ReLU(), kp.MaxUnpooling2D()]
    model = keras.Sequential([keras.Input((None, None, 2)), *stack])
    inputs = [noise(1, 9 + i % 2, 9, 2, seed=i) for i in range(48)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda x: array(model(x)), inputs))
    for x, y in zip(inputs, results, strict=True):
        assert_same(y, array(model(x)))
