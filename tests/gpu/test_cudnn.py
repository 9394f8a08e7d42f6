"""Keras's cuDNN layers, run on the host. The oracle is its plain loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from small_models import assert_close

from stepfuse.graph import cudnn, model

TOKENS = np.random.default_rng(0).integers(1, 9, (12, 7))
PADDED = TOKENS * (np.arange(7) < np.arange(12)[:, None] % 7 + 1)
TARGETS = np.random.default_rng(1).normal(size=(12, 1)).astype("float32")


def make_model(kind, use_cudnn, masks):
    keras.utils.set_random_seed(0)
    options = {"use_cudnn": use_cudnn, "bias_initializer": "random_normal"}
    layers = [
        keras.layers.Embedding(9, 3, mask_zero=masks),
        keras.layers.Bidirectional(kind(5, return_sequences=True, **options)),
        kind(4, **options),
        keras.layers.Dense(1),
    ]
    built = keras.Sequential([keras.Input((7,), dtype="int64"), *layers])
    built.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=False)
    return built


@pytest.mark.parametrize("masks", [pytest.param(False, marks=pytest.mark.thorough), True])
@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
def test_training_and_predicting(compiled, kind, masks):
    def train(use_cudnn):
        built = make_model(kind, use_cudnn, masks)
        losses = [built.train_on_batch(PADDED, TARGETS) for _ in range(2)]
        return losses, built.predict_on_batch(PADDED), built.get_weights()

    expected = train(False)
    with compiled() as seen:
        assert_close(train(True), expected)
    assert seen.native_calls >= 3


def test_a_reserve_that_leaves_its_function_stays_cudnns():
    def forward(count):
        state, options = tf.zeros([1, 2, 3]), {"params": tf.zeros([96]), "sequence_lengths": [4, 4]}
        given = {"input": tf.zeros([4, 2, 3]), "input_h": state, "input_c": state}
        return tf.raw_ops.CudnnRNNV3(**given, **options)[:count]

    def stays(count):
        concrete = tf.function(forward).get_concrete_function(count)
        return any(it.op in cudnn.OPS for it in cudnn.with_plain_loops(model.read(concrete)).walk())

    assert (stays(3), stays(4)) == (False, True)
