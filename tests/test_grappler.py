"""Grappler's rewrites change results where values cancel or saturate, and so do ours."""

import numpy as np
import pytest
import tensorflow as tf

from stepfuse.compat.private import release_of

log, softmax = tf.math.log, tf.nn.softmax


@pytest.mark.parametrize(
    ("use", "is_rewritten"),
    [
        (lambda p: p, False),
        (lambda p: p * 2, False),
        (log, True),
        (lambda p: tf.zeros_like(p) + tf.cast(tf.shape(p)[0], tf.float32), True),
    ],
)
def test_log_of_a_softmax_with_another_use(compiled, use, is_rewritten):
    def logarithm():
        def both(x):
            chances = softmax(x)
            return log(chances) + 1, use(chances)

        return tf.function(both)(tf.constant([0.0, 200.0]))[0]

    expected = logarithm()
    with compiled():
        np.testing.assert_allclose(logarithm(), expected)
    assert np.isfinite(expected[0]) == is_rewritten


@pytest.mark.parametrize("is_off", [False, True])
def test_grappler_can_be_turned_off(compiled, is_off):
    def log_softmax():
        return tf.function(lambda x: log(softmax(x)) + 1)(tf.constant([0.0, 200.0]))

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": is_off})
    try:
        expected = log_softmax()
        with compiled():
            np.testing.assert_allclose(log_softmax(), expected)
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})
    assert np.isinf(expected[0]) == is_off


def logarithm_and(use):
    """A function of logits that returns their softmax's logarithm, and `use` of that softmax."""

    def both(x):
        chances = softmax(x)
        return log(chances), use(chances)

    return both


def nested(use):
    return tf.function(logarithm_and(use))


def in_branch(use):
    return lambda x: tf.cond(x[1] > 0, lambda: logarithm_and(use)(x), lambda: (x, x))


def in_case(use):
    def switch(x):
        branches = [lambda: logarithm_and(use)(x), lambda: (x, x), lambda: (-x, x)]
        return tf.switch_case(tf.argmin(x, output_type=tf.int32), branches)

    return switch


def in_loop(use):
    def turn(i, x, *_):
        return i + 1, x + 1, *logarithm_and(use)(x)

    return lambda x: tf.while_loop(lambda i, *_: i < 2, turn, (0, x, x, x))[2:]


def read_in_next_turn(x):
    def turn(i, x, _, before):
        chances = softmax(x)
        return i + 1, x + before, log(chances), chances

    return tf.while_loop(lambda i, *_: i < 2, turn, (0, x, x, tf.zeros_like(x)))[2:3]


def dropped_by(consume):
    """The softmax's other use goes into `consume`, for a result that nothing needs."""

    def caller(x):
        logs, other = logarithm_and(tf.square)(x)
        return (logs + consume(x, other)[0],)

    return caller


def call_on(x, other):
    return tf.function(lambda x, other: (x * 2, other * 2))(x, other)


def branch_on(x, other):
    return tf.cond(x[1] > 0, lambda: (x * 2, other * 2), lambda: (x, other))


def loop_on(x, other):
    return tf.while_loop(lambda x, _: x[0] < 2, lambda x, other: (x + 1, other * 2), (x, other))


def loop_until(x, other):
    return tf.while_loop(lambda _, other: other[0] < 2, lambda x, y: (x + 1, y + 1), (x, other))


def first(function):
    return lambda x: function(x)[:1]


def made_in_callee(use):
    def caller(x):
        chances, other = tf.function(lambda x: (p := softmax(x), use(p)))(x)
        return log(chances), other

    return caller


def passed_to_callee(use):
    return lambda x: (tf.function(log)(p := softmax(x)), use(p))


def differentiated(function):
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            logs = function(x)[0]
        return logs, tape.gradient(logs, x)

    return step


ACROSS_FUNCTIONS = {
    "gradient of a call": (differentiated(nested(tf.shape)), False),
    "unused gradient of a call": (first(differentiated(nested(tf.shape))), True),
    "gradient of two calls": (differentiated(tf.function(nested(tf.shape))), False),
    "returned": (nested(tf.identity), False),
    "returned and dropped": (first(nested(tf.identity)), True),
    "used for a dropped result": (first(nested(tf.square)), True),
    "used where it is made": (made_in_callee(tf.square), False),
    "measured where it is made": (made_in_callee(tf.shape), True),
    "used by the caller": (passed_to_callee(tf.square), False),
    "measured by the caller": (passed_to_callee(tf.shape), True),
    "used by a callee": (logarithm_and(tf.function(tf.square)), False),
    "measured by a callee": (logarithm_and(tf.function(tf.shape)), True),
    "dropped by a callee": (dropped_by(call_on), True),
    "dropped by a branch": (dropped_by(branch_on), True),
    "dropped by a loop": (dropped_by(loop_on), True),
    "ends a loop": (dropped_by(loop_until), False),
    "made twice": (lambda x: (log(softmax(x)), softmax(x) * 2), False),
    "stopped": (lambda x: (log(tf.stop_gradient(softmax(x))),), True),
    "stopped and used": (lambda x: (log(tf.stop_gradient(p := softmax(x))), p * 2), False),
    "leaves a branch": (in_branch(tf.identity), False),
    "stays in a branch": (in_branch(tf.zeros_like), True),
    "leaves a branch and is dropped": (first(in_branch(tf.identity)), True),
    "gradient of a branch": (differentiated(in_branch(tf.zeros_like)), False),
    "leaves a case": (in_case(tf.identity), False),
    "stays in a case": (in_case(tf.zeros_like), True),
    "leaves a case and is dropped": (first(in_case(tf.identity)), True),
    "unused gradient of a case": (first(differentiated(in_case(tf.zeros_like))), True),
    "leaves a loop": (in_loop(tf.identity), False),
    "stays in a loop": (in_loop(tf.zeros_like), True),
    "leaves a loop and is dropped": (first(in_loop(tf.identity)), True),
    "read in a loop's next turn": (read_in_next_turn, False),
    "gradient of a loop": (differentiated(in_loop(tf.zeros_like)), False),
    "unused gradient of a loop": (first(differentiated(in_loop(tf.zeros_like))), True),
    "unused gradient of a branch": (first(differentiated(in_branch(tf.zeros_like))), True),
}


@pytest.mark.parametrize("name", ACROSS_FUNCTIONS)
def test_uses_of_a_softmax_are_followed_across_functions(compiled, name):
    function, is_rewritten = ACROSS_FUNCTIONS[name]

    def logarithm():
        return tf.function(lambda x: [y + 1 for y in function(x)])(tf.constant([0.0, 200.0]))[0]

    expected = logarithm()
    assert np.isfinite(expected[0]) == is_rewritten
    with compiled() as seen:
        np.testing.assert_allclose(logarithm(), expected)
    assert seen.native_calls == 1


EDGES = np.array([1, 0, 1e-12, 200], "float32")
TINY = 1e-10


def with_size(inner, outer):
    def formula(p):
        value = inner(p)
        return outer(value) + tf.cast(tf.size(value), tf.float32) * p[1]

    return formula


def in_function(formula, shape=(4,)):
    return tf.function(formula, autograph=False, input_signature=[tf.TensorSpec(shape)])(EDGES)


def position(x, find=tf.argmax):
    return tf.cast(find(x), tf.float32)


def saturated(p):
    return tf.tanh(p + 20)


# Before 2.22, Grappler looked through functions that saturate too.
THROUGH_ANY = release_of(tf) < (2, 22)
# Each with whether it differs from the same formula in eager code.
FORMULAS = {
    "a guard after a difference": (lambda p: log(1 - p + TINY), True),
    "a guard before a difference": (lambda p: TINY - (p - 1), True),
    "a guard after two tensors": (lambda p: 1 / (p - p[:1] + TINY), True),
    "a complement twice": (lambda p: 1 - (1 - p), True),
    "three constants": (lambda p: p + 1 + 2 - 3, True),
    "constants of several elements": (lambda p: p + tf.range(1.0, 5) - tf.range(1.0, 5), True),
    "computed constants": (lambda p: p + tf.sqrt(4.0) - 2 * tf.ones_like(p), True),
    "a sum in a callee": (lambda p: tf.function(lambda p: p + 1)(p) - 1, True),
    "a sum outside a branch": (
        lambda p: (lambda s: tf.cond(p[0] > 0, lambda: s - 1, lambda: p))(p + 1),
        False,
    ),
    "a difference made twice": (lambda p: log(1 - p + TINY) + (1 - p) ** 2, False),
    "a difference plus zero": (lambda p: log(sum([1 - p]) + TINY), True),
    "the same, read twice": (lambda p: log(sum([1 - p]) + TINY) + sum([1 - p]) ** 2, False),
    "a sum made both ways": (lambda p: (p + p[:1] - 1) * (p[:1] + p), False),
    "a product": (lambda p: p * 1e37 * 1e-30, True),
    "a quotient": (lambda p: p * 1e37 / 1e30, True),
    "a reciprocal": (lambda p: (p + 117) / 255, True),
    "one plus": (lambda p: log(tf.ones_like(p) + p), True),
    "minus one": (lambda p: tf.exp(p) - 1, True),
    "argmax": (lambda p: position(saturated(p)), THROUGH_ANY),
    "argmin of a falling function": (lambda p: position(-saturated(p), tf.argmin), THROUGH_ANY),
    "argmax of a ReLU": (lambda p: position(tf.nn.relu(p - 300)), THROUGH_ANY),
    "argmax of a ReLU after a bias": (
        lambda p: position(tf.nn.relu(tf.nn.bias_add(p[None], p - 900)), lambda x: tf.argmax(x, 1)),
        False,
    ),
    "argmax of a value that is also read": (lambda p: position(saturated(p)) + saturated(p), False),
    "the largest root": (lambda p: tf.reduce_max(tf.sqrt(p - 0.5)), True),
    "the least inverse root": (lambda p: tf.reduce_min(tf.math.rsqrt(p - 0.5)), True),
}


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(compiled, name):
    formula, is_rewritten = FORMULAS[name]
    expected = in_function(formula)
    assert np.array_equal(expected, formula(tf.constant(EDGES)), equal_nan=True) != is_rewritten
    with compiled():
        assert_same(in_function(formula), expected)


@pytest.mark.parametrize("shape", [[4], [None]])
@pytest.mark.parametrize(
    ("inner", "outer"),
    [(softmax, log), (lambda p: p + 1, lambda s: s - 1), *[(saturated, position)] * THROUGH_ANY],
)
def test_an_unknown_shape_is_read(compiled, inner, outer, shape):
    formula = with_size(inner, outer)
    expected = in_function(formula, shape)
    assert np.array_equal(expected, formula(tf.constant(EDGES))) == (shape == [None])
    with compiled():
        assert_same(in_function(formula, shape), expected)


def folded_and_fused(p):
    return tf.stack([p + 1 - 1, (p + 117) / 255, tf.cast(log(softmax(p)) > -1e3, tf.float32)])


def rows():
    return tf.data.Dataset.from_tensor_slices(np.tile(EDGES, (1024, 1)))


def mapped():
    return next(iter(tf.data.Dataset.from_tensors(EDGES).map(folded_and_fused)))


def mapped_slices():
    return [*rows().map(folded_and_fused).batch(8)][-1][0]


def looped_over():
    @tf.function
    def last(data):
        result = tf.zeros([3, 4])
        for batch in data:
            result = folded_and_fused(batch[0])
        return result

    return last(rows().batch(8))


def with_option_off(option):
    def run():
        tf.config.optimizer.set_experimental_options({option: False})
        try:
            return in_function(folded_and_fused)
        finally:
            tf.config.optimizer.set_experimental_options({option: True})

    return run


@pytest.mark.parametrize(
    ("run", "folds"),
    [
        (mapped, False),
        (mapped_slices, False),
        (looped_over, False),
        (with_option_off("constant_folding"), False),
        (with_option_off("arithmetic_optimization"), True),
    ],
)
def test_folding_and_fusing_are_turned_off_apart(compiled, run, folds):
    expected = run()
    assert (expected[0, 2] > 0, expected[2, 0] > 0) == (folds, not folds)
    with compiled():
        np.testing.assert_array_equal(run(), expected)


@pytest.mark.parametrize("is_fetched", [False, True])
@pytest.mark.parametrize(
    "formula",
    [lambda p: log(softmax(p)), *[lambda p: tf.argmax(saturated(p))] * THROUGH_ANY],
)
def test_what_a_session_fetches_is_not_replaced(compiled, formula, is_fetched):
    def run():
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            p = tf.compat.v1.placeholder(tf.float32, [4])
            fetch = formula(p) if is_fetched else tf.abs(formula(p)[None])
            return [session.run(fetch, {p: EDGES}) for _ in range(3)][-1]

    expected = run()
    assert np.allclose(abs(expected), abs(formula(tf.constant(EDGES))), atol=0) == is_fetched
    with compiled():
        assert_same(run(), expected)
