"""Loops that work on several vectors side by side."""

import pytest
import tensorflow as tf
from differential import check, random

from stepfuse.backend import ops


@pytest.fixture(autouse=True)
def _threads(monkeypatch):
    monkeypatch.setattr(ops, "thread_count", lambda: 3)


def is_interleaved(compiled, *inputs):
    return " interleave=4" in compiled.plan(inputs)


def chain(x):
    return tf.tanh(tf.sigmoid(x) * x)


def every_kind_of_access(x, scale, total):
    positions = tf.cast(tf.range(x.shape[1]), x.dtype) / 100
    y = chain(x * scale[:, None] + positions + x[:, ::-1])
    total.assign_add(y)
    return y > 0.2, tf.reduce_mean(y, 0), tf.reduce_mean(y, 1), tf.reduce_max(y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [64, 67, 80, 127])
def test_every_kind_of_access(width, dtype):
    total = tf.Variable(random(40, width, dtype=dtype, seed=1))
    inputs = random(40, width, dtype=dtype), random(40, dtype=dtype)
    assert is_interleaved(check(lambda *both: every_kind_of_access(*both, total), *inputs), *inputs)


def test_lengths_known_only_at_run_time():
    compiled = check(lambda x: (chain(x), tf.reduce_sum(chain(x)) / 1e4), random(9), dynamic=True)
    assert is_interleaved(compiled, random(9))
    for length in (*range(140), 30_001):
        compiled.check([random(length)])


@pytest.mark.parametrize("length", [12_288, 12_352, 30_001])
def test_a_loop_that_threads_share(length):
    assert is_interleaved(check(chain, random(length)), random(length))


@pytest.mark.parametrize(("rows", "columns"), [(64, 64), (33, 75), (4, 2304)])
def test_an_epilogue(rows, columns):
    inputs = random(rows, 48) / 4, random(48, columns), random(columns)
    assert is_interleaved(check(lambda x, w, b: chain(x @ w + b), *inputs), *inputs)


def test_an_op_that_runs_lane_by_lane():
    inputs = random(2500), random(2500, dtype="int32")
    compiled = check(lambda x, k: chain(x + tf.cast(k % 7, x.dtype)), *inputs)
    assert is_interleaved(compiled, *inputs)


def test_small_or_simple_loops_are_compiled_once():
    assert not is_interleaved(check(chain, random(256)), random(256))
    assert not is_interleaved(check(tf.tanh, random(4096)), random(4096))
