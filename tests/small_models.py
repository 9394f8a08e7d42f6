"""A small Keras model, for the tests of devices."""

import keras
import numpy as np
import tensorflow as tf

ROWS = np.random.default_rng(0).normal(size=(96, 6)).astype("float32")


def make_model(widths=(5, 2), dropout=0.0, jit_compile="auto", **options):
    keras.utils.set_random_seed(0)
    first, *others = (keras.layers.Dense(width, "tanh", **options) for width in widths)
    model = keras.Sequential([keras.Input((4,)), first, keras.layers.Dropout(dropout), *others])
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "mse", jit_compile=jit_compile)
    model.optimizer.build(model.trainable_variables)
    return model


def fit(model, **options):
    options = {"batch_size": 8, "epochs": 3, "shuffle": False, "verbose": 0} | options
    return model.fit(ROWS[:, :4], ROWS[:, 4:], **options).history["loss"]


def flat(values):
    return np.concatenate([np.ravel(value) for value in tf.nest.flatten(values)])


def assert_close(found, expected):
    np.testing.assert_allclose(flat(found), flat(expected), rtol=1e-4, atol=1e-5)
