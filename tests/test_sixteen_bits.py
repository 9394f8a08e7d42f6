"""float16 and bfloat16, bit for bit."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from differential import Compiled, check, random

raw = tf.raw_ops
pytestmark = pytest.mark.parametrize("name", ["float16", "bfloat16"])


def narrow(name, *shape, seed=0):
    return random(*shape, seed=seed).astype(tf.as_dtype(name).as_numpy_dtype)


def agree(function, *inputs, share=0.0):
    """All but a `share` of the results have stock's bits, and those are neighbours."""
    compiled = Compiled(function, inputs)
    for at, pair in enumerate(zip(compiled.native(inputs), compiled.stock(inputs), strict=True)):
        ours, theirs = (np.atleast_1d(tensor.numpy()) for tensor in pair)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        differs = ~((ours == theirs) | ((ours != ours) & (theirs != theirs)))
        assert differs.mean() <= share, f"result {at}"
        bits = (each[differs].view(f"i{ours.itemsize}").astype(int) for each in (ours, theirs))
        assert np.all(abs(np.subtract(*bits)) == 1), f"result {at}"
    return compiled.program(inputs).binary.compilation.call_out_count


def test_every_value_enters_and_leaves_unchanged(name):
    every = np.arange(1 << 16, dtype=np.uint16).view(tf.as_dtype(name).as_numpy_dtype)
    assert not agree(lambda x: [x[::-1], tf.cast(x, tf.float32)], every)


def test_casts_round_to_even(name):
    sizes = 10.0 ** np.random.default_rng(0).integers(-9, 6, 50_000)
    ties = np.arange(4096) / 4096 + 1
    x = np.concatenate([random(50_000) * sizes, ties, [65519.9, 65520, np.inf, np.nan]])
    assert not agree(lambda x: tf.cast(x, name), x.astype("float32"))


def test_functions_of_one_value(name):
    functions = (
        *(tf.abs, tf.exp, tf.math.log, tf.math.log1p, tf.math.expm1, tf.math.erf, tf.sqrt),
        *(tf.math.rsqrt, tf.sigmoid, tf.tanh, tf.sin, tf.cos, tf.square, tf.floor, tf.math.ceil),
        *(tf.nn.elu, tf.nn.selu, tf.nn.relu6, tf.nn.leaky_relu, tf.nn.softsign, tf.math.reciprocal),
    )
    x = narrow(name, 20_000) * 3
    assert not agree(lambda x: [each(x) for each in functions], x.astype(name), share=1e-3)


def test_each_step_of_a_formula_is_rounded(name):
    def formulas(x, y):
        gradients = (raw.SigmoidGrad, raw.TanhGrad, raw.RsqrtGrad, raw.ReciprocalGrad)
        steps = [x * y + x, x / y - y, tf.math.squared_difference(x, y), tf.maximum(x, y) / 3]
        return [*steps, *(each(y=x, dy=y) for each in gradients)]

    assert not agree(formulas, narrow(name, 9000), narrow(name, 9000, seed=1))


def test_products(name):
    def products(x, w, bias):
        return [x @ w, tf.nn.bias_add((x * x) @ w, bias), x[None] @ tf.stack([w, -w])]

    operands = narrow(name, 32, 96), narrow(name, 96, 48), narrow(name, 48)
    assert not agree(products, *operands, share=5e-3)


def test_sums_that_stock_keeps_in_sixteen_bits_are_stocks(name):
    """Its bfloat16 gradient of this bias is under half of the true one."""

    def sums(x):
        segments = tf.math.unsorted_segment_sum(x, tf.range(5000) % 3, 3)
        gradient = raw.BiasAddGrad(out_backprop=x)
        return [tf.reduce_sum(x, 0), tf.reduce_mean(x, 1), gradient, segments, tf.nn.log_softmax(x)]

    assert agree(sums, narrow(name, 5000, 16) ** 2)


def test_draws(name):
    kinds = (tf.random.stateless_uniform, tf.random.stateless_normal)
    seed = np.array([1, 2], "int32")
    assert not agree(
        lambda seed: [each([999], seed, dtype=name) for each in kinds], seed, share=2e-3
    )


def test_a_variable(name):
    weights = tf.Variable(narrow(name, 70))
    check(lambda x: weights.assign_add(x * weights), narrow(name, 70, seed=1))


def test_training_under_a_mixed_policy(name, compiled):
    """The first steps overflow, so the loss scale falls."""
    x, y = random(96, 8), random(96, 1, seed=1)

    def train():
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(n, "tanh", dtype=f"mixed_{name}") for n in (16, 1)]
        model = keras.Sequential([keras.Input([8]), *layers])
        scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), 2.0**20)
        model.compile(scaled, "mse")
        losses = model.fit(x, y, batch_size=16, epochs=3, verbose=0).history["loss"]
        return losses, float(scaled.dynamic_scale.value)

    losses, scale = train()
    with compiled():
        found, found_scale = train()
    assert found_scale == scale
    np.testing.assert_allclose(found, losses, 2e-3)
