"""Baskets of item ids as ragged batches: look up, average, classify, in an eager loop."""

import harness
import keras
import numpy as np
import tensorflow as tf

watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
baskets = [rng.integers(0, 500, rng.integers(1, 20)).tolist() for _ in range(3200)]
labels = np.array([np.mean(b) > 250 for b in baskets], "float32")
table = tf.Variable(rng.normal(0, 0.1, (500, 16)).astype("float32"))
head = keras.layers.Dense(1)
head.build((None, 16))
optimizer = keras.optimizers.Adam(0.01)
variables = [table, *head.trainable_variables]
values = []
for _epoch in range(3):
    watch.begin_epoch()
    for start in range(0, 3200, 32):
        ids = tf.ragged.constant(baskets[start : start + 32])
        with tf.GradientTape() as tape:
            pooled = tf.reduce_mean(tf.nn.embedding_lookup(table, ids), axis=1)
            loss = tf.reduce_mean(
                tf.nn.sigmoid_cross_entropy_with_logits(
                    labels[start : start + 32], head(pooled)[:, 0]
                )
            )
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables))
    values.append(float(loss))
    watch.end_epoch()
watch.report(values)
