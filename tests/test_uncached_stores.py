"""Stacks too large for any cache, which a loop writes straight to memory."""

import keras
import pytest
import tensorflow as tf
from differential import check, random, with_gradients

from stepfuse.native import core, ops

pytestmark = pytest.mark.skipif(core.processor().vector_bytes < 32, reason="x86 alone has them")


@pytest.fixture(autouse=True)
def _threads(monkeypatch):
    monkeypatch.setattr(ops, "thread_count", lambda: 3)


def skips_caches(compiled, *inputs):
    return "sf_store_uncached" in compiled.source(inputs)


def history(trips):
    return lambda x: tf.scan(
        lambda state, trip: state * 0.5 + trip, tf.range(trips, dtype=x.dtype), x
    )


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((96, 1024), "float32", True),
        ((96, 512), "float64", True),
        ((98_352,), "float32", True),
        ((96, 1023), "float32", True),  # One loop runs over both axes.
        ((97, 1023), "float32", False),
        ((48, 1024), "float32", False),
    ],
)
def test_a_history(shape, dtype, expected):
    x = random(*shape, dtype=dtype)
    assert skips_caches(check(history(90), x), x) == expected


def test_bands_that_start_between_vectors(monkeypatch):
    monkeypatch.setattr(ops, "thread_count", lambda: 4)
    x = random(4 * 24_580)
    compiled = check(history(90), x)
    assert skips_caches(compiled, x)
    assert "/* bands */" in compiled.source([x])


def test_the_gates_that_a_gradient_reads():
    keras.utils.set_random_seed(0)
    layer = keras.layers.LSTM(48)
    x = random(96, 300, 3)
    layer(x[:1, :1])
    function = with_gradients(layer, *(weight.value for weight in layer.trainable_weights))
    assert skips_caches(check(function, x, tolerance=1e-4), x)
