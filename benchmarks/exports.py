"""Exported files in ONNX Runtime and LiteRT, against Keras's layers exported alike."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_pooling as kp
from benchmarks import jobs, timing
from benchmarks.compare import Shape, draw
from benchmarks.models import on_keras
from benchmarks.tables import Rows
from benchmarks.timing import BACKEND, Run, medians


def _session(file: Any, x: np.ndarray) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Or its idle threads take the cores from the next contender.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options)
    return lambda: session.run(None, {session.get_inputs()[0].name: x})


def onnx(model: keras.Model, x: np.ndarray, folder: Path) -> Run:
    model.export(str(folder / "model.onnx"), format="onnx", verbose=False)
    return _session(folder / "model.onnx", x)


def litert(model: keras.Model, x: np.ndarray, folder: Path) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    model.export(folder / "model.tflite", format="litert", verbose=False)
    interpreter = Interpreter(model_content=(folder / "model.tflite").read_bytes())
    runner = interpreter.get_signature_runner()
    (name,) = runner.get_input_details()
    return lambda: list(runner(**{name: x}).values())


def _onnx_unpooling(x: np.ndarray) -> Run:
    """`MaxPool` and `MaxUnpool`, by hand, on the same channels-last input."""
    from onnx import parser

    window = "<kernel_shape = [2, 2], strides = [2, 2]>"
    shape = ",".join(map(str, x.shape))
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 15]>
        unpool (float[{shape}] x) => (float[{shape}] y) {{
            first = Transpose <perm = [0, 3, 1, 2]> (x)
            values, indices = MaxPool {window} (first)
            back = MaxUnpool {window} (values, indices)
            y = Transpose <perm = [0, 2, 3, 1]> (back)
        }}""")
    return _session(model.SerializeToString(), x)


def _pairs() -> Iterator[tuple[str, Shape, keras.Model, keras.Model | None]]:
    names = "MaxPooling 2/2", "MaxPooling 3/2", "MinPooling 2/2", "NNUpsample"
    for shape in ((8, 56, 56, 64), (1, 512, 512, 3)):
        for name in (
            *names,
            "BedOfNails",
            "BlurPool",
            "FilteredUpsample linear",
            "AveragePooling 3/2",
            "Resize linear 1.7",
            "Resize nearest 1.7",
            "PixelShuffle",
        ):
            job, own = jobs.JOBS[name](shape), jobs.fitted(name, shape)
            pair = job.ours, next(iter(job.peers.values()))
            yield name, own, *[jobs.as_model(layer, own) for layer in pair]
        stack = [keras.Input(shape[1:]), kp.MaxPooling2D(), kp.MaxUnpooling2D()]
        yield "pool + unpool", shape, keras.Sequential(stack), None
    cifar = kp.models.cifar10_cnn()
    yield "cifar10_cnn", (64, 32, 32, 3), cifar, on_keras(cifar)


def exports(names: list[str], _: np.random.Generator) -> Rows:
    formats = {"tensorflow": [onnx, litert], "torch": [onnx]}.get(BACKEND, [])
    yield (
        "Model",
        "Input",
        *[f"{f.__name__}: {c}" for f in formats for c in ("ms", "ratio")],
    )
    for name, shape, ours, peer in _pairs() if formats else ():
        if name in jobs.JOBS and name not in names:
            continue
        x, cells = timing.numbers(draw(shape)), []
        for export in formats:
            runs = []
            for model in filter(None, (ours, peer)):
                model(x)
                quiet = contextlib.redirect_stdout(io.StringIO())
                with tempfile.TemporaryDirectory() as folder, quiet:
                    runs.append(export(model, x, Path(folder)))
            if peer is None and export is onnx:
                runs.append(_onnx_unpooling(x))
            if (name, export) == ("BedOfNails", litert):  # It cannot pad six axes.
                runs.pop()
            if "nearest" not in name:  # In float32, Keras's can round to the next cell.
                timing.check_agreement(runs[0](), runs[-1](), 1e-3)
            own, *theirs = medians(runs)
            cells += [f"{own:.1f}", "".join(f"{time / own:.2f}×" for time in theirs)]
        yield name, shape, *cells
