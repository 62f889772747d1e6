"""PyTorch's own transformations, and what would stall a GPU."""

import keras
import numpy as np
import pytest

import keras_pooling as kp
from keras_pooling import plan
from tests import reference, zoo
from tests.helpers import (
    array,
    assert_close,
    assert_same,
    gradient,
    needs,
    noise,
    only,
    single,
    small_numbers,
    tensor,
    with_gradient,
)
from tests.strategies import to_layout
from tests.test_routes import PLANNERS, window

pytestmark = only("torch")
functions = pytest.mark.parametrize(
    "function", zoo.FUNCTIONS.values(), ids=zoo.FUNCTIONS
)


def test_compile():
    compiled = needs("torch").compile(zoo.chain, fullgraph=True)
    x = tensor(noise(2, 7, 8, 8))
    assert_close(compiled(x), array(zoo.chain(x)))
    assert_close(gradient(compiled, x), array(gradient(zoo.chain, x)))


def test_compile_at_changing_sizes():
    def function(x):
        values, indices = kp.ops.max_pool(x, 3, 2, "same", return_indices=True)
        y = kp.ops.max_unpool(values, indices, 3, 2, "same", like=x)
        return kp.ops.blur_pool(kp.ops.nn_upsample(y))

    compiled = needs("torch").compile(function, backend="aot_eager")
    for shape in ((2, 7, 8, 2), (3, 10, 9, 2), (4, 12, 12, 2)):
        x = tensor(noise(*shape))
        assert_close(compiled(x), array(function(x)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: kp.ops.resize(x, 11),
        lambda x: kp.ops.resize(x, 11, "nearest", align="corners"),
        lambda x: kp.ops.resize(x[:, :4, :5], like=x),
    ],
    ids=["size", "nearest", "like"],
)
def test_compiled_resizing_at_changing_sizes(function):
    needs("torch").compiler.reset()
    compiled = needs("torch").compile(function, backend="aot_eager")
    for shape in ((2, 7, 8, 2), (3, 10, 9, 2), (2, 13, 14, 2)):
        x = tensor(noise(*shape))
        assert_close(compiled(x), array(function(x)))
        assert_close(gradient(compiled, x), array(gradient(function, x)))


@functions
@pytest.mark.parametrize("channels", [2, 8])
def test_gradients_for_each_sample(function, channels):
    func, x = needs("torch").func, tensor(noise(3, 2, 7, 8, channels))
    expected = [array(gradient(lambda x: function(x) ** 2, part)) for part in x]
    assert_close(
        func.vmap(func.grad(lambda x: (function(x) ** 2).sum()))(x), expected, 1e-4
    )


@functions
@pytest.mark.parametrize("channels", [2, 8])
def test_forward_mode(function, channels):
    x, direction = map(tensor, zoo.distinct(channels))
    _, tangent = needs("torch").func.jvp(function, (x,), (direction,))
    assert_close(tangent, array(zoo.slope(function, x, direction)), 2e-2)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 10, 9, 8), (9, 1, "same")),
        ((1, 10, 11, 8), (9, 1, "valid")),
        ((1, 13, 12, 2), (6, 1, "same")),
        ((2, 12, 15, 1), (5, 2, ((2, 1), (0, 2)), True, 2)),
        ((1, 5, 6, 4, 1), (3, 1, "same")),
        ((1, 90, 8), (70, 1, "same")),
    ],
)
def test_large_windows_and_lone_channels(shape, settings, largest, layout):
    rng, geometry = np.random.default_rng(0), window(len(shape) - 2, *settings)
    x = small_numbers(rng, shape)
    x[:, :5, ..., 0] = -np.inf if largest else np.inf  # Whole windows of it.
    x.flat[[-1, -1 - 2 * shape[-1]]] = np.nan
    values, indices = reference.pool(x, largest, **geometry)
    g = small_numbers(rng, values.shape)
    back = reference.unpool(g, indices, shape[1:-1], add=True, **geometry)

    def pool(x, **given):
        function = kp.ops.max_pool if largest else kp.ops.min_pool
        return function(x, data_format=layout, **geometry, **given)

    x, g = (tensor(to_layout(a, layout).copy()) for a in (x, g))
    found = *with_gradient(pool)(x, g), *pool(x, return_indices=True)
    for y, wanted in zip(found, (values, back, values, indices), strict=True):
        assert_same(y, to_layout(wanted, layout))
        assert layout == "channels_last" or y is found[1] or y.is_contiguous()


@pytest.fixture
def products(monkeypatch):
    """Any batch counts as large. The list grows with each sparse product."""
    functional, calls = needs("torch").nn.functional, []
    bag = functional.embedding_bag
    monkeypatch.setattr("keras_pooling.backend.on_torch.eager_sparse", lambda _: True)
    monkeypatch.setattr(
        functional, "embedding_bag", lambda *a, **k: calls.append(1) or bag(*a, **k)
    )
    with keras.device("cpu"):
        yield calls


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize(
    "shape",
    [(1, 257, 5, 1), (2, 9, 6, 3), (3, 4, 5, 8), (1, 6, 1), (0, 4, 5, 2), (2, 4, 5, 0)],
)
def test_sparse_products_take_any_rows(products, shape, dtype, layout):
    rng, size = np.random.default_rng(0), [n + 3 for n in shape[1:-1]]
    matrices = [reference.resize_matrix(n, n + 3, "cubic") for n in shape[1:-1]]
    x, g = (small_numbers(rng, s) for s in (shape, (shape[0], *size, shape[-1])))
    expected = reference.apply(matrices, x), reference.apply([m.T for m in matrices], g)

    def resize(x):  # A layer that follows may write into the result.
        return kp.ops.resize(x, size, "cubic", data_format=layout).neg_()

    found = with_gradient(resize)(
        *[tensor(to_layout(a, layout).astype(dtype, "C")) for a in (x, g)]
    )
    tolerance = {"float16": 5e-3, "float32": 1e-5, "float64": 1e-12}[dtype]
    for y, wanted in zip(found, expected, strict=True):
        assert_close(-y, to_layout(wanted, layout), tolerance)
        assert y.is_contiguous() and y.dtype == getattr(needs("torch"), dtype)
    assert bool(products) == bool(shape[-1])


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("average_pool", (3, 2, "same"), (2, 8, 6, 16)),
        ("average_pool", (3, 1), (3, 7, 6, 3)),
        ("lp_pool", (3, 1, "same"), (1, 4, 5, 4, 8)),
        ("blur_pool", (), (2, 40, 16)),
        ("decimate", (), (1, 14, 13, 12, 9)),
        ("filtered_upsample", (3,), (2, 7, 6, 1)),
        ("resize", ((21, 4),), (2, 7, 6, 3)),
    ],
)
def test_a_large_batch_spreads_infinity_as_a_small_one_does(
    request, name, arguments, shape
):
    def function(x):
        return getattr(kp.ops, name)(x, *arguments)

    def results():
        return array([*with_gradient(function)(tensor(x), tensor(g)), function(odd)])

    x, odd = noise(*shape), noise(*shape)
    odd.flat[[0, -1, odd.size // 2]] = np.nan, -np.inf, np.inf
    g = noise(*function(x).shape)
    small, products = results(), request.getfixturevalue("products")
    for y, expected in zip(results(), small, strict=True):
        assert_close(y, expected)
    assert products


@pytest.mark.parametrize("channels", [1, 8])
def test_every_derivative_of_a_sparse_product(products, channels):
    torch, x = needs("torch"), tensor(noise(2, 3, 2, channels).astype("float64"))

    def function(x):
        return kp.ops.filtered_upsample(x, 2, "cubic") ** 2

    with torch.inference_mode():  # The matrices from here must serve training too.
        function(x)
    assert products
    checks = {"check_batched_grad": True, "fast_mode": True}
    x.requires_grad_()
    assert torch.autograd.gradcheck(function, x, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=True, **checks)
    jacobian, slopes = torch.autograd.functional.jacobian, []
    for vectorize in (True, False):
        found = jacobian(function, x[:1], create_graph=True, vectorize=vectorize)
        slopes += torch.autograd.grad(found.square().sum(), x)
    assert_close(slopes[0], array(slopes[1]))
    both = torch.func.vmap(function, 2)(torch.stack([x, 2 * x], 2))
    assert_close(both, array(torch.stack([function(x), 4 * function(x)])))


def test_a_hessian():
    def loss(x):
        return (kp.ops.nn_upsample(zoo.round_trip(x)) ** 2).sum()

    hessian = needs("torch").func.hessian(loss)(tensor(single([[1, 2], [4, 3]])))
    assert_same(hessian.reshape(4, 4), np.diag([0, 0, 8, 0]).astype("float32"))


def test_a_forward_pass_reads_no_value_and_sends_no_table_twice(monkeypatch):
    from keras_pooling.backend.on_torch import DEVICE, backend

    monkeypatch.setattr(backend, "target", lambda _: DEVICE)
    torch, seen = needs("torch"), set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ != "as_tensor" or not torch.is_tensor(args[0]):
                seen.add(function.__name__)
            return function(*args, **(kwargs or {}))

    model, x = zoo.every_layer(), tensor(noise(2, 7, 8, 8))
    inputs = [tensor(a) for a in zoo.inputs(2)]

    def forward():
        return model(inputs), [function(x) for function in zoo.FUNCTIONS.values()]

    with torch.inference_mode():  # The tables from here must serve training too.
        forward()
    x.requires_grad_()
    with Watch():
        forward()
    assert "gather" in seen
    reads = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__index__"}
    assert "__float__" not in seen
    assert not seen & {*reads, "tensor", "as_tensor", "new_tensor", "from_numpy"}


@pytest.mark.parametrize(("side", "by_kernel"), [(7, True), (100, False)])
def test_no_thread_of_a_gpu_pools_a_large_image_alone(side, by_kernel, monkeypatch):
    from keras_pooling.backend.on_torch import DEVICE, backend

    calls, pool, x = [], backend.pool_with_indices, noise(2, side, side, 3)
    monkeypatch.setattr(backend, "target", lambda _: DEVICE)
    monkeypatch.setattr(
        backend, "pool_with_indices", lambda *a: calls.append(1) or pool(*a)
    )
    assert_same(kp.ops.global_max_pool(x), x.max((1, 2)))
    assert bool(calls) == by_kernel


@pytest.mark.parametrize(
    ("name", "arguments", "shape", "layout"),
    [
        ("min_pool", (3, 2), (2, 9, 8, 3), "channels_last"),
        ("nn_upsample", ((2, 3),), (2, 9, 8, 2), "channels_last"),
        ("nn_upsample", ((5, 1),), (2, 4, 3, 3), "channels_last"),
        ("resize", (13,), (2, 9, 8, 3), "channels_last"),
        ("resize", (13, "nearest"), (2, 9, 3), "channels_last"),
        ("average_pool", (3, 1, "same"), (2, 8, 9, 8), "channels_first"),
        ("max_pool", (3, 2, "same"), (2, 5, 9, 8), "channels_first"),
        ("min_pool", (2,), (2, 4, 9), "channels_first"),
        ("max_unpool", (3, 2), (2, 4, 9, 8), "channels_first"),
        ("max_pool", (2,), (1, 4, 2, 3, 2), "channels_first"),
        ("max_pool", (2,), (0, 4, 4, 4), "channels_first"),
        ("resize", (13,), (2, 16, 9, 8), "channels_first"),
        ("resize", (5, "nearest"), (2, 16, 9), "channels_first"),
        ("decimate", (), (2, 3, 9, 8), "channels_first"),
        ("blur_pool", (), (2, 2, 5, 4, 3), "channels_first"),
    ],
)
def test_large_inputs_take_other_ways_to_the_same_result(
    name, arguments, shape, layout, monkeypatch
):
    func, x = needs("torch").func, tensor(noise(*shape))

    def function(x):
        if name != "max_unpool":
            return getattr(kp.ops, name)(x, *arguments, data_format=layout)
        found = kp.ops.max_pool(x, *arguments, return_indices=True, data_format=layout)
        return kp.ops.max_unpool(*found, *arguments, like=x, data_format=layout)

    def results():
        for planner in PLANNERS:
            getattr(plan, planner).cache_clear()
        y, slope = function(x), func.grad(lambda x: (function(x) ** 2).sum())
        assert y.is_contiguous() or layout == "channels_last"
        each = func.vmap(slope)(keras.ops.stack([x, -x]))
        return array([y, each, *func.jvp(slope, (x,), (x.flip(-1),))])

    with monkeypatch.context() as patch:
        patch.setattr(plan, "SMALL", 0)
        large = results()
    for y, expected in zip(large, results(), strict=True):
        assert_close(y, expected)


def test_a_sequential_model_pools_once(monkeypatch):
    functional, calls = needs("torch").nn.functional, []
    pool = functional.max_pool1d
    monkeypatch.setattr(
        functional, "max_pool1d", lambda *a, **k: calls.append(1) or pool(*a, **k)
    )
    model = keras.Sequential(
        [keras.Input((2, 1)), kp.MaxPooling1D(), kp.MaxUnpooling1D()]
    )
    x = tensor(single([1, 2]))
    assert_same(model(x), single([0, 2]))
    assert_same(model(x.neg_()), single([-1, 0]))
    assert len(calls) == 2


def test_indices_are_checked_once_they_have_been_changed():
    x = single([1, 2, 3, 4, 5])
    values, indices = kp.ops.max_pool(x, 2, 2, "same", return_indices=True)
    indices += 1
    with pytest.raises(ValueError, match="from 0 to 1"):
        kp.ops.max_unpool(values, indices, 2, 2, "same", like=x)


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize("channels", [1, 16])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_minus_infinity_sends_its_gradient_to_first_cells(rank, channels, layout):
    keras.config.set_image_data_format(layout)
    shape = 2, *[4] * rank, channels
    expected = np.zeros(shape, "float32")
    expected[(slice(None), *[slice(None, None, 2)] * rank)] = 1
    x = tensor(to_layout(np.full(shape, -np.inf, "float32"), layout))
    for stored in (x, x.contiguous()):
        assert_same(gradient(kp.ops.max_pool, stored), to_layout(expected, layout))
    assert kp.ops.max_pool(stored).is_contiguous()
