"""A one-block causal transformer learns to continue sequences, then decodes greedily in a loop."""

import harness
import keras
import numpy as np
import tensorflow as tf

SYMBOLS, LENGTH, WIDTH, SEQUENCES = 20, 12, 32, 4096
watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
starts, strides = rng.integers(SYMBOLS, size=(SEQUENCES, 1)), rng.integers(1, 4, (SEQUENCES, 1))
sequences = ((starts + strides * np.arange(LENGTH + 1)) % SYMBOLS).astype("int32")
layers = keras.layers


class Placed(layers.Layer):
    def build(self, shape):
        self.places = self.add_weight(shape=shape[1:], initializer="random_normal")

    def call(self, x):
        return x + self.places


tokens = keras.Input((LENGTH,), dtype="int32")
x = Placed()(layers.Embedding(SYMBOLS, WIDTH)(tokens))
x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 16)(x, x, use_causal_mask=True))
x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(2 * WIDTH, "gelu")(x)))
model = keras.Model(tokens, layers.Dense(SYMBOLS)(x))
model.compile(keras.optimizers.AdamW(3e-4), keras.losses.SparseCategoricalCrossentropy(True))
history = model.fit(sequences[:, :-1], sequences[:, 1:], batch_size=16, epochs=8, verbose=0).history


@tf.function
def decode(prompt):
    text = tf.pad(prompt, [[0, LENGTH - 2]])
    for place in tf.range(2, LENGTH):
        best = tf.argmax(model(text[None])[0, place - 1], output_type=tf.int32)
        text = tf.tensor_scatter_nd_update(text, [[place]], [best])
    return text


right = [np.mean(decode(tf.constant(row[:2])).numpy() == row[:-1]) for row in sequences[:1000]]
watch.report([history["loss"][0], history["loss"][-1], np.mean(right)])
