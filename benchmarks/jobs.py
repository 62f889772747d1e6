"""Each of our layers beside the other ways to do its job."""

import importlib.util
import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

import keras_pooling as kp
from benchmarks.timing import BACKEND, Plain

HAS_TORCH = importlib.util.find_spec("torch") is not None
if HAS_TORCH:
    from torch.nn import functional
if BACKEND == "tensorflow":
    import tensorflow as tf


class Job(NamedTuple):
    ours: Any
    peers: dict[str, Any]
    # Peers whose results differ by design, so that only their shapes are checked.
    unlike: tuple[str, ...] = ()


class Apply(layers.Layer):
    """A peer written as a layer, so that both sides pay for Keras's `__call__`."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function

    def call(self, inputs: Any) -> Any:
        return self.function(inputs)


class Argmax(layers.Layer):
    def __init__(self, size: int = 2) -> None:
        super().__init__()
        self.size = size

    def call(self, x: Any) -> Any:
        size = self.size
        return tuple(
            tf.nn.max_pool_with_argmax(
                x, size, size, "VALID", include_batch_in_index=True
            )
        )


class Scatter(layers.Layer):
    def call(self, values: Any, flat: Any, like: Any) -> Any:
        cells = tf.size(like, tf.int64)[None]
        y = tf.scatter_nd(tf.reshape(flat, (-1, 1)), tf.reshape(values, (-1,)), cells)
        return tf.ensure_shape(tf.reshape(y, tf.shape(like)), like.shape)


def as_model(function: Any, shape: tuple[int, ...]) -> keras.Model:
    inputs = keras.Input((*shape[1:],), dtype=keras.config.dtype_policy().compute_dtype)
    return keras.Model(inputs, function(inputs))


def round_trip(shape: tuple[int, ...], form: int, size: int = 2) -> Job:
    rank = len(shape) - 2
    pool = getattr(kp, f"MaxPooling{rank}D")(size, return_indices=form > 1)
    unpool = getattr(kp, f"MaxUnpooling{rank}D")(size if form == 3 else None)

    def wrap(function: Any) -> Any:
        return Apply(function) if form == 3 else as_model(function, shape)

    def plain(x: Any) -> Any:
        found = getattr(functional, f"max_pool{rank}d")(x, size, return_indices=True)
        back = getattr(functional, f"max_unpool{rank}d")
        return back(*found, size, output_size=x.shape[2:])

    peers: dict[str, Any] = {"PyTorch": Plain(plain)}
    last = keras.config.image_data_format() == "channels_last"
    if BACKEND == "tensorflow" and rank == 2 and last:
        argmax, scatter = Argmax(size), Scatter()
        peers = {"argmax + scatter": wrap(lambda x: scatter(*argmax(x), x)), **peers}
    if form == 3:
        return Job(wrap(lambda x: unpool(pool(x), like=x)), peers)
    return Job(wrap(lambda x: unpool(pool(x))), peers)


def pooling(shape: tuple[int, ...], name: str, size: int, stride: int) -> Job:
    rank = len(shape) - 2
    theirs = getattr(layers, f"MaxPooling{rank}D")(size, stride)

    def own(x: Any) -> Any:
        return getattr(functional, f"max_pool{rank}d")(x, size, stride)

    if name == "Max":
        peers = {"Keras": theirs, "PyTorch": Plain(own)}
    else:
        negated = Apply(lambda x: -theirs.call(-x))
        peers = {"-max(-x)": negated, "PyTorch": Plain(lambda x: -own(-x))}
    return Job(getattr(kp, f"{name}Pooling{rank}D")(size, stride), peers)


def nearest(shape: tuple[int, ...]) -> Job:
    rank = len(shape) - 2
    peers = {"PyTorch": Plain(lambda x: functional.interpolate(x, scale_factor=2))}
    if rank > 1 or keras.config.image_data_format() == "channels_last":
        peers = {"Keras": getattr(layers, f"UpSampling{rank}D")(2), **peers}
    return Job(kp.NNUpsample(2), peers)


def nails(shape: tuple[int, ...]) -> Job:
    first = 1 if keras.config.image_data_format() == "channels_last" else 2
    dims = range(first, first + len(shape) - 2)

    def reshape_and_pad(x: Any) -> Any:
        for group in [dims] if len(dims) < 3 else [[dim] for dim in dims]:
            sizes = ops.shape(x)
            split, pads = [], []
            for dim, n in enumerate(sizes):
                split += [n, 1] if dim in group else [n]
                pads += [(0, 0), (0, 1)] if dim in group else [(0, 0)]
            x = ops.pad(ops.reshape(x, split), pads)
            x = ops.reshape(
                x, [n * 2 if d in group else n for d, n in enumerate(sizes)]
            )
        return x

    return Job(kp.BedOfNails(2), {"reshape + pad": Apply(reshape_and_pad)})


def blur(shape: tuple[int, ...]) -> Job:
    rank, last = len(shape) - 2, keras.config.image_data_format() == "channels_last"
    channels = shape[-1] if last else shape[1]
    taps = math.prod(np.ix_(*[np.array([0.25, 0.5, 0.25])] * rank))

    def depthwise(x: Any) -> Any:
        kernel = np.tile(taps[..., None, None], (channels, 1))
        x = ops.pad(x, [(0, 0), *[(1, 1)] * rank, (0, 0)], "reflect")
        return ops.depthwise_conv(x, ops.convert_to_tensor(kernel, x.dtype), 2)

    def plain(x: Any) -> Any:
        kernel = x.new_tensor(taps).expand(channels, 1, *taps.shape)
        x = functional.pad(x, (1, 1) * rank, "reflect")
        return getattr(functional, f"conv{rank}d")(x, kernel, stride=2, groups=channels)

    peers = {"pad + depthwise": Apply(depthwise)} if rank < 3 and last else {}
    return Job(kp.BlurPool(), {**peers, "PyTorch": Plain(plain)})


def interpolation(shape: tuple[int, ...], kernel: str) -> Job:
    rank, peers = len(shape) - 2, {}
    if rank == 2:
        peers["Keras"] = layers.UpSampling2D(2, interpolation=f"bi{kernel}")
    if rank == 2 or kernel == "linear":
        mode = ("", "bi", "tri")[rank - 1] + kernel
        peers["PyTorch"] = Plain(
            lambda x: functional.interpolate(x, scale_factor=2, mode=mode)
        )
    # PyTorch's bicubic has a = -0.75 and repeats the edge.
    unlike = ("PyTorch", "Keras")[: 1 + (BACKEND == "torch")] * (kernel == "cubic")
    return Job(kp.FilteredUpsample(2, kernel), peers, unlike)


def decimation(shape: tuple[int, ...]) -> Job:
    def resize(x: Any) -> Any:
        last = keras.config.image_data_format() == "channels_last"
        size = [(n + 1) // 2 for n in ops.shape(x)[2 - last : 4 - last]]
        if BACKEND == "tensorflow" and last:  # Keras's wrapper refuses free sizes.
            return tf.image.resize(x, size, "lanczos3", antialias=True)
        method = "bicubic" if BACKEND == "torch" else "lanczos3"
        return ops.image.resize(x, size, method, antialias=True)

    # Resizing stretches odd sizes, and PyTorch has no Lanczos kernel.
    peers = {"Keras resize": Apply(resize)} if len(shape) == 4 else {}
    unlike = BACKEND == "torch" or any(n % 2 for n in shape[1:])
    return Job(kp.Decimate(2), peers, tuple(peers) * unlike)


def matching(shape: tuple[int, ...]) -> Job:
    last = keras.config.image_data_format() == "channels_last"
    crop = (slice(None),) * (1 if last else 2) + (slice(-1),) * (len(shape) - 2)
    layer = kp.MatchSize()
    ours = Apply(lambda x: layer.call([x, x[:0][crop]]))
    return Job(ours, {"slice": Apply(lambda x: x[crop])})


JOBS = {
    "pool + unpool, form 1": lambda shape: round_trip(shape, 1),
    "pool + unpool, form 2": lambda shape: round_trip(shape, 2),
    "pool + unpool, form 3": lambda shape: round_trip(shape, 3),
    "MaxPooling 2/2": lambda shape: pooling(shape, "Max", 2, 2),
    "MaxPooling 3/2": lambda shape: pooling(shape, "Max", 3, 2),
    "MinPooling 2/2": lambda shape: pooling(shape, "Min", 2, 2),
    "MinPooling 3/2": lambda shape: pooling(shape, "Min", 3, 2),
    "MinPooling 15/1": lambda shape: pooling(shape, "Min", 15, 1),
    "NNUpsample": nearest,
    "BedOfNails": nails,
    "BlurPool": blur,
    "Decimate": decimation,
    "FilteredUpsample linear": lambda shape: interpolation(shape, "linear"),
    "FilteredUpsample cubic": lambda shape: interpolation(shape, "cubic"),
    "MatchSize": matching,
}


def segnet_on_argmax(model: keras.Model) -> keras.Model:
    """The same SegNet, with the same weights, on argmax and scatter."""
    inputs = x = keras.Input(model.input.shape[1:])
    pools = []
    for layer in model.layers[1:]:
        if isinstance(layer, kp.MaxPooling2D):
            values, flat = Argmax()(x)
            pools.append((flat, x))
            x = values
        elif isinstance(layer, kp.MaxUnpooling2D):
            x = Scatter()(x, *pools.pop())
        else:
            x = type(layer).from_config(layer.get_config())(x)
    peer = keras.Model(inputs, x)
    peer.set_weights(model.get_weights())
    return peer
