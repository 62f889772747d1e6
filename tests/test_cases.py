"""Small inputs with known answers: the textbook's, and other libraries' faults."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_pooling as kp
from tests.helpers import (
    MODES,
    array,
    assert_close,
    assert_same,
    gradient,
    noise,
    plain,
    run,
    single,
    tensor,
)

F = single([[1, 2, 3, 1], [4, 5, 7, 2], [0, 3, 5, 1], [2, 1, 0, 4]])
SWAPPED = single([[1, 2, 7, 1], [4, 5, 3, 2], [0, 3, 5, 1], [2, 1, 0, 4]])
B = single([[1, 2, 3], [4, 5, 7], [0, 3, 5]])
SQUARE = single([[1, 2], [3, 4]])
INF = np.inf


def round_trip(x, *geometry):
    values, indices = kp.ops.max_pool(x, *geometry, return_indices=True)
    return kp.ops.max_unpool(values, indices, *geometry, like=x)


@pytest.mark.parametrize(
    ("layer", "x", "expected"),
    [
        (kp.MaxPooling2D(), F, [[5, 7], [3, 5]]),
        (kp.MinPooling2D(), F, [[1, 1], [0, 0]]),
        (kp.AveragePooling2D(), F.astype("int32"), [[3, 3.25], [1.5, 2.5]]),
        (kp.MaxPooling2D(), SWAPPED, [[5, 7], [3, 5]]),
        (kp.MaxPooling2D(), B, [[5]]),
        (kp.MaxPooling2D(padding="same"), B, [[5, 7], [3, 5]]),
        (kp.MaxPooling2D(strides=1), B, [[5, 7], [5, 7]]),
        (kp.NNUpsample(), SQUARE, [[1, 1, 2, 2]] * 2 + [[3, 3, 4, 4]] * 2),
        (kp.BedOfNails(), SQUARE, [[1, 0, 2, 0], [0] * 4, [3, 0, 4, 0], [0] * 4]),
        (kp.MaxPooling1D(padding="same"), single([-1, -2, -3]), [-1, -3]),
        (kp.BlurPool(5), single(np.ones((2, 2))), [[1]]),
        (kp.BlurPool(4), single(np.ones((8, 8))), np.ones((4, 4)).tolist()),
        (kp.NNUpsample(output_size=5), single([1, 2]), [1, 1, 2, 2, 2]),
        (kp.BedOfNails(output_size=5), single([INF, 2]), [INF, 0, 2, 0, 0]),
        (kp.BedOfNails(3, "same", output_size=4), single([1, 2]), [1, 0, 2, 0]),
        (kp.MaxPooling1D(ceil_mode=True), single([4]), [4]),
        (kp.AveragePooling1D(3, 2, 1), single([3, 6, 9]), [4.5, 7.5]),
        (
            kp.AveragePooling1D(3, 2, 1, count_include_pad=True),
            single([3, 6, 9]),
            [3, 5],
        ),
        (kp.AveragePooling1D(30), single([1] * 30), [1]),
        (kp.AveragePooling1D(300, dtype="float16"), single([1000] * 300), [1000]),
        (kp.AveragePooling1D(2, 1, "same"), single([INF, 1, -INF]), [INF, -INF, -INF]),
        (kp.LpPooling1D(), single([3, -4, 0, 0]), [5, 0]),
        (kp.LpPooling1D(dtype="float16"), single([300, 400]), [500]),
        (kp.Resize(4), single([0, 3]), [0, 0.75, 2.25, 3]),
        (kp.Resize(4, align="origin"), single([0, 3]), [0, 1.5, 3, 3]),
        (kp.Resize(3, align="corners"), single([0, INF]), [0, INF, INF]),
        (kp.Resize(3, "nearest"), single([2**31 - 1, 7], "int32"), [2**31 - 1, 7, 7]),
        (kp.Decimate(1, [1, 2, 1], "edge"), single([4, 8]), [5, 7]),
    ],
)
def test_values(layer, x, expected):
    assert plain(layer(x)) == expected


def test_summed_unpooling_keeps_what_a_later_zero_would_erase():
    indices = kp.ops.max_pool(single([0, 0, 9, 0, 0]), 3, 2, return_indices=True)[1]
    y = kp.MaxUnpooling1D(3, 2, overlap="SUM")([single([1, 0]), indices])
    assert plain(y) == [0, 0, 1, 0, 0]


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "traced"])
def test_the_curvature_of_a_norm(mode):
    def curvature(x):
        return gradient(lambda x: gradient(kp.ops.lp_pool, x)[:, ::2], x)

    assert_close(
        run(mode, curvature, single([3, 4, 0, 0])), single([0.128, -0.096, 0, 0])
    )


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2, 3])
def test_a_zero_gets_no_gradient_from_a_norm(p):
    back = gradient(kp.LpPooling1D(p=p), tensor(single([0, -4, 0, 0])))
    assert_close(back, single([0, -1, 0, 0]))


def test_indices_and_unpooling():
    values, indices = kp.MaxPooling2D(return_indices=True)(F)
    assert_same(indices, single([[3, 2], [1, 0]], "uint8"))
    expected = [[0, 0, 0, 0], [0, 5, 7, 0], [0, 3, 5, 0], [0, 0, 0, 0]]
    assert plain(kp.MaxUnpooling2D(2)([values, indices])) == expected


def test_odd_sizes_do_not_shear():
    x = single(np.arange(1, 10).reshape(3, 3))
    assert plain(round_trip(x, 2, 2, "same")) == [[0, 0, 0], [0, 5, 6], [0, 8, 9]]


def test_stacked_unpools_keep_the_size():
    stack = [
        kp.MaxPooling2D(),
        kp.MaxPooling2D(),
        kp.MaxUnpooling2D(),
        kp.MaxUnpooling2D(),
    ]
    keras.Sequential([keras.Input((6, 6, 1)), *stack])
    assert [layer.output.shape[1] for layer in stack] == [3, 1, 3, 6]


def test_samples_stay_apart():
    y = round_trip(np.concatenate([SQUARE, SQUARE]), 2)
    assert array(y)[..., 0].tolist() == [[[0, 0], [0, 4]]] * 2


def test_unknown_sizes_keep_the_channel_count():
    stack = [kp.MaxPooling2D(), kp.MaxUnpooling2D(), layers.Conv2D(2, 1)]
    model = keras.Sequential([keras.Input((None, None, 1)), *stack])
    for size in ((6, 7), (9, 4), (5, 5)):
        assert model.predict(noise(2, *size, 1), verbose=0).shape == (2, *size, 2)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_keeps_the_indices(policy):
    x = array(ops.cast(ops.cast(noise(1, 32, 32, 64), policy[6:]), "float32"))
    _, expected = kp.MaxPooling2D(return_indices=True)(x)
    _, indices = kp.MaxPooling2D(return_indices=True, dtype=policy)(x)
    assert_same(indices, array(expected))


@pytest.mark.parametrize("mode", MODES)
def test_overlap_does_not_double_a_value(mode):
    def both(x):
        return round_trip(x, 2, 1), gradient(lambda x: round_trip(x, 2, 1), x)

    y, back = run(mode, both, single([1, 9, 2]))
    assert (plain(y), plain(back)) == ([0, 9, 0], [0, 1, 0])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [2, 300])
def test_a_huge_index_does_not_wrap_round(mode, size):
    indices, layer = single([2**32 + 3], "int64"), kp.MaxUnpooling1D(size)
    with pytest.raises(ValueError, match="from_flat_indices.*cast"):
        run(mode, lambda v: layer([v, indices]), single([1]))
    with pytest.raises(ValueError, match="from_flat_indices.*cast"):
        run(mode, lambda v: kp.ops.max_unpool(v, indices, size), single([1]))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_infinity_and_nan(mode, rank):
    def pools(x):
        return kp.ops.max_pool(x, return_indices=True), kp.ops.min_pool(-x)

    x = np.full((1, *[4] * rank, 16), -INF, "float32")
    expected = np.full((1, *[2] * rank, 16), -INF, "float32")
    index = np.zeros(expected.shape, "uint8")
    x[0, *[0] * rank, 3] = expected[0, *[0] * rank, 3] = np.nan
    x[0, *[1] * rank, 5] = expected[0, *[0] * rank, 5] = np.nan
    index[0, *[0] * rank, 5] = 2**rank - 1
    (values, indices), least = run(mode, pools, x)
    assert_same(values, expected)
    assert_same(indices, index)
    assert_same(least, -expected)


def test_ties_give_one_gradient():
    back = gradient(kp.ops.max_pool, tensor(single(np.ones((2, 2)))))
    assert plain(back) == [[1, 0], [0, 0]]


def test_unsigned_minimum():
    assert_same(kp.MinPooling1D()(single([0, 5], "uint8")), single([0], "uint8"))


def test_channels_first():
    x = noise(1, 3, 4, 4)
    expected = x.reshape(1, 3, 2, 2, 2, 2).max((3, 5))
    assert_same(kp.MaxPooling2D(data_format="channels_first")(x), expected)
    keras.config.set_image_data_format("channels_first")
    assert_same(kp.MaxPooling2D()(x), expected)
    assert_same(kp.ops.max_pool(x), expected)


def test_an_oversized_window_is_an_error():
    for x in (noise(1, 5, 5, 1), keras.Input((5, 5, 1))):
        with pytest.raises(ValueError, match="`pool_size` must fit"):
            kp.MaxPooling2D(20)(x)


def test_upsampling_keeps_half_precision():
    assert array(kp.FilteredUpsample(dtype="float16")(F)).dtype == "float16"
