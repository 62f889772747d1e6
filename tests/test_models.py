import keras
import numpy as np
import pytest
from keras import layers

import keras_pooling as kp
from keras_pooling.models import DOWNSAMPLE, UPSAMPLE
from tests.helpers import array, assert_close, noise

BUILDERS = [kp.models.segnet, kp.models.unet, kp.models.fcn]


def sizes(model):
    shapes = [layer.output.shape for layer in model.layers if "_max" not in layer.name]
    return list(dict.fromkeys(shape[1] for shape in shapes if len(shape) == 4))


@pytest.mark.parametrize("downsample", DOWNSAMPLE)
def test_classifier_shapes(downsample):
    cifar = kp.models.cifar10_cnn(downsample=downsample)
    assert sizes(cifar) == [30, 15, 13, 6, 4]
    assert_close(array(cifar(noise(2, 32, 32, 3))).sum(1), [1, 1])
    assert (cifar.count_params() == 122_570) == (downsample != "strided_conv")
    with keras.StatelessScope(initialize_variables=False):  # Allocates no weights.
        vgg = kp.models.vgg16(downsample=downsample)
    assert sizes(vgg) == [224, 112, 56, 28, 14, 7]
    assert (vgg.count_params() == 138_357_544) == (downsample != "strided_conv")


def test_vgg16_takes_the_weights_of_keras():
    settings = {"input_shape": (33, 35, 3), "classes": 5, "classifier_activation": None}
    theirs, ours = (
        keras.applications.VGG16(weights=None, **settings),
        kp.models.vgg16(**settings),
    )
    assert [a.name for a in ours.layers] == [a.name for a in theirs.layers[1:]]
    ours.set_weights(theirs.get_weights())
    x = noise(1, 33, 35, 3) * 1000
    assert np.abs(array(theirs(x))).max() > 0.01
    assert_close(ours(x), array(theirs(x)), 1e-4)


@pytest.mark.parametrize("build", BUILDERS)
@pytest.mark.parametrize(
    ("downsample", "upsample"),
    [("min", "max_unpool"), *zip((*DOWNSAMPLE, "max"), UPSAMPLE[1:], strict=True)],
)
def test_one_output_per_pixel(build, downsample, upsample):
    for shape, known in (((7, 10, 2), (None, None, 2)), ((5, 1, 3, 2), (5, 1, 3, 2))):
        model = build(known, 3, (2, 4), downsample, upsample)
        assert model.output_shape == (None, *known[:-1], 3)
        assert_close(array(model(noise(1, *shape))).sum(-1), np.ones((1, *shape[:-1])))


@pytest.mark.parametrize("build", BUILDERS)
def test_training_and_reloading(build, tmp_path):
    x, y = kp.datasets.scenes(4, 11)
    model = build((None, None, 3), 4, [4, 6], classifier_activation=None)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = [model.train_on_batch(x, y) for _ in range(5)]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "a.keras")
    assert_close(keras.saving.load_model(tmp_path / "a.keras")(x), array(model(x)))


def test_each_follows_its_paper():
    def joins(model):
        merging = (layers.Add, layers.Concatenate, kp.MaxUnpooling2D)
        return [type(layer) for layer in model.layers if isinstance(layer, merging)]

    assert joins(kp.models.segnet((16, 16, 3), 2)) == [kp.MaxUnpooling2D] * 3
    assert joins(kp.models.unet((16, 16, 3), 2)) == [layers.Concatenate] * 2
    assert joins(kp.models.fcn((32, 32, 3), 2, [2] * 5)) == [layers.Add] * 2


def test_channels_first():
    keras.config.set_image_data_format("channels_first")
    assert kp.models.cifar10_cnn((3, 32, 32)).count_params() == 122_570
    for build in BUILDERS:
        y = array(build((2, 5, 6), 3, (2, 4), upsample="nearest")(noise(1, 2, 5, 6)))
        assert_close(y.sum(1), np.ones((1, 5, 6)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: kp.models.segnet((8, 8, 3), 2, downsample="average"), "needs indices"),
        (lambda: kp.models.unet((8, 8, 3), 2, upsample="cubic"), "`upsample`.*bicubic"),
        (lambda: kp.models.fcn((8, 8, 3), 2, widths=[]), "`widths`"),
        (lambda: kp.models.fcn((8, 8, None), 2), "channels"),
        (lambda: kp.models.fcn((8, 8, 3), 1), "softmax over one class"),
        (lambda: kp.models.vgg16((28, 28, 1)), "at least 32"),
        (lambda: kp.models.cifar10_cnn((32, 32)), "with its channels"),
        (lambda: kp.models.cifar10_cnn(downsample="mean"), "`downsample`"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
