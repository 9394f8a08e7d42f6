"""Ops that stay in TensorFlow, with native regions around them."""

import inspect

import numpy as np
import pytest
import tensorflow as tf


def foreign(x):
    """Never lowered, and its result's shape is unknown until it runs."""
    return tf.numpy_function(np.negative, [x], x.dtype)


def check(compiled, make, *inputs, calls=3):
    """Hold `make()` against stock, over several calls. Returns the last call's native count."""
    reference, function = make(), make()
    expected = [reference(*inputs) for _ in range(calls)]
    with compiled(declines=True) as seen:
        for wanted in expected:
            before = seen.native_calls
            got = function(*inputs)
            for mine, theirs in zip(tf.nest.flatten(got), tf.nest.flatten(wanted), strict=True):
                if theirs.dtype == tf.string:
                    np.testing.assert_array_equal(mine, theirs)
                else:
                    np.testing.assert_allclose(mine, theirs, rtol=1e-5)
        assert {decline.reason for decline in seen.declined} <= {"unsupported_op"}
        return seen.native_calls - before


def test_regions_on_both_sides_keep_the_order_of_writes(compiled):
    def make():
        weights = tf.Variable(np.arange(400, dtype=np.float32))
        table = np.linspace(0, 1, 400, dtype=np.float32)

        def step(x):
            weights.assign_add(x * table)
            y = foreign(weights * 0.5)
            weights.assign_sub(tf.reshape(y, tf.shape(x)) * 0.25)
            return tf.reduce_sum(weights), y

        return tf.function(step, input_signature=[tf.TensorSpec([None])])

    assert check(compiled, make, tf.ones(400)) == 2


def test_decline_names_the_op_and_line(compiled):
    function = tf.function(lambda x: tf.strings.as_string(x * 2 + 1))
    line = inspect.currentframe().f_lineno - 1
    with compiled(declines=True) as seen:
        assert function(tf.constant(3)).numpy() == b"7"
        assert [(d.reason, d.op, d.file, d.line) for d in seen.declined] == [
            ("unsupported_op", "AsString", __file__, line)
        ]


def test_inside_and_around_a_loop_that_stays(compiled):
    def make():
        def run(x):
            x, rows = tf.square(x), tf.TensorArray(tf.float32, 4)
            for i in tf.range(4):
                x = tf.ensure_shape(foreign(x * 0.5 + 1), [3])
                if i > 1:
                    x += 1.0
                rows = rows.write(i, x)
            return tf.reduce_sum(rows.stack() * 2)

        return tf.function(run)

    assert check(compiled, make, tf.range(3.0)) > 4


def test_gradient_across_an_op_that_stays(compiled):
    def make():
        kernel = tf.Variable(np.eye(3, dtype=np.float32))

        def step(x):
            with tf.GradientTape() as tape:
                hidden = tf.matmul(x, kernel) + 1
                loss = tf.reduce_mean(hidden * tf.stop_gradient(foreign(hidden)))
            kernel.assign_sub(0.1 * tape.gradient(loss, kernel))
            return loss

        return tf.function(step, input_signature=[tf.TensorSpec([None, 3])])

    assert check(compiled, make, tf.ones([5, 3])) == 2


def test_seeded_draws_stay_in_tensorflow(compiled):
    def make():
        return tf.function(lambda x: foreign(x * tf.random.normal([3], seed=1) + 1) * 2)

    assert check(compiled, make, tf.ones(3)) == 2


def test_failing_region_leaves_stock_state(compiled):
    before, after = tf.Variable(0), tf.Variable(0.0)

    @tf.function
    def step(index):
        with tf.control_dependencies([before.assign_add(1)]):
            picked = tf.gather([1.0, 2.0], index)
        return foreign(after.assign_add(picked))

    with compiled(declines=True) as seen:
        step(tf.constant(1))
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"not in \[0, 2\)") as raised:
            step(tf.constant(2))
        assert float(step(tf.constant(0))) == -3
        assert seen.native_calls == 2
    assert (int(before), float(after)) == (3, 3)
    assert __file__ in raised.value.message


def test_iterators_and_strings_stay_outside(compiled):
    def make():
        iterator = iter(tf.data.Dataset.range(9).batch(3))
        return tf.function(lambda name: (name, tf.reduce_sum(next(iterator) * 2)))

    assert check(compiled, make, tf.constant("kept")) == 1
