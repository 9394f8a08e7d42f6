"""Compiled eager code draws the numbers that stock would, and leaves its streams as stock does."""

import numpy as np
import pytest

DRAWS = {
    "uniform": "tf.random.uniform([2, 3], dtype=tf.float64)",
    "integers": "tf.random.uniform([5], 2, tf.size(x), tf.int32)",
    "normal": "tf.random.normal(tf.shape(x[: 1 + i % 4]))",
    "truncated": "tf.random.truncated_normal([7])",
    "shuffle": "tf.random.shuffle(tf.range(9))",
    "categorical": "tf.random.categorical(x * w, 5)",
    "gamma": "tf.random.gamma([2], tf.abs(w))",
    "poisson": "tf.random.poisson([2], tf.abs(w) * 9)",
}


@pytest.mark.parametrize("kind", DRAWS)
def test_draw_is_compiled(agree, kind):
    script = f"""
    for i in range(20):
        y = {DRAWS[kind]} * 2 + 1
        seen.append(y)
    seen.append(tf.random.normal([2]))
    """
    agree(script, least=12)


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("between", ["pass", "context.context().clear_kernel_cache()"])
def test_second_seed_that_comes_again_continues_its_stream(agree, kind, between):
    script = f"""
    from tensorflow.python.eager import context
    for i in range(44):
        if i in (14, 28):
            context.context()._rng.seed(3)
            {between}
        y = {DRAWS[kind]} * 2 + 1
        seen.append(y)
    """
    agree(script, least=8)


def test_setting_the_seed_again_restarts_natively(agree):
    script = """
    for i in range(30):
        if i % 10 == 0:
            tf.random.set_seed(1)
        y = tf.random.normal([3]) * w
        seen.append(y)
    """
    agree(script, least=25)


def test_dropout_of_nothing_takes_a_seed(agree):
    script = """
    for i in range(12):
        y = tf.nn.dropout(x * w, 0.0) + tf.random.normal([3])
        seen.append(y)
    """
    agree(script, least=8)


def test_gradient_through_a_draw(agree):
    script = """
    for i in range(12):
        with tf.GradientTape() as tape:
            y = tf.random.normal([3], w) * w
            seen.append(y)
            z = tf.random.uniform([3], w, w + 1) * y
        seen.append(tape.gradient(z, w))
    """
    agree(script, least=12)


def test_unseeded_draws_differ_and_follow_their_distribution(agree):
    script = """
    tf.random.set_seed(None)
    picks = []
    for i in range(400):
        y = tf.random.categorical(tf.math.log([[0.25, 0.75]]), 4) * 1
        picks.append(y)
    seen.append(0)
    """
    picks = np.array(agree(script, least=390).picks)
    assert abs(picks.mean() - 0.75) < 0.07
    assert len(np.unique(picks, axis=0)) > 8


@pytest.mark.parametrize("seeding", ["tf.random.set_seed(4)", "tf.random.set_seed(0)"])
def test_random_streams(agree, seeding):
    script = f"""
    {seeding}
    generator = tf.random.Generator.from_seed(1)
    for i in range(14):
        a = tf.random.normal([3], 1.0) + tf.random.uniform([3], seed=5) + generator.normal([3])
        tf.random.uniform([2])
        b = tf.nn.dropout(x, 0.5) * tf.cast(tf.random.uniform([], 1, 9, tf.int32), tf.float32)
        c = keras.random.normal([2]) + tf.random.truncated_normal([2])
        seen.append([a, b, c])
    seen += [tf.random.normal([2]), tf.random.uniform([3], seed=5)]
    """
    agree(script, least=8, declines=True)


def test_shuffle_with_a_seed_of_its_own_stays_eager(agree):
    script = """
    for i in range(12):
        order = tf.random.shuffle(tf.range(4), seed=2)
        y = tf.tanh(tf.gather(x, order) * w)
        seen.append(y)
    """
    assert {decline.reason for decline in agree(script, declines=True).declined} == {"eager_random"}


def test_random_stream_after_an_error(agree):
    script = """
    for i in range(16):
        index = tf.constant(9 if i == 12 else 0)
        try:
            first = tf.random.normal([2])
            picked = tf.gather(w, index) + first
            second = tf.random.uniform([2]) + picked
        except tf.errors.InvalidArgumentError:
            pass
        seen.append([first, second])
    """
    agree(script, least=8)
