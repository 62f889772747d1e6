import numpy as np
import pytest

from keras_pooling import datasets

IMAGES = np.full((4, 6, 5, 3), 255, "uint8")
LABELS = np.arange(4)


def load(tmp_path, per_pixel=False, **changes):
    arrays = {"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES, "y_test": LABELS}
    arrays = {k: v for k, v in {**arrays, **changes}.items() if v is not None}
    np.savez(tmp_path / "data.npz", **arrays)
    return datasets.load_npz(tmp_path / "data.npz", per_pixel)


@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], LABELS.astype(float)])
def test_labels_in_any_usual_form(tmp_path, labels):
    (x, y), _ = load(tmp_path, y_train=labels)
    assert (x.dtype, x.max(), y.tolist()) == ("float32", 1, [0, 1, 2, 3])


def test_grey_images_and_pixel_labels(tmp_path):
    grey, masks = IMAGES[..., 0].astype("uint16") * 257, IMAGES[..., :1] > 0
    (x, y), _ = load(
        tmp_path, True, x_train=grey, x_test=grey, y_train=masks, y_test=masks
    )
    assert (x.shape, x.max(), y.shape, y.max()) == ((4, 6, 5, 1), 1, (4, 6, 5), 1)


RAMP = np.linspace(0, 255, IMAGES.size).round().reshape(IMAGES.shape)
STORED = {
    **{name: RAMP.astype(name) for name in ("uint8", "int16", "uint16", "int64")},
    "float 255": RAMP.astype("float32"),
    "float 1": RAMP / 255,
    "half": (RAMP / 255).astype("float16"),
    "16 bits": RAMP.astype("uint16") * 257,
    "big-endian": (RAMP * 257).astype(">u2"),
}


@pytest.mark.parametrize("images", STORED.values(), ids=STORED)
def test_every_usual_way_to_store_pictures(tmp_path, images):
    for train in (images, STORED["uint8"]):
        for x, _ in load(tmp_path, x_train=train, x_test=images):
            np.testing.assert_allclose(x, RAMP / 255, atol=5e-4)


@pytest.mark.parametrize(
    "images", [RAMP > 99, (RAMP > 99).astype("uint8"), RAMP / 64 - 2]
)
def test_binary_and_standardised_pictures_stay(tmp_path, images):
    (x, _), _ = load(tmp_path, x_train=images, x_test=images)
    np.testing.assert_allclose(x, images * 1.0, 1e-6)


def test_a_dark_test_set_gets_the_scale_of_the_training_set(tmp_path):
    _, (x, _) = load(tmp_path, x_test=IMAGES // 255)
    np.testing.assert_allclose(x, 1 / 255)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x_train": (RAMP * 16 - 1024).astype("int16")}, "int16 from -1024 to 3056"),
        ({"x_test": (RAMP * 16).astype("uint16")}, "uint16 from 0 to 4080"),
        ({"x_test": RAMP - 120}, "from -120 to 135"),
        ({"x_test": RAMP * np.nan}, "from nan"),
        ({"x_test": RAMP / 64 - 2}, "same scale.*uint8 from 255.*from -2"),
        ({"x_train": RAMP, "x_test": RAMP / 255}, "same scale.*to 255.*to 1"),
        ({"x_test": RAMP.astype(str)}, "must hold numbers"),
        ({"y_test": None}, "lacks.*y_test"),
        ({"y_train": np.eye(4)}, r"`y_train`.*\(4, 4\)"),
        ({"y_test": LABELS[:3]}, r"`y_test`.*\(3,\)"),
        ({"y_test": LABELS - 1}, "`y_test`.*from 0"),
        ({"y_test": np.array(list("abcd"))}, "`y_test`.*class numbers"),
        ({"x_train": IMAGES.reshape(4, -1)}, r"`x_train`.*\(4, 90\)"),
        ({"x_train": np.zeros((4, 3, 8, 8))}, r"`x_train`.*\(4, 3, 8, 8\)"),
        ({"x_test": IMAGES[:, 1:]}, "one shape"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, **changes)


def test_scenes_are_seeded_and_hold_every_class():
    images, labels = datasets.scenes(3, 20)
    assert np.unique(labels).tolist() == [0, 1, 2, 3]
    assert (images == datasets.scenes(3, 20)[0]).all()
    assert (images != datasets.scenes(3, 20, seed=1)[0]).any()
