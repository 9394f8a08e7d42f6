"""XLA's rewrites and kernels change results at the edges, and so do ours under `jit_compile`."""

import itertools
import mmap
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from differential import Compiled

from stepfuse.backend.fallback import NativeFailure
from stepfuse.compat import private
from stepfuse.devices import xla_options

exp, log, sqrt, raw = tf.exp, tf.math.log, tf.sqrt, tf.raw_ops
EDGES = np.array([np.nan, np.inf, -np.inf, 0, 1, -2.5, 1e-25, 1e25, 30, -140, 140, 1e-9], "float32")
A, B = (grid.astype("float32") for grid in np.meshgrid(EDGES, EDGES))


def flag(x):
    return tf.cast(x > 0, tf.float32)


def gradient(function):
    def slope(a, b):
        with tf.GradientTape() as tape:
            tape.watch(a)
            result = function(a)
        return tape.gradient(result, a, b)

    return slope


INNER = {
    "itself": lambda a, b: a,
    "exp": lambda a, b: exp(a),
    "flag": lambda a, b: flag(a),
    "square": lambda a, b: tf.square(a),
    "quotient": lambda a, b: a / b,
    "power": lambda a, b: a**b,
    "cube": lambda a, b: a**3,
    "reciprocal": lambda a, b: tf.math.reciprocal(a),
    "complement": lambda a, b: 1 - a,
    "shifted": lambda a, b: a + 1e8,
    "scaled": lambda a, b: a * 1e30,
    "in a call": lambda a, b: tf.function(exp, jit_compile=True)(a),
}
OUTER = {
    "log": lambda x, y: log(x),
    "sqrt": lambda x, y: sqrt(x),
    "square": lambda x, y: tf.square(x),
    "squared": lambda x, y: x**2,
    "to a half": lambda x, y: tf.square(x) ** 0.5,
    "reciprocal": lambda x, y: 1 / x,
    "product": lambda x, y: x * y,
    "quotient": lambda x, y: x / y,
    "by a row": lambda x, y: x / y[5],
    "power": lambda x, y: x**y,
    "guarded": lambda x, y: x + 1e-10,
    "shifted back": lambda x, y: x - 1e8,
    "biased back": lambda x, y: tf.nn.bias_add(x, tf.fill([len(EDGES)], -1e8)),
    "summed back": lambda x, y: tf.add_n([x, tf.fill(A.shape, -1e8), y]),
    "sum": lambda x, y: x + y,
    "subtracted": lambda x, y: flag(y) - x,
    "scaled back": lambda x, y: x / 1e30,
    "divide_no_nan": tf.math.divide_no_nan,
    "xlogy": tf.math.xlogy,
}
KERNELS = [
    gradient(lambda a: sqrt(tf.nn.relu(a))),
    gradient(lambda a: tf.nn.relu6(tf.where(tf.math.is_nan(a), 6.0, a))),
    *map(gradient, (tf.nn.relu, sqrt, tf.math.rsqrt, tf.math.reciprocal)),
]
REPLAYED = {
    "maximum": tf.maximum,
    "argmax": lambda a, b: tf.argmax(a, 1),
    "largest": lambda a, b: tf.reduce_max(a, 1),
    "cast": lambda a, b: tf.cast(a, tf.int32),
    "crossentropy": lambda a, b: tf.nn.softmax_cross_entropy_with_logits(flag(b), a),
    "flag behind a view": lambda a, b: tf.transpose(a) * tf.transpose(flag(b)),
    "product with two readers": lambda a, b: (lambda p: (p + a) * tf.tanh(p))(a * b),
    "product behind a slice": lambda a, b: (a * 1e30)[::-1] - b * 1e30,
    "difference of exponentials": lambda a, b: exp(a) - exp(b),
    "power behind a view": lambda a, b: log(tf.reshape(a**b, [-1])),
}


def under_xla(function, *inputs):
    return Compiled(tf.function(function, jit_compile=True), inputs)


def assert_alike(found, expected, label=""):
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-6, err_msg=label)


@pytest.mark.parametrize("outer", OUTER)
def test_each_op_on_each_other(outer):
    """Each formula has operands of its own, so that XLA shares nothing between them."""
    formulas = [*INNER.values()]

    def all_of_them(*inputs):
        pairs = zip(formulas, inputs[::2], inputs[1::2], strict=True)
        return [OUTER[outer](inner(a, b), inner(b, a)) for inner, a, b in pairs]

    inputs = [A, B] * len(formulas)
    compiled = under_xla(all_of_them, *inputs)
    for results in zip(compiled.native(inputs), compiled.stock(inputs), INNER, strict=True):
        assert_alike(*results)


def test_gradients_at_the_edges():
    compiled = under_xla(lambda a, b: [kernel(a, b) for kernel in KERNELS], A, B)
    for found, expected in zip(compiled.native([A, B]), compiled.stock([A, B]), strict=True):
        assert_alike(found, expected)


@pytest.mark.parametrize("name", REPLAYED)
def test_what_we_cannot_follow_is_replayed(name):
    tame = np.random.default_rng(0).uniform(0.5, 2, (2, *A.shape)).astype("float32")
    compiled = under_xla(REPLAYED[name], *tame)
    assert_alike(compiled.native(tame), compiled.stock(tame))
    with pytest.raises(NativeFailure):
        compiled.native([A, B])


@pytest.mark.parametrize(
    "formula", [lambda a: tf.reshape(1 - a, [-1]) + 1e-10, lambda a: raw.Ndtri(x=a)]
)
def test_what_we_cannot_follow_at_all_is_declined(compiled, formula):
    expected = tf.function(formula, jit_compile=True)(A)
    with compiled(native=False, declines=True) as seen:
        np.testing.assert_array_equal(tf.function(formula, jit_compile=True)(A), expected)
    assert seen.declined and not seen.native_calls


@pytest.mark.parametrize(("inner", "outer"), list(itertools.product([False, True], repeat=2)))
def test_each_function_has_its_own_compilers_rewrites(compiled, inner, outer):
    def run():
        called = tf.function(lambda x, y: (x * flag(y), log(tf.nn.softmax(y))), jit_compile=inner)
        caller = tf.function(lambda x, y: [*called(x, y), x * flag(-y)], jit_compile=outer)
        return caller(tf.constant([np.inf, np.inf]), tf.constant([-100.0, 100.0]))

    expected = run()
    with compiled() as seen:
        assert_alike(run(), expected)
    assert seen.native_calls == 1


def test_a_graph_that_xla_refuses_still_raises(compiled):
    def growing(x):
        def double(a):
            return [tf.concat([a, a], 0)]

        return tf.while_loop(lambda a: tf.size(a) < 5, double, [x], [tf.TensorShape([None])])

    with compiled(native=False, declines=True) as seen, pytest.raises(tf.errors.OpError):
        tf.function(growing, jit_compile=True)(tf.ones(1))
    assert [each.reason for each in seen.declined] == ["xla_refuses"]


def test_a_model_that_keras_gives_to_xla_is_compiled(compiled):
    def train():
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Embedding(9, 8, mask_zero=True), keras.layers.LayerNormalization()]
        layers += [keras.layers.GRU(8), keras.layers.Dense(3, "softmax")]
        model = keras.Sequential(layers)
        model.compile(
            "adam", "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=True
        )
        words = np.random.default_rng(0).integers(0, 9, (64, 5))
        return model.fit(words, words[:, 0] % 3, 16, epochs=2, verbose=0).history["loss"]

    expected = train()
    with compiled():
        assert_alike(train(), expected)


def test_a_branch_in_a_nested_function_is_differentiated_as_for_xla(compiled):
    class Switch(keras.layers.Layer):
        @tf.function
        def switched(self, x):
            return tf.cond(x[0, 0] > 0, lambda: tf.sin(x) * x, lambda: x * x * x)

        def call(self, x):
            return self.switched(x)

    def train():
        keras.utils.set_random_seed(0)
        inputs = keras.Input((3,), batch_size=4)
        model = keras.Sequential([inputs, keras.layers.Dense(3), Switch()])
        model.compile("sgd", "mse", jit_compile=True)
        rows = np.linspace(-1, 1, 48, dtype="float32").reshape(16, 3)
        return model.fit(rows, rows, batch_size=4, shuffle=False, verbose=0).history["loss"]

    try:
        expected = train()
    except tf.errors.InvalidArgumentError:
        pytest.skip("this Keras cannot train it either")
    with compiled():
        np.testing.assert_allclose(train(), expected, rtol=1e-5)


SHAPES = [(), (1,), (7,), (3, 5), (5, 4, 3), (32, 128), (3, 7, 5)]
SEEDS = [np.int32([11, 22]), np.int32([-5, -(2**31)]), np.int64([2**40 + 3, -9])]
random = tf.random
EXACT_DRAWS = {
    "uniform": random.stateless_uniform,
    "philox": lambda shape, seed: random.stateless_uniform(shape, seed, alg="philox"),
    "float64": lambda shape, seed: random.stateless_uniform(shape, seed, dtype=tf.float64),
    "int32": lambda shape, seed: random.stateless_uniform(shape, seed, -7, 2**31 - 1, tf.int32),
    "int64": lambda shape, seed: random.stateless_uniform(shape, seed, -7, 1000, tf.int64),
    "words": lambda shape, seed: random.stateless_uniform(shape, seed, None, None, tf.uint32),
    "dropout": lambda shape, seed: tf.nn.experimental.stateless_dropout(tf.ones(shape), 0.5, seed),
}
# These take the same bits through a logarithm or the like, which is not the same to its last bit.
ROUNDED_DRAWS = {
    "normal": random.stateless_normal,
    "normal float64": lambda shape, seed: random.stateless_normal(shape, seed, dtype=tf.float64),
    "truncated": random.stateless_truncated_normal,
}


@pytest.mark.parametrize("name", EXACT_DRAWS | ROUNDED_DRAWS)
def test_stateless_draws_are_xlas(compiled, name):
    draw = (EXACT_DRAWS | ROUNDED_DRAWS)[name]
    shapes = [shape for shape in SHAPES if shape or name != "dropout"]
    function = tf.function(lambda seed: [draw(shape, seed) for shape in shapes], jit_compile=True)
    expected = [function(seed) for seed in SEEDS]
    with compiled() as seen:
        found = [function(seed) for seed in SEEDS]
    assert seen.native_calls == len(SEEDS)
    tolerance = 0 if name in EXACT_DRAWS else 1e-12 if "64" in name else 3e-6
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        if tolerance:
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_unseeded_draws_need_only_their_distribution(compiled):
    tf.random.set_seed(None)
    draw = tf.function(lambda: tf.random.normal([20_000]), jit_compile=True)
    with compiled():
        first, second = draw().numpy(), tf.function(lambda: draw() * 1)().numpy()
    assert abs(first.mean()) < 0.05 and abs((first - second).var() - 2) < 0.15


def test_a_generator_moves_on_as_under_xla(compiled):
    def draws():
        generator = tf.random.Generator.from_seed(3, alg="philox")
        draw = tf.function(lambda: generator.uniform([3, 5]), jit_compile=True)
        return [draw().numpy().tolist() for _ in range(3)], generator.state.numpy().tolist()

    expected = draws()
    with compiled():
        assert draws() == expected


@pytest.mark.parametrize(
    "draw",
    [
        lambda seed: tf.random.uniform([3], seed=1) * 0,
        lambda seed: tf.random.stateless_categorical(tf.zeros([2, 5]), 3, seed),
        lambda seed: tf.raw_ops.StatelessRandomUniform(shape=[3], seed=seed),
    ],
)
def test_other_draws_are_left_to_xla(compiled, draw):
    stock, ours = (tf.function(draw, jit_compile=True) for _ in range(2))
    expected = stock(SEEDS[0])
    with compiled(native=False, declines=True) as seen:
        np.testing.assert_array_equal(ours(SEEDS[0]), expected)
    assert (seen.native_calls, seen.declined[0].reason) == (0, "xla_random")


@pytest.mark.parametrize(
    "option", [option for options in xla_options.OPTIONS.values() for option in options]
)
def test_this_xla_knows_the_options_of_its_cache(option):
    assert private.release_of(tf) in xla_options.RELEASES
    name = option.lstrip("-").encode() + b"\0"
    for library in Path(tf.__file__).parent.glob("libtensorflow_*"):
        with (
            library.open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            if content.find(name) >= 0:
                return
    pytest.fail("no library of TensorFlow's has it")
