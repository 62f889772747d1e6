import re

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from tests.helpers import ROOT, only

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
pytestmark = only("tensorflow")


def execute(number, folder, setup="", **parameters):
    """Runs a notebook with other parameters, and returns what it printed."""
    notebook = nbformat.read(NOTEBOOKS[number - 1], 4)
    (cell,) = [c for c in notebook.cells if "parameters" in c.metadata.get("tags", [])]
    cell.source += "".join(
        f"\n{name} = {value!r}" for name, value in parameters.items()
    )
    cell.source += f"\nimport sys; sys.path.insert(0, {str(ROOT)!r})\n{setup}"
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    return "".join(output.get("text", "") for output in outputs)


def test_pictures(tmp_path):
    text = execute(1, tmp_path, PHOTO_SIDE=16, README_PICTURE="methods.png")
    assert "224 → 112 → 56 → 28 → 14 → 7" in text
    assert "30 → 15 → 13 → 6 → 4" in text
    assert (tmp_path / "methods.png").exists()


def test_cifar10(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (8, 18, 18, 3), "uint8")
    y = np.arange(8) % 3
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y[:, None], x_test=x, y_test=y)
    text = execute(2, tmp_path, DATA="a.npz", EPOCHS=1, SEEDS=[0])
    assert "8 training and 8 test images, 3 classes" in text
    assert re.search(r"blur +\d\.\d+", text)


def test_a_failed_download_says_how_to_name_a_file(tmp_path):
    offline = "import keras; keras.datasets.cifar10.load_data = lambda: 1 / 0"
    with pytest.raises(CellExecutionError, match="RuntimeError.*Set DATA"):
        execute(2, tmp_path, offline, DATA=None)


def test_segmentation(tmp_path):
    small = {"SCENES": 8, "SIDE": 9, "EPOCHS": 1, "SEEDS": [0]}
    text = execute(3, tmp_path, METHODS=["max_unpool"], IGNORE=3, **small)
    assert re.search(r"max_unpool +0\.\d+", text)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_outputs_are_committed_without_local_paths(path):
    cells = [c for c in nbformat.read(path, 4).cells if c.cell_type == "code"]
    assert all(cell.execution_count for cell in cells)
    texts = [output.get("text", "") for cell in cells for output in cell.outputs]
    assert not re.search(r"/\w+/\w+/", "".join(texts))
