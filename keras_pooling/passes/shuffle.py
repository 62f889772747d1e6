"""Moves channels into space, or back."""

import math

from keras_pooling.backend import backend
from keras_pooling.geometry import Axis
from keras_pooling.hints import Tensor
from keras_pooling.jobs import Shuffle
from keras_pooling.passes.tensors import shape_of
from keras_pooling.routes import Plan, Route


def shuffle(plan: Plan, job: Shuffle, x: Tensor) -> Tensor:
    if plan.route is Route.SHUFFLE:
        return backend.shuffle(job, x)
    for group in plan.groups:
        x = _moved(plan, job, [job.axes[i] for i in group if job.axes[i].size > 1], x)
    return x


def _moved(plan: Plan, job: Shuffle, axes: list[Axis], x: Tensor) -> Tensor:
    """One transposition, between two ways to split the axes into named parts."""
    shape = shape_of(x)
    channel = len(shape) - 1 if job.axes[0].dim == 1 else 1
    sizes = dict(enumerate(shape))  # The cells of a block go by the negated axis.
    fine, coarse = ([[dim] for dim in sizes] for _ in range(2))
    for axis in axes:
        sizes[axis.dim], sizes[-axis.dim] = axis.outputs, axis.size
        fine[axis.dim].append(-axis.dim)
    cells = [-axis.dim for axis in axes]
    coarse[channel] = [channel, *cells] if job.order == "torch" else [*cells, channel]
    if not job.transposed:
        sizes[channel] = shape[channel] // math.prod([axis.size for axis in axes])
    source, target = (fine, coarse) if job.transposed else (coarse, fine)
    before, after = ([p for parts in side for p in parts] for side in (source, target))
    runs = [[before[0]]]
    for last, part in zip(before, before[1:], strict=False):
        stays = plan.merges and after.index(part) == after.index(last) + 1
        runs[-1:] = [[*runs[-1], part]] if stays else [runs[-1], [part]]
    firsts = [run[0] for run in runs]
    x = backend.reshape(x, [math.prod([sizes[part] for part in run]) for run in runs])
    x = backend.transpose(x, [firsts.index(part) for part in after if part in firsts])
    return backend.reshape(x, [math.prod([sizes[p] for p in ps]) for ps in target])
