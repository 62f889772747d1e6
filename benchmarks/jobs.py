"""Each of our layers beside the other ways to do its job."""

import importlib.util
import math
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

import keras_pooling as kp
from benchmarks.timing import BACKEND, Plain
from keras_pooling.shapes import channel_dim, resized, spatial, spatial_dims

HAS_TORCH = importlib.util.find_spec("torch") is not None
if HAS_TORCH:
    from torch.nn import functional
if BACKEND == "tensorflow":
    import tensorflow as tf


ROUNDS = "it rounds positions to float32"


class Job(NamedTuple):
    ours: Any
    peers: dict[str, Any]
    # Peers whose results differ by design, and are not compared.
    unlike: tuple[str, ...] = ()
    why: str = ""
    gain: int = 1  # By which `compare` multiplies the input.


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


def _blocks(x: Any, size: int) -> tuple[Any, list[int]]:
    """`x` cropped and reshaped to blocks, and the axes of their cells."""
    dims = spatial_dims(len(x.shape) - 2, keras.config.image_data_format())
    ends = [n // size * size if i in dims else None for i, n in enumerate(x.shape)]
    split = [
        [n // size, size] if i in dims else [n] for i, n in enumerate(x.shape[1:], 1)
    ]
    x = ops.reshape(x[tuple(map(slice, ends))], [-1, *sum(split, [])])
    return x, [dim + i + 1 for i, dim in enumerate(dims)]


def _reshaped(reduce: Any, size: int, stride: int) -> dict[str, Any]:
    """A pool as a reshape and a reduction, which needs windows that tile."""
    peer = Apply(lambda x: reduce(*_blocks(x, size)))
    return {"reshape": peer} if size == stride else {}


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


def _apart(shape: tuple[int, ...]) -> int:
    """A gain. TensorFlow's 3-D gradient can take cells within 1e-5 for a tie."""
    return 64 if len(shape) == 5 else 1


def pooling(shape: tuple[int, ...], name: str, size: int = 2, stride: int = 2) -> Job:
    rank = len(shape) - 2
    theirs = getattr(layers, f"MaxPooling{rank}D")(size, stride)

    def own(x: Any) -> Any:
        return getattr(functional, f"max_pool{rank}d")(x, size, stride)

    if name == "Max":
        peers, plain = {"Keras": theirs}, own
    else:
        negated = Apply(lambda x: -theirs.call(-x))
        peers, plain = {"-max(-x)": negated}, lambda x: -own(-x)
    reshape = _reshaped(getattr(ops, name.lower()), size, stride)
    peers = {**peers, **reshape, "PyTorch": Plain(plain)}
    ours = getattr(kp, f"{name}Pooling{rank}D")(size, stride)
    return Job(ours, peers, gain=_apart(shape))


def nearest(shape: tuple[int, ...], size: int = 2) -> Job:
    rank = len(shape) - 2
    dims = spatial_dims(rank, keras.config.image_data_format())

    def broadcast(x: Any) -> Any:
        sizes = list(enumerate(ops.shape(x)))
        one, all_ = (
            [m for i, n in sizes for m in ([n, k] if i in dims else [n])]
            for k in (1, size)
        )
        x = ops.broadcast_to(ops.reshape(x, one), all_)
        return ops.reshape(x, [n * size if i in dims else n for i, n in sizes])

    plain = Plain(lambda x: functional.interpolate(x, scale_factor=size))
    peers = {"reshape": Apply(broadcast), "PyTorch": plain}
    if rank > 1 or keras.config.image_data_format() == "channels_last":
        peers = {"Keras": getattr(layers, f"UpSampling{rank}D")(size), **peers}
    return Job(kp.NNUpsample(size), peers)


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

    def plain(x: Any) -> Any:
        y = x.new_zeros(*x.shape[:2], *[2 * n for n in x.shape[2:]])
        y[(..., *[slice(None, None, 2)] * len(dims))] = x
        return y

    peers = {"reshape + pad": Apply(reshape_and_pad), "PyTorch": Plain(plain)}
    return Job(kp.BedOfNails(2), peers)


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


def interpolation(shape: tuple[int, ...], kernel: str, size: int = 2) -> Job:
    rank, peers = len(shape) - 2, {}
    if rank == 2:
        peers["Keras"] = layers.UpSampling2D(size, interpolation=f"bi{kernel}")
    if rank == 2 or kernel == "linear":
        mode = ("", "bi", "tri")[rank - 1] + kernel
        peers["PyTorch"] = Plain(
            lambda x: functional.interpolate(x, scale_factor=size, mode=mode)
        )
    unlike = ("PyTorch", "Keras")[: 1 + (BACKEND == "torch")] * (kernel == "cubic")
    if size == 3 and max(spatial(shape, keras.config.image_data_format())) > 2**11:
        return Job(kp.FilteredUpsample(size, kernel), peers, tuple(peers), ROUNDS)
    return Job(kp.FilteredUpsample(size, kernel), peers, unlike, "its a is -0.75")


def decimation(shape: tuple[int, ...]) -> Job:
    def resize(x: Any) -> Any:
        last = keras.config.image_data_format() == "channels_last"
        size = [(n + 1) // 2 for n in ops.shape(x)[2 - last : 4 - last]]
        if BACKEND == "tensorflow" and last:  # Keras's wrapper refuses free sizes.
            return tf.image.resize(x, size, "lanczos3", antialias=True)
        method = "bicubic" if BACKEND == "torch" else "lanczos3"
        return ops.image.resize(x, size, method, antialias=True)

    peers = {"Keras resize": Apply(resize)} if len(shape) == 4 else {}
    unlike = BACKEND == "torch" or any(
        n % 2 for n in spatial(shape, keras.config.image_data_format())
    )
    why = "it has no Lanczos kernel" if BACKEND == "torch" else "it stretches odd sizes"
    return Job(kp.Decimate(2), peers, tuple(peers) * unlike, why)


def matching(shape: tuple[int, ...]) -> Job:
    last = keras.config.image_data_format() == "channels_last"
    crop = (slice(None),) * (1 if last else 2) + (slice(-1),) * (len(shape) - 2)
    layer = kp.MatchSize()
    ready = ops.zeros(shape)[:0][crop]

    def reference(x: Any) -> Any:
        return ready if tuple(x.shape) == shape else x[:0][crop]

    ours = Apply(lambda x: layer.call([x, reference(x)]))
    # A view would cost nothing, and leave the copy to the next layer.
    plain = Plain(lambda x: x[(..., *[slice(-1)] * (x.ndim - 2))].clone())
    return Job(ours, {"slice": Apply(lambda x: x[crop]), "PyTorch": plain})


def averaging(
    shape: tuple[int, ...], size: int = 2, stride: int = 2, pad: int = 0
) -> Job:
    rank, padding = len(shape) - 2, "same" if pad else "valid"
    theirs = getattr(layers, f"AveragePooling{rank}D")(size, stride, padding)

    def plain(x: Any) -> Any:
        pool = getattr(functional, f"avg_pool{rank}d")
        return pool(x, size, stride, pad, count_include_pad=False)

    ours = getattr(kp, f"AveragePooling{rank}D")(size, stride, padding)
    reshape = _reshaped(ops.mean, size, 0 if pad else stride)
    return Job(ours, {"Keras": theirs, **reshape, "PyTorch": Plain(plain)})


def norm(shape: tuple[int, ...]) -> Job:
    rank = len(shape) - 2
    peers = {
        "root of a mean": Apply(
            lambda x: ops.sqrt(ops.average_pool(x * x, 2, 2) * 2**rank)
        ),
        "PyTorch": Plain(lambda x: getattr(functional, f"lp_pool{rank}d")(x, 2, 2)),
    }
    return Job(getattr(kp, f"LpPooling{rank}D")(), peers)


def resizing(
    shape: tuple[int, ...], scale: float, kernel: str = "linear", **method: Any
) -> Job:
    rank, layout = len(shape) - 2, keras.config.image_data_format()
    size = [int(n * scale) for n in spatial(shape, layout)]
    antialias, corners = "antialias" in method, "align" in method
    name = "nearest" if kernel == "nearest" else ("", "bi", "tri")[rank - 1] + kernel
    settings = {"align_corners": corners, "antialias": antialias}

    def plain(x: Any) -> Any:
        if kernel == "nearest":
            return functional.interpolate(x, size, mode="nearest-exact")
        return functional.interpolate(x, size, mode=name, **settings)

    peers: dict[str, Any] = {}
    if rank == 2 and not corners:
        peers["Keras"] = layers.Resizing(*size, name, antialias=antialias)
    if rank == 2 or not antialias:
        peers["PyTorch"] = Plain(plain)
    unlike = tuple(peers) * (kernel == "nearest" or max(size) > 2**11)
    return Job(kp.Resize(size, kernel, **method), peers, unlike, ROUNDS)


def shuffling(shape: tuple[int, ...], to_space: bool, order: str = "torch") -> Job:
    name, peers = "shuffle" if to_space else "unshuffle", {}
    last = keras.config.image_data_format() == "channels_last"

    def transposed(x: Any) -> Any:
        b, h, w, c = ops.shape(x)
        if to_space:
            x = ops.transpose(
                ops.reshape(x, (b, h, w, c // 4, 2, 2)), (0, 1, 4, 2, 5, 3)
            )
            return ops.reshape(x, (b, 2 * h, 2 * w, c // 4))
        x = ops.reshape(x, (b, h // 2, 2, w // 2, 2, c))
        return ops.reshape(
            ops.transpose(x, (0, 1, 3, 5, 2, 4)), (b, h // 2, w // 2, 4 * c)
        )

    if len(shape) == 4 and last and order == "torch":
        peers["transpose"] = Apply(transposed)
    elif len(shape) == 4 and last and BACKEND == "tensorflow":
        own = tf.nn.depth_to_space if to_space else tf.nn.space_to_depth
        peers["tf.nn"] = Apply(lambda x: own(x, 2))
    if len(shape) == 4:
        peers["PyTorch"] = Plain(lambda x: getattr(functional, f"pixel_{name}")(x, 2))
    ours = getattr(kp, f"Pixel{name.title()}")(order=order)
    return Job(ours, peers, ("PyTorch",) * (order != "torch"), "it has another order")


def whole(shape: tuple[int, ...]) -> Job:
    name = f"GlobalMaxPooling{len(shape) - 2}D"
    plain = Plain(lambda x: x.amax(tuple(range(2, x.ndim))))
    return Job(
        getattr(kp, name)(), {"Keras": getattr(layers, name)(), "PyTorch": plain}
    )


def masked(shape: tuple[int, ...]) -> Job:
    channel = channel_dim(keras.config.image_data_format())
    name, least = f"MaxPooling{len(shape) - 2}D", 0.2 * _apart(shape)
    ours, theirs = getattr(kp, name)(), getattr(layers, name)(2)

    def mask(x: Any) -> Any:
        return ops.take(x, 0, channel) > least

    def filled(x: Any) -> Any:
        y = theirs.call(ops.where(ops.expand_dims(mask(x), channel), x, -1.0))
        return ops.where(y < 0, 0.0, y)

    def plain(x: Any) -> Any:
        pool = getattr(functional, f"max_pool{x.ndim - 2}d")
        y = pool(x.where(x[:, :1] > least, -1.0), 2)
        return y.where(y >= 0, 0.0)

    peers = {"fill + Keras": Apply(filled), "PyTorch": Plain(plain)}
    return Job(Apply(lambda x: ours.call(x, mask(x))), peers, gain=_apart(shape))


def fitted(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The nearest shape that the layer takes."""
    layout, sizes = keras.config.image_data_format(), list(shape)
    if name.startswith("PixelShuffle"):
        sizes[channel_dim(layout)] *= 2 ** (len(shape) - 2)
    if name.startswith("PixelUnshuffle"):
        return resized(shape, [n // 2 * 2 for n in spatial(shape, layout)], layout)
    return tuple(sizes)


# Each is a function of a shape, and its keywords can be set anew.
JOBS = {
    **{f"pool + unpool, form {n}": partial(round_trip, form=n) for n in (1, 2, 3)},
    "MaxPooling 2/2": partial(pooling, name="Max"),
    "MaxPooling 3/2": partial(pooling, name="Max", size=3),
    "MinPooling 2/2": partial(pooling, name="Min"),
    "MinPooling 3/2": partial(pooling, name="Min", size=3),
    "MinPooling 15/1": partial(pooling, name="Min", size=15, stride=1),
    "NNUpsample": nearest,
    "BedOfNails": nails,
    "BlurPool": blur,
    "Decimate": decimation,
    "FilteredUpsample linear": partial(interpolation, kernel="linear"),
    "FilteredUpsample cubic": partial(interpolation, kernel="cubic"),
    "MatchSize": matching,
    "MaxPooling 2/2, masked": masked,
    "GlobalMaxPooling": whole,
    "AveragePooling 2/2": averaging,
    "AveragePooling 3/2": partial(averaging, size=3),
    "AveragePooling 3/1, same": partial(averaging, size=3, stride=1, pad=1),
    "LpPooling 2/2": norm,
    "Resize linear 1.7": partial(resizing, scale=1.7),
    "Resize linear 2, corners": partial(resizing, scale=2, align="corners"),
    "Resize nearest 1.7": partial(resizing, scale=1.7, kernel="nearest"),
    "Resize down, linear 0.6": partial(resizing, scale=0.6),
    "Resize down, cubic 0.6, antialias": partial(
        resizing, scale=0.6, kernel="cubic", antialias=True
    ),
    "PixelShuffle": partial(shuffling, to_space=True),
    "PixelShuffle, tensorflow": partial(shuffling, to_space=True, order="tensorflow"),
    "PixelUnshuffle": partial(shuffling, to_space=False),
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
