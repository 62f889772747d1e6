"""Exported files, run by the runtimes that users ship."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_pooling as kp
from tests import zoo
from tests.helpers import BACKEND, array, needs, noise


def saved_model(model, folder):
    model.export(folder / "model", verbose=False)
    loaded = tf.saved_model.load(folder / "model")
    return lambda inputs: [y.numpy() for y in tf.nest.flatten(loaded.serve(inputs))]


def onnx(model, folder):
    runtime = needs("onnxruntime")
    if BACKEND == "tensorflow":
        needs("tf2onnx")
    model.export(str(folder / "model.onnx"), format="onnx", verbose=False)
    session = runtime.InferenceSession(folder / "model.onnx")
    names, used = [x.name for x in model.inputs], [x.name for x in session.get_inputs()]
    return lambda inputs: session.run(None, {n: inputs[names.index(n)] for n in used})


def litert(model, folder):
    module = needs("ai_edge_litert.interpreter")
    model.export(folder / "model.tflite", format="litert", verbose=False)
    assert b"Flex" not in (folder / "model.tflite").read_bytes()
    runner = module.Interpreter(str(folder / "model.tflite")).get_signature_runner()
    names = [x.name for x in model.inputs]

    def run(inputs):
        outputs = runner(**dict(zip(names, inputs, strict=True)))
        return [outputs[f"output_{i}"] for i in range(len(outputs))]

    return run


FORMATS = {
    "tensorflow": [saved_model, onnx, litert],
    "jax": [saved_model],
    "torch": [onnx],
}[BACKEND]
ORDER = "torch" if BACKEND == "torch" else "tensorflow"
formats = pytest.mark.parametrize("export", FORMATS)


def check(exported, model, inputs, tolerance=1e-5):
    expected = array(model(inputs))
    for i, (y, wanted) in enumerate(zip(exported(inputs), expected, strict=True)):
        assert (y.shape, y.dtype) == (wanted.shape, wanted.dtype), i
        np.testing.assert_allclose(
            y * 1.0, wanted * 1.0, tolerance, tolerance, err_msg=str(i)
        )


@formats
@pytest.mark.parametrize("fixed", [True, False])
def test_every_layer(export, fixed, tmp_path):
    if BACKEND == "torch" and not fixed:
        pytest.skip("PyTorch's exporter records unrelated free sizes as equal")
    model = zoo.every_layer(fixed)
    model(zoo.inputs(1))
    exported = export(model, tmp_path)
    check(exported, model, zoo.inputs(1))
    check(exported, model, zoo.inputs(3, more=0 if fixed else 3))


@formats
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_bytes_infinities_and_nan(export, dtype, tmp_path):
    x = np.abs(noise(2, 7, 6, 3) * 90).astype(dtype)
    if dtype == "float32" and export is saved_model:  # Other runtimes have own rules.
        x[0, :3], x[1, 2, 2], x[1, 4, 4] = -np.inf, np.nan, np.inf
    inputs = keras.Input(x.shape[1:], dtype=dtype)
    values, indices = kp.MaxPooling2D(return_indices=True)(inputs)
    outputs = [values, indices, kp.MaxUnpooling2D()(values), kp.BedOfNails()(values)]
    model = keras.Model([inputs], outputs)
    model([x])
    check(export(model, tmp_path), model, [x])


@formats
def test_a_size_that_float32_rounds_down(export, tmp_path):
    inputs, x = keras.Input((56, 23, 1)), noise(2, 56, 23, 1)
    y = kp.Resize((95, 7))(inputs)
    model = keras.Model([inputs], [y, kp.MatchSize()([inputs, y]), kp.BlurPool()(y)])
    model([x])
    check(export(model, tmp_path), model, [x], 1e-4)
    if export is onnx and BACKEND == "tensorflow":
        graph = needs("onnx").load(tmp_path / "model.onnx").graph
        (node,) = [node for node in graph.node if node.op_type == "Resize"]
        assert len(node.input) == 4  # It has sizes, not scales.
    elif export is litert:
        names = operators(export, model, tmp_path)
        assert "RESIZE_BILINEAR" in names
        assert "CAST" not in names


def operators(export, model, folder):
    """The names of the operators in an exported file, apart from layout changes."""
    export(model, folder)
    if export is onnx:
        names = [
            n.op_type for n in needs("onnx").load(folder / "model.onnx").graph.node
        ]
    else:
        module = needs("ai_edge_litert.interpreter")
        details = module.Interpreter(str(folder / "model.tflite"))._get_ops_details()
        names = [detail["op_name"] for detail in details]
    return [name for name in names if name not in ("Transpose", "Constant")]


@pytest.mark.parametrize("export", [f for f in FORMATS if f is not saved_model])
@pytest.mark.parametrize("batch", [None, 2])
def test_files_hold_the_runtimes_own_operators(export, batch, tmp_path):
    stack = [kp.MaxPooling2D(), kp.MinPooling2D(3, 2), kp.FilteredUpsample()]
    stack += [kp.AveragePooling2D(), kp.Resize((4, 5), align="corners")]
    stack += [kp.PixelShuffle(order=ORDER)]
    if BACKEND == "tensorflow":  # PyTorch's exporter writes its own as reshapes.
        stack += [kp.PixelUnshuffle(order=ORDER)]
    model = keras.Sequential([keras.Input((16, 16, 8), batch), *stack])
    model(noise(2, 16, 16, 8))
    expected = {
        onnx: "MaxPool Neg MaxPool Neg Resize AveragePool Resize DepthToSpace "
        + "SpaceToDepth" * (BACKEND == "tensorflow"),
        litert: "MAX_POOL_2D NEG MAX_POOL_2D NEG RESIZE_BILINEAR AVERAGE_POOL_2D "
        "RESIZE_BILINEAR DEPTH_TO_SPACE SPACE_TO_DEPTH",
    }[export].split()
    names = operators(export, model, tmp_path)
    # The rest works out sizes, or crops to them.
    sizes = {"Shape", "Slice", "Concat", "Gather", "Unsqueeze", "Cast", "Add", "Div"}
    sizes |= {"Mul", "Sub"} if BACKEND == "torch" else set()
    assert [name for name in names if name not in sizes] == expected
