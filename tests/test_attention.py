"""Batched products read their operands in place, and skip what a mask has made zero."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from differential import check, random, with_gradients


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("length", [5, 100])
def test_attention_copies_no_head(length, dynamic):
    keras.utils.set_random_seed(0)
    layer = keras.layers.MultiHeadAttention(3, 16)
    inputs = [random(2, length, 32)]
    layer(*inputs * 2)
    weights = [it.value for it in layer.weights]
    attend = with_gradients(lambda x: layer(x, x, use_causal_mask=True), *weights)
    plan = check(attend, *inputs, dynamic=dynamic, tolerance=2e-4).plan(inputs)
    assert plan.count("call nested_matmul") == 6


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("wild", [np.inf, np.nan])
def test_a_masked_value_that_is_not_finite_still_spreads(wild, adjoint):
    weights, values = np.tril(random(3, 96, 96)), random(3, 96, 20)
    values[1, 0 if adjoint else 95, 3] = weights[2, 0, 90] = wild
    check(lambda a, b: tf.matmul(a, b, adjoint_a=adjoint), weights, values, tolerance=1e-4)


@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 3, 4, 5), (2, 1, 6, 5)), ((1, 3, 4, 5), (2, 3, 1, 5)), ((2, 3, 1, 40), (2, 3, 7, 40))],
)
def test_leading_axes_broadcast(left, right):
    inputs = [random(*left), random(*right)]
    compiled = check(lambda a, b: tf.matmul(a, b, transpose_b=True), *inputs)
    assert "nested_matmul" in compiled.plan(inputs)


def test_a_sum_of_products_over_the_batch_is_one_product():
    inputs = [random(6, 10, 20), random(6, 10, 30)]
    compiled = check(lambda a, b: tf.reduce_sum(tf.matmul(a, b, transpose_a=True), 0), *inputs)
    assert "matmul_f32(1, 20, 30, 60," in compiled.plan(inputs)
