"""Grappler replaces a called function with the one that implements its interface for the CPU."""

import uuid

import numpy as np
import pytest
import tensorflow as tf

pytestmark = pytest.mark.usefixtures("no_call_outs")

X = np.float32(1)


def chosen(x):
    """As TensorFlow Probability's samplers are written."""
    interface = {"api_implements": uuid.uuid4().hex}
    default = tf.function(lambda x: x * 1.5, experimental_attributes=interface)
    on_cpu = tf.function(
        lambda x: tf.sin(x) * 2, experimental_attributes=interface | {"api_preferred_device": "CPU"}
    ).get_concrete_function(x)
    on_cpu.add_to_graph()
    on_cpu.add_gradient_functions_to_graph()
    return default(x)


def in_a_function(function):
    traced = tf.function(function)
    return [traced(X) for _ in range(3)]


def in_a_session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [])
        result = chosen(x) + tf.function(chosen)(x)
        return [session.run(result, {x: X}) for _ in range(3)]


def gradient(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = chosen(x)
    return tape.gradient(y, x)


def beside_a_stock_op(x):
    return tf.function(lambda x: chosen(x) * tf.linalg.svd([[x]])[0][0])(x)


@pytest.mark.parametrize(
    ("program", "reasons"),
    [
        (lambda: in_a_function(chosen), set()),
        (lambda: in_a_function(lambda x: tf.map_fn(chosen, x[None])), set()),
        (in_a_session, set()),
        (lambda: in_a_function(beside_a_stock_op), {"unsupported_op"}),
        (lambda: in_a_function(gradient), {"implementation_choice"}),
        (
            lambda: list(tf.data.Dataset.from_tensors(X).repeat(3).map(chosen)),
            {"implementation_choice"},
        ),
    ],
    ids=["function", "loop", "session", "split", "gradient", "dataset"],
)
def test_the_function_that_runs_is_stock_s(compiled, program, reasons):
    expected = program()
    with compiled(native="implementation_choice" not in reasons, declines=True) as seen:
        np.testing.assert_allclose(program(), expected, rtol=1e-6)
    assert {each.reason for each in seen.declined} == reasons
