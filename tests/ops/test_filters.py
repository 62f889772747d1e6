"""The filters against SciPy, Keras and JAX, and as filters."""

import keras
import numpy as np
import pytest
from scipy import signal

import keras_pooling as kp
from tests.helpers import BACKEND, array, assert_close, needs, noise, plain, single


@pytest.mark.parametrize("factor", [2, 3])
@pytest.mark.parametrize("taps", [[1, 2, 1], [1, 4, 6, 4, 1], signal.firwin(101, 0.3)])
def test_against_scipy(factor, taps):
    x, window = noise(2, 25, 3), np.divide(taps, np.sum(taps))
    down = signal.resample_poly(x, 1, factor, axis=1, window=window)
    up = signal.resample_poly(x, factor, 1, axis=1, window=window)
    assert_close(kp.Decimate(factor, taps, "zeros")(x), down)
    assert_close(kp.FilteredUpsample(factor, taps, "zeros")(x), up)


@pytest.mark.parametrize("kernel", ["linear", "cubic"])
@pytest.mark.parametrize("size", [(2, 2), (4, 2)])
def test_against_keras(kernel, size):
    if (kernel, BACKEND) == ("cubic", "torch"):
        pytest.skip("PyTorch's bicubic has a = -0.75")
    x = noise(2, 7, 6, 3)
    expected = keras.layers.UpSampling2D(size, interpolation=f"bi{kernel}")(x)
    assert_close(kp.FilteredUpsample(size, kernel)(x), array(expected))


@pytest.mark.parametrize("kernel", ["linear", "cubic", "lanczos3"])
def test_against_jax(kernel):
    resize, x = needs("jax").image.resize, noise(2, 6, 12, 8, 2)
    up, down = (2, 18, 12, 16, 2), (2, 2, 12, 4, 2)
    assert_close(kp.FilteredUpsample((3, 1, 2), kernel)(x), resize(x, up, kernel))
    assert_close(kp.Decimate((3, 1, 2), kernel)(x), resize(x, down, kernel))


def test_decimate_damps_what_striding_aliases():
    def amplitude(y):
        return np.abs(array(y)[:, 10:-10]).max()

    high, low = (single(np.cos(2 * np.pi * f * np.arange(400))) for f in (0.4, 0.05))
    assert amplitude(high[:, ::2]) > 0.99
    assert amplitude(kp.Decimate()(high)) < 0.02
    assert amplitude(kp.Decimate()(low)) > 0.97


def test_blur_pool_is_a_binomial_decimate():
    x = noise(1, 9, 8, 2)
    expected = kp.Decimate((3, 2), [1, 3, 3, 1], "reflect")(x)
    assert_close(kp.BlurPool(4, (3, 2))(x), array(expected))


def test_normalizing_never_divides_by_zero():
    # At the first sample, the taps that are left sum to zero.
    y = kp.Decimate(1, [1, 1, -1])(single([1, 3, 6]))
    assert plain(y) == [-2, -2, 4.5]


def test_a_nan_reaches_only_its_own_neighbours():
    x = single([1] * 20)
    x[0, 0] = np.nan
    assert np.isnan(plain(kp.FilteredUpsample(2, "cubic")(x))).nonzero()[0].max() == 4


def test_integers_become_floats():
    x = single([255, 255, 0, 255], "uint8")
    assert plain(kp.ops.decimate(x, 2, [1, 1])) == [255, 127.5]
    assert array(kp.BlurPool(dtype="mixed_float16")(x)).dtype == "float16"


def test_long_signals_need_no_tables():
    x = noise(1, 2**21 + 2, 1)
    assert_close(kp.ops.decimate(x, 2, [1, 1]), (x[:, ::2] + x[:, 1::2]) / 2)
