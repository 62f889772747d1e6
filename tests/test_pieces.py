"""Long signals run in pieces. Here the pieces are tiny, so that the signals can be."""

from functools import partial

import numpy as np
import pytest

import keras_pooling as kp
from keras_pooling import plan
from keras_pooling.backend import backend
from keras_pooling.passes import pieces, resizing
from tests import reference
from tests.helpers import (
    BACKEND,
    MODES,
    assert_close,
    assert_same,
    run,
    small_numbers,
    with_gradient,
)
from tests.strategies import to_layout
from tests.test_routes import PLANNERS, forget_traces, window

pytestmark = pytest.mark.routes
modes = pytest.mark.parametrize(
    "mode", [m for m in MODES if m != "graph"] if BACKEND == "tensorflow" else ["eager"]
)


@pytest.fixture(autouse=True)
def _tiny_pieces(monkeypatch):
    def forget():
        forget_traces()
        for name in PLANNERS:
            getattr(plan, name).cache_clear()

    def spy(*arguments):
        loops.append(arguments)
        return stack_calls(*arguments)

    loops, stack_calls = [], backend.stack_calls
    for module in (plan, pieces, resizing):
        monkeypatch.setattr(module, "PIECE", 1)
        monkeypatch.setattr(module, "MIN_PIECES", 2, raising=False)
    monkeypatch.setattr(backend, "stack_calls", spy)
    forget()
    yield
    forget()
    assert loops


@modes
@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation", "layout"),
    [
        (3, 2, "same", 1, "channels_last"),
        (2, 3, ((2, 1),), 2, "channels_first"),
        (9, 1, "same", 1, "channels_last"),
    ],
)
def test_pooling(mode, size, stride, padding, dilation, layout):
    rng = np.random.default_rng(0)
    geometry = {
        "pool_size": (size,),
        "strides": (stride,),
        "padding": padding,
        "dilation_rate": (dilation,),
        "ceil_mode": True,
    }
    x = small_numbers(rng, (2, 701, 2))
    mask = rng.random(x.shape[:2]) < 0.7
    values, indices = reference.pool(x, False, mask, **geometry)
    g, given = small_numbers(rng, values.shape), {"data_format": layout, **geometry}

    def everything(x, g, mask):
        found = kp.ops.min_pool(x, mask=mask, return_indices=True, **given)
        unpool = partial(kp.ops.max_unpool, indices=found[1], like=x, **given)
        pool = partial(kp.ops.min_pool, **given)
        masked = with_gradient(partial(pool, mask=mask))(x, g)[1]
        return *found, masked, *with_gradient(unpool)(g, x), *with_gradient(pool)(x, g)

    unmasked = reference.pool(x, False, **geometry)
    kept = reference.pool(mask[..., None], **geometry)[0]
    expected = [
        values,
        indices,
        reference.unpool(g * kept, indices, (701,), add=True, **geometry),
        reference.unpool(g, indices, (701,), **geometry),
        reference.unpool_gradient(x, indices, **geometry),
        unmasked[0],
        reference.unpool(g, unmasked[1], (701,), add=True, **geometry),
    ]
    results = run(mode, everything, to_layout(x, layout), to_layout(g, layout), mask)
    for y, wanted in zip(results, expected, strict=True):
        assert_same(y, to_layout(wanted, layout))


DILATED = window(1, 2, 3, ((2, 2),), dilation=2)
LINEAR = {
    "mean": (
        lambda x, _: kp.ops.average_pool(x, 2, 3, 2, dilation_rate=2),
        lambda n: reference.mean_matrices((n,), **DILATED)[0],
    ),
    "resize": (
        lambda x, g: kp.ops.resize(x, like=g, kernel="cubic", antialias=True),
        lambda n: reference.resize_matrix(n, 311, "cubic", antialias=True),
    ),
    "nearest": (
        lambda x, _: kp.ops.resize(x, 777, "nearest", align="corners"),
        lambda n: reference.resize_matrix(n, 777, "nearest", "corners"),
    ),
    "blocks": (
        lambda x, g: kp.ops.nn_upsample(x, 3, "same", like=g),
        lambda n: reference.block_matrix(n, 3 * n - 2, 3, "same", True),
    ),
    "down": (
        lambda x, _: kp.ops.decimate(x, 3, "linear", "reflect"),
        lambda n: reference.filter_matrix(n, 3, "linear", "reflect", False),
    ),
    "up": (
        lambda x, _: kp.ops.filtered_upsample(x, 3, "cubic"),
        lambda n: reference.filter_matrix(n, 3, "cubic", "normalize", True),
    ),
}


@modes
@pytest.mark.parametrize("name", LINEAR)
def test_linear_maps(mode, name):
    function, matrix = LINEAR[name]
    rng, matrix = np.random.default_rng(0), matrix(500)
    x, g = (small_numbers(rng, (2, n, 1)) for n in matrix.shape[::-1])
    y, back = run(
        mode, lambda x, g: with_gradient(lambda x: function(x, g))(x, g), x, g
    )
    assert_close(y, reference.apply([matrix], x), 1e-4)
    assert_close(back, reference.apply([matrix.T], g), 1e-4)
