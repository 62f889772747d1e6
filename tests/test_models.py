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
    [
        ("min", "max_unpool"),
        *zip((*DOWNSAMPLE, "max", "max"), UPSAMPLE[1:], strict=True),
    ],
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


def test_the_segnet_of_the_paper():
    widths, depths = (64, 128, 256, 512, 512), (2, 2, 3, 3, 3)
    with keras.StatelessScope(initialize_variables=False):
        model = kp.models.segnet((360, 480, 3), 11, widths, depths=depths)
    filters = [
        a.filters for a in model.layers if getattr(a, "kernel_size", 0) == (3, 3)
    ]
    assert filters[:13] == np.repeat(widths, depths).tolist()
    assert filters[13:] == [*[512] * 5, 256, 256, 256, 128, 128, 64, 64, 64]
    assert round(model.count_params() / 1e6, 1) == 29.5


@pytest.mark.parametrize(
    ("build", "downsample", "upsample"),
    list(zip(BUILDERS * 3, ("min", *DOWNSAMPLE, "max", "max"), UPSAMPLE, strict=False)),
)
def test_a_pool_size_for_each_axis(build, downsample, upsample):
    model = build(
        (3, 5, 7, 1), 2, (2, 3), downsample, upsample, pool_size=[1, 2, 3], depths=1
    )
    assert (3, 3, 3) in [step.output_size for step in kp.shape_trace(model)]
    assert tuple(model(noise(1, 3, 5, 7, 1)).shape) == (1, 3, 5, 7, 2)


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
        (lambda: kp.models.unet((8, 8, 3), 2, depths=(1, 2)), "`depths`.*3 `widths`"),
        (lambda: kp.models.unet((8, 8, 3), 2, pool_size=(1, 2, 2)), "`pool_size`"),
        (lambda: kp.models.vgg16((28, 28, 1)), "at least 32"),
        (lambda: kp.models.cifar10_cnn((32, 32)), "with its channels"),
        (lambda: kp.models.cifar10_cnn(downsample="mean"), "`downsample`"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
