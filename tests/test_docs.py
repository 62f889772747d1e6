"""The examples in the README, the docs and the docstrings run as they are written."""

import doctest
import importlib
import re
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_pooling as kp
from tests.helpers import ROOT, needs, noise, only

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = only("tensorflow")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for module in re.findall(r"(?:import|from) (torch|ai_edge_litert)", text):
        needs(module)
    for kind, code in re.findall(r"```(python|pycon)\n(.*?)```", text, re.DOTALL):
        if kind == "python":
            exec(code, names)
        else:
            example = doctest.DocTestParser().get_doctest(code, names, page.name, "", 0)
            assert not doctest.DocTestRunner().run(example, clear_globs=False).failed
            names = example.globs


def addons_unpooling(shape):
    """Adds values up at flat positions, in an output of `shape(pooled shape)`."""

    def unpool(values, flat):
        batch, *rest = shape(values.shape)
        places = flat + np.arange(batch).reshape(-1, 1, 1, 1) * np.prod(rest)
        y = tf.scatter_nd(places[..., None], values, [batch * np.prod(rest)])
        return tf.reshape(y, (batch, *rest))

    return unpool


ADDONS = SimpleNamespace(
    MaxUnpooling2D=lambda _, stride, __: addons_unpooling(
        lambda shape: np.multiply(shape, (1, stride, stride, 1))
    ),
    MaxUnpooling2DV2=lambda size: addons_unpooling(lambda _: size),
)


def test_each_row_of_the_porting_table():
    torch, x = needs("torch"), noise(2, 6, 9, 9)
    text = (ROOT / "docs" / "porting.md").read_text(encoding="utf-8")
    table = text.split("## What differs")[0]
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \|$", table, re.MULTILINE)
    assert len(rows) == table.count("\n| `") > 20
    names = {"kp": kp, "tf": tf, "tfa": SimpleNamespace(layers=ADDONS), "x": x}
    for theirs, ours in rows:
        if theirs.startswith("tf"):
            expected = eval(theirs, names)
        else:
            first = torch.tensor(x).movedim(-1, 1)
            given = {"nn": torch.nn, "F": torch.nn.functional, "x": first}
            expected = eval(theirs, given).movedim(1, -1)
        np.testing.assert_allclose(
            eval(ours, names), expected, 1e-4, 1e-5, err_msg=ours
        )


@pytest.mark.parametrize(
    "name",
    [
        "pooling",
        "averaging",
        "global_pooling",
        "unpooling",
        "upsampling",
        "filters",
        "resizing",
        "shuffling",
    ],
)
def test_docstrings(name):
    module = importlib.import_module(f"keras_pooling.layers.{name}")
    result = doctest.testmod(module, extraglobs={"np": np, "keras": keras, "kp": kp})
    assert result.attempted
    assert not result.failed
