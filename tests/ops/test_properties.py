"""Random cases, against the plain loops."""

from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import keras_pooling as kp
from tests import reference
from tests.helpers import assert_close, assert_same, run, small_numbers, with_gradient
from tests.strategies import layouts, modes, pools, seeds, to_layout


@given(pools(), st.booleans(), st.sampled_from([0, 0.2, 0.9]), layouts, modes, seeds)
def test_pooling(case, largest, oddness, layout, mode, rng):
    x = small_numbers(rng, case.shape)
    odd = rng.choice([np.nan, np.inf, -np.inf], x.shape, p=rng.dirichlet([0.2] * 3))
    x = np.where(rng.random(x.shape) < oddness, odd, x).astype("float32")
    pool = kp.ops.max_pool if largest else kp.ops.min_pool
    pool = partial(pool, **case.geometry, data_format=layout)
    try:
        values, indices = reference.pool(x, largest, **case.geometry)
    except ValueError:
        with pytest.raises(ValueError, match="must fit|real cell"):
            pool(to_layout(x, layout))
        return
    g = small_numbers(rng, values.shape)
    back = reference.unpool(g, indices, x.shape[1:-1], add=True, **case.geometry)

    def everything(x, g):
        return *pool(x, return_indices=True), *with_gradient(pool)(x, g)

    results = run(mode, everything, to_layout(x, layout), to_layout(g, layout))
    for result, expected in zip(results, (values, indices, values, back), strict=True):
        assert_same(result, to_layout(expected, layout))


@given(pools(), layouts, modes, seeds)
def test_unpooling_by_any_indices(case, layout, mode, rng):
    size = case.shape[1:-1]
    try:
        values, indices = reference.pool(np.zeros(case.shape), **case.geometry)
    except ValueError:
        assume(False)
    _, windows = reference.windows(size, **case.geometry)
    for place in np.ndindex(indices.shape):
        indices[place] = rng.choice(list(windows[place[1:-1]]))
    values, g = small_numbers(rng, values.shape), small_numbers(rng, case.shape)
    values[values == 3] = np.inf

    def everything(values, indices, g):
        def unpool(v):
            settings = {"like": g, "data_format": layout, **case.geometry}
            return kp.ops.max_unpool(v, indices, **settings)

        return with_gradient(unpool)(values, g)

    y, back = run(
        mode, everything, *[to_layout(a, layout) for a in (values, indices, g)]
    )
    expected = reference.unpool(values, indices, size, **case.geometry)
    assert_same(y, to_layout(expected, layout))
    expected = reference.unpool_gradient(g, indices, **case.geometry)
    assert_same(back, to_layout(expected, layout))


def check_linear(function, matrices, layout, mode, rng):
    channels = rng.choice([1, 2, 8, 16, 32])
    x = small_numbers(rng, (2, *[m.shape[1] for m in matrices], channels))
    g = small_numbers(rng, (2, *[m.shape[0] for m in matrices], channels))
    y, back = run(mode, function, to_layout(x, layout), to_layout(g, layout))
    assert_close(y, to_layout(reference.apply(matrices, x), layout), 1e-4)
    transposed = [m.T for m in matrices]
    assert_close(back, to_layout(reference.apply(transposed, g), layout), 1e-4)


axes = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 4)), min_size=1, max_size=3)
long_axis = st.tuples(st.integers(1, 90), st.sampled_from([2, 7, 40])).map(
    lambda a: [a]
)


@given(axes | long_axis, st.booleans(), st.booleans(), layouts, modes, seeds)
def test_block_upsampling(axes, same, repeat, layout, mode, rng):
    padding = "same" if same else "valid"
    matrices = [
        reference.block_matrix(
            -(-n // size) if same else n // size, n, size, padding, repeat
        )
        for n, size in axes
    ]
    assume(all(matrix.size for matrix in matrices))
    upsample = kp.ops.nn_upsample if repeat else kp.ops.bed_of_nails
    size = [size for _, size in axes]

    def function(x, g):
        bound = partial(
            upsample, size=size, padding=padding, like=g, data_format=layout
        )
        return with_gradient(bound)(x, g)

    check_linear(function, matrices, layout, mode, rng)


kernels = (
    st.sampled_from(["linear", "cubic", "lanczos3"])
    | st.lists(st.integers(-1, 4), min_size=1, max_size=7).filter(sum)
    | st.integers(30, 90).map(lambda n: list(range(1, n)))
)
boundaries = st.sampled_from(["normalize", "reflect", "zeros"])


@given(axes | long_axis, kernels, boundaries, st.booleans(), layouts, modes, seeds)
def test_filters(axes, kernel, boundary, up, layout, mode, rng):
    matrices = [reference.filter_matrix(n, f, kernel, boundary, up) for n, f in axes]
    resample = kp.ops.filtered_upsample if up else kp.ops.decimate
    factors = [factor for _, factor in axes]
    function = with_gradient(
        lambda x: resample(x, factors, kernel, boundary, data_format=layout)
    )
    check_linear(function, matrices, layout, mode, rng)
