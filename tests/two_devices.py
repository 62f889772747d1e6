"""Trains SegNet for a step on one device and on two, and saves both sets of weights.

Devices are fixed when a framework starts, so this runs in a process of its own.
"""

import contextlib
import sys

import keras
import numpy as np

import keras_pooling as kp


def synchronized(layer):
    config = layer.get_config()
    if isinstance(layer, keras.layers.BatchNormalization):
        config["synchronized"] = True
    return type(layer).from_config(config)


def step(scope, weights=None):
    with scope:
        model = kp.models.segnet((13, 13, 3), 4, (4, 6))
        if keras.backend.backend() == "tensorflow":
            model = keras.models.clone_model(model, clone_function=synchronized)
        start = weights or model.get_weights()
        model.set_weights(start)
        model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
        model.fit(*kp.datasets.scenes(4, 13), batch_size=4, shuffle=False, verbose=0)
    return start, model.get_weights()


def main():
    if keras.backend.backend() == "jax":
        import jax

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        devices = keras.distribution.list_devices("cpu")
        scope = keras.distribution.DataParallel(devices=devices).scope()
    else:
        import tensorflow as tf

        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, halves)
        devices = tf.config.list_logical_devices("CPU")
        scope = tf.distribute.MirroredStrategy(devices).scope()
    start, one = step(contextlib.nullcontext())
    _, two = step(scope, start)
    flat = [
        np.concatenate([w.ravel() for w in weights]) for weights in (start, one, two)
    ]
    np.save(sys.argv[1], flat)
    print(len(devices), "devices")


if __name__ == "__main__":
    main()
