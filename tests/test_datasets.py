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


@pytest.mark.parametrize(
    ("changes", "message"),
    [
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
