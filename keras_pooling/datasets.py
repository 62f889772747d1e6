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
    out as float32 from 0 to 1, whether they were stored so, as 0..255 or as uint16.
    Floats that were centred on zero stay as they are. Labels are class numbers, one for
    each image or, with `per_pixel`, one for each pixel. They may have a last axis of 1.
    """
    keys = ("x_train", "y_train", "x_test", "y_test")
    file = np.load(Path(path).expanduser())
    if isinstance(file, np.ndarray):
        raise ValueError(f"{path} holds one array. It needs {', '.join(keys)}.")
    with file:
        if missing := [key for key in keys if key not in file]:
            raise ValueError(f"{path} lacks {missing}. It holds {list(file)}.")
        images = {name: file[f"x_{name}"] for name in ("train", "test")}
        train, test = (
            _split(x, file[f"y_{name}"], name, per_pixel) for name, x in images.items()
        )
    if train[0].shape[1:] != test[0].shape[1:]:
        raise ValueError(
            "`x_train` and `x_test` must hold images of one shape. "
            f"Received: {train[0].shape} and {test[0].shape}"
        )
    stored = list(images.values())
    alike = stored[0].dtype == stored[1].dtype and stored[0].dtype.kind != "f"
    scales = [_full_scale(stored)] * 2 if alike else [_full_scale([x]) for x in stored]
    # Floats on two scales are a mistake, or else one set is very dark.
    if scales[0] != scales[1] and (
        None in scales or all(x.dtype.kind == "f" for x in stored)
    ):
        found = " and ".join(_range([x]) for x in stored)
        raise ValueError(
            f"`x_train` and `x_test` must have the same scale. Received: {found}"
        )
    for (x, _), scale in zip((train, test), scales, strict=True):
        x /= scale or 1
    return train, test


def _bounds(arrays: list[np.ndarray]) -> tuple[float, float]:
    ends = [float(end) for x in arrays for end in (x.min(), x.max())]
    return np.min(ends), np.max(ends)


def _range(arrays: list[np.ndarray]) -> str:
    return "{} from {:g} to {:g}".format(arrays[0].dtype, *_bounds(arrays))


def _full_scale(arrays: list[np.ndarray]) -> int | None:
    """The value of white, or None for floats that were centred on zero."""
    (low, high), dtype = _bounds(arrays), arrays[0].dtype
    slack = 0.25 * (dtype.kind == "f")  # Resizing can overshoot.
    if slack and -16 <= low < -slack and high <= 16:
        return None
    if low >= -slack and high <= 1 + slack:
        return 1
    if dtype == "uint8" or (low >= 0 and 16 < high <= 255):
        return 255
    if dtype.name == "uint16" and high >= 2**14:  # Less may be a 12-bit camera.
        return 65535
    raise ValueError(
        "The images must run from 0 to 1, from 0 to 255, or from 0 to 65535 as uint16. "
        f"Scale them to floats from 0 to 1. Received: {_range(arrays)}"
    )


def _split(x: np.ndarray, y: np.ndarray, name: str, per_pixel: bool) -> Split:
    if x.dtype.kind not in "biuf":
        raise ValueError(f"`x_{name}` must hold numbers. Received: {x.dtype}")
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
    return images, y.reshape(wanted).astype("int32")
