"""A little NumPy on each row through tf.py_function, feeding a small fit."""

import harness
import keras
import numpy as np
import tensorflow as tf

watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
x = np.random.randn(4000, 24).astype("float32")
y = (x[:, :4].sum(1) > 0).astype("float32")


def features(row, label):
    row = row.numpy()
    return np.concatenate([row, np.sort(row)[-4:]]), label


def prepare(row, label):
    row, label = tf.py_function(features, [row, label], [tf.float32, tf.float32])
    return tf.ensure_shape(row, [28]), tf.ensure_shape(label, [])


data = tf.data.Dataset.from_tensor_slices((x, y)).map(prepare).batch(32).prefetch(2)
model = keras.Sequential(
    [keras.Input((28,)), keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")]
)
model.compile("adam", "binary_crossentropy")
history = model.fit(data, epochs=5, verbose=0, callbacks=[watch.callback(keras)])
watch.report(history.history["loss"])
