"""Averages, resizing and shuffles against PyTorch, TensorFlow, JAX and ONNX."""

import math
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given
from hypothesis import strategies as st

import keras_pooling as kp
from tests.helpers import (
    BACKEND,
    MODES,
    array,
    assert_close,
    assert_same,
    needs,
    noise,
    only,
    run,
    single,
    tensor,
    with_gradient,
)
from tests.strategies import seeds
from tests.test_porting import FIRST, onnx_cases, onnx_geometry


def check_with_pytorch(ours, name, x, *arguments, **settings):
    torch = needs("torch")
    source = torch.tensor(x, requires_grad=True)
    theirs = getattr(torch.nn.functional, name)(source, *arguments, **settings)
    g = noise(*theirs.shape, seed=1)
    theirs.backward(torch.tensor(g))
    y, back = run("eager", with_gradient(partial(ours, **FIRST)), x, g)
    assert_close(y, theirs.detach().numpy(), 1e-4)
    assert_close(back, source.grad.numpy(), 1e-4)


@given(st.integers(1, 3), st.booleans(), st.booleans(), seeds)
def test_pools_against_pytorch(rank, ceil_mode, counts_padding, rng):
    size, strides = rng.integers(1, 5, (2, rank)).tolist()
    padding = [int(rng.integers(n // 2 + 1)) for n in size]
    x = noise(2, 2, *rng.integers(4, 10, rank))
    window = {"pool_size": size, "strides": strides, "ceil_mode": ceil_mode}
    ours = partial(
        kp.ops.average_pool, padding=padding, count_include_pad=counts_padding, **window
    )
    geometry = size, strides, padding, ceil_mode, counts_padding
    check_with_pytorch(ours, f"avg_pool{rank}d", x, *geometry)
    # PyTorch takes no absolute value, and scales up what `ceil_mode` cuts short.
    ours = partial(kp.ops.lp_pool, pool_size=size, strides=strides, p=3)
    window = (size, strides) if rank > 1 else (size[0], strides[0])
    check_with_pytorch(ours, f"lp_pool{rank}d", np.abs(x) + 0.1, 3, *window)


CUBIC = {"kernel": "cubic", "cubic_a": -0.75, "boundary": "edge"}
INTERPOLATIONS = [
    ({"mode": "nearest"}, {"kernel": "nearest", "align": "origin"}),
    ({"mode": "nearest-exact"}, {"kernel": "nearest"}),
    ({"mode": "linear"}, {}),
    ({"mode": "linear", "align_corners": True}, {"align": "corners"}),
    ({"mode": "bicubic"}, CUBIC),
    ({"mode": "bicubic", "align_corners": True}, {**CUBIC, "align": "corners"}),
    ({"mode": "bilinear", "antialias": True}, {"antialias": True}),
    ({"mode": "bicubic", "antialias": True}, {"kernel": "cubic", "antialias": True}),
]


@given(st.sampled_from(INTERPOLATIONS), st.integers(1, 3), st.booleans(), seeds)
def test_resizing_against_pytorch(pair, rank, by_scale, rng):
    theirs, ours = dict(pair[0]), dict(pair[1])
    if theirs["mode"] == "linear":
        theirs["mode"] = ("linear", "bilinear", "trilinear")[rank - 1]
    elif theirs["mode"].startswith("bi"):
        rank = 2
    # With these, no position is so near a whole number that float32 could round it.
    lengths, sizes = rng.choice([4, 8, 16], rank), rng.choice([3, 7, 11, 19], rank)
    if by_scale:
        ours["scale"] = theirs["scale_factor"] = rng.uniform(0.4, 2.5, rank).tolist()
        # PyTorch ignores a scale that leaves the size as it is, or just doubles it.
        ratios = np.floor(lengths * ours["scale"]) / lengths
        assume(not np.isin(ratios, (1, 2)).any())
    else:
        ours["size"] = theirs["size"] = sizes.tolist()
    x = noise(2, 2, *lengths)
    check_with_pytorch(partial(kp.ops.resize, **ours), "interpolate", x, **theirs)


def test_shuffles_against_pytorch_and_tensorflow():
    x, order = noise(2, 18, 6, 9), {"order": "tensorflow"}
    for name in ("pixel_shuffle", "pixel_unshuffle"):
        check_with_pytorch(partial(getattr(kp.ops, name), size=3), name, x, 3)
    assert_same(kp.PixelShuffle(3, **order)(x), tf.nn.depth_to_space(x, 3).numpy())
    assert_same(kp.PixelUnshuffle(3, **order)(x), tf.nn.space_to_depth(x, 3).numpy())


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("kernel", ["nearest", "linear", "cubic", "lanczos3"])
def test_resizing_against_tensorflow_and_jax(kernel, antialias):
    x, resize = noise(2, 8, 16, 4, 2), partial(kp.Resize, antialias=antialias)
    theirs = needs("jax").image.resize(x, (2, 13, 5, 4, 2), kernel, antialias)
    assert_close(resize((13, 5, 4), kernel)(x), theirs)
    method = {"linear": "bilinear", "cubic": "bicubic"}.get(kernel, kernel)
    theirs = tf.image.resize(x[..., 0], (13, 5), method, antialias=antialias)
    # Its plain bicubic rounds positions to 1/1024.
    tolerance = 5e-3 if (kernel, antialias) == ("cubic", False) else 1e-5
    assert_close(resize((13, 5), kernel)(x[..., 0]), theirs.numpy(), tolerance)


@pytest.mark.parametrize("mode", MODES)
def test_positions_are_exact_on_a_long_axis(mode):
    n, m = 70_001, 100_003  # Their product is past 2**32.
    cells = np.arange(n, dtype="int32")[None, :, None]

    def resize(cells, like):
        stripes = keras.ops.cast(cells % 2, "float32")
        return [
            kp.ops.resize(x, None, kernel, like=like)
            for x, kernel in ((cells, "nearest"), (stripes, "linear"))
        ]

    nearest, linear = run(mode, resize, cells, np.zeros((1, m, 1), "uint8"))
    at = (np.arange(m) + 0.5) * n / m
    assert_same(nearest, single((2 * np.arange(m) + 1) * n // (2 * m), "int32"))
    assert_close(linear, single(np.interp(at - 0.5, range(n), np.arange(n) % 2)))


@only("tensorflow", "torch")
@pytest.mark.parametrize("align", ["centers", "origin", "corners"])
def test_nearest_kernels_run_only_where_they_pick_the_right_cells(align):
    def resize(x, g):
        settings = {"kernel": "nearest", "align": align, "like": g}
        return with_gradient(partial(kp.ops.resize, **settings))(x, g)

    if BACKEND == "tensorflow":
        resize = tf.function(resize, [tf.TensorSpec((1, None, None, None))] * 2)
    rng = np.random.default_rng(0)
    for _ in range(150):
        # A common factor puts outputs on the very borders of cells.
        n, m = rng.integers(1, rng.choice([40, 700]), 2) * rng.choice([1, 2, 6, 14])
        i, channels = np.arange(m), rng.choice([1, 3, 8])
        cells = {
            "centers": (2 * i + 1) * n // (2 * m),
            "origin": i * n // m,
            "corners": (2 * i * (n - 1) + m - 1) // max(2 * m - 2, 1),
        }[align]
        x = np.tile(np.arange(n, dtype="float32")[:, None], (1, 2, 1, channels))
        y, back = array(resize(tensor(x), keras.ops.ones((1, 2, m, channels))))
        assert y[0, 1, :, -1].tolist() == cells.tolist()
        assert back[0, 1, :, -1].tolist() == np.bincount(cells, minlength=n).tolist()


@pytest.mark.parametrize("m", [6000, 6001])  # Only at the first is float32 exact.
def test_positions_are_exact_in_a_wide_image_of_free_size(m):
    x, like = single([np.arange(3000) % 2] * 2), np.zeros((1, 2, m, 1), "uint8")
    mode = "unknown" if BACKEND == "tensorflow" else "eager"
    y = run(mode, lambda x, like: kp.ops.resize(x, like=like), x, like)
    at = (np.arange(m) + 0.5) * 3000 / m - 0.5
    assert_close(y, single([np.interp(at, range(3000), x[0, 0, :, 0])] * 2))


@given(seeds, st.integers(1, 30))
def test_long_division_needs_no_wide_integers(rng, bits):
    d = int(rng.integers(2 ** (bits - 1), 2**bits + 1))
    a, b = rng.integers(0, 2**30 + 1, 2).tolist()
    i = np.append(rng.integers(0, d, 99), d - 1)
    found = kp.passes.resizing.divided(keras.ops.convert_to_tensor(i, "int32"), a, b, d)
    np.testing.assert_array_equal(array(found), np.divmod(i * a + b, d))


@pytest.mark.parametrize("mode", MODES)
def test_a_scale_rounds_as_pytorch_does(mode):
    def lengths(*signals):
        almost = kp.ops.resize(signals[0], scale=0.3 / 0.1)
        return [*[kp.ops.resize(x, scale=0.7) for x in signals], almost]

    found = run(mode, lengths, *[noise(1, n, 1) for n in (10, 90, 91, 100)])
    assert [y.shape[1] for y in found] == [7, 62, 63, 70, 29]


@pytest.mark.parametrize("order", ["torch", "tensorflow"])
@pytest.mark.parametrize("size", [(3,), (2, 2), (1, 2, 3)])
@pytest.mark.usefixtures("without_tf32")
def test_icnr_starts_as_nearest_upsampling(size, order):
    conv, x = getattr(keras.layers, f"Conv{len(size)}D"), noise(1, *[4] * len(size), 2)
    drawn = keras.initializers.HeNormal(seed=1)
    saved = keras.initializers.serialize(kp.ICNR(size, drawn, order=order))
    wide = conv(5 * math.prod(size), 3, kernel_initializer=saved)
    expected = kp.NNUpsample(size)(conv(5, 3, kernel_initializer=drawn)(x))
    assert_close(kp.PixelShuffle(size, order=order)(wide(x)), array(expected))


def _pool(layer, given, x, *_, **settings):
    return getattr(kp, f"{layer}{x.ndim - 2}D")(
        *onnx_geometry(given, x.shape[2:]),
        dilation_rate=given.get("dilations", 1),
        ceil_mode=given.get("ceil_mode", 0),
        **settings,
        **FIRST,
    )


def _average(given, x):
    counts = given.get("count_include_pad", 0)
    if counts and given.get("ceil_mode") and given.get("dilations") == [2, 2, 2]:
        # Unlike ONNX Runtime and PyTorch, this case counts what `ceil_mode` adds.
        given = {**given, "ceil_mode": 0, "pads": [0, 0, 0, 1, 1, 1]}
    return _pool("AveragePooling", given, x, count_include_pad=counts)


def _shuffle(layer, given, *_):
    order = "torch" if given.get("mode") == b"CRD" else "tensorflow"
    return layer(given["blocksize"], order=order, **FIRST)


def _resize(given, x, *others):
    """None if our arguments cannot express the case."""
    transform = given.get("coordinate_transformation_mode", b"half_pixel").decode()
    align = {
        "half_pixel": "centers",
        "align_corners": "corners",
        "asymmetric": "origin",
    }
    kernel, rule = given["mode"].decode(), given.get("nearest_mode")
    wanted = others[-1][np.argsort(given.get("axes", range(4)))][-2:]
    by = "scale" if wanted.dtype.kind == "f" else "size"
    if policy := given.get("keep_aspect_ratio_policy"):
        scale = (min if policy == b"not_larger" else max)(wanted / x.shape[2:])
        wanted = np.floor(np.multiply(x.shape[2:], scale) + 0.5).astype(int)
    fractional = by == "scale" and (wanted * x.shape[2:] % 1).any()
    if transform not in align or rule or (fractional and transform == "align_corners"):
        return None
    layer = kp.Resize(
        kernel=kernel,
        align=align[transform],
        antialias=given.get("antialias", 0),
        boundary="normalize" if given.get("exclude_outside") else "edge",
        cubic_a=given.get("cubic_coeff_a", -0.75),
        **{by: wanted},
        **FIRST,
    )
    if kernel != "nearest":
        return layer
    # ONNX's default takes the earlier cell at a tie, and we the later.
    sizes = layer.compute_output_shape(x.shape)[2:]
    steps = 1 / wanted if by == "scale" else np.divide(x.shape[2:], sizes)
    ties = [
        (np.arange(m) + 0.5) * step % 1 == 0
        for m, step in zip(sizes, steps, strict=True)
    ]
    return None if np.concatenate(ties).any() else layer


OPERATORS = {
    "AveragePool": (24, _average),
    "LpPool": (8, lambda given, *x: _pool("LpPooling", given, *x, p=given["p"])),
    "GlobalMaxPool": (
        3,
        lambda *_: partial(kp.ops.global_max_pool, keepdims=True, **FIRST),
    ),
    "DepthToSpace": (2, partial(_shuffle, kp.PixelShuffle)),
    "SpaceToDepth": (4, partial(_shuffle, kp.PixelUnshuffle)),
    "Resize": (20, _resize),
}


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_cases_that_ship_with_onnx(operator):
    (count, make), onnx, checked = OPERATORS[operator], needs("onnx"), []
    for case in onnx_cases():
        node, *others = case.model.graph.node
        if node.op_type == operator and not others:
            given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            inputs, (y,) = case.data_sets[0]
            if layer := make(given, *inputs):
                found = array(layer(inputs[0]))
                np.testing.assert_allclose(found, y, case.rtol, 1e-5, err_msg=case.name)
                checked.append(case.name)
    assert len(checked) == count
