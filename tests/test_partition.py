"""Ops that stay in TensorFlow, with native regions around them."""

import inspect
import os
import random

import numpy as np
import pytest
import tensorflow as tf

from stepfuse.jit import partitioned, policy
from stepfuse.partition import from_python

pytestmark = pytest.mark.usefixtures("no_call_outs")

SEEDS = range(*map(int, os.environ.get("STEPFUSE_TEST_SEEDS", "0:2").split(":")))


@pytest.fixture(autouse=True, params=["python", "graph"])
def form(request, monkeypatch):
    """A split function is run from Python where it can be, or always as one graph."""
    monkeypatch.setattr(
        from_python, "MOST_TENSORFLOW_CALLS", 99 if request.param == "python" else -1
    )
    return request.param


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


def test_a_recurrent_gradient_stays_with_its_forward_pass(compiled):
    """Apart, they would pass lists, and both loops would stay with TensorFlow."""

    def make():
        rate, total = tf.Variable(0.5), tf.Variable(0.0)

        def step(rows):
            with tf.GradientTape() as tape:
                loss = tf.scan(lambda state, row: tf.tanh(state * rate + row), rows)[-1]
            rate.assign_sub(0.1 * tape.gradient(loss, rate))
            return total.assign_add(foreign(loss))

        return tf.function(step)

    assert check(compiled, make, tf.linspace(0.0, 1.0, 9)) == 2


def test_a_loop_learns_its_shapes_during_the_one_call(compiled):
    def make():
        def run(x):
            for _ in tf.range(300):
                x = tf.reshape(tf.sin(foreign(x)) + 1, [3])
            return x

        return tf.function(run)

    # The test and the count are native from the start, and the sine after 128 iterations.
    assert check(compiled, make, tf.range(3.0), calls=1) >= 301 + 300 - 128


def test_ctrl_c_while_a_loop_learns_arrives_after_the_call(compiled, monkeypatch):
    def interrupt(_region):
        raise KeyboardInterrupt

    def body(x):
        return [tf.reshape(foreign(x) + 1, [])]

    run = tf.function(lambda x: tf.while_loop(lambda _: True, body, [x], maximum_iterations=130))
    monkeypatch.setattr(partitioned.NativeRegion, "learn", interrupt)
    monkeypatch.setattr(partitioned.Partitioned, "learn", lambda self: self)
    with compiled(declines=True), pytest.raises(KeyboardInterrupt):
        run(tf.constant(1.0))


def test_a_step_that_prints_now_and_then(compiled, form, monkeypatch, capfd):
    count, calls, call = tf.Variable(0), [], from_python.DerivedFunction

    def counted(body):
        derived = call(body)
        return lambda inputs: calls.append(1) or derived(inputs)

    monkeypatch.setattr(from_python, "DerivedFunction", counted)

    @tf.function
    def step(x):
        if count.assign_add(1) % 3 == 0:
            tf.print("at", count, x * 2)
        return x + 1

    with compiled(declines=True):
        assert [int(step(tf.constant(n))) for n in range(7)] == [*range(1, 8)]
    assert "at 3 4\nat 6 10\n" in capfd.readouterr().err
    assert len(calls) == (2 if form == "python" else 0)


def test_an_argument_that_is_returned_is_a_new_tensor(compiled):
    function, x = tf.function(lambda x: (x, foreign(x * 2))), tf.constant(1.0)
    with compiled(declines=True):
        y, _ = function(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        z = y * 2
    assert (float(y), tape.gradient(z, x)) == (1, None)


def test_an_error_in_a_called_function_names_its_line(compiled):
    @tf.function
    def inner(x, text):
        return x * 2 + tf.strings.to_number(text)

    @tf.function
    def outer(x, text):
        return inner(x + 1, text)

    line = inspect.currentframe().f_lineno - 6
    with compiled(declines=True), pytest.raises(tf.errors.InvalidArgumentError) as raised:
        outer(tf.constant(1.0), tf.constant("one"))
    assert f'"{__file__}", line {line}' in raised.value.message


def test_two_critical_sections_do_not_wait_for_each_other(compiled):
    section, total = tf.CriticalSection(), tf.Variable(0.0)

    @tf.function
    def step(x):
        return sum(section.execute(lambda: total.assign_add(x * 2)) for _ in range(2))

    with compiled(native=False, declines=True) as seen:
        assert float(step(tf.constant(1.0))) == 6
        assert "MutexLock" in {decline.op for decline in seen.declined}


def test_a_replay_reads_a_variable_before_a_call_writes_it(compiled):
    def make():
        variable = tf.Variable([1.0, -2.0])

        def step(x):
            first = variable.read_value()
            variable.assign(foreign(x) * 0.5)  # Of unknown shape, so the first call is replayed.
            second = variable.read_value()
            overwrite = tf.function(lambda: (variable.assign(first * 2), second)[1])
            return overwrite() + 9, x * 2

        return tf.function(step)

    assert check(compiled, make, tf.constant([0.5, 0.75])) > 0


def random_block(choose, values, variables, depth):
    """Adds to `values` by arithmetic, foreign ops, reads, writes, branches and calls."""

    def inner():
        seed, known = choose.random(), [*values]
        return lambda: random_block(random.Random(seed), [*known], variables, depth + 1)

    for _ in range(choose.randrange(0 if depth else 5, 4 if depth else 14)):
        x, y, variable = choose.choice(values), choose.choice(values), choose.choice(variables)
        kind = choose.randrange(8 if depth < 2 else 6)
        if kind < 2:
            values.append(tf.sin(x) + y * 0.5)
        elif kind == 2:
            values.append(tf.reshape(foreign(x), tf.shape(y)))
        elif kind == 3:
            values.append(tf.numpy_function(np.flip, [x], x.dtype, stateful=False))
        elif kind == 4:
            values.append(variable.read_value())
        elif kind == 5:
            variable.assign(x * 0.5)
        elif kind == 6:
            values.append(tf.cond(x[0] > y[1], inner(), inner()))
        else:
            values.append(tf.function(inner(), autograph=False)())
    return values[-1] if depth else values[-3:]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_splits(compiled, seed):
    def make():
        variables = [tf.Variable([1.0, -2.0]), tf.Variable([0.25, 3.0])]

        def step(x):
            results = random_block(random.Random(seed), [x, foreign(x + 1)], variables, 0)
            return [each + 9 for each in (*results, *variables)]

        return tf.function(step, autograph=False)

    assert check(compiled, make, tf.constant([0.5, 0.75])) > 0


def test_a_heavy_region_is_native_before_its_shapes_are_seen(compiled):
    @tf.function(input_signature=[tf.TensorSpec([None, 16])])
    def ranked(x):
        return foreign(tf.math.top_k(tf.matmul(x, x, transpose_b=True), 3).values)

    x = np.random.default_rng(0).normal(size=(2048, 16)).astype("float32")
    expected = ranked(x)
    with compiled(declines=True), pytest.MonkeyPatch.context() as patch:
        patch.setattr(policy, "LEAST_BUILD_COST", 1000.0)
        np.testing.assert_allclose(ranked(x), expected, rtol=1e-5)
