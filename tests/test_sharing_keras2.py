"""A model of Keras 2 that is built again uses the traces of the one before, if nothing differs."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from test_sharing import assert_same
from tf_keras import layers

rng = np.random.default_rng(0)
ROWS, LABELS = rng.normal(size=(64, 3, 2)).astype("float32"), rng.integers(3, size=64)


def build(seed, change=lambda model: None, wiring=0, noise=layers.Layer, optimizer="adam"):
    if seed == 1:
        tf_keras.backend.clear_session()
    tf_keras.utils.set_random_seed(seed)
    given = tf_keras.Input((3, 2))
    one = layers.Dense(4, "relu", kernel_regularizer="l2")(layers.Flatten()(given))
    other = layers.BatchNormalization()(noise()(layers.GRU(4)(given)))
    model = tf_keras.Model(
        given, layers.Dense(3, "softmax")(one - other if wiring else other - one)
    )
    model.compile(optimizer, tf_keras.losses.SparseCategoricalCrossentropy(), ["accuracy"])
    change(model)
    return model


def results(model, **options):
    logs = model.fit(ROWS, LABELS, 8, 2, 0, validation_split=0.25, shuffle=False, **options).history
    state = [*model.variables, *model.optimizer.variables()]
    values = [*logs.values(), model.predict(ROWS, verbose=0), *(it.numpy() for it in state)]
    return values, [*logs, *(it.name for it in state)]


def trace_count(model):
    functions = model.train_function, model.test_function, model.predict_function
    return sum(function.experimental_get_tracing_count() for function in functions)


def compared(compiled, **options):
    """The second model's count of traces."""
    expected = [results(build(1)), results(build(2, **options))]
    with compiled():
        assert_same(results(build(1)), expected[0])
        assert_same(results(model := build(2, **options)), expected[1])
    return trace_count(model)


def test_an_equal_model_is_not_traced(compiled):
    assert compared(compiled) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"wiring": 1},
        {"change": lambda model: setattr(model.layers[-1], "activation", tf.sigmoid)},
        {"change": lambda model: setattr(model.layers[-1], "activation", lambda x: tf.exp(x))},
        {"change": lambda model: setattr(model.optimizer, "beta_1", 0.1)},
        {"change": lambda model: setattr(model.loss, "reduction", "sum")},
        {"change": lambda model: model.add_loss(tf.reduce_mean(model.layers[-2].output))},
        {"noise": lambda: layers.Dropout(0.5, seed=3)},
        {"noise": lambda: layers.Dropout(0.5)},
        {"optimizer": "nadam"},
    ],
)
def test_a_model_that_differs_gets_its_own_trace(compiled, options):
    assert compared(compiled, **options) > 0


def test_tensorboard_draws_the_second_model_too(compiled, tmp_path):
    with compiled(declines=True):
        results(build(1))
        results(model := build(2), callbacks=[tf_keras.callbacks.TensorBoard(tmp_path)])
    assert model.train_function.experimental_get_tracing_count()
