"""What a type checker makes of a user's program."""

import re

from tests.helpers import ROOT, needs, only

RIGHT = """
import numpy as np
import keras_pooling as kp

x = np.zeros((1, 4, 4, 1))
kp.MaxPooling2D([3, 2], np.int64(2), "SAME", name="pool", dtype="mixed_float16")
kp.AveragePooling2D(np.array([3, 2]), padding=[(0, 1), 1])
kp.Decimate(2, np.hanning(9), "edge")
kp.Resize(None, "nearest", scale=(1.5, 2))
kp.models.unet((None, None, 3), 2, upsample="pixel_shuffle", depths=[1, 2, 2])
values, indices = kp.ops.min_pool(x, return_indices=True)
"""
WRONG = """\
kp.MaxPooling2D(pool_size="banana")
kp.MaxPooling2D(2.5)
kp.MinPooling1D(padding="causal")
kp.MaxUnpooling2D(overlap="add")
kp.Decimate(boundary="wrpa")
kp.Resize(4, align="center")
kp.PixelShuffle(nmae="up")
kp.ops.nn_upsample(x, data_format="NHWC")
kp.ops.max_pool(x, return_indices=True).shape
kp.models.cifar10_cnn(downsample="mean")
"""


@only("tensorflow")
def test_mypy_refuses_each_mistake_and_nothing_else(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    (tmp_path / "user.py").write_text(RIGHT + WRONG)
    report, *_ = needs("mypy.api").run([str(tmp_path / "user.py")])
    lines = {int(n) for n in re.findall(r"user\.py:(\d+): error", report)}
    first = RIGHT.count("\n") + 1
    assert lines == set(range(first, first + WRONG.count("\n"))), report
