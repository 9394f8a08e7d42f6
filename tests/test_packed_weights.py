"""Weights that are packed once give the same bits, and every change to them is seen."""

import gc
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

from stepfuse.backend import core

CALLS = 12
FORMS = {
    "dense": (tf.matmul, [40, 300], [300, 700]),
    "transposed": (lambda x, w: tf.matmul(x, w, transpose_b=True), [40, 300], [700, 300]),
    "both ways": (lambda x, w: tf.matmul(x @ w, w, transpose_b=True), [40, 600], [600, 600]),
    "convolution": (lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"), [1, 9, 9, 48], [3, 3, 48, 80]),
    "winograd": (lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), [1, 20, 20, 64], [3, 3, 64, 96]),
}


def by_native_step(w):
    tf.function(lambda: w.assign(w * 0.5))()


CHANGES = {
    "assign": lambda w: w.assign(w[::-1]),
    "assign_add": lambda w: w.assign_add(tf.ones_like(w)),
    "slice": lambda w: w[7, :9].assign(tf.fill([9], 50.0)),
    "scatter": lambda w: w.scatter_add(tf.IndexedSlices(tf.ones([1, 700]), tf.constant([3]))),
    "scatter_nd": lambda w: w.scatter_nd_update([[5, 5]], [50.0]),
    "fused update": lambda w: tf.raw_ops.ResourceApplyGradientDescent(
        var=w.handle, alpha=0.5, delta=tf.ones(w.shape)
    ),
    "xla": lambda w: tf.function(lambda: w.assign(w + 1), jit_compile=True)(),
    "native": by_native_step,
}


def kept_bytes():
    return core.function("kept_bytes")()


@pytest.fixture(autouse=True)
def nothing_kept():
    gc.collect()  # A program that is freed takes all copies with it.
    for _ in range(2):  # The second finds no waste, so ends any pause.
        core.function("release_memory")()
    gc.disable()
    yield
    gc.enable()


def make(form):
    function, *shapes = FORMS[form]
    x, w = (np.random.default_rng(0).normal(size=shape).astype("float32") for shape in shapes)
    w = tf.Variable(tf.constant(w) * 2)  # A buffer of TensorFlow's own.
    return lambda: function(x, w), w, tf.function(lambda x: function(x, w)), tf.constant(x)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("form", FORMS)
def test_kept_weights_give_the_same_bits(compiled, form):
    stock, _, function, x = make(form)
    with compiled():
        first = function(x)
        assert not kept_bytes()
        with ThreadPoolExecutor(3) as threads:
            later = [*threads.map(function, [x] * 3 * CALLS)]
        assert kept_bytes()
    assert_close(first, stock())
    for each in later:
        np.testing.assert_array_equal(each, first)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(compiled, change):
    stock, w, function, x = make("dense")
    for turn in range(3):
        expected = stock()
        with compiled(declines=True):
            for _ in range(CALLS):
                assert_close(function(x), expected)
            assert kept_bytes() or turn
            CHANGES[change](w)


def test_copies_go_with_their_weights(compiled):
    _, w, function, x = make("dense")
    with compiled():
        for _ in range(CALLS):
            function(x)
        once = kept_bytes()
        for _ in range(5):
            CHANGES["assign"](w)
            for _ in range(50):
                function(x)
        assert kept_bytes() == once > 0


def test_memory_that_is_borrowed_can_change_unseen_so_is_not_kept(compiled):
    stock, w, function, x = make("dense")
    memory = np.ones(300 * 700 + 16, "float32")
    array = memory[-memory.ctypes.data % 64 // 4 :][: 300 * 700].reshape(300, 700)
    w.assign(tf.experimental.dlpack.from_dlpack(array.__dlpack__()))
    with compiled():
        for _ in range(CALLS):
            before = function(x)
        array *= 2
        assert_close(function(x), 2 * before)
    assert_close(stock(), 2 * before)


def test_predict_keeps_weights_and_fit_changes_them(compiled):
    def run():
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input([300]), keras.layers.Dense(700)])
        model.compile("sgd", "mse")
        before, kept = model.predict(x, 40, verbose=0), kept_bytes()
        model.fit(x, before * 0, 40, verbose=0, shuffle=False)
        return model.predict(x, 40, verbose=0), kept

    x = np.random.default_rng(0).normal(size=(40 * 2 * CALLS, 300)).astype("float32")
    expected, _ = run()
    with compiled():
        got, kept = run()
    assert kept
    assert_close(got, expected)
