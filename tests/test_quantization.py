"""Quantized LiteRT files, which are run."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_pooling as kp
from tests.helpers import needs, only, single

pytestmark = only("tensorflow")


def quantized(model, samples, folder, integers_only=True):
    """The model as a function of one array, through an int8 file."""
    module, path = needs("ai_edge_litert.interpreter"), folder / "model.tflite"
    sets = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    model.export(
        path,
        format="litert",
        verbose=False,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([x[None]] for x in samples),
        **({"target_spec": {"supported_ops": sets}} if integers_only else {}),
    )
    runner = module.Interpreter(str(path)).get_signature_runner()
    (name,) = runner.get_input_details()

    def run(x):
        outputs = runner(**{name: x})
        return [outputs[f"output_{i}"] for i in range(len(outputs))]

    return run


@pytest.mark.parametrize("pool", [kp.MaxPooling2D, layers.MaxPooling2D])
def test_the_default_optimization(pool, tmp_path):
    x, inputs = single([[1, 2], [4, 3]]), keras.Input((2, 2, 1))
    y = pool(2)(inputs)
    model = keras.Model(inputs, [y, kp.MaxUnpooling2D()(y)])
    values, back = quantized(model, x, tmp_path, integers_only=False)(x)
    np.testing.assert_allclose(values, single([[4]]), atol=0.02)
    np.testing.assert_allclose(back, single([[0, 0], [4, 0]]), atol=0.02)
