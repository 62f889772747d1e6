import re

import pytest

from keras_pooling.__main__ import main
from tests.helpers import python


def test_the_tour(tmp_path):
    text = python("-m", "keras_pooling", cwd=tmp_path)
    assert re.search(r"5 +7 +1 +1 +3 +3.25", text)
    assert "(None, 7, 7, 512)" in text
    assert "(None, 6, 6, 64)" in text
    assert "224 → 112 → 56 → 28 → 14 → 7" in text
    assert "27 → 13 → 6 → 13 → 27" in text
    score, guess = map(
        float, re.findall(r"(?:accuracy|background): (\S+)\n", text)[-2:]
    )
    assert score > guess + 0.15


def test_one_summary(capsys):
    main(["summary", "cifar10_cnn", "--size", "40", "48", "--downsample", "MIN"])
    text = capsys.readouterr().out
    assert "MinPooling2D" in text
    assert "(None, 19, 23, 32)" in text
    assert "40×48 → 38×46 → 19×23" in text


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("--help", 0, "summary"),
        ("summary vgg16 --size 8", 2, "at least 32"),
        ("summary vgg16 --upsample nearest", 2, "is for segnet"),
        ("summary segnet --downsample blur", 2, "needs indices"),
    ],
)
def test_help_and_mistakes(arguments, code, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    assert stop.value.code == code
    assert message in "".join(capsys.readouterr())
