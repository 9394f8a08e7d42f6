"""Sums of two matrix products in a loop, which become one deeper product."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from differential import check, random, with_gradients

INPUTS, STATE, COLUMNS = 5, 19, 77


def depths(compiled, *inputs):
    return [*map(int, re.findall(r"operands\[3\]\.integer = (\d+)LL", compiled.source(inputs)))]


def recurrence(cell):
    def function(xs, h, w, u):
        for trip in tf.range(tf.shape(xs)[0]):
            h = tf.tanh(cell(xs[trip], h, w, u) / 4)[:, -STATE:]
        return h

    return tf.autograph.to_graph(function)


def operands(rows=20, dtype="float32"):
    shapes = (4, rows, INPUTS), (rows, STATE), (INPUTS, COLUMNS), (STATE, COLUMNS)
    return [random(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def plain(x, h, w, u):
    return x @ w + h @ u


def transposed(x, h, w, u):
    first = tf.matmul(tf.transpose(x), w, transpose_a=True)
    return tf.matmul(h, tf.transpose(u), transpose_b=True) + first


def read_again(x, h, w, u):
    product = h @ u
    return (x @ w + product) * product


JOINED = {
    "plain": plain,
    "transposed": transposed,
    "computed factors": lambda x, h, w, u: tf.abs(x) @ (w * 2) + (h * h) @ u,
}
APART = {
    "read again": read_again,
    "regrouped by Grappler": lambda *factors: plain(*factors) + 0.5,
    "difference": lambda x, h, w, u: x @ w - h @ u,
    "broadcast": lambda x, h, w, u: x[:1] @ w + h @ u,
    "changing right factor": lambda x, h, w, u: x @ w + h @ (u * h[0, 0]),
    "few columns": lambda x, h, w, u: x @ w[:, :STATE] + h @ u[:, :STATE],
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", JOINED)
def test_joined(name, dtype):
    inputs = operands(dtype=dtype)
    assert depths(check(recurrence(JOINED[name]), *inputs), *inputs) == [INPUTS + STATE]


@pytest.mark.parametrize("name", APART)
def test_left_apart(name):
    inputs = operands()
    assert sorted(depths(check(recurrence(APART[name]), *inputs), *inputs)) == [INPUTS, STATE]


def test_left_apart_for_few_rows_or_outside_a_loop():
    inputs = operands(rows=3)
    assert len(depths(check(recurrence(plain), *inputs), *inputs)) == 2
    inputs = operands()
    assert len(depths(check(lambda xs, *rest: plain(xs[0], *rest), *inputs), *inputs)) == 2


def test_an_infinity_and_a_nan_stay_in_their_rows():
    xs, h, w, u = map(np.array, operands())
    xs[3, 2, 1], h[7, 0] = np.inf, np.nan
    inputs = [*map(tf.constant, (xs, h, w, u))]
    assert depths(check(recurrence(plain), *inputs), *inputs) == [INPUTS + STATE]


def test_an_lstm_and_its_gradient():
    keras.utils.set_random_seed(0)
    layer = keras.layers.LSTM(STATE, return_sequences=True)
    x = random(24, 6, INPUTS)
    layer(x)
    function = with_gradients(layer, *(weight.value for weight in layer.trainable_weights))
    assert INPUTS + STATE in depths(check(function, x), x)
