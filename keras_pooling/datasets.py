"""Data for the tour and the notebooks: generated scenes, or a user's `.npz` file."""

import os
from pathlib import Path

import numpy as np

Split = tuple[np.ndarray, np.ndarray]

SCENE_CLASSES = ("background", "disc", "box", "wire")
_COLOURS = np.array(
    [[0.4, 0.4, 0.4], [0.8, 0.4, 0.3], [0.3, 0.7, 0.4], [0.4, 0.5, 0.9]]
)


def scenes(count: int, size: int = 48, seed: int = 0, noise: float = 0.15) -> Split:
    """Noisy RGB images of discs, boxes and one-pixel wires, and each pixel's class."""
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[:size, :size]
    labels = np.zeros((count, size, size), "uint8")
    images = np.empty((count, size, size, 3), "float32")
    for image, label in zip(images, labels, strict=True):
        image[:] = _COLOURS[0] + rng.normal(0, 0.08, 3)
        for kind in (1, 2, 1, 2, 3, 3, 3):
            y, x = rows - rng.uniform(0, size), columns - rng.uniform(0, size)
            a, b = rng.uniform(0.08, 0.22, 2) * size
            slope = rng.uniform(-1, 1)
            if kind == 1:
                inside = np.hypot(y, x) < a
            elif kind == 2:
                inside = (abs(y) < a) & (abs(x) < b)
            else:
                inside = abs(y - slope * x if a < b else x - slope * y) < 0.5
            label[inside] = kind
            image[inside] = _COLOURS[kind] + rng.normal(0, 0.08, 3)
        image += rng.normal(0, noise, image.shape)
    return images.clip(0, 1), labels


def load_npz(
    path: str | os.PathLike[str], per_pixel: bool = False
) -> tuple[Split, Split]:
    """`(x_train, y_train), (x_test, y_test)` from a file with those four arrays.

    Images are `(N, height, width, channels)`, or grey without the last axis. They come
    out as float32, with integers scaled from 0..255 (uint16: 0..65535) to 0..1. Labels
    are class numbers, one for each image or, with `per_pixel`, one for each pixel. They
    may have a last axis of 1.
    """
    keys = ("x_train", "y_train", "x_test", "y_test")
    file = np.load(Path(path).expanduser())
    if isinstance(file, np.ndarray):
        raise ValueError(f"{path} holds one array. It needs {', '.join(keys)}.")
    with file:
        if missing := [key for key in keys if key not in file]:
            raise ValueError(f"{path} lacks {missing}. It holds {list(file)}.")
        train, test = (
            _split(file[f"x_{name}"], file[f"y_{name}"], name, per_pixel)
            for name in ("train", "test")
        )
    if train[0].shape[1:] != test[0].shape[1:]:
        raise ValueError(
            "`x_train` and `x_test` must hold images of one shape. "
            f"Received: {train[0].shape} and {test[0].shape}"
        )
    return train, test


def _split(x: np.ndarray, y: np.ndarray, name: str, per_pixel: bool) -> Split:
    if (
        x.ndim not in (3, 4)
        or x.size == 0
        or (x.ndim == 4 and x.shape[1] < 5 < x.shape[3])
    ):
        raise ValueError(
            f"`x_{name}` must have the shape (N, height, width, channels). "
            f"Received: {x.shape}"
        )
    wanted = x.shape[:3] if per_pixel else x.shape[:1]
    if y.shape not in (wanted, (*wanted, 1)):
        raise ValueError(
            f"`y_{name}` must hold class numbers of shape {wanted} or {(*wanted, 1)}, "
            f"to match `x_{name}`. Received: {y.shape}"
        )
    if y.dtype.kind not in "biuf" or not ((y >= 0) & (y == y.astype("int32"))).all():
        raise ValueError(
            f"`y_{name}` must hold whole class numbers from 0. "
            f"Received: {y.dtype} values such as {np.unique(y)[:5].tolist()}"
        )
    images = x.reshape(*x.shape[:3], -1).astype("float32")
    if x.dtype.kind in "iu":
        images /= 65535 if x.dtype == "uint16" else 255
    return images, y.reshape(wanted).astype("int32")
