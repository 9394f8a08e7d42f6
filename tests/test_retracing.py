"""A `tf.function` that would retrace for each number or shape, and AutoGraph's cache."""

import numpy as np
import pytest
import tensorflow as tf

from stepfuse.compat import private

X = tf.constant([1.0, 2.0, 3.0])


@pytest.fixture
def agree(compiled):
    """`script` returns its function and its results. This returns how often that was traced."""

    def check(script):
        _, expected = script()
        with compiled(always=False, native=False, declines=True):
            function, results = script()
        tf.nest.assert_same_structure(results, expected)
        for got, wanted in zip(*map(tf.nest.flatten, (results, expected)), strict=True):
            assert type(got) is type(wanted) and getattr(got, "dtype", 0) == getattr(
                wanted, "dtype", 0
            )
            if wanted is not None:
                np.testing.assert_allclose(got, wanted, rtol=1e-5)
        return function.experimental_get_tracing_count()

    return check


def test_a_number_becomes_an_input_and_its_branches_are_guarded(agree):
    def script():
        total = tf.Variable(X)

        @tf.function
        def step(x, n, rate=0.5):
            y = tf.sin(x * rate) / (n + 1)
            if n % 20 > 15:
                y = -y
            return {"total": total.assign_add(y), "n": n, "x": x, "nothing": None}

        return step, [step(X.numpy() + n, n, rate=0.9**n) for n in range(60)]

    assert agree(script) <= 12


def test_a_method_over_many_shapes(agree):
    class Scaler(tf.Module):
        @tf.function
        def __call__(self, x):
            return tf.reduce_sum(tf.tanh(x * 0.1) + 1, 0) / len(x)

    def script():
        scaler = Scaler()
        return scaler.__call__, [scaler(tf.ones([rows, 2]) * rows) for rows in range(3, 40)]

    assert agree(script) <= 6


def test_a_repeated_number_reuses_what_its_first_call_read(agree):
    def script():
        options, results = {"scale": 1.0}, []

        @tf.function
        def step(x, n):
            return tf.sin(x * n) * options["scale"] + 1

        for call in range(60):
            options["scale"] += 1
            results.append(step(X + call, call % 20))
        return step, results

    assert agree(script) <= 10


@pytest.mark.parametrize("effect", ["count", "draw", "numpy", "tape"])
def test_a_body_that_is_not_pure_is_traced_each_time(agree, effect):
    def script():
        tf.random.set_seed(1)
        rng, calls = np.random.default_rng(0), []

        @tf.function
        def step(x, n):
            if effect == "count":
                calls.append(n)
            if effect == "draw":
                x += tf.random.normal([3])
            with tf.GradientTape():
                if effect == "tape":
                    calls.append(n)
                if effect == "numpy":
                    x += rng.normal()
            return tf.sin(x * n) + 1

        return step, ([step(X, n) for n in range(12)], np.array(calls))

    assert agree(script) == 12


def test_an_error_is_tensorflows(compiled):
    @tf.function
    def pick(x, n):
        return tf.gather(tf.sin(x) + 1, tf.constant([0]) + n // 8)

    with compiled(always=False, declines=True):
        for n in range(24):
            pick(X, n)
        with pytest.raises(tf.errors.InvalidArgumentError, match="Graph execution error"):
            pick(X, 24)


def test_a_conversion_comes_from_the_cache_and_a_damaged_one_is_made_again(
    compiled, empty_cache, monkeypatch
):
    def halve(x, limit):
        while tf.reduce_max(x) > limit:
            x = x / 2
        return x

    conversions, convert = [], private.Transpiler.transform_ast
    monkeypatch.setattr(
        private.Transpiler, "transform_ast", lambda *args: conversions.append(1) or convert(*args)
    )

    def as_in_a_new_process(limit=1.0):
        transpiler = tf.autograph.to_graph.__globals__["_TRANSPILER"]
        private.conversions(transpiler)[halve].clear()
        with compiled(always=False, native=False):
            return tf.function(halve)(X, limit).numpy().tolist()

    assert as_in_a_new_process() == as_in_a_new_process() == [0.25, 0.5, 0.75]
    assert len(conversions) == 1
    with pytest.raises(TypeError, match=r"in halve  \*\n +while tf.reduce_max\(x\) > limit"):
        as_in_a_new_process("a string")
    [entry] = empty_cache.glob("*/*-*")
    entry.write_bytes(entry.read_bytes().replace(b"/ 2", b"/ 3"))
    assert as_in_a_new_process() == [0.25, 0.5, 0.75]
    assert len(conversions) == 2
