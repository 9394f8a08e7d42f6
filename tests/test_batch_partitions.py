"""Loops whose rows go to separate workers, and the sums over a batch that would stop them."""

import os
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from differential import check, check_failure, random, with_gradients

from stepfuse.backend import ops

SEEDS = range(*map(int, os.environ.get("STEPFUSE_TEST_SEEDS", "0:10").split(":")))
SIDE = 72  # Square, so that rows and columns can be mistaken for one another.


@pytest.fixture
def threads(request, monkeypatch):
    count = getattr(request, "param", 2)
    monkeypatch.setattr(ops, "thread_count", lambda: count)
    return count


pytestmark = pytest.mark.usefixtures("threads")


def partitioned_loops(compiled, *inputs):
    return compiled.plan(inputs).count(" partitions=")


@pytest.mark.parametrize(
    ("kind", "options", "dtype", "batch", "threads"),
    [
        ("LSTM", {}, "float32", 192, 2),
        ("LSTM", {"go_backwards": True}, "float64", 8, 2),
        ("LSTM", {"implementation": 1}, "float32", 20, 3),
        ("GRU", {}, "float64", 192, 4),
        ("GRU", {"reset_after": False}, "float32", 12, 4),
        ("SimpleRNN", {}, "float32", 192, 3),
    ],
    indirect=["threads"],
)
def test_recurrent_layers_and_their_gradients(kind, options, dtype, batch):
    keras.utils.set_random_seed(0)
    layer = getattr(keras.layers, kind)(53, return_sequences=True, dtype=dtype, **options)
    x, mask = random(batch, 9, 3, dtype=dtype), random(batch, 9) > -1
    layer(x, mask=mask)
    weights = [weight.value for weight in layer.trainable_weights]
    function = with_gradients(lambda x, mask: layer(x, mask=mask) / 16, *weights)
    assert partitioned_loops(check(function, x, mask), x, mask) == 2


def rows():
    return tf.cast(tf.range(SIDE), tf.float64)[:, None] / SIDE


def blocks(x):
    return tf.reshape(x, [SIDE // 6, 6, SIDE])


# Each takes the state, a constant matrix and the iteration's number.
APART = {
    "product": lambda x, w, _: x @ w / 8,
    "transposed weights": lambda x, w, _: tf.matmul(x, w, transpose_b=True) / 8,
    "batch of products": lambda x, *_: tf.reshape(blocks(x)[..., :6] @ blocks(x), x.shape) / 3,
    "row numbers": lambda x, *_: x + rows(),
    "row sums": lambda x, *_: x - tf.reduce_mean(x, 1, keepdims=True),
    "softmax": lambda x, *_: tf.nn.softmax(x) * 20,
    "reversed columns": lambda x, *_: x[:, ::-1],
    "rolled columns": lambda x, *_: tf.concat([x[:, 5:], x[:, :5]], 1),
    "row of the weights": lambda x, w, index: x + w[index],
    "transposed constant": lambda x, w, _: x + tf.transpose(w),
    "branch on the iteration": lambda x, w, index: tf.cond(
        index % 3 == 0, lambda: x * w, lambda: x + 1
    ),
}
MIXING = {
    "left product": lambda x, w, _: w @ x / 8,
    "transposed state": lambda x, w, _: tf.matmul(x, w, transpose_a=True) / 8,
    "with itself": lambda x, *_: tf.matmul(x, x, transpose_b=True) / 8,
    "transpose": lambda x, *_: x + tf.transpose(x),
    "column sums": lambda x, *_: x - tf.reduce_mean(x, 0),
    "whole sum": lambda x, *_: x - tf.reduce_mean(x),
    "reversed rows": lambda x, *_: x[::-1],
    "rolled rows": lambda x, *_: tf.concat([x[2:], x[:2]], 0),
    "halves swapped": lambda x, *_: tf.concat([x[SIDE // 2 :], x[: SIDE // 2]], 0),
    "every other row": lambda x, *_: tf.concat([x[::2], x[1::2]], 0),
    "one element on": lambda x, *_: tf.reshape(tf.pad(tf.reshape(x, [-1])[1:], [[0, 1]]), x.shape),
    "own row": lambda x, _, index: x + x[index],
    "own element": lambda x, *_: x * x[3, 3],
    "gathered rows": lambda x, _, index: tf.gather(x, (tf.range(SIDE) + index) % SIDE),
    "branch on the state": lambda x, *_: tf.cond(x[-1, 0] > 0, lambda: x * 2, lambda: x + 1),
    "running sum": lambda x, *_: tf.cumsum(x) / 8,
}


def looped(*moves):
    def run(x, w):
        states = tf.TensorArray(x.dtype, 12, element_shape=x.shape)
        for index in tf.range(12):
            for move in moves:
                x = tf.sin(move(x, w, index))
            states = states.write(index, x)
        return states.stack()

    return run


MATRICES = random(SIDE, SIDE, dtype="float64"), random(SIDE, SIDE, dtype="float64", seed=1)


@pytest.mark.parametrize("name", APART | MIXING)
def test_only_rows_that_never_meet_are_partitioned(name):
    compiled = check(looped((APART | MIXING)[name]), *MATRICES, tolerance=1e-7)
    assert partitioned_loops(compiled, *MATRICES) == (name in APART)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_loop_and_its_gradient(seed, monkeypatch):
    generator = np.random.default_rng(seed)
    count = int(generator.integers(2, 7))
    monkeypatch.setattr(ops, "thread_count", lambda: count)
    moves = list(generator.choice(list(APART.values()), 3))
    if generator.random() < 0.4:
        moves[generator.integers(3)] = generator.choice(list(MIXING.values()))
    x, weights = MATRICES[0] / 4, tf.Variable(MATRICES[1])
    run = looped(*(lambda *operands, move=move: move(*operands) / 2 for move in moves))
    check(
        with_gradients(lambda x: run(x @ weights / 8, weights.read_value()), weights),
        x,
        tolerance=1e-7,
    )


def test_scalars_leave_a_partitioned_loop_and_checks_stop_it():
    def run(x, w, limit):
        index, total = tf.constant(0), tf.constant(1)
        while total < limit:
            x = tf.tanh(x @ w + w[index])
            index, total = index + 1, total + index
        return x, index, total

    compiled = check(run, *MATRICES, 40, tolerance=1e-6)
    assert partitioned_loops(compiled, *MATRICES, 40) == 1
    compiled.check((*MATRICES, 0))
    check_failure(run, (*MATRICES, 3), (*MATRICES, 10**6))


def private_copies(compiled, *inputs):
    return sum(map(int, re.findall(r"private_copies=(\d+)", compiled.plan(inputs))))


@pytest.mark.parametrize(("iterations", "is_privatized"), [(6, False), (9, True)])
def test_a_variable_is_updated_in_partitions(iterations, is_privatized):
    state = tf.Variable(MATRICES[0])

    def run(w):
        for _ in tf.range(iterations):
            state.assign(tf.tanh(state @ w / 8))
        return state[0]

    compiled = check(run, MATRICES[1])
    assert partitioned_loops(compiled, MATRICES[1]) == 1
    assert bool(private_copies(compiled, MATRICES[1])) == is_privatized


@pytest.mark.parametrize("threads", [2, 3, 4], indirect=True)
def test_privatized_state_comes_back_after_each_run_of_an_inner_loop():
    def run(x, w, iterations):
        y = x * 2
        for _ in tf.range(3):
            for _ in tf.range(iterations):
                x, y = tf.tanh(y @ w / 8), x
            x = tf.transpose(x) + y[::-1]
        return x, y

    compiled = check(run, *MATRICES, 5)
    assert private_copies(compiled, *MATRICES, 5) >= 2
    compiled.check((*MATRICES, 0))


@pytest.mark.parametrize(
    ("start", "feedback", "count", "is_partitioned"),
    [(0, 0, 128, True), (1, 0, 128, False), (0, 0.01, 128, False), (0, 0, 129, False)],
)
def test_sums_of_products_over_a_loop(start, feedback, count, is_partitioned):
    def moments(x, iterations):
        first, second = tf.zeros(72), start * tf.ones((72, 72))
        for _ in tf.range(iterations):
            x = tf.sin(x + feedback * second[0] if feedback else x) / 4
            first = tf.reduce_sum(x, 0) + first
            second += tf.matmul(x, x, transpose_a=True)
        return first, second

    x = random(count, 72)
    compiled = check(moments, x, 3)
    compiled.check((x, 0))
    assert partitioned_loops(compiled, x, 3) == is_partitioned


TOTALS = {
    "added": (lambda total, a, b: total + a, True),
    "added twice": (lambda total, a, b: total + a + b, True),
    "added within a sum": (lambda total, a, b: a + (b + total), True),
    "doubled": (lambda total, a, b: (total + a) + (total + a), False),
    "decayed": (lambda total, a, b: total / 2 + a, False),
    "replaced": (lambda total, a, b: a + b, False),
    "half replaced": (lambda total, a, b: tf.concat([total[:8], a[8:]], 0), False),
    "with a constant": (lambda total, a, b: total + a + 1, False),
}


@pytest.mark.parametrize("threads", [1, 2], indirect=True)
@pytest.mark.parametrize("name", TOTALS)
def test_shallow_products_become_one_deep_product(name):
    gain, is_stacked = TOTALS[name]

    def run(stack, x, iterations):
        total = tf.zeros((40, 40), tf.float64)
        for index in tf.range(iterations):
            row = tf.gather(stack, index)
            x = tf.sin(x) + row
            products = [tf.matmul(row, right, transpose_a=True) for right in (x, tf.cos(x))]
            total = gain(total, *products)
        return total

    stack, x = random(7, 3, 40, dtype="float64"), random(3, 40, dtype="float64")
    compiled = check(run, stack, x, 7)
    for iterations in (0, 1, 4):
        compiled.check((stack, x, iterations))
    is_shallow = "matmul_f64(1, 40, 40, 3," in compiled.plan((stack, x, 7))
    assert is_shallow != is_stacked
