"""The rules as plain loops over channels-last arrays, sharing no code with ours."""

import itertools
import math
from fractions import Fraction

import numpy as np


def _axis(n, k, s, d, padding, ceil_mode):
    """For each window, the positions of its cells."""
    span = (k - 1) * d + 1
    if padding == "same":
        count = math.ceil(n / s)
        before = max((count - 1) * s + span - n, 0) // 2
    else:
        before, after = (0, 0) if padding == "valid" else padding
        rounding = math.ceil if ceil_mode else math.floor
        count = rounding((n + before + after - span) / s) + 1
        while ceil_mode and (count - 1) * s - before >= n:
            count -= 1
    cells = [[w * s - before + j * d for j in range(k)] for w in range(count)]
    if not cells or not all(any(0 <= p < n for p in window) for window in cells):
        raise ValueError("no such pooling")
    return cells


def windows(size, pool_size, strides, padding, dilation_rate, ceil_mode):
    """The pooled size, and for each window its real cells by number."""
    pads = [padding] * len(size) if isinstance(padding, str) else padding
    axes = [
        _axis(*axis, ceil_mode)
        for axis in zip(size, pool_size, strides, dilation_rate, pads, strict=True)
    ]
    counts = tuple(len(axis) for axis in axes)
    found = {}
    for window in np.ndindex(counts):
        cells = itertools.product(*[a[w] for a, w in zip(axes, window, strict=True)])
        found[window] = {
            number: cell
            for number, cell in enumerate(cells)
            if all(0 <= p < n for p, n in zip(cell, size, strict=True))
        }
    return counts, found


def pool(x, largest=True, mask=None, **geometry):
    """A wholly masked window gives 0, and the number of its first real cell."""
    counts, found = windows(x.shape[1:-1], **geometry)
    values = np.zeros((len(x), *counts, x.shape[-1]), x.dtype)
    small = math.prod(geometry["pool_size"]) <= 256
    indices = np.zeros(values.shape, "uint8" if small else "int32")
    for b, *window, c in np.ndindex(values.shape):
        best, indices[b, *window, c] = None, min(found[tuple(window)])
        for number, cell in found[tuple(window)].items():
            if mask is not None and not mask[b, *cell]:
                continue
            value = x[b, *cell, c]
            if (
                best is None
                or value != value
                or (value > best if largest else value < best)
            ):
                best, indices[b, *window, c] = value, number
        values[b, *window, c] = 0 if best is None else best
    return values, indices


def targets(indices, size, **geometry):
    """Pairs of a place in the pooled array and the place it names, in order."""
    _, found = windows(size, **geometry)
    for b, *window, c in np.ndindex(indices.shape):
        cell = found[tuple(window)][int(indices[b, *window, c])]
        yield (b, *window, c), (b, *cell, c)


def unpool(values, indices, size, add=False, **geometry):
    y = np.zeros((len(values), *size, values.shape[-1]), values.dtype)
    for source, target in targets(indices, size, **geometry):
        y[target] = y[target] + values[source] if add else values[source]
    return y


def unpool_gradient(upstream, indices, add=False, **geometry):
    size = upstream.shape[1:-1]
    pairs = [pair[::-1] for pair in targets(indices, size, **geometry)]
    gradient = np.zeros(indices.shape, upstream.dtype)
    for target, source in pairs if add else dict(pairs).items():
        gradient[source] = upstream[target]
    return gradient


def block_matrix(count, length, size, padding, repeat):
    before = (count * size - length) // 2 if padding == "same" else 0
    matrix = np.zeros((length, count))
    for block in range(count):
        start = block * size - before
        end = length if block == count - 1 else start + size
        start = max(start, 0)
        matrix[start : end if repeat else start + 1, block] = 1
    return matrix


def _inside(j, n, boundary):
    while boundary == "reflect" and not 0 <= j < n:
        j = 0 if n == 1 else -j if j < 0 else 2 * (n - 1) - j
    return min(max(j, 0), n - 1) if boundary == "edge" else j


def _named(kernel, x, a=-0.5):
    x = abs(x)
    if kernel == "linear":
        return max(1 - x, 0)
    if kernel == "lanczos3":
        return np.sinc(x) * np.sinc(x / 3) if x < 3 else 0
    if x <= 1:
        return (a + 2) * x**3 - (a + 3) * x**2 + 1
    return a * (x**3 - 5 * x**2 + 8 * x - 4) if x < 2 else 0


def filter_matrix(n, factor, kernel, boundary, up):
    def weight(high, low):
        if isinstance(kernel, str):
            return _named(kernel, (high + 0.5) / factor - 0.5 - low)
        t = high - low * factor + (len(kernel) - 1) // 2
        return (
            kernel[t] / sum(kernel) * (factor if up else 1)
            if 0 <= t < len(kernel)
            else 0
        )

    matrix = np.zeros((n * factor if up else math.ceil(n / factor), n))
    reach = 4 * factor + len(kernel)
    for i, row in enumerate(matrix):
        taps = {
            j: weight(i, j) if up else weight(j, i) for j in range(-reach, n + reach)
        }
        interior = sum(taps.values())
        for j, tap in taps.items():
            if 0 <= (j := _inside(j, n, boundary)) < n:
                row[j] += tap
        if boundary == "normalize" and abs(row.sum()) > 1e-9:
            row *= interior / row.sum()
        if isinstance(kernel, str):
            row /= interior
    return matrix


def apply(matrices, x):
    for axis, matrix in enumerate(matrices, 1):
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


def sums(size, counts_padding=False, **geometry):
    """For each axis: a matrix of ones for the real cells of each window, and how many
    cells each window counts."""
    matrices, counts = [], []
    for i, n in enumerate(size):
        k, s, d = (
            geometry[name][i] for name in ("pool_size", "strides", "dilation_rate")
        )
        padding = geometry["padding"]
        padding = padding if isinstance(padding, str) else padding[i]
        cells = np.array(_axis(n, k, s, d, padding, geometry["ceil_mode"]))
        matrices.append((cells[..., None] == np.arange(n)).sum(1) * 1.0)
        end = (
            math.inf
            if padding == "same"
            else n
            if padding == "valid"
            else n + padding[1]
        )
        counts.append((cells < end).sum(1) if counts_padding else matrices[-1].sum(1))
    return matrices, counts


def mean_matrices(size, counts_padding=False, **geometry):
    matrices, counts = sums(size, counts_padding, **geometry)
    return [m / count[:, None] for m, count in zip(matrices, counts, strict=True)]


def resize_matrix(
    n,
    m,
    kernel,
    align="centers",
    antialias=False,
    boundary="normalize",
    cubic_a=-0.5,
    scale=None,
):
    step = 1 / Fraction(str(scale)) if scale else Fraction(n, m)
    if align == "corners":
        step = Fraction(n - 1, max(m - 1, 1))
    half, matrix = Fraction(1, 2), np.zeros((m, n))
    width = max(step, 1) if antialias else 1
    for i, row in enumerate(matrix):
        at = (i + half) * step - half if align == "centers" else i * step
        if kernel == "nearest":
            row[min(math.floor(at + half * (align != "origin")), n - 1)] = 1
            continue
        cells = range(math.floor(at - 3 * width), math.ceil(at + 3 * width) + 1)
        taps = {j: _named(kernel, float((j - at) / width), cubic_a) for j in cells}
        for j, tap in taps.items():
            if 0 <= (j := _inside(j, n, boundary)) < n:
                row[j] += tap
        row /= row.sum() if boundary == "normalize" else sum(taps.values())
    return matrix


def shuffle(x, size, order):
    cells = math.prod(size)
    channels = x.shape[-1] // cells
    y = np.zeros((len(x), *np.multiply(x.shape[1:-1], size), channels), x.dtype)
    for cell, offset in enumerate(np.ndindex(*size)):
        block = [slice(at, None, n) for at, n in zip(offset, size, strict=True)]
        for c in range(channels):
            source = c * cells + cell if order == "torch" else cell * channels + c
            y[:, *block, c] = x[..., source]
    return y
