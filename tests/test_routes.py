"""Every legal plan, on every target of the backend, against the plain loops."""

import itertools
from functools import partial

import numpy as np
import pytest

import keras_pooling as kp
from keras_pooling import plan
from keras_pooling.backend import backend
from keras_pooling.ops import (
    averaging,
    filters,
    global_pooling,
    pooling,
    resizing,
    shuffling,
    unpooling,
    upsampling,
)
from tests import reference
from tests.helpers import (
    BACKEND,
    assert_close,
    assert_same,
    gradient,
    run,
    small_numbers,
    with_gradient,
)
from tests.strategies import to_layout

if BACKEND == "tensorflow":
    from keras_pooling.backend import tensorflow_graphs as on

    TARGETS = {
        "cpu": (on.CPU, "eager"),
        "cpu, free": (on.CPU._replace(onednn=True), "unknown"),
        "device": (on.DEVICE, "eager"),
        "export": (on.EXPORT, "eager"),
        "xla": (on.XLA_CPU, "xla"),
        "xla device, free": (on.XLA_DEVICE, "unknown_xla"),
    }
elif BACKEND == "jax":
    from keras_pooling.backend import on_jax as on

    TARGETS = {"cpu": (on.CPU, "xla"), "device": (on.DEVICE, "xla")}
else:
    from keras_pooling.backend import on_torch as on

    TARGETS = {
        "cpu": (on.EAGER, "eager"),
        "device": (on.DEVICE, "eager"),
        "export": (on.EXPORT, "eager"),
    }

pytestmark = pytest.mark.routes
PLANNERS = [name for name, value in vars(plan).items() if hasattr(value, "cache_info")]
LAST, FIRST = "channels_last", "channels_first"


def forget_traces():
    compiled = [pooling.run_pooling, unpooling.run_unpooling, filters.run_filtering]
    compiled += [averaging.run_averaging, resizing.run_resizing, pooling.indices_of]
    compiled += [shuffling.run_shuffling, global_pooling.run_global_pooling]
    for function in [*compiled, upsampling.run_upsampling] * (BACKEND == "jax"):
        function.clear_cache()


@pytest.fixture(params=TARGETS)
def routes(request, monkeypatch):
    """Yields a function's results, with each planner's first plan, its second, ..."""
    target, mode = TARGETS[request.param]
    monkeypatch.setattr(type(backend), "target", lambda *_: target)
    if BACKEND == "tensorflow":
        monkeypatch.setattr(on, "target", lambda *_: target)
    planners = {name: getattr(plan, name).__wrapped__ for name in PLANNERS}

    def results(function, layout, *arrays):
        counts = set()

        def forced(planner, turn, job, target):
            plans = planner(job, target)
            counts.add(len(plans))
            return plans[turn % len(plans) :] + plans[: turn % len(plans)]

        for turn in itertools.count():
            if turn >= max(counts, default=1):
                return
            for name, planner in planners.items():
                monkeypatch.setattr(plan, name, partial(forced, planner, turn))
            forget_traces()
            found = run(mode, function, *[to_layout(a, layout) for a in arrays])
            yield [np.moveaxis(y, 1, -1) if layout == FIRST else y for y in found]

    results.exported = target.exported
    yield results
    forget_traces()


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding", "dilation", "layout", "largest"),
    [
        ((1, 5, 4, 24), 2, 2, "valid", 1, LAST, True),
        ((2, 4, 4, 23), 2, 2, "valid", 1, LAST, False),
        ((1, 5, 6, 16), 3, 2, "same", 1, LAST, False),
        ((1, 5, 5, 15), 3, 1, ((1, 2), (0, 1)), 1, LAST, True),
        ((2, 9, 2), 3, 2, ((2, 1),), 2, FIRST, False),
        ((1, 40, 1), 20, 3, "same", 1, LAST, True),
        ((1, 4, 3, 5, 2), 2, 2, "same", 1, FIRST, True),
    ],
)
def test_pooling(routes, shape, size, stride, padding, dilation, layout, largest):
    rng, rank = np.random.default_rng(0), len(shape) - 2
    geometry = {
        "pool_size": (size,) * rank,
        "strides": (stride,) * rank,
        "padding": padding,
        "dilation_rate": (dilation,) * rank,
        "ceil_mode": False,
    }
    # Guarded kernels run on the finite input, and give way on the other.
    finite = small_numbers(rng, shape)
    odd = finite + rng.choice(
        [0, np.nan, np.inf, -np.inf], shape, p=[0.3, 0.05, 0.25, 0.4]
    )
    odd = finite if routes.exported else odd.astype("float32")
    values, indices = reference.pool(finite, largest, **geometry)
    g, h = small_numbers(rng, values.shape), small_numbers(rng, shape)
    pool = partial(
        kp.ops.max_pool if largest else kp.ops.min_pool, data_format=layout, **geometry
    )

    def everything(x, g, h):
        indices = pool(x, return_indices=True)[1]
        unpool = partial(
            kp.ops.max_unpool, indices=indices, like=x, data_format=layout, **geometry
        )
        return indices, *with_gradient(pool)(x, g), *with_gradient(unpool)(g, h)

    expected = []
    for x in (finite, odd):
        values, indices = reference.pool(x, largest, **geometry)
        unpooled = partial(reference.unpool, g, indices, shape[1:-1], **geometry)
        back = reference.unpool_gradient(h, indices, **geometry)
        expected += [indices, values, unpooled(add=True), unpooled(), back]

    def both(finite, odd, g, h):
        return *everything(finite, g, h), *everything(odd, g, h)

    for results in routes(both, layout, finite, odd, g, h):
        for y, wanted in zip(results, expected, strict=True):
            assert_same(y, wanted)


def check_linear(routes, function, matrices, channels, layout):
    rng = np.random.default_rng(0)
    x, g = (
        small_numbers(rng, (2, *[m.shape[side] for m in matrices], channels))
        for side in (1, 0)
    )
    for y, back in routes(function, layout, x, g):
        assert_close(y, reference.apply(matrices, x), 1e-4)
        assert_close(back, reference.apply([m.T for m in matrices], g), 1e-4)


@pytest.mark.parametrize("repeat", [True, False])
@pytest.mark.parametrize(
    ("lengths", "size", "padding", "channels", "layout"),
    [
        ((6, 4), 2, None, 16, LAST),
        ((5, 7, 3), 2, "valid", 7, LAST),
        ((7, 5), 3, "same", 8, FIRST),
    ],
)
def test_blocks(routes, repeat, lengths, size, padding, channels, layout):
    counts = [-(-n // size) if padding == "same" else n // size for n in lengths]
    matrices = [
        reference.block_matrix(count, n, size, padding, repeat)
        for count, n in zip(counts, lengths, strict=True)
    ]
    upsample = kp.ops.nn_upsample if repeat else kp.ops.bed_of_nails

    def function(x, g):
        given = {"padding": padding, "like": g} if padding else {}
        return with_gradient(partial(upsample, size=size, data_format=layout, **given))(
            x, g
        )

    check_linear(routes, function, matrices, channels, layout)


@pytest.mark.parametrize(
    ("lengths", "up", "kernel", "boundary", "channels", "layout"),
    [
        ((3, 4), True, "linear", "normalize", 32, LAST),
        ((3, 2), True, "linear", "normalize", 7, FIRST),
        ((7, 6), False, "cubic", "normalize", 8, LAST),
        ((5, 1), False, [1, 2, 1], "reflect", 16, LAST),
        ((9,), False, [1, 2, 3, 1], "normalize", 15, FIRST),
        ((4, 3), True, "linear", "edge", 2, LAST),
        ((2, 3, 2), True, [1, 3, 2], "reflect", 1, LAST),
    ],
)
def test_filters(routes, lengths, up, kernel, boundary, channels, layout):
    matrices = [reference.filter_matrix(n, 2, kernel, boundary, up) for n in lengths]
    resample = kp.ops.filtered_upsample if up else kp.ops.decimate
    function = with_gradient(
        lambda x: resample(x, 2, kernel, boundary, data_format=layout)
    )
    check_linear(routes, function, matrices, channels, layout)


def window(rank, size, stride, padding, ceil_mode=False, dilation=1):
    sizes = {"pool_size": size, "strides": stride, "dilation_rate": dilation}
    each = {name: (n,) * rank for name, n in sizes.items()}
    return {**each, "padding": padding, "ceil_mode": ceil_mode}


@pytest.mark.parametrize(("size", "layout"), [((9, 11), LAST), ((2, 3, 3), FIRST)])
def test_global_pools_find_the_first_best_cell_or_the_last_nan(routes, size, layout):
    rng, whole = np.random.default_rng(0), window(len(size), 1, 1, "valid")
    x, whole["pool_size"] = small_numbers(rng, (2, *size, 3)), size
    x[0, ..., 0].flat[-1] = -4  # In the last run, which is short.
    if not routes.exported:
        x[1, ..., 1].flat[[2, 12, 13]] = np.nan
    best, winners = reference.pool(x, False, **whole)
    g = small_numbers(rng, best.shape)
    pool = partial(kp.ops.global_min_pool, keepdims=True, data_format=layout)
    for y, back in routes(with_gradient(pool), layout, x, g):
        assert_same(y, best)
        assert_same(back, reference.unpool(g, winners, size, **whole))


def test_masks_and_global_pools(routes):
    rng, geometry = np.random.default_rng(0), window(2, 3, 2, "same")
    x, mask = small_numbers(rng, (2, 5, 4, 2)), rng.random((2, 5, 4)) < 0.4
    whole = {**window(2, 1, 1, "valid"), "pool_size": (5, 4)}
    best, winners = reference.pool(x, True, mask, **whole)
    back = reference.unpool(np.ones_like(best), winners, (5, 4), **whole)
    expected = *reference.pool(x, False, mask, **geometry), best, back

    def function(x, mask):
        found = kp.ops.min_pool(x, mask=mask, return_indices=True, **geometry)
        pool = partial(kp.ops.global_max_pool, mask=mask, keepdims=True)
        return *found, *with_gradient(pool)(x, None)

    for results in routes(function, LAST, x, mask):
        for y, wanted in zip(results, expected, strict=True):
            assert_same(y, wanted)


@pytest.mark.parametrize(
    ("extreme", "dtype"),
    [(65504, "float16"), (2.0**60, "float32"), (2.0**101, "float32")],
)
def test_masked_cells_lose_to_any_value(routes, extreme, dtype):
    rng, geometry = np.random.default_rng(0), window(1, 3, 2, "same")
    x, mask = small_numbers(rng, (2, 21, 16)), rng.random((2, 21)) < 0.4
    t, x = x.astype(dtype), np.where(x > 0, extreme, x).astype(dtype)
    values, indices = reference.pool(x, False, mask, **geometry)
    kept = reference.pool(mask[..., None], True, **geometry)[0]
    g = small_numbers(rng, values.shape).astype(dtype)
    back = reference.unpool(g * kept, indices, (21,), add=True, **geometry)
    tangent = reference.unpool_gradient(t, indices, add=True, **geometry) * kept
    expected = values, back, tangent

    def function(x, mask, g, t):
        pool = partial(kp.ops.min_pool, mask=mask, **geometry)
        return pool(x), *with_gradient(partial(gradient, pool, x))(g, t)

    for results in routes(function, LAST, x, mask, g, t):
        for y, wanted in zip(results, expected, strict=True):
            assert_same(y, wanted)


@pytest.mark.parametrize(
    ("lengths", "geometry", "counts_padding", "channels", "layout"),
    [
        ((5, 4), (2, 2, "valid"), False, 16, LAST),
        ((5, 6), (3, 2, ((1, 1),) * 2, True), True, 2, LAST),
        ((9, 7), (3, 2, ((3, 1), (0, 0)), True, 2), False, 2, LAST),
        ((9,), (4, 1, ((2, 1),)), False, 2, FIRST),
        ((4, 3, 5), (4, 1, "same"), True, 1, FIRST),
        ((9, 7), (5, 2, "same"), True, 2, FIRST),
        ((8, 4), (5, 1, "same"), False, 2, LAST),
        ((6,), (7, 2, "same"), False, 8, LAST),
    ],
)
def test_averages(routes, lengths, geometry, counts_padding, channels, layout):
    geometry = window(len(lengths), *geometry)
    matrices = reference.mean_matrices(lengths, counts_padding, **geometry)
    given = {"count_include_pad": counts_padding, "data_format": layout, **geometry}
    function = with_gradient(partial(kp.ops.average_pool, **given))
    check_linear(routes, function, matrices, channels, layout)


@pytest.mark.parametrize("dilation", [1, 2])
def test_averages_along_one_axis_of_two(routes, dilation):
    geometry = window(2, 1, 1, "same", dilation=dilation) | {"pool_size": (1, 4)}
    matrices = reference.mean_matrices((3, 9), False, **geometry)
    function = with_gradient(partial(kp.ops.average_pool, **geometry))
    check_linear(routes, function, matrices, 2, LAST)


@pytest.mark.parametrize(
    ("axes", "method", "channels", "layout"),
    [
        (((3, 7), (5, 4)), {"kernel": "linear"}, 16, LAST),
        (((3, 7), (5, 1)), {"kernel": "linear", "align": "corners"}, 2, FIRST),
        (((4, 7), (5, 3)), {"kernel": "linear", "align": "origin"}, 2, LAST),
        (((9, 4), (3, 5)), {"kernel": "cubic", "antialias": True}, 2, LAST),
        (
            ((9, 4), (3, 5)),
            {"kernel": "cubic", "cubic_a": -0.75, "boundary": "edge"},
            1,
            LAST,
        ),
        (((9, 4), (3, 5)), {"kernel": "lanczos3"}, 1, LAST),
        (((2, 3), (3, 2), (4, 6)), {"kernel": "nearest"}, 1, FIRST),
    ],
)
def test_resizing(routes, axes, method, channels, layout):
    matrices = [reference.resize_matrix(n, m, **method) for n, m in axes]

    def function(x, g):
        resize = partial(kp.ops.resize, like=g, data_format=layout, **method)
        return with_gradient(resize)(x, g)

    check_linear(routes, function, matrices, channels, layout)


@pytest.mark.parametrize("order", ["torch", "tensorflow"])
@pytest.mark.parametrize(
    ("size", "channels", "layout"),
    [((2, 2), 24, FIRST), ((3, 2, 2), 24, LAST), ((2, 2), 64, LAST)],
)
def test_shuffling(routes, order, size, channels, layout):
    x = small_numbers(np.random.default_rng(0), (2, *(3, 2, 1)[: len(size)], channels))
    y, given = (
        reference.shuffle(x, size, order),
        {"order": order, "data_format": layout},
    )
    shuffle = partial(kp.ops.pixel_shuffle, size=size, **given)
    for forward, back in routes(with_gradient(shuffle), layout, x, y):
        assert_same(forward, y)
        assert_same(back, x)
    unshuffle = partial(kp.ops.pixel_unshuffle, size=size, **given)
    for forward, back in routes(with_gradient(unshuffle), layout, y, x):
        assert_same(forward, x)
        assert_same(back, y)
