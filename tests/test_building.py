"""Graphs that are built from recipes are TensorFlow's own, node for node."""

import gc
import re
import traceback

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from google.protobuf import text_format

from stepfuse.frontends.building import recipes

X = tf.constant(np.linspace(-1, 1, 24, dtype="float32").reshape(2, 4, 3))
V = tf.Variable([1.0, 2.0, 3.0])


def nodes(function, *arguments):
    """With the numbers that count a process's functions and tensors left out."""
    graph = tf.function(function, autograph=False).get_concrete_function(*arguments).graph
    definition = graph.as_graph_def(add_shapes=True)
    bodies = [definition.node, *(it.node_def for it in definition.library.function)]
    for node in (node for body in bodies for node in body):
        controls = sorted(name for name in node.input if name[0] == "^")
        node.input[:] = [*(name for name in node.input if name[0] != "^"), *controls]
    texts = ([text_format.MessageToString(node) for node in body] for body in bodies)
    return sorted([re.sub(r"(?<=[_-])\d{2,}(?![\d])", "", text) for text in body] for body in texts)


def mixed(x):
    with tf.name_scope("outer") as scope, tf.control_dependencies([V.assign_add([1, 1, 1])]):
        y = tf.add(x, 1, name=scope) * -0.0 + 0.0 + V + np.float32(2) + X
    with tf.device("CPU:0"):
        parts = tf.split(tf.concat([y, x, x], 0), 3)
    whole = tf.cast(tf.reduce_sum(parts[0], [0, -1]), tf.int64) + 2**40 + True * 1
    spare = tf.raw_ops.Relu(features=3), tf.raw_ops.LeakyRelu(features=3)
    branch = tf.cond(x[0, 0, 0] > 0, lambda: x * 2, lambda: tf.sin(x) + V)
    looped = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, h * V), (0, x))[1]
    drawn = tf.random.uniform([2], seed=4), tf.strings.join(["é", tf.as_string(x)])
    return whole, spare, tf.gradients([branch, looped], x), drawn, tf.constant(1, shape=[2, 2])


def training(library):
    layers = library.layers
    model = library.Sequential(
        [
            library.Input((4, 3)),
            layers.Conv1D(4, 2),
            layers.BatchNormalization(),
            layers.LayerNormalization(),
            layers.SimpleRNN(3),
            layers.Dense(1),
        ]
    )
    optimizer = library.optimizers.Adam()
    optimizer.build(model.trainable_variables)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x, training=True) ** 2)
        slopes = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(slopes, model.trainable_variables, strict=True))

    return step


@pytest.mark.parametrize(
    "make", [lambda: mixed, lambda: training(keras), lambda: training(tf_keras)]
)
def test_the_graph_is_the_same(compiled, monkeypatch, make):
    function, followed = make(), []
    follow = recipes._follow
    monkeypatch.setattr(recipes, "_follow", lambda *args: followed.append(1) or follow(*args))
    expected = nodes(function, X)
    assert not followed
    with compiled(native=False, always=False):
        assert nodes(function, X) == expected  # This one learns the recipes.
        followed.clear()
        assert nodes(function, X) == expected
    assert len(followed) > 0.4 * sum(map(len, expected))


@pytest.mark.parametrize(
    "faulty",
    [
        lambda x: x[:, :2] + x,
        lambda x: x + tf.cast(x, tf.float64),
        lambda x: tf.add(x, x, name="no spaces"),
        lambda x: tf.cast(x, tf.int32) + 0.5,
        lambda x: tf.raw_ops.Cast(x=x, DstT=tf.float32) + tf.reshape(x, [5]),
    ],
)
def test_an_error_is_the_same(compiled, faulty):
    def error():
        with pytest.raises((ValueError, TypeError)) as caught:
            nodes(lambda x: (x + x, tf.cast(x, tf.int32) + 1, faulty(x)), X)
        frames = traceback.extract_tb(caught.value.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == __file__]
        return type(caught.value), str(caught.value), lines

    expected = error()
    with compiled(native=False, always=False):
        assert error() == error() == expected
    assert gc.isenabled()


def test_an_op_knows_the_users_line(compiled):
    def function(x):
        return tf.sin(tf.sin(x))

    with compiled(native=False, always=False):
        graph = tf.function(function, autograph=False).get_concrete_function(X).graph
    frames = graph.get_operation_by_name("Sin_1").traceback
    assert (__file__, function.__code__.co_firstlineno + 1) in [it[:2] for it in map(tuple, frames)]


def fitted(layer):
    keras.backend.clear_session()
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input((4, 3)), layer(), keras.layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy", keras.metrics.AUC()])
    logs = model.fit(X.numpy(), np.ones((2, 4, 1)), epochs=2, verbose=0).history
    variables = [*model.optimizer.variables, *model.metrics_variables]
    return model, logs, [variable.path for variable in variables]


def test_a_step_of_built_in_layers_is_traced_once(compiled):
    _, expected, paths = fitted(keras.layers.BatchNormalization)
    with compiled():
        model, logs, our_paths = fitted(keras.layers.BatchNormalization)
    assert model.train_function._one_step.experimental_get_tracing_count() == 1
    assert our_paths == paths and list(logs) == list(expected)
    np.testing.assert_allclose([*logs.values()], [*expected.values()], rtol=1e-5)


def test_the_users_python_runs_in_each_trace(compiled):
    calls = []

    def layer():
        return keras.layers.Activation(lambda x: calls.append(1) or x)

    fitted(layer)
    expected = len(calls)
    with compiled():
        fitted(layer)
    assert len(calls) == 2 * expected
