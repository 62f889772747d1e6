"""Saved models open in a new process, on another backend, and in later releases."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_pooling as kp
from tests.helpers import BACKEND, ROOT, array, assert_close, needs, noise, python

LOAD_AND_RUN = """
import sys, keras, numpy as np, keras_pooling
from tests.test_saving import outcome
model = keras.saving.load_model(sys.argv[1])
np.savez(sys.argv[2], *outcome(model))
"""


@keras.saving.register_keras_serializable("tests")
class Doubled(layers.MaxPooling1D):
    """In format 1, an unpooling could pair with such a subclass."""

    def call(self, inputs):
        return 2 * super().call(inputs)


FILES = sorted(f.name for f in (ROOT / "tests" / "data").glob("format_*.[kh]*"))


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("name", FILES)
@pytest.mark.usefixtures("without_tf32")
def test_the_files_of_released_versions_still_open(name, tmp_path):
    """Never write these files again. A new format adds files beside them."""
    file = ROOT / "tests" / "data" / name
    model, expected = keras.saving.load_model(file), np.load(file.with_suffix(".npz"))
    model.save(tmp_path / name)
    inputs = [expected[f"input_{i}"] for i in range(len(model.inputs))]
    for copy in (model, keras.saving.load_model(tmp_path / name)):
        outputs = copy(inputs[0] if isinstance(copy, keras.Sequential) else inputs)
        for i, y in enumerate(keras.tree.flatten(outputs)):
            assert_close(y, expected[f"output_{i}"])


def test_each_format_has_files():
    assert {name.split(".")[0][:8] for name in FILES} == {"format_1", "format_2"}


def outcome(model):
    """The outputs, and the weights after a step, which show the gradients."""
    x = noise(2, 9, 10, 3)
    outputs = array(model(x))
    model.compile(keras.optimizers.SGD(0.1), ["mse"] * len(outputs), jit_compile=False)
    model.train_on_batch(x, [np.ones(y.shape, "float32") for y in outputs])
    return [*outputs, *model.get_weights()]


@pytest.mark.usefixtures("without_tf32")
def test_a_new_process_on_the_next_backend_does_the_same(tmp_path):
    other = {"tensorflow": "jax", "jax": "torch", "torch": "tensorflow"}[BACKEND]
    needs(other)
    x = keras.Input((9, 10, 3))
    conv = layers.Conv2D(3, 1)
    parts = [
        keras.Sequential([conv, kp.MaxPooling2D(3, 2), kp.MaxUnpooling2D()]),
        kp.models.segnet((9, 10, 3), 2, (2, 3), "min"),
        kp.models.unet((9, 10, 3), 2, (2, 3), "strided_conv"),
        kp.models.fcn((9, 10, 3), 2, (2, 3), "average", "bicubic"),
    ]
    for i, part in enumerate(parts):
        part.name = f"part_{i}"
    model = keras.Model(x, [part(x) for part in parts])
    model.save(tmp_path / "a.keras")
    python(
        "-c",
        LOAD_AND_RUN,
        tmp_path / "a.keras",
        tmp_path / "a.npz",
        KERAS_BACKEND=other,
    )
    for theirs, ours in zip(
        np.load(tmp_path / "a.npz").values(), outcome(model), strict=True
    ):
        assert_close(ours, theirs, 1e-4)


@pytest.mark.usefixtures("without_tf32")
def test_importing_the_package_is_all_that_loading_needs(tmp_path):
    stack = [layers.Conv2D(2, 1), kp.MaxPooling2D(3, 2), kp.MaxUnpooling2D()]
    model, x = keras.Sequential([keras.Input((8, 8, 1)), *stack]), noise(2, 8, 8, 1)
    model.compile("sgd", "mse")
    model.train_on_batch(x, np.ones((2, 8, 8, 2)))
    model.save(tmp_path / "a.keras")
    np.save(tmp_path / "x.npy", x)
    script = (
        "import keras, numpy as np, keras_pooling;"
        "np.save('y.npy', keras.saving.load_model('a.keras').predict(np.load('x.npy')))"
    )
    python("-c", script, cwd=tmp_path)
    assert_close(np.load(tmp_path / "y.npy"), array(model(x)))
