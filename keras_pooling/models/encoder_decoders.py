"""Models with one output per input pixel, for 1 to 3 spatial axes of any size."""

import keras
from keras import KerasTensor, layers

from keras_pooling import arguments
from keras_pooling.hints import Activation, Downsample, InputShape, Ints, Upsample
from keras_pooling.models.methods import Resampler, channel_axis, convolve


def segnet(
    input_shape: InputShape,
    classes: int,
    widths: Ints = (16, 32, 64),
    downsample: Downsample = "max",
    upsample: Upsample = "max_unpool",
    classifier_activation: Activation = "softmax",
    *,
    depths: Ints | None = None,
    pool_size: Ints = 2,
) -> keras.Model:
    """SegNet (Badrinarayanan et al., 2017): only indices reach the decoder."""
    inputs, widths, depths = _check(
        input_shape, widths, 1 if depths is None else depths
    )
    classes = arguments.classes(classes, classifier_activation)
    resampler = Resampler(downsample, upsample, pool_size, inputs.ndim - 2)
    x, levels = inputs, []
    for i, width in enumerate(widths):
        x, level = resampler.down(_block(x, width, depths[i]), f"down{i + 1}")
        levels.append(level)
    for i in reversed(range(len(widths))):
        x = resampler.up(x, levels[i], widths[i], f"up{i + 1}")
        x = _block(_block(x, widths[i], depths[i] - 1), widths[max(i - 1, 0)], 1)
    return _model(inputs, convolve(x, classes, 1), classifier_activation, "segnet")


def unet(
    input_shape: InputShape,
    classes: int,
    widths: Ints = (16, 32, 64),
    downsample: Downsample = "max",
    upsample: Upsample = "transposed_conv",
    classifier_activation: Activation = "softmax",
    *,
    depths: Ints | None = None,
    pool_size: Ints = 2,
) -> keras.Model:
    """U-Net (Ronneberger et al., 2015): the decoder concatenates the skips."""
    inputs, widths, depths = _check(
        input_shape, widths, 2 if depths is None else depths
    )
    classes = arguments.classes(classes, classifier_activation)
    resampler = Resampler(downsample, upsample, pool_size, inputs.ndim - 2)
    x, levels = inputs, []
    for i, width in enumerate(widths[:-1]):
        x, level = resampler.down(_block(x, width, depths[i]), f"down{i + 1}")
        levels.append(level)
    x = _block(x, widths[-1], depths[-1])
    for i in reversed(range(len(levels))):
        x = resampler.up(x, levels[i], widths[i], f"up{i + 1}")
        x = layers.Concatenate(channel_axis())([levels[i].features, x])
        x = _block(x, widths[i], depths[i])
    return _model(inputs, convolve(x, classes, 1), classifier_activation, "unet")


def fcn(
    input_shape: InputShape,
    classes: int,
    widths: Ints = (16, 32, 64),
    downsample: Downsample = "max",
    upsample: Upsample = "bilinear",
    classifier_activation: Activation = "softmax",
    *,
    depths: Ints | None = None,
    pool_size: Ints = 2,
) -> keras.Model:
    """FCN (Long et al., 2015): it adds the score maps of the last three pools."""
    inputs, widths, depths = _check(
        input_shape, widths, 2 if depths is None else depths
    )
    classes = arguments.classes(classes, classifier_activation)
    resampler = Resampler(downsample, upsample, pool_size, inputs.ndim - 2)
    x, levels, pooled = inputs, [], []
    for i, width in enumerate(widths):
        x, level = resampler.down(_block(x, width, depths[i]), f"down{i + 1}")
        levels.append(level)
        pooled.append(x)
    x = convolve(_block(x, widths[-1], 1), classes, 1)
    for i in reversed(range(len(widths))):
        x = resampler.up(x, levels[i], classes, f"up{i + 1}")
        if i >= max(len(widths) - 2, 1):
            x = layers.Add()([x, convolve(pooled[i - 1], classes, 1)])
    return _model(inputs, x, classifier_activation, "fcn")


def _check(
    input_shape: object, widths: object, depths: object
) -> tuple[KerasTensor, list[int], list[int]]:
    """The input, and the channels and the convolutions of each level."""
    inputs = keras.Input(arguments.input_shape(input_shape))
    if inputs.shape[channel_axis()] is None:
        raise ValueError(
            "`input_shape` must give the number of channels. "
            f"Received: input_shape={input_shape!r}"
        )
    if not arguments.is_sequence(widths) or len(widths) == 0:
        raise ValueError(
            f"`widths` must list each level's channels. Received: widths={widths!r}"
        )
    each = depths if arguments.is_sequence(depths) else [depths] * len(widths)
    if len(each) != len(widths):
        raise ValueError(
            f"`depths` must have one entry for each of the {len(widths)} `widths`. "
            f"Received: depths={depths!r}"
        )
    return (
        inputs,
        [arguments.whole(width, "widths", received=widths) for width in widths],
        [arguments.whole(depth, "depths", received=depths) for depth in each],
    )


def _block(x: KerasTensor, width: int, depth: int) -> KerasTensor:
    for _ in range(depth):
        x = convolve(x, width, 3, use_bias=False)
        # Keras's momentum of 0.99 leaves the statistics stale after a short training.
        x = layers.BatchNormalization(channel_axis(), momentum=0.9)(x)
        x = layers.ReLU()(x)
    return x


def _model(
    inputs: KerasTensor, scores: KerasTensor, activation: Activation, name: str
) -> keras.Model:
    if keras.activations.get(activation) is keras.activations.softmax:
        last = layers.Softmax(channel_axis(), name="predictions")
    else:
        last = layers.Activation(activation, name="predictions")
    return keras.Model(inputs, last(scores), name=name)
