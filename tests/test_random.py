"""Random ops give TensorFlow's own numbers, bit for bit, call after call."""

import numpy as np
import pytest
import tensorflow as tf
from differential import Compiled, check, check_failure, random

SHAPES = [(), (0, 3), (1,), (5, 7), (3, 211)]
SEEDS = [np.array([7, -3], np.int32), np.array([-(2**40) - 1, 2**33], np.int64)]
ALPHAS = np.array([[0.05, 0.7, 1.0], [1.5, 9.0, 300.0]])
RATES = np.array([0.0, 0.4, 3.0, 9.9, 10.0, 47.0, 1e5])


def check_exactly(function, *inputs, dynamic=False):
    compiled = check(function, *inputs, dynamic=dynamic, tolerance=0)
    for _ in range(2):
        compiled.check(inputs, tolerance=0)
    return compiled


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64])
def test_stateful_reals(dtype):
    samplers = [tf.random.uniform, tf.random.normal, tf.random.truncated_normal]
    check_exactly(
        lambda: [draw(shape, dtype=dtype, seed=5) for draw in samplers for shape in SHAPES]
    )


@pytest.mark.parametrize(("dtype", "seed"), [(tf.float32, SEEDS[0]), (tf.float64, SEEDS[1])])
def test_stateless_reals(dtype, seed):
    def draws(seed):
        samplers = [
            tf.random.stateless_uniform,
            tf.random.stateless_normal,
            tf.random.stateless_truncated_normal,
            tf.raw_ops.StatelessRandomUniform,
            tf.raw_ops.StatelessRandomNormal,
            tf.raw_ops.StatelessTruncatedNormal,
        ]
        shapes = [tf.constant(shape, tf.int32) for shape in [*SHAPES, (40001,)]]
        return [draw(shape=shape, seed=seed, dtype=dtype) for draw in samplers for shape in shapes]

    check_exactly(draws, seed)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers(dtype):
    def draws(seed, low, high):
        unsigned = tf.uint32 if dtype == np.int32 else tf.uint64
        return [
            tf.random.uniform([37], low, high, dtype, seed=1),
            tf.random.uniform([], 0, 10, dtype, seed=2),
            tf.random.stateless_uniform([5, 3], seed, low, high, dtype),
            tf.raw_ops.StatelessRandomUniformInt(shape=[9], seed=seed, minval=low, maxval=high),
            tf.random.stateless_uniform([21], seed, None, None, dtype),
            tf.raw_ops.StatelessRandomUniformFullInt(shape=[7], seed=seed, dtype=unsigned),
        ]

    compiled = check_exactly(draws, SEEDS[0], dtype(-5), dtype(12))
    compiled.check([SEEDS[0], dtype(np.iinfo(dtype).min), dtype(np.iinfo(dtype).max)])


def test_an_empty_range_of_integers_fails():
    check_failure(
        lambda high: tf.random.stateless_uniform([3], [1, 2], 4, high, tf.int32),
        [np.int32(5)],
        [np.int32(4)],
    )


def test_keys_counters_and_derived_seeds():
    def derive(seed):
        return [
            tf.raw_ops.StatelessRandomGetKeyCounter(seed=seed),
            tf.raw_ops.StatelessRandomGetKeyCounterAlg(seed=seed),
            tf.raw_ops.StatelessRandomGetAlg(),
            tf.random.split(seed, 3),
            tf.random.fold_in(seed, 11),
            tf.random.stateless_normal([5], seed, alg="philox"),
        ]

    check_exactly(derive, SEEDS[0])


def test_a_stream_moves_on_by_a_size_known_only_at_run_time():
    def draws(x):
        shape = tf.shape(x)
        return (
            tf.nn.dropout(x, 0.5, seed=3),
            tf.random.normal(shape, seed=4),
            tf.random.shuffle(x, seed=5),
        )

    compiled = Compiled(draws, [random(4, 3)], dynamic=True)
    for rows in [4, 0, 1, 2, 6, 301, 5]:
        compiled.check([random(rows, 3)], tolerance=0)


def test_streams_in_loops_and_branches():
    def walk(iterations):
        position = tf.zeros([3])
        for step in tf.range(iterations):
            tf.autograph.experimental.set_loop_options(parallel_iterations=1)
            if step % 3 == 0:
                position += tf.random.normal([3], seed=1)
            position *= tf.random.uniform([], seed=2)
        return position

    check_exactly(walk, np.int32(8))


def test_shuffles():
    def shuffles(seed, *tensors):
        stateless = tf.random.experimental.stateless_shuffle
        return [(tf.random.shuffle(x, seed=9), stateless(x, seed)) for x in tensors]

    check_exactly(shuffles, SEEDS[0], np.arange(600), random(6, 2, 3), random(1, 4), random(5, 0))


@pytest.mark.parametrize("state", [[1, 2, 3], [-300, 2**40, -7]])
def test_generator(state):
    generator = tf.random.Generator.from_state(state, alg="philox")

    def draws():
        return [
            generator.uniform([5]),
            generator.normal([2, 3], dtype=tf.float64),
            generator.truncated_normal([6]),
            generator.uniform([4], 0, 100, tf.int64),
            generator.make_seeds(2),
        ]

    check_exactly(draws)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_categorical(dtype):
    logits = 3 * random(6, 11, dtype=dtype)
    logits[1, ::2], logits[2, 3], logits[3] = -np.inf, np.nan, -np.inf

    def draws(seed, logits, wide):
        return [
            tf.random.categorical(logits, 5, seed=1),
            tf.random.categorical(logits, 0, seed=1),
            tf.random.categorical(wide, 300, tf.int32, seed=2),
            tf.random.stateless_categorical(logits, 198, seed),
        ]

    check_exactly(draws, SEEDS[0], logits, random(1, 5000, dtype=dtype))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "sampler", [tf.random.uniform_candidate_sampler, tf.random.log_uniform_candidate_sampler]
)
def test_candidates(sampler, dynamic):
    def draws(labels):
        sizes = [(1, 10), (10, 10), (7, 16), (300, 50_000), (5, 3 * 2**40)]
        drawn = [
            sampler(labels, 2, count, unique, classes, seed=3)
            for count, classes in sizes
            for unique in (False, True)
        ]
        return drawn, [tf.nn.compute_accidental_hits(labels, each[0], 2) for each in drawn]

    labels = np.abs(random(6, 2, dtype="int64"))
    compiled = check(draws, labels, dynamic=dynamic)
    for other in (labels, 9 - labels, labels[: 0 if dynamic else None]):
        compiled.check([other])
    check_failure(lambda labels: sampler(labels, 2, 3, True, 10, seed=3), [labels], [labels + 9])


def test_stateless_categorical_draws_that_depend_on_the_threads_are_tensorflows():
    logits = random(6, 11)
    drawn = check(lambda logits: tf.random.stateless_categorical(logits, 200, [1, 2]), logits)
    assert drawn.program([logits]).binary.compilation.call_out_count == 1
    unseeded = Compiled(lambda x: tf.raw_ops.Multinomial(logits=x, num_samples=20000), [logits])
    (draws,) = unseeded.native([logits])
    shares = [np.bincount(row, minlength=11) / 20000 for row in draws.numpy()]
    np.testing.assert_allclose(shares, tf.nn.softmax(logits), atol=0.025)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gamma(dtype):
    def draws(seed, alphas):
        return [
            tf.random.gamma([400], alphas, dtype=dtype, seed=1),
            tf.random.stateless_gamma([400, 2, 3], seed, alphas, dtype=dtype),
            tf.raw_ops.StatelessRandomGammaV2(shape=[3], seed=seed, alpha=alphas[1, 0]),
        ]

    check_exactly(draws, SEEDS[0], ALPHAS.astype(dtype))


@pytest.mark.parametrize(("dtype", "result"), [("float32", "float32"), ("float64", "int64")])
def test_poisson_and_binomial(dtype, result):
    def draws(seed, rates, counts, chances):
        return [
            tf.random.poisson([400], rates, result, seed=1),
            tf.random.stateless_poisson([400, 7], seed, rates, result),
            tf.random.stateless_binomial([300, 5, 6], seed, counts, chances, result),
        ]

    counts = np.array([[0], [1], [20], [100], [5000]], dtype)
    chances = np.array([0, 0.1, 0.5, 0.7, 0.999, 1], dtype)
    check_exactly(draws, SEEDS[0], RATES.astype(dtype), counts, chances)
