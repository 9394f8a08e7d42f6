"""A training step that takes its number as a Python argument, so that TensorFlow retraces it."""

import harness
import keras
import numpy as np
import tensorflow as tf

watch = harness.Stopwatch()
keras.utils.set_random_seed(5)
rng = np.random.default_rng(5)
rows = rng.normal(size=(200, 32, 10)).astype("float32")
targets = np.tanh(rows.sum(-1, keepdims=True))
model = keras.Sequential(
    [keras.Input((10,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1)]
)
optimizer = keras.optimizers.Adam(0.01)


@tf.function
def train(x: tf.Tensor, y: tf.Tensor, step: int) -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(x) - y))
        if step >= 50:
            loss += 0.01 / (step + 1) * tf.nn.l2_loss(model.layers[0].kernel)
        warmed_up = loss * min(1.0, (step + 1) / 20)
    slopes = tape.gradient(warmed_up, model.trainable_variables)
    optimizer.apply_gradients(zip(slopes, model.trainable_variables, strict=True))
    return loss


values = []
for first in range(0, 200, 40):
    watch.begin_epoch()
    values.append(np.mean([train(rows[n], targets[n], n) for n in range(first, first + 40)]))
    watch.end_epoch()
watch.report(values)
