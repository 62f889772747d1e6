"""Whole models, against the same models on Keras's own layers."""

import gc
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers

import keras_pooling as kp
from benchmarks import jobs, timing
from benchmarks.compare import draw
from benchmarks.tables import Rows
from benchmarks.timing import BACKEND, medians, seconds

LOSS = "sparse_categorical_crossentropy"


def on_keras(model: keras.Model) -> keras.Model:
    """The same model, with the same weights, on Keras's max pools."""

    def swap(layer: layers.Layer) -> layers.Layer:
        if isinstance(layer, kp.MaxPooling2D):
            return layers.MaxPooling2D(layer.pool_size, layer.strides, layer.padding)
        if isinstance(layer, kp.MatchSize):  # It is fed even sizes only.
            return layers.Lambda(lambda pair: pair[0])
        return type(layer).from_config(layer.get_config())

    peer = keras.models.clone_model(model, clone_function=swap)
    peer.set_weights(model.get_weights())
    return peer


def steps(_: list[str], rng: np.random.Generator) -> Rows:
    yield "Model", "Input", "Peer", "Step", "ms", "Ratio"
    cifar = kp.models.cifar10_cnn()
    pairs = [(cifar, on_keras(cifar), "Keras", (64, 32, 32, 3))]
    if BACKEND == "tensorflow":
        segnet = kp.models.segnet((88, 120, 3), 11, (16, 32, 64))
        peer = jobs.segnet_on_argmax(segnet)
        pairs.append((segnet, peer, "argmax + scatter", (8, 88, 120, 3)))
    for ours, peer, label, shape in pairs:
        x = draw(shape)
        y = rng.integers(0, 10, (len(x), *ours.output_shape[1:-1]))
        timing.check_agreement([ours(x)], [peer(x)], 1e-4)
        for model in (ours, peer):
            model.compile("adam", LOSS)
        for step, inputs in (("predict_on_batch", [x]), ("train_on_batch", [x, y])):
            runs = [partial(getattr(model, step), *inputs) for model in (ours, peer)]
            own, theirs = medians(runs, 6)
            yield ours.name, shape, label, step, f"{own:.1f}", f"{theirs / own:.2f}×"


def _small_cnn() -> keras.Model:
    stack = [keras.Input((None, None, 3))]
    for width in (16, 32):
        stack += [layers.Conv2D(width, 3, activation="relu"), kp.MaxPooling2D()]
    stack += [layers.Conv2D(32, 3, activation="relu"), layers.GlobalAveragePooling2D()]
    return keras.Sequential([*stack, layers.Dense(10, "softmax")])


def _total(
    build: Callable[[], Any], shapes: list[Any], train: bool, ours: bool
) -> float:
    """The seconds for one call on each shape, from a model that has not run yet."""
    model = build() if ours else on_keras(build())
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=False))
    data = {shape: np.asarray(timing.numbers(draw(shape))) for shape in set(shapes)}
    gc.freeze()  # Or one contender may pay 0.5 s to sweep the imported modules.
    start = time.perf_counter()
    for shape in shapes:
        if train:
            labels = np.zeros(shape[: len(model.output_shape) - 1], "int32")
            model.train_on_batch(data[shape], labels)
        else:
            model.predict_on_batch(data[shape])
    return time.perf_counter() - start


def _new_size(ours: bool) -> float:
    """The seconds for four calls of both passes at a new size, after 14 others."""
    import tensorflow as tf

    layer = (kp if ours else layers).MaxPooling2D(3, 2, "same")

    @tf.function(input_signature=[tf.TensorSpec((None, None, None, 32))])
    def both(x: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return y, tape.gradient(y, x, y)

    times = []
    for side in range(100, 125):
        run = partial(both, draw((8, side, side + 3, 32)))
        times.append(sum(seconds(run) for _ in range(4)))
    return float(np.mean(times[14:]))


def stalls(_: list[str], rng: np.random.Generator) -> Rows:
    """Tracing and compiling included, so each contender gets new processes."""
    yield "Case", "s", "Ratio to Keras's layers"
    sides = rng.permutation(np.arange(64, 160))[:50].reshape(25, 2).tolist()
    sizes = [(8, *pair, 3) for pair in sides for _ in range(4)]
    batches = [(int(n), 96, 96, 3) for n in rng.permutation(24) + 1 for _ in range(4)]
    unet = partial(kp.models.unet, (None, None, 3), 4)
    cases = {
        "cifar10_cnn, first step": partial(
            _total, kp.models.cifar10_cnn, [(64, 32, 32, 3)], True
        ),
        "unet at free sizes, first step": partial(_total, unet, [(4, 64, 64, 3)], True),
    }
    if BACKEND == "tensorflow":
        cases |= {
            "small CNN, predicts on 25 sizes": partial(
                _total, _small_cnn, sizes, False
            ),
            "small CNN, trains on 25 sizes": partial(_total, _small_cnn, sizes, True),
            "small CNN, predicts on 24 batch sizes": partial(
                _total, _small_cnn, batches, False
            ),
            "MaxPooling 3/2, a new size after 14": _new_size,
        }
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        for name, case in cases.items():
            times = list(processes.map(case, [True, False] * 5))
            own, theirs = np.median(times[::2]), np.median(times[1::2])
            yield name, f"{own:.2f}", f"{theirs / own:.2f}×"
