"""Loops that stack a state both as each iteration finds it and as each iteration leaves it."""

import keras
import pytest
import tensorflow as tf
from differential import check, random, with_gradients

ITERATIONS, ROWS, COLUMNS = 40, 9, 21
STATE, INPUTS = random(ROWS, COLUMNS), random(ITERATIONS, ROWS, COLUMNS)


def recording(first=0, step=1, spare=0, row=lambda index: index, output=lambda state: state):
    def run(state, inputs):
        def body(index, state, before, after):
            following = tf.sin(state) / 2 + inputs[index]
            after = after.write(row(index), output(following))
            return index + step, following, before.write(index, state), after

        count = tf.shape(inputs)[0]
        blanks = [
            tf.TensorArray(state.dtype, count + spare, element_shape=state.shape) for _ in range(2)
        ]
        ends = tf.while_loop(lambda index, *_: index < count, body, (first, state, *blanks))
        return ends[2].stack() * 2 + tf.cos(ends[3].stack())

    return run


APART = {
    "late start": {"first": 1},
    "every other iteration": {"step": 2},
    "rows to spare": {"spare": 1},
    "rows in reverse": {"row": lambda index: ITERATIONS - 1 - index},
    "one row": {"row": lambda index: index * 0},
    "another output": {"output": lambda state: state + 1},
}


@pytest.mark.parametrize("name", ["in order", *APART])
def test_both_stacks(name):
    check(recording(**APART.get(name, {})), STATE, INPUTS)


@pytest.mark.parametrize("extend", [lambda run: run, with_gradients], ids=["value", "gradient"])
def test_any_number_of_iterations(extend):
    run = extend(lambda inputs: recording()(tf.constant(STATE), inputs))
    compiled = check(run, INPUTS, dynamic=True)
    for iterations in (0, 1, 2):
        compiled.check((INPUTS[:iterations],))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "SimpleRNN"])
def test_recurrent_layers_on_one_another(kind):
    keras.utils.set_random_seed(0)
    recurrent = getattr(keras.layers, kind)
    model = keras.Sequential(
        [
            keras.Input(INPUTS.shape[1:], dtype="float64"),
            recurrent(10, return_sequences=True, dtype="float64"),
            keras.layers.Bidirectional(
                recurrent(12, return_sequences=True, dtype="float64"), dtype="float64"
            ),
            keras.layers.Dense(1, dtype="float64"),
        ]
    )
    weights = [weight.value for weight in model.trainable_weights]
    check(with_gradients(model, *weights), INPUTS.astype("float64"), tolerance=1e-9)
