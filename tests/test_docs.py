"""The examples in the README, the docs and the docstrings run as they are written."""

import doctest
import importlib
import re

import keras
import numpy as np
import pytest

import keras_pooling as kp
from tests.helpers import ROOT, needs, only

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
