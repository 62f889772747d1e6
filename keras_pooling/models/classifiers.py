"""Sequential image classifiers."""

import keras
from keras import layers

from keras_pooling import arguments
from keras_pooling.hints import Activation, Downsample, InputShape
from keras_pooling.models.methods import downsampler
from keras_pooling.shapes import spatial


def vgg16(
    input_shape: InputShape = (224, 224, 3),
    classes: int = 1000,
    downsample: Downsample = "max",
    classifier_activation: Activation = "softmax",
) -> keras.Sequential:
    """VGG16 (Simonyan and Zisserman, 2015). `keras.applications` weights load in it."""
    stack = [_image_input(input_shape, smallest=32)]
    blocks = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
    for block, (width, depth) in enumerate(blocks, 1):
        for i in range(1, depth + 1):
            name = f"block{block}_conv{i}"
            stack.append(
                layers.Conv2D(width, 3, padding="same", activation="relu", name=name)
            )
        stack += downsampler(downsample, (2, 2), width, f"block{block}_pool", "valid")
    stack += [
        layers.Flatten(name="flatten"),
        layers.Dense(4096, "relu", name="fc1"),
        layers.Dense(4096, "relu", name="fc2"),
        _predictions(classes, classifier_activation),
    ]
    return keras.Sequential(stack, name="vgg16")


def cifar10_cnn(
    input_shape: InputShape = (32, 32, 3),
    classes: int = 10,
    downsample: Downsample = "max",
    classifier_activation: Activation = "softmax",
) -> keras.Sequential:
    """Three convolutions with two pools between them, then two dense layers."""
    stack = [
        _image_input(input_shape, smallest=18),
        layers.Conv2D(32, 3, activation="relu", name="conv1"),
        *downsampler(downsample, (2, 2), 32, "pool1", "valid"),
        layers.Conv2D(64, 3, activation="relu", name="conv2"),
        *downsampler(downsample, (2, 2), 64, "pool2", "valid"),
        layers.Conv2D(64, 3, activation="relu", name="conv3"),
        layers.Flatten(name="flatten"),
        layers.Dense(64, "relu", name="fc"),
        _predictions(classes, classifier_activation),
    ]
    return keras.Sequential(stack, name="cifar10_cnn")


def _image_input(input_shape: object, smallest: int) -> keras.KerasTensor:
    shape = arguments.input_shape(input_shape)
    size = spatial((None, *shape), keras.config.image_data_format())
    if len(size) != 2 or None in shape or min(size) < smallest:
        raise ValueError(
            "`input_shape` must be that of one image, with its channels, and at least "
            f"{smallest} x {smallest}. Received: input_shape={input_shape!r}"
        )
    return keras.Input(shape)


def _predictions(classes: int, activation: Activation) -> layers.Layer:
    classes = arguments.classes(classes, activation)
    return layers.Dense(classes, activation, name="predictions")
