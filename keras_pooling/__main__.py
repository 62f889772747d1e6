"""`python -m keras_pooling`: a tour of the library, or one model's summary."""

import argparse
import io
import sys
from typing import cast

import keras
import numpy as np

import keras_pooling as kp
from keras_pooling import datasets
from keras_pooling.hints import Tensor

_CLASSIFIERS = ("vgg16", "cifar10_cnn")
_ENCODER_DECODERS = ("segnet", "unet", "fcn")


def _heading(text: str) -> None:
    print(f"\n{text}\n{'=' * len(text)}")


def _show(**maps: Tensor) -> None:
    """Prints single-channel maps side by side."""
    columns = []
    for title, x in maps.items():
        rows = keras.ops.convert_to_numpy(x)[0, :, :, 0]
        lines = [" ".join(f"{value:<4g}" for value in row) for row in rows]
        columns.append([title.replace("_", " "), *lines, "", ""][:5])
    print()
    for cells in zip(*columns, strict=False):
        print("".join(f"{cell:26}" for cell in cells).rstrip())


def _summary(model: keras.Model) -> None:
    model.summary()
    print(f"\n{kp.shape_trace(model)}")


def _textbook() -> None:
    rows = [[1, 2, 3, 1], [4, 5, 7, 2], [0, 3, 5, 1], [2, 1, 0, 4]]
    x = np.array(rows, "float32")[None, :, :, None]
    values, indices = kp.MaxPooling2D(return_indices=True)(x)
    _heading("Pooling, with 2 x 2 windows")
    _show(input=x)
    _show(
        MaxPooling2D=values,
        MinPooling2D=kp.MinPooling2D()(x),
        AveragePooling2D=kp.AveragePooling2D()(x),
    )
    _show(indices_of_the_maxima=indices)
    _heading("Unpooling the maxima")
    _show(
        MaxUnpooling2D=kp.MaxUnpooling2D(2)([values, indices], like=x),
        NNUpsample=kp.NNUpsample((2, 2))(values),
        BedOfNails=kp.BedOfNails((2, 2))(values),
    )


def _train() -> None:
    _heading("A Sequential encoder-decoder learns to label discs, boxes and wires")

    def conv(width: int) -> keras.layers.Layer:
        return keras.layers.Conv2D(width, 3, padding="same", activation="relu")

    model = keras.Sequential(
        [
            keras.Input((27, 27, 3)),
            conv(16),
            kp.MaxPooling2D(),
            conv(16),
            kp.MaxPooling2D(),
            conv(16),
            kp.MaxUnpooling2D(),
            conv(16),
            kp.MaxUnpooling2D(),
            conv(16),
            keras.layers.Conv2D(len(datasets.SCENE_CLASSES), 1),
        ],
        name="encoder_decoder",
    )
    _summary(model)
    model.compile(
        keras.optimizers.Adam(5e-3),
        # On PyTorch, Keras's loss for each pixel can fail on probabilities.
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    model.fit(*datasets.scenes(1024, 27, seed=0), batch_size=16, epochs=6)
    images, labels = datasets.scenes(256, 27, seed=1)
    _, accuracy = model.evaluate(images, labels, verbose=0)
    print(f"\nHeld-out pixel accuracy: {accuracy:.3f}")
    print(f"Always guessing the background: {np.mean(labels == 0):.3f}")


def tour() -> None:
    keras.utils.set_random_seed(0)
    _textbook()
    _heading("VGG16")
    _summary(kp.models.vgg16())
    _heading("The CIFAR-10 model")
    _summary(kp.models.cifar10_cnn())
    _train()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m keras_pooling",
        description="Without a command: a tour that takes under a minute, offline.",
    )
    commands = parser.add_subparsers(dest="command")
    summary = commands.add_parser("summary", help="print one model's summary")
    summary.add_argument(
        "model", type=str.lower, choices=_CLASSIFIERS + _ENCODER_DECODERS
    )
    summary.add_argument(
        "--size", type=int, nargs="+", help="the side of a square, or one size per axis"
    )
    summary.add_argument("--channels", type=int, default=3)
    summary.add_argument("--classes", type=int)
    summary.add_argument("--downsample", type=str.lower, choices=kp.models.DOWNSAMPLE)
    summary.add_argument("--upsample", type=str.lower, choices=kp.models.UPSAMPLE)
    options = parser.parse_args(argv)
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="replace")  # For the arrows.
    keras.config.set_image_data_format("channels_last")
    if options.command is None:
        tour()
        return
    if options.upsample and options.model in _CLASSIFIERS:
        summary.error(f"--upsample is for {', '.join(_ENCODER_DECODERS)}")
    side, classes = (224, 1000) if options.model == "vgg16" else (32, 10)
    size = options.size or [side]
    shape = (*(size * 2 if len(size) == 1 else size), options.channels)
    given = {
        key: getattr(options, key) for key in ("classes", "downsample", "upsample")
    }
    given = {key: value for key, value in given.items() if value is not None}
    try:
        model = getattr(kp.models, options.model)(
            shape, **{"classes": classes, **given}
        )
    except ValueError as error:
        summary.error(str(error))
    _summary(model)


if __name__ == "__main__":
    main()
