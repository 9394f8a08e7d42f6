"""The paths for datasets, sessions and split functions stay open beside a GPU."""

import contextlib

import numpy as np
import tensorflow as tf
from small_models import ROWS, assert_close

from stepfuse.frontends.data.iterator import DirectIterator

MANY = np.tile(ROWS, (50, 1))


def test_slices(compiled, transfers):
    def batches():
        rows = tf.data.Dataset.from_tensor_slices(MANY).shuffle(500, seed=1)
        return iter(rows.map(tf.sin).batch(100))

    expected = [*batches()]
    with compiled():
        iterator = batches()
        found = [next(iterator)]
        with transfers(0):
            found += iterator
    assert type(iterator) is DirectIterator
    assert_close(found, expected)


def test_a_generator(compiled):
    with compiled(native=False, declines=True):
        rows = tf.data.Dataset.from_generator(lambda: ROWS, output_signature=tf.TensorSpec([6]))
        iterator = iter(rows.batch(8))
        assert type(iterator) is DirectIterator
        assert_close([*iterator], ROWS)


def totals(transfers, make_step):
    """Of a step that is called twelve times, the last few without a transfer."""
    total = tf.Variable(tf.zeros([6]))
    step = make_step(total)
    found = [step().numpy() for _ in range(8)]
    with transfers:
        found += [step().numpy() for _ in range(4)]
    return found, (total * 1).numpy()


def check(compiled, transfers, make_step):
    expected = totals(contextlib.nullcontext(), make_step)
    with compiled(declines=True) as seen:
        assert_close(totals(transfers(0), make_step), expected)
    assert seen.native_calls >= 8


def test_a_function_that_fetches(compiled, transfers):
    def make_step(total):
        rows = iter(tf.data.Dataset.from_tensor_slices(MANY))
        step = tf.function(lambda given: total.assign_add(tf.sin(next(given))) * 2)
        return lambda: step(rows)

    check(compiled, transfers, make_step)


def test_a_function_that_prints_now_and_then(compiled, transfers):
    def make_step(total):
        @tf.function
        def step():
            value = tf.reduce_sum(total.assign_add(tf.cos(total)))
            if value < 7:
                tf.print(value)
            return value * 2

        return step

    check(compiled, transfers, make_step)


def test_a_loop_around_an_op_that_is_not_compiled(compiled, transfers):
    def make_step(total):
        rows = tf.constant(ROWS)

        @tf.function
        def step():
            for at in tf.range(3):
                sizes = tf.linalg.svd(tf.reshape(tf.cos(total), [2, 3]), compute_uv=False)
                total.assign(tf.sin(total) + sizes[0] * rows[at])
            return total * 2

        return step

    check(compiled, transfers, make_step)


def test_a_graph_that_fails_on_the_host_is_undone_and_left_to_the_gpu(compiled):
    def run():
        count = tf.Variable(0.0)

        @tf.function
        def step(at):
            for _ in tf.range(3):
                square = tf.fill([2, 2], tf.sin(count.assign_add(1.0)) + 2)
                sizes = tf.linalg.svd(square, compute_uv=False)
                count.assign_add(tf.gather(tf.cos(sizes), at))

        for at in (0, 0, 0, 5, 0):
            with contextlib.suppress(tf.errors.InvalidArgumentError):
                step(tf.constant(at))
        return count * 1

    expected = run()
    with compiled(declines=True):
        assert_close(run(), expected)


def test_a_session(compiled, transfers):
    def train(counted):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            weights, given = tf.Variable(ROWS[:6, :1]), tf.compat.v1.placeholder(tf.float32)
            loss = tf.reduce_mean(tf.square(tf.matmul(tf.reshape(given, [-1, 6]), weights) - 1))
            step = tf.compat.v1.train.AdamOptimizer(0.1).minimize(loss)
            session.run(tf.compat.v1.global_variables_initializer())
            losses = [session.run([loss, step], {given: ROWS})[0] for _ in range(4)]
            with counted:
                losses += [session.run([loss, step], {given: ROWS})[0] for _ in range(4)]
            return losses, session.run(weights)

    expected = train(contextlib.nullcontext())
    with compiled(declines=True):
        assert_close(train(transfers(0)), expected)
