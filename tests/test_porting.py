"""Against TensorFlow's, PyTorch's and ONNX's own pooling and indices."""

import functools
import itertools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_pooling as kp
from tests.helpers import (
    BACKEND,
    MODES,
    array,
    assert_close,
    assert_same,
    gradient,
    needs,
    noise,
    run,
    single,
    tensor,
)

FIRST = {"data_format": "channels_first"}


def check_flat(indices, flat, shape, *geometry, mode="eager", **settings):
    shape = (None, *shape[1:])

    def both(indices, flat):
        return (
            kp.ops.to_flat_indices(indices, shape, *geometry, **settings),
            kp.ops.from_flat_indices(flat, shape, *geometry, **settings),
        )

    ours, back = run(mode, both, array(indices), np.asarray(flat, "int32"))
    np.testing.assert_array_equal(ours, flat)
    assert_same(back, array(indices))


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(
    "window", [((2, 2), (2, 2)), ((3, 2), (2, 1)), ((2, 4), (3, 3))]
)
def test_against_tensorflow(window, padding):
    x = noise(2, 9, 8, 3).round()  # With ties.
    values, indices = kp.ops.max_pool(x, *window, padding, return_indices=True)
    g = noise(*values.shape, seed=1)
    back = gradient(
        lambda x: kp.ops.max_pool(x, *window, padding), tensor(x), tensor(g)
    )
    for convention in ("tensorflow", "tensorflow_batch"):
        source = tf.constant(x)
        with tf.GradientTape() as tape:
            tape.watch(source)
            theirs, flat = tf.nn.max_pool_with_argmax(
                source,
                *window,
                padding.upper(),
                include_batch_in_index="_" in convention,
            )
        assert_same(values, theirs.numpy())
        assert_close(back, tape.gradient(theirs, source, tf.constant(g)).numpy())
        check_flat(indices, flat, x.shape, *window, padding, convention=convention)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_against_pytorch(rank):
    torch = needs("torch")
    pool = getattr(torch.nn.functional, f"max_pool{rank}d")
    x = noise(2, 3, *(9, 8, 7)[:rank]).round()
    for size, pad, dilation, ceil in itertools.product((2, 3), (0, 1), (1, 2), (0, 1)):
        theirs, flat = pool(torch.tensor(x), size, 2, pad, dilation, bool(ceil), True)
        settings = {"dilation_rate": dilation, **FIRST}
        values, indices = kp.ops.max_pool(
            x, size, 2, pad, ceil_mode=ceil, return_indices=True, **settings
        )
        assert_same(values, theirs.numpy())
        check_flat(indices, flat, x.shape, size, 2, pad, convention="torch", **settings)
        unpool = getattr(torch.nn.functional, f"max_unpool{rank}d")
        # PyTorch's unpooling has no dilation, and needs the window only for sizes.
        y = unpool(theirs, flat, (size - 1) * dilation + 1, 2, pad, x.shape[2:])
        ours = kp.ops.max_unpool(
            values, indices, size, 2, pad, ceil_mode=ceil, like=x, **settings
        )
        assert_same(ours, y.numpy())


def onnx_runtime(op, inputs, outputs, **attributes):
    helper, runtime = needs("onnx").helper, needs("onnxruntime")
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    node = helper.make_node(op, feeds, outputs, **attributes)
    types = {k: helper.np_dtype_to_tensor_dtype(x.dtype) for k, x in feeds.items()}
    graph = helper.make_graph(
        [node],
        op,
        [helper.make_tensor_value_info(k, kind, None) for k, kind in types.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", 12)]
    )
    return runtime.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize("mode", MODES)
def test_against_onnx_runtime(mode):
    x, window = noise(2, 3, 7, 5), {"kernel_shape": [3, 3], "strides": [2, 1]}
    _, flat = onnx_runtime("MaxPool", [x], "yi", **window)
    _, indices = kp.ops.max_pool(x, 3, (2, 1), return_indices=True, **FIRST)
    check_flat(indices, flat, x.shape, 3, (2, 1), mode=mode, convention="onnx", **FIRST)
    values = noise(*flat.shape, seed=1)  # They differ where windows collide.
    (y,) = onnx_runtime("MaxUnpool", [values, flat], "y", **window)
    assert_same(kp.ops.max_unpool(values, indices, 3, (2, 1), **FIRST), y)


@functools.cache
def onnx_cases():
    with warnings.catch_warnings(action="ignore"):
        return needs("onnx.backend.test.case.node").collect_testcases(None)


def test_the_cases_that_ship_with_onnx():
    onnx, checked = needs("onnx"), []
    for case in onnx_cases():
        node, *others = case.model.graph.node
        check = {"MaxPool": _pool_case, "MaxUnpool": _unpool_case}.get(node.op_type)
        if check and not others:
            given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            check(given, *case.data_sets[0])
            checked.append(case.name)
    assert len(checked) >= 23
    assert "test_maxunpool_export_with_output_shape" in checked


def onnx_geometry(given, size):
    kernel = given["kernel_shape"]
    rank = len(kernel)
    strides, pads = given.get("strides", [1] * rank), given.get("pads", [0] * 2 * rank)
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    if given.get("auto_pad") == b"SAME_UPPER":
        padding = "same"
    elif given.get("auto_pad") == b"SAME_LOWER":
        spans = np.subtract(kernel, 1) * given.get("dilations", 1)
        totals = spans - np.subtract(size, 1) % strides
        padding = [(total - total // 2, total // 2) for total in totals]
    return kernel, strides, padding


def _pool_case(given, inputs, outputs):
    (x,) = inputs
    geometry = onnx_geometry(given, x.shape[2:])
    settings = {"dilation_rate": given.get("dilations", 1), **FIRST}
    values, indices = kp.ops.max_pool(
        x,
        *geometry,
        return_indices=True,
        ceil_mode=given.get("ceil_mode", 0),
        **settings,
    )
    assert_same(values, outputs[0])
    for flat in outputs[1:]:
        if given.get("storage_order"):  # Column-major.
            flat = np.ravel_multi_index(
                np.unravel_index(flat, x.shape[2:], "F"), x.shape[2:]
            )
        check_flat(indices, flat, x.shape, *geometry, convention="onnx", **settings)


def _unpool_case(given, inputs, outputs):
    (values, flat, *_), (y,) = inputs, outputs
    geometry = onnx_geometry(given, y.shape[2:])
    indices = kp.ops.from_flat_indices(
        flat, y.shape, *geometry, convention="onnx", **FIRST
    )
    assert_same(kp.ops.max_unpool(values, indices, *geometry, like=y, **FIRST), y)


@pytest.mark.parametrize(
    ("flat", "shape", "message"),
    [
        ([0, 1], (1, 4, 1), "own window"),
        ([0, -1], (1, 4, 1), "own window"),
        ([0, 6], (1, 4, 1), "own window"),
        ([0, 2**32 + 3], (1, 4, 1), "own window|64-bit"),
        ([0, 2], (1, 8, 1), "shape"),
        ([0, 2], (1, 4, 2), "shape"),
        ([0, 2], (4, 1), "whole input shape"),
        ([0, 2], (1, None, 1), "input_shape"),
    ],
)
def test_wrong_flat_indices(flat, shape, message):
    with pytest.raises(ValueError, match=message):
        kp.ops.from_flat_indices(single(flat, "int64"), shape, 2, convention="torch")


def test_past_two_billion_cells():
    shape, geometry = (2, 70002, 70002, 2), (2, 70000)
    indices = np.full((2, 2, 2, 2), 3, "uint8")
    settings = {"convention": "tensorflow_batch"}
    if BACKEND == "jax":
        with pytest.raises(ValueError, match="64-bit"):
            kp.ops.to_flat_indices(indices, shape, *geometry, **settings)
        return
    flat = kp.ops.to_flat_indices(indices, shape, *geometry, **settings)
    assert array(flat).max() == 2 * 70002 * 70002 * 2 - 1
    assert_same(kp.ops.from_flat_indices(flat, shape, *geometry, **settings), indices)


@pytest.mark.usefixtures("without_tf32")
def test_a_segnet_ported_from_pytorch():
    torch = needs("torch")
    torch.manual_seed(0)
    functional = torch.nn.functional
    convs = [
        torch.nn.Conv2d(a, b, 3, padding=1) for a, b in ((3, 4), (4, 6), (6, 4), (4, 2))
    ]
    pools = [(2, 2, 0), (2, 2, 1)]
    x = noise(2, 13, 11, 3)
    y, stack = torch.tensor(x).permute(0, 3, 1, 2), []
    for conv, pool in zip(convs, pools, strict=False):
        size = y.shape[2:]
        y, flat = functional.max_pool2d(conv(y).relu(), *pool, return_indices=True)
        stack.append((flat, *pool, size))
    for conv in convs[2:]:
        y = conv(functional.max_unpool2d(y, *stack.pop())).relu()

    ours = [
        layers.Conv2D(c.out_channels, 3, padding="same", activation="relu")
        for c in convs
    ]
    model = keras.Sequential(
        [
            keras.Input((None, None, 3)),
            ours[0],
            kp.MaxPooling2D(*pools[0]),
            ours[1],
            kp.MaxPooling2D(*pools[1]),
            kp.MaxUnpooling2D(),
            ours[2],
            kp.MaxUnpooling2D(),
            ours[3],
        ]
    )
    for layer, conv in zip(ours, convs, strict=True):
        kernel = conv.weight.detach().permute(2, 3, 1, 0)
        layer.set_weights([kernel.numpy(), conv.bias.detach().numpy()])
    assert_close(model(x), y.detach().permute(0, 2, 3, 1).numpy())
