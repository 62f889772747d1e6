"""TensorFlow's own tools, and the versions that a graph holds for each device."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import keras_pooling as kp
from keras_pooling import plan
from keras_pooling.jobs import Resizing, Stretch
from keras_pooling.routes import Target
from tests import reference, zoo
from tests.helpers import (
    BACKEND,
    array,
    assert_close,
    assert_same,
    gradient,
    noise,
    only,
    plain,
    run,
    single,
    small_numbers,
    tensor,
    with_gradient,
)
from tests.strategies import to_layout

pytestmark = only("tensorflow")
if BACKEND == "tensorflow":
    from keras_pooling.backend import tensorflow_graphs as graphs

functions = pytest.mark.parametrize(
    "function", zoo.FUNCTIONS.values(), ids=zoo.FUNCTIONS
)
ODD = single([[1, np.nan, -np.inf, -np.inf], [2, 3, -np.inf, -np.inf]])
ODD_POOLED = single([[np.nan, -np.inf]])
NO_DATA = "IdentityN", "Range", "Fill"  # These read no cell of a tensor.


@functions
@pytest.mark.parametrize("mode", ["eager", "graph", "xla", "around a graph"])
def test_forward_mode(function, mode):
    if mode == "around a graph":
        free = tf.TensorSpec((None, None, None, 2))
        function, mode = tf.function(function, [free]), "eager"

    def tangent(x, direction):
        with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
            y = function(x)
        return accumulator.jvp(y)

    x, direction = zoo.distinct()
    assert_close(
        run(mode, tangent, x, direction), array(zoo.slope(function, x, direction)), 1e-2
    )


def test_a_hessian():
    x = tensor(single([[1, 2], [4, 3]]))
    with tf.GradientTape() as tape:
        tape.watch(x)
        slope = gradient(lambda x: kp.ops.nn_upsample(zoo.round_trip(x)) ** 2, x)
    assert_same(
        tf.reshape(tape.jacobian(slope, x), (4, 4)),
        np.diag([0, 0, 8, 0]).astype("float32"),
    )


@functions
def test_vectorized_map(function):
    def slope(x):
        return gradient(lambda x: function(x) ** 2, x)

    x = tensor(noise(3, 2, 7, 8, 2))
    expected = [array(slope(part)) for part in x]
    assert_close(tf.vectorized_map(slope, x), expected, 1e-4)
    assert_close(
        gradient(lambda x: tf.vectorized_map(function, x) ** 2, x), expected, 1e-4
    )


def test_check_numerics_passes_finite_input_and_leaves_no_trace():
    def predictions(x):
        stack = [kp.MaxPooling2D(), kp.MaxUnpooling2D(), kp.MinPooling2D(3, 1, "same")]
        model = keras.Sequential(
            [keras.Input(x.shape[1:]), *stack, kp.FilteredUpsample()]
        )
        return model.predict(x, verbose=0), run(
            "unknown", lambda x: gradient(model, x), x
        )

    x = noise(*ODD.shape)
    tf.debugging.enable_check_numerics()
    try:
        checked = predictions(x)
    finally:
        tf.debugging.disable_check_numerics()
    for y, wanted in zip(checked, predictions(x), strict=True):
        assert_close(y, wanted)
    assert np.isnan(predictions(ODD)[0]).any()


def test_predict_and_fit_keep_the_rules_at_free_sizes():
    gain = keras.layers.Dense(16, use_bias=False, kernel_initializer="ones")
    stack = [keras.Input((None, None, 1)), gain, kp.MaxPooling2D(3, 2, "same")]
    model = keras.Sequential([*stack, kp.Decimate(2, "linear")])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    for side in (4, 5, 6):
        x = np.full((1, side, side, 1), -np.inf, "float32")
        y = model.predict_on_batch(x)
        assert (y == -np.inf).all()
    for side in (4, 5, 6):
        x = noise(1, side, side, 1)
        x[0, 1, 1] = np.nan
        model.set_weights([np.ones((1, 16))])
        assert np.isnan(model.train_on_batch(x, array(model(x * 0 + 1)) > 0))


def test_fit_resizes_on_both_sides_of_the_kernels_limit():
    inputs = keras.Input((None, None, 1))
    gain = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = keras.Model(
        inputs,
        kp.Resize(align="corners")(kp.AveragePooling2D()(gain(inputs)), like=inputs),
    )
    model.compile(keras.optimizers.SGD(0.25), "mse")
    for width in (6, 8, 10, 4 * plan.MAX_ROUNDED):
        x = np.ones((1, 4, width, 1), "float32")
        model.set_weights([np.ones((1, 1))])
        model.train_on_batch(x, 0 * x)
        assert_close(model.predict_on_batch(x), x / 2)


def test_a_data_pipeline_keeps_the_rules():
    (y,) = tf.data.Dataset.from_tensors(ODD).map(kp.MaxPooling2D())
    assert_same(y, ODD_POOLED)
    assert_same(tf.vectorized_map(kp.ops.max_pool, ODD[None])[0], ODD_POOLED)


@pytest.mark.parametrize(
    "option", [{"implementation_selector": False}, {"disable_meta_optimizer": True}]
)
def test_the_rules_hold_without_grappler(option):
    tf.config.optimizer.set_experimental_options(option)
    try:
        assert_same(run("graph", kp.ops.max_pool, ODD), ODD_POOLED)
    finally:
        tf.config.optimizer.set_experimental_options(
            {k: not v for k, v in option.items()}
        )


def test_a_saved_model_keeps_the_rules_and_the_gradients(tmp_path):
    stack = [kp.MaxPooling2D(), kp.MaxUnpooling2D(), kp.BlurPool(1, 1)]
    model = keras.Sequential([keras.Input((None, None, 1)), *stack])
    model.export(tmp_path, verbose=False)
    loaded = [tf.saved_model.load(tmp_path) for _ in range(2)]
    assert_same(
        run("graph", lambda x: loaded[1].serve(loaded[0].serve(x)), ODD),
        array(model(model(ODD))),
    )
    x = tensor(single([[1, 1, 5], [1, 0, 5]]))
    assert plain(gradient(loaded[0].serve, x)) == [[1, 0, 0], [0, 0, 0]]


def test_nested_graphs_do_not_share_indices():
    @tf.function
    def inner(x):
        return kp.ops.max_pool(x, return_indices=True)[1]

    @tf.function
    def outer(x):
        return kp.ops.max_pool(x, return_indices=True)[1], inner(-x)

    assert [plain(y) for y in outer(tensor(single([1, 2])))] == [[1], [0]]


def test_eager_calls_compile_late_and_few_shapes(monkeypatch):
    monkeypatch.setattr(graphs, "_compiled", {})
    for source in [tf.Variable(ODD), ODD] * 40:
        assert_same(kp.ops.max_pool(source), ODD_POOLED)
        back = gradient(zoo.round_trip, tensor(ODD))
        assert plain(back) == [[0, 1, 1, 0], [0, 0, 0, 0]]
    assert len(graphs._compiled) == 5  # Four passes, and `place` for the gradient.
    monkeypatch.setattr(plan, "MAX_COMPILED", 5)
    for _ in range(80):
        assert plain(kp.ops.max_pool(single([1, 2, 3]))) == [2]
    assert len(graphs._compiled) == 5


@pytest.mark.parametrize(
    ("onednn", "order", "layout", "channels", "compiles"),
    [
        (True, "torch", "channels_last", 4, False),
        (False, "torch", "channels_last", 4, True),
        (False, "tensorflow", "channels_last", 3, True),
        (False, "tensorflow", "channels_last", 4, False),
        (False, "tensorflow", "channels_first", 4, True),
    ],
)
def test_shuffles_compile_where_a_plain_transposition_is_slow(
    onednn, order, layout, channels, compiles, monkeypatch
):
    monkeypatch.setattr(graphs, "_compiled", {})
    monkeypatch.setattr(graphs, "CPU", graphs.CPU._replace(onednn=onednn))
    coarse = noise(2, 300, 301, 4 * channels)
    fine = reference.shuffle(coarse, (2, 2), order)
    x, g = (tensor(to_layout(a, layout)) for a in (coarse, fine))
    both = with_gradient(
        lambda x: kp.ops.pixel_shuffle(x, order=order, data_format=layout)
    )
    traced = tf.function(both).get_concrete_function(x, g)
    for y, back in [traced(x, g), *[both(x, g) for _ in range(15)]]:
        assert_same(y, array(g))
        assert_same(back, array(x))
    library = traced.graph.as_graph_def().library.function
    assert sum(f.attr["_XlaMustCompile"].b for f in library) == 2 * compiles
    assert len(graphs._compiled) == 2 * compiles


def operations_on_a_gpu(graph):
    """The operations that Grappler leaves for a GPU, in any function called."""
    library = {f.signature.name: f for f in graph.as_graph_def().library.function}
    for operation in graph.get_operations():
        if "PartitionedCall" not in operation.type:
            yield operation
            continue
        name = operation.get_attr("f").name
        job = library[name].attr["api_implements"].s
        for other, function in library.items():
            marks = (
                function.attr["api_implements"].s,
                function.attr["api_preferred_device"].s,
            )
            name = other if job and marks == (job, b"GPU") else name
        assert not library[name].attr["_XlaMustCompile"].b
        yield from operations_on_a_gpu(graph._get_function(name).graph)


def has_gpu_kernel(operation):
    for kernel in kernels.get_registered_kernels_for_op(operation.type).kernel:
        fits = all(
            operation.get_attr(rule.name).as_datatype_enum
            in rule.allowed_values.list.type
            for rule in kernel.constraint
        )
        source = operation.op_def.input_arg[operation.type == "AvgPoolGrad"]
        data = {source.name, operation.op_def.output_arg[0].name}
        if (
            kernel.device_type in ("GPU", "DEFAULT")
            and fits
            and not data & set(kernel.host_memory_arg)
        ):
            return True
    return False


@pytest.mark.parametrize(
    ("dtype", "size", "training"),
    [
        ("float32", (7, 8), False),
        ("float32", (None, None), True),
        ("float16", (7, 8), True),
        ("uint8", (None, None), False),
    ],
)
def test_a_gpu_gets_plain_operations_that_it_has_kernels_for(
    dtype, size, training, monkeypatch
):
    monkeypatch.setattr(graphs, "_accelerators", lambda: {"GPU"})
    if not tf.test.is_built_with_cuda():
        pytest.skip("this build of TensorFlow lists no GPU kernels")

    def everything(x):
        moved = [zoo.round_trip(x, *window) for window in ((2,), (3, 2), (6, 1))]
        moved += [kp.ops.nn_upsample(x), kp.ops.bed_of_nails(x)]
        return [*moved, zoo.chain(x), zoo.family(x)] if x.dtype.is_floating else moved

    def step(x):
        if not training:
            return everything(x)
        return gradient(lambda x: sum(map(tf.reduce_sum, everything(x))), x)

    graph = (
        tf.function(step)
        .get_concrete_function(tf.TensorSpec((13, *size, 11), dtype))
        .graph
    )
    checked = set()
    for operation in operations_on_a_gpu(graph):
        assert "_XlaCompile" not in operation.node_def.attr
        shapes = [x.shape for x in operation.outputs if x.shape.rank]
        # Tables of positions have neither the batch nor the channels.
        full = any(shape[0] == 13 or shape[-1] == 11 for shape in shapes)
        if full and operation.inputs and operation.type not in NO_DATA:
            assert has_gpu_kernel(operation), operation.node_def
            checked.add(operation.type)
    assert {"GatherV2", "Equal", "Maximum"} <= checked
    assert "MaxPool" not in checked


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("channels", [1, 12, None])
def test_sparse_products_take_rows_of_any_length(dtype, channels):
    spec = tf.TensorSpec((None, None, None, channels), dtype)

    @tf.function(input_signature=[spec, spec])
    def resize(x, g):
        return with_gradient(lambda x: kp.ops.resize(x, kernel="cubic", like=g))(x, g)

    graph = resize.get_concrete_function().graph.as_graph_def()
    assert b"SparseMatrixMatMul" in graph.SerializeToString()
    rng = np.random.default_rng(0)
    for batch, width in itertools.product((0, 1, 3), (4, 290)):
        axes = (270, 7), (width, width + 9)
        matrices = [reference.resize_matrix(n, m, "cubic") for n, m in axes]
        x, g = (
            small_numbers(rng, (batch, *size, channels or 2)).astype(dtype)
            for size in zip(*axes, strict=True)
        )
        y, back = resize(x, g)
        tolerance = 1e-2 if dtype == "float16" else 1e-5
        assert y.dtype == back.dtype == dtype
        assert_close(y, reference.apply(matrices, x), tolerance)
        assert_close(back, reference.apply([m.T for m in matrices], g), tolerance)


def test_a_model_resizes_large_images_at_free_sizes(tmp_path):
    model = keras.Sequential([keras.Input((None, None, 1)), kp.Resize((7, 2))])
    x = np.zeros((2, 301, 2, 1), "float32")
    x[:, 22] = np.inf  # The first output lies on cell 21, and weighs the next by zero.
    x[:, 21] = 5
    model.export(tmp_path, verbose=False)
    for y in (model.predict_on_batch(x), tf.saved_model.load(tmp_path).serve(x)):
        assert_same(y[:, :2, 0, 0], np.float32([[5, 0]] * 2))


@pytest.mark.parametrize("kernel", ["nearest", "linear"])
def test_the_gradient_of_a_long_resizing_is_not_copied_for_every_piece(kernel):
    """Outside XLA, a scatter in a loop does not work in place."""
    resize = with_gradient(lambda x: kp.ops.resize(x, 10**8 + 1, kernel))
    specs = [tf.TensorSpec((1, n, 1)) for n in (7 * 10**7, 10**8 + 1)]
    graph = tf.function(resize).get_concrete_function(*specs).graph.as_graph_def()
    assert any(
        function.attr["_XlaMustCompile"].b
        and any("While" in node.op for node in function.node_def)
        for function in graph.library.function
    )
    axes = (Stretch(1, 7 * 10**7, 10**8 + 1),)
    job = Resizing(axes, 1, "float32", kernel, "centers", False, "normalize", -0.5)
    (scatter,) = plan.resize(job._replace(transposed=True), Target())
    assert 1 < scatter.style.pieces <= 64


@pytest.mark.parametrize("mode", ["graph", "unknown"])
def test_a_long_resizing_and_its_gradient(mode):
    rng, n, m = np.random.default_rng(0), 3_000_001, 4_400_003
    x, g = (small_numbers(rng, (1, size, 1)) for size in (n, m))
    where = np.clip((np.arange(m) + 0.5) * n / m - 0.5, 0, n - 1)
    cells, part = np.floor(where).astype(int), where % 1
    back = np.bincount(cells, g.ravel() * (1 - part), n + 1)
    back += np.bincount(cells + 1, g.ravel() * part, n + 1)
    found = run(mode, with_gradient(lambda x: kp.ops.resize(x, m)), x, g)
    assert_close(found[0][0, :, 0], np.interp(where, np.arange(n), x.ravel()))
    assert_close(found[1][0, :, 0], back[:n])
