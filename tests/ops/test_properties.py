"""Random cases, against the plain loops."""

import math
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


@given(pools(), st.booleans(), layouts, modes, seeds)
def test_unpooling_by_any_indices(case, add, layout, mode, rng):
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
            return kp.ops.max_unpool(
                v, indices, overlap="sum" if add else "last", **settings
            )

        return with_gradient(unpool)(values, g)

    y, back = run(
        mode, everything, *[to_layout(a, layout) for a in (values, indices, g)]
    )
    expected = reference.unpool(values, indices, size, add, **case.geometry)
    assert_same(y, to_layout(expected, layout))
    expected = reference.unpool_gradient(g, indices, add, **case.geometry)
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
boundaries = st.sampled_from(["normalize", "reflect", "edge", "zeros"])


@given(axes | long_axis, kernels, boundaries, st.booleans(), layouts, modes, seeds)
def test_filters(axes, kernel, boundary, up, layout, mode, rng):
    matrices = [reference.filter_matrix(n, f, kernel, boundary, up) for n, f in axes]
    resample = kp.ops.filtered_upsample if up else kp.ops.decimate
    factors = [factor for _, factor in axes]
    function = with_gradient(
        lambda x: resample(x, factors, kernel, boundary, data_format=layout)
    )
    check_linear(function, matrices, layout, mode, rng)


@given(pools(), st.booleans(), layouts, modes, seeds)
def test_average_pooling(case, counts_padding, layout, mode, rng):
    try:
        means = reference.mean_matrices(
            case.shape[1:-1], counts_padding, **case.geometry
        )
    except ValueError:
        assume(False)
    given = {"count_include_pad": counts_padding, "data_format": layout}
    pool = partial(kp.ops.average_pool, **given, **case.geometry)
    check_linear(with_gradient(pool), means, layout, mode, rng)


@given(pools(), st.sampled_from([None, 0.5, 1, 2, 3]), layouts, modes, seeds)
def test_masked_sums(case, p, layout, mode, rng):
    counts_padding = p is None and bool(rng.integers(2))
    try:
        sums, counts = reference.sums(case.shape[1:-1], counts_padding, **case.geometry)
    except ValueError:
        assume(False)
    x, mask = small_numbers(rng, case.shape), rng.random(case.shape[:-1]) < 0.6
    kept, transposed = x * mask[..., None], [m.T for m in sums]
    x[~mask] = np.nan
    if p is None:
        count = math.prod(np.ix_(*counts))[..., None]
        count = np.maximum(count - reference.apply(sums, ~mask[..., None]), 1)
        wanted, outer, inner = (
            reference.apply(sums, kept) / count,
            1 / count,
            mask[..., None],
        )
        pool = partial(kp.ops.average_pool, count_include_pad=counts_padding)
    else:
        wanted = reference.apply(sums, np.abs(kept) ** p) ** (1 / p)
        outer = np.where(wanted > 0, wanted, 1) ** (1 - p)
        inner = np.sign(kept) * np.maximum(np.abs(kept), 1) ** (p - 1)
        pool = partial(kp.ops.lp_pool, p=p)
    g = small_numbers(rng, wanted.shape)

    def function(x, g, mask):
        bound = partial(pool, mask=mask, data_format=layout, **case.geometry)
        return with_gradient(bound)(x, g)

    y, back = run(mode, function, to_layout(x, layout), to_layout(g, layout), mask)
    assert_close(y, to_layout(wanted, layout), 1e-4)
    expected = reference.apply(transposed, g * outer) * inner
    assert_close(back, to_layout(expected, layout), 1e-3)


methods = st.fixed_dictionaries(
    {
        "kernel": st.sampled_from(["nearest", "linear", "cubic", "lanczos3"]),
        "align": st.sampled_from(["centers", "corners", "origin"]),
        "antialias": st.booleans(),
        "boundary": boundaries,
        "cubic_a": st.sampled_from([-0.5, -0.75]),
    }
)
lengths = st.lists(st.tuples(*[st.integers(1, 12)] * 2), min_size=1, max_size=3)
far_apart = st.sampled_from([[(3, 200)], [(200, 3)], [(8, 16)] * 2, [(12, 4)] * 2])


@given(
    lengths | far_apart,
    methods,
    st.sampled_from(["size", "scale", "like"]),
    layouts,
    modes,
    seeds,
)
def test_resizing(axes, method, by, layout, mode, rng):
    scales = [
        round(m / n + 0.049, 1) or 0.05 if by == "scale" else None for n, m in axes
    ]
    sizes = [int(n * s) if s else m for (n, m), s in zip(axes, scales, strict=True)]
    assume(all(sizes))
    matrices = [
        reference.resize_matrix(n, m, scale=s, **method)
        for (n, _), m, s in zip(axes, sizes, scales, strict=True)
    ]

    def function(x, g):
        given = {by: {"size": sizes, "scale": scales, "like": g}[by], **method}
        return with_gradient(partial(kp.ops.resize, data_format=layout, **given))(x, g)

    check_linear(function, matrices, layout, mode, rng)


@given(axes, st.sampled_from(["torch", "tensorflow"]), layouts, modes, seeds)
def test_shuffling(axes, order, layout, mode, rng):
    lengths, size = zip(*axes, strict=True)
    x = small_numbers(rng, (2, *lengths, math.prod(size) * rng.integers(1, 4)))
    y, given = (
        reference.shuffle(x, size, order),
        {"order": order, "data_format": layout},
    )

    def both(x, y):
        shuffle = partial(kp.ops.pixel_shuffle, size=size, **given)
        unshuffle = partial(kp.ops.pixel_unshuffle, size=size, **given)
        return *with_gradient(shuffle)(x, y), *with_gradient(unshuffle)(y, x)

    results = run(mode, both, to_layout(x, layout), to_layout(y, layout))
    for result, expected in zip(results, (y, x, x, y), strict=True):
        assert_same(result, to_layout(expected, layout))
