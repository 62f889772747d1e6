"""Types, higher derivatives, large windows, and what is refused."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_pooling as kp
from keras_pooling import plan
from keras_pooling.geometry import Axis
from keras_pooling.jobs import Windows
from keras_pooling.passes import whole
from keras_pooling.routes import Target
from tests import reference
from tests.helpers import (
    BACKEND,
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
    with_gradient,
)

INTEGERS = ["bool", "uint8", "int8", "int16", "int32"]
INTEGERS += {
    "tensorflow": ["uint16", "uint32", "int64", "uint64"],
    "jax": ["uint32"],
}.get(BACKEND, ["int64"])


def geometry(size, stride, rank=1):
    return {
        "pool_size": tuple(np.broadcast_to(size, rank).tolist()),
        "strides": tuple(np.broadcast_to(stride, rank).tolist()),
        "padding": "same",
        "dilation_rate": (1,) * rank,
        "ceil_mode": False,
    }


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("mode", MODES[:2])
def test_integers_stay_exact(dtype, mode):
    low, high = (
        (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    choices = np.array([low, low + 1, high - 1, high], dtype)
    x = np.random.default_rng(0).choice(choices, (1, 40, 2))
    windows = [geometry(3, 2), geometry(30, 1)]

    def everything(x):
        results = [kp.ops.nn_upsample(x), kp.ops.bed_of_nails(x)]
        results += [kp.ops.resize(x, 8, "nearest"), kp.ops.pixel_shuffle(x)]
        for window in windows:
            values, indices = kp.ops.min_pool(x, return_indices=True, **window)
            results += [values, kp.ops.max_unpool(values, indices, like=x, **window)]
        return results

    nails = np.zeros((1, 80, 2), dtype)
    nails[:, ::2] = x
    expected = [x.repeat(2, 1), nails, x[:, 2::5], x.reshape(1, 80, 1)]
    for window in windows:
        values, indices = reference.pool(x, False, **window)
        expected += [values, reference.unpool(values, indices, (40,), **window)]
    for result, wanted in zip(run(mode, everything, x), expected, strict=True):
        assert_same(result, wanted)


def test_large_numpy_integers_are_kept_or_refused():
    x = single([2**40, 2**40 + 1], "int64")
    for pool in (kp.MaxPooling1D(), kp.ops.max_pool):
        if BACKEND == "jax":
            with pytest.raises(ValueError, match="64-bit"):
                pool(x)
        else:
            assert plain(pool(x)) == [2**40 + 1]


@pytest.mark.parametrize(
    ("size", "dtype"), [(200, "uint8"), (256, "uint8"), (257, "int32")]
)
def test_index_type(size, dtype):
    x = single(np.arange(size))
    values, indices = kp.ops.max_pool(x, size, return_indices=True)
    assert_same(indices, single([size - 1], dtype))
    assert plain(kp.ops.max_unpool(values, indices, size)) == [0] * (size - 1) + [
        size - 1
    ]


@pytest.mark.parametrize(
    ("shape", "size"), [((1, 12, 33, 1), 31), ((1, 1200, 1), 1000)]
)
def test_large_windows(shape, size):
    x, window = noise(*shape), geometry(size, 1, len(shape) - 2)
    values, indices = reference.pool(x, **window)
    expected = reference.unpool(values, indices, shape[1:-1], **window)

    def round_trip(x):
        found = kp.ops.max_pool(x, return_indices=True, **window)
        return kp.ops.max_unpool(*found, **window)

    y, back = run(MODES[1], lambda x: (round_trip(x), gradient(round_trip, x)), x)
    assert_same(y, expected)
    assert_same(back, (expected != 0).astype("float32"))


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize(
    ("size", "stride", "dilation"),
    [(7, 7, 1), (13, 4, 2), (15, 5, 1), (31, 31, 1), (49, 49, 3), (100, 25, 2)],
)
def test_stages_that_follow_the_stride(size, stride, dilation, mode):
    rng = np.random.default_rng(size)
    x = rng.integers(-9, 9, (2, 3 * size * dilation + 2, 2)).astype("float32")
    x[0, [size, size + 2]] = np.nan
    window = {**geometry(size, stride), "dilation_rate": (dilation,)}
    found = run(mode, lambda x: kp.ops.max_pool(x, return_indices=True, **window), x)
    for y, expected in zip(found, reference.pool(x, **window), strict=True):
        assert_same(y, expected)


def _round_trip(x, size):
    found = kp.ops.max_pool(x, size, 1, return_indices=True)
    return kp.ops.max_unpool(*found, size, 1)


@pytest.mark.parametrize("mode", ["eager"] if BACKEND == "torch" else MODES[:3])
@pytest.mark.parametrize(
    "function",
    [
        kp.ops.min_pool,
        lambda x: _round_trip(x, 2),
        lambda x: _round_trip(x, 6),
        kp.ops.nn_upsample,
        kp.ops.blur_pool,
        kp.ops.decimate,
        kp.ops.filtered_upsample,
    ],
)
def test_second_derivatives(function, mode):
    """With `f = A x` near `x`, the Hessian of `|f|²/2` times `v` is `Aᵀ A v`."""

    def hessian_times(x, v):
        def slope(x):
            return gradient(lambda x: function(x) * function(x) / 2, x)

        return gradient(slope, x, v)

    x = np.random.default_rng(0).permutation(64).reshape(1, 8, 8, 1).astype("float32")
    v = np.sign(noise(1, 8, 8, 1)) / 4  # Too small to change a winner.
    moved = function(tensor(x + v)) - function(tensor(x))
    expected = gradient(function, tensor(x), moved)
    assert_close(run(mode, hessian_times, x, v), array(expected), 1e-4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("lengths", "size", "stride"),
    [
        ((4,), 5, 1),
        ((29,), 55, 1),
        ((3, 2), 4, 1),
        ((5, 9), 7, 2),
        ((3, 9), 7, 1),
        ((5, 6), (7, 1), (1, 4)),
        ((3, 4, 2), 5, 3),
    ],
)
def test_the_gradient_of_an_average_that_outgrows_its_input(
    lengths, size, stride, mode
):
    # oneDNN has no float64, so this meets TensorFlow's own kernel on every CPU.
    dtype = "float64" if BACKEND == "tensorflow" else "float32"
    windows = geometry(size, stride, len(lengths))
    means = reference.mean_matrices(lengths, **windows)
    x = noise(2, *lengths, 8).astype(dtype)
    g = noise(2, *map(len, means), 8, seed=1).astype(dtype)
    y, back = run(
        mode, with_gradient(lambda x: kp.ops.average_pool(x, **windows)), x, g
    )
    assert_close(y, reference.apply(means, x))
    assert_close(back, reference.apply([m.T for m in means], g))


def test_a_long_repeated_edge_has_a_cheap_gradient():
    layer, reference = kp.MatchSize(), tensor(np.zeros((1, 200_000, 1), "float32"))
    back = gradient(lambda x: layer([x, reference]), tensor(noise(1, 100_000, 1)))
    assert plain(back) == [1] * 99_999 + [100_001]


@pytest.mark.parametrize("size", [3, 40])
def test_compiled_code_drops_an_index_that_names_no_cell(size):
    indices = np.array([[[200], [0], [1]], [[1], [1], [1]]], "uint8")
    values = np.ones((2, 3, 1), "float32")
    y = run(MODES[1], lambda v, i: kp.ops.max_unpool(v, i, size, 1), values, indices)
    assert y[..., 0].tolist() == [
        [0, 1, 0, 1] + [0] * (size - 2),
        [0, 1, 1, 1] + [0] * (size - 2),
    ]


def test_arguments_as_people_write_them():
    x = noise(1, 7, 8, 2)
    expected = array(kp.ops.max_pool(x, (3, 2), (2, 2), "same"))
    for size in ([3, 2], np.array([3, 2]), (np.int64(3), np.uint8(2))):
        assert_same(kp.MaxPooling2D(size, np.int32(2), "SAME")(x), expected)
        assert_same(kp.ops.max_pool(x.tolist(), size, 2, [[1, 1], 0]), expected)
    expected = array(kp.Decimate(2, (1.0, 2.0, 1.0), "reflect")(x))
    assert_same(kp.Decimate([2, 2], np.array([1, 2, 1]), "Reflect")(x), expected)
    expected = array(kp.Resize(scale=(0.6, 2.0))(x))
    assert_same(kp.Resize(None, "Linear", scale=np.float32([0.6, 2]))(x), expected)
    assert_same(kp.ops.resize(x, np.array([3, 5])), array(kp.Resize((3, 5))(x)))


X = noise(1, 4, 4, 1)
ZEROS = np.zeros((1, 4, 4, 1), "uint8")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: kp.MaxPooling2D(0), "`pool_size`.*1 or more.*pool_size=0"),
        (lambda: kp.MaxPooling2D(2.5), "pool_size=2.5"),
        (lambda: kp.MaxPooling2D(True), "pool_size=True"),
        (lambda: kp.MaxPooling2D("2"), "pool_size='2'"),
        (lambda: kp.MaxPooling2D(2**15), "at most"),
        (lambda: kp.MaxPooling1D(5, dilation_rate=10**9), "`dilation_rate`.*at most"),
        (lambda: kp.MaxPooling1D(999, dilation_rate=2**15), "may span at most"),
        (lambda: kp.MaxPooling1D(2, 2**16, dilation_rate=3), "strides=65536"),
        (lambda: kp.MaxPooling1D(2, 2**31), "`strides`.*at most"),
        (lambda: kp.MaxPooling1D(padding=[(0, 2**31)]), "`padding`.*at most"),
        (lambda: kp.NNUpsample(10**6), "`size`.*at most"),
        (lambda: kp.BedOfNails(10**4)(X), "`size`.*at most.* size=10000"),
        (lambda: kp.NNUpsample(2**16)(noise(1, 2**15, 1)), r"2\*\*30"),
        (lambda: kp.FilteredUpsample(2**15)(noise(1, 2**16, 1)), r"2\*\*30"),
        (lambda: kp.ops.decimate(X, 10**7), "`factor`.*at most"),
        (lambda: kp.ops.decimate(X, 2, np.ones(10**6 + 1)), "`kernel`.*at most"),
        (lambda: kp.ops.blur_pool(X, 50000), "`filter_size`.*at most"),
        (
            lambda: kp.ops.max_pool(X[0, ..., 0]),
            r"\(4, 4\)\. If it is one image.*sequence",
        ),
        (lambda: kp.ops.max_pool(X, mask=X[:, 1:, :, 0]), r"`mask`.*\(1, 4, 4\)"),
        (lambda: kp.ops.global_max_pool(X, mask=X), r"`mask`.*\(1, 4, 4, 1\)"),
        (lambda: kp.ops.global_min_pool(X[:, :0]), "empty"),
        (lambda: kp.GlobalMaxPooling1D()(X), "1 spatial axes"),
        (lambda: kp.MaxPooling1D(use_mask="no"), "use_mask='no'"),
        (lambda: kp.MaxPooling2D((2, 2, 2)), "2 spatial axes"),
        (lambda: kp.MaxPooling2D(2, (1, -1)), r"strides=\(1, -1\)"),
        (lambda: kp.MaxPooling2D(padding="causal"), "padding='causal'"),
        (lambda: kp.MaxPooling2D(padding=2), "real cell"),
        (lambda: kp.MaxPooling1D(padding=(0, 1)), r"such as \(\(0, 1\),\)"),
        (lambda: kp.MaxPooling2D(ceil_mode="False"), "ceil_mode='False'"),
        (lambda: kp.MaxPooling2D(data_format="NHWC"), "data_format='NHWC'"),
        (lambda: kp.MaxUnpooling2D(strides=0), "strides=0"),
        (lambda: kp.MaxUnpooling2D(output_size=(1, 4, 4, 1)), "output_size"),
        (lambda: kp.MaxUnpooling2D(pool=3), "pool=3"),
        (lambda: kp.NNUpsample((2, 2), output_size=(4,)), "agree"),
        (lambda: kp.NNUpsample(padding=1), "padding=1"),
        (lambda: kp.NNUpsample((2, 2))(X[0]), r"x\[None\]"),
        (lambda: kp.MaxPooling2D()(X[0, ..., 0]), r"x\[None, \.\.\., None\]"),
        (lambda: kp.ops.blur_pool(X[None, None]), "1 to 3 spatial axes"),
        (lambda: kp.ops.blur_pool(X[:, :0]), "empty"),
        (lambda: kp.ops.max_pool(keras.Input((4, 1))), "use the layer"),
        (lambda: kp.MaxPooling2D()([X, X]), "one tensor"),
        (lambda: kp.MatchSize()(X), "list of two"),
        (lambda: kp.MatchSize()([X, X[0]]), "2 spatial axes"),
        (lambda: kp.Decimate(kernel=[]), "empty"),
        (lambda: kp.Decimate(kernel=[1, np.nan]), "finite"),
        (lambda: kp.Decimate(kernel=[0.1, 0.2, -0.3]), "sum to zero"),
        (lambda: kp.Decimate(kernel=np.ones((3, 3))), "flat sequence"),
        (lambda: kp.Decimate(kernel="box"), "kernel='box'"),
        (lambda: kp.FilteredUpsample(boundary="wrap"), "boundary='wrap'"),
        (lambda: kp.MaxUnpooling2D(2)(X, ZEROS), r"layer\(\[values, indices\]"),
        (lambda: kp.MaxUnpooling2D()([X, ZEROS]), "needs `pool_size`"),
        (lambda: kp.MaxUnpooling2D(2)([X, ZEROS + 4]), "from 0 to 3"),
        (lambda: kp.MaxUnpooling2D(2)([X, X]), "must be uint8"),
        (lambda: kp.MaxUnpooling2D(2)([X, ZEROS[:, :1]]), "shape"),
        (lambda: kp.MaxUnpooling2D(2)([X, ZEROS], like=X[0]), "`like` must have 4"),
        (lambda: kp.MaxUnpooling2D(2, output_size=10)([X, ZEROS]), r"\(10, 10\)"),
        (lambda: kp.MaxUnpooling2D(3, 2, "same")([X, ZEROS]), "like="),
        (lambda: kp.MaxUnpooling2D(3, 2, 1)([X, ZEROS + 8]), "not padding"),
        (lambda: kp.MaxUnpooling2D(overlap="add"), "overlap='add'"),
        (lambda: kp.AveragePooling2D(count_include_pad="no"), "count_include_pad='no'"),
        (lambda: kp.LpPooling2D(p=np.inf), "`p`.*p=inf"),
        (lambda: kp.Resize(4, scale=2), "exactly one"),
        (lambda: kp.Resize()(X), "exactly one"),
        (lambda: kp.Resize(4)(X, like=X), "exactly one"),
        (lambda: kp.Resize()(X, like=X[0]), "`like` must have 4"),
        (lambda: kp.Resize(2.5), "size=2.5"),
        (lambda: kp.Resize(2**31)(X), r"2\*\*30"),
        (lambda: kp.Resize((4, 4))(X[0]), "2 spatial axes"),
        (lambda: kp.Resize(scale=0.1)(X), "leave a cell"),
        (lambda: kp.Resize(scale=[2, -1]), "`scale`.*scale=-1"),
        (lambda: kp.Resize(4, "bilinear"), "`kernel`.*'linear'"),
        (lambda: kp.Resize(4, align=True), "`align`.*'corners'"),
        (lambda: kp.PixelShuffle()(X), "multiple of 4"),
        (lambda: kp.PixelUnshuffle(3)(X), "must divide"),
        (lambda: kp.PixelShuffle(order="CRD"), "order='CRD'"),
        (lambda: kp.ICNR()((3, 3, 2, 6)), "multiple"),
        (lambda: kp.NNUpsample(output_size=7)(X), r"\(7, 7\)"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize("mode", MODES)
def test_the_largest_arguments_overflow_nothing(mode):
    taps = 99 if mode == "traced" else 2**16  # `torch.compile` unrolls their Python.

    def everything(x):
        wide = {"padding": "same", "dilation_rate": 2**15 - 1}
        found = kp.ops.max_pool(x, 3, 2**15, return_indices=True, **wide)
        return [
            kp.ops.max_pool(x, 5, 1, "same", dilation_rate=2**15),
            kp.ops.max_unpool(
                *kp.ops.max_pool(x, 1, 2**24, return_indices=True), 1, 2**24, like=x
            ),
            kp.ops.max_unpool(*found, 3, 2**15, like=x, **wide),
            kp.ops.decimate(x * 0 + 1, 8, np.ones(taps)),
        ]

    results = [plain(y) for y in run(mode, everything, single(range(1, 9)))]
    assert results[:3] == [[*range(1, 9)], [1] + [0] * 7, [0, 0, 0, 0, 5, 0, 0, 0]]
    assert results[3] == pytest.approx([1], 1e-5)


@pytest.mark.parametrize("form", [lambda x: x, np.ndarray.tolist])
def test_large_integers_are_exact_or_refused(form):
    values, indices = single([2**40 + 5], "int64"), single([1], "uint8")
    calls = [lambda: kp.ops.max_unpool(form(values), indices, 2)]
    for call in [*calls, lambda: kp.MaxUnpooling1D(2)([values, indices])]:
        if BACKEND == "jax":
            with pytest.raises(ValueError, match="JAX_ENABLE_X64"):
                call()
        else:
            assert plain(call()) == [0, 2**40 + 5]


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ((3, 2), 9),
        ((2, 3), 11),
        ((3, 2, 1), 7),
        ((2, 2, "same"), 8),
        ((3, 1, "same"), 4),
    ],
)
def test_default_output_size(settings, length):
    y = kp.ops.max_unpool(single([1] * 4), single([1] * 4, "uint8"), *settings)
    assert ops.shape(y) == (1, length, 1)


def test_like_comes_before_output_size():
    y = kp.NNUpsample(output_size=4)(single([1, 2]), like=np.zeros((3, 5, 7)))
    assert plain(y) == [1, 1, 2, 2, 2]


def test_a_global_search_needs_no_larger_number_than_its_cells():
    """As int32 does for 2**30 cells, int8 holds one less than twice 64."""
    x = np.zeros((1, 64, 1), "float32")
    x[0, -1] = np.nan
    job = Windows((Axis.identity(1, 64),), 1, "float32")
    *_, direct = [p for p in plan.whole_winners(job, Target()) if not p.parts]
    narrow = direct._replace(style=direct.style._replace(counter="int8"))
    assert_same(whole.winners(narrow, job, tensor(x)), single([63], "int32"))
