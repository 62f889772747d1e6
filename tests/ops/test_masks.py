"""Masked and global pooling on random cases, against the plain loops."""

from functools import partial

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import keras_pooling as kp
from tests import reference
from tests.helpers import assert_same, run, small_numbers, with_gradient
from tests.strategies import channels, layouts, modes, pools, seeds, to_layout

fewer = settings(max_examples=settings().max_examples * 2 // 3)
dtypes = st.sampled_from(["float32", "float32", "float32", "float16", "uint8", "int32"])


def masked_input(rng, shape, dtype):
    """It is full of the values that masked cells could tie with."""
    x = small_numbers(rng, shape)
    if "float" in dtype:
        odd = rng.choice([np.nan, np.inf, -np.inf], shape, p=rng.dirichlet([0.3] * 3))
    else:
        odd = rng.choice([np.iinfo(dtype).min, np.iinfo(dtype).max], shape)
    x = np.where(rng.random(shape) < rng.choice([0, 0.1, 0.9]), odd, np.abs(x))
    return x.astype(dtype), rng.random(shape[:-1]) < rng.choice([0.2, 0.7])


def check(pool, x, mask, largest, geometry, layout, mode, rng):
    values, indices = reference.pool(x, largest, mask, **geometry)
    g = small_numbers(rng, values.shape).astype(x.dtype)
    alive = reference.pool(mask[..., None], **geometry)[0]
    back = reference.unpool(g * alive, indices, x.shape[1:-1], add=True, **geometry)

    def everything(x, mask, g):
        function = partial(pool, mask=mask, data_format=layout)
        return with_gradient(function)(x, g) if floats else [function(x)]

    floats = x.dtype.kind == "f"
    results = run(mode, everything, to_layout(x, layout), mask, to_layout(g, layout))
    for y, wanted in zip(results, (values, back), strict=False):
        assert_same(y, to_layout(wanted, layout))
    return indices


@fewer
@given(pools(), st.booleans(), dtypes, layouts, modes, seeds)
def test_pooling(case, largest, dtype, layout, mode, rng):
    try:
        reference.windows(case.shape[1:-1], **case.geometry)
    except ValueError:
        assume(False)
    x, mask = masked_input(rng, case.shape, dtype)
    pool = partial(kp.ops.max_pool if largest else kp.ops.min_pool, **case.geometry)
    indices = check(pool, x, mask, largest, case.geometry, layout, mode, rng)
    found = pool(
        to_layout(x, layout), mask=mask, return_indices=True, data_format=layout
    )
    assert_same(found[1], to_layout(indices, layout))


sizes = st.lists(st.integers(1, 7), min_size=1, max_size=3)


@fewer
@given(sizes, channels, st.booleans(), st.booleans(), dtypes, layouts, modes, seeds)
def test_global_pooling(size, count, largest, masked, dtype, layout, mode, rng):
    x, mask = masked_input(rng, (2, *size, count), dtype)
    geometry = {"pool_size": size, "strides": size, "dilation_rate": [1] * len(size)}
    geometry |= {"padding": "valid", "ceil_mode": False}
    function = kp.ops.global_max_pool if largest else kp.ops.global_min_pool

    def pool(x, mask, **kwargs):
        return function(x, keepdims=True, mask=mask if masked else None, **kwargs)

    check(pool, x, mask | (not masked), largest, geometry, layout, mode, rng)
