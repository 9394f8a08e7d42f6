"""small_batch.py exact, with its weights on a second logical CPU that stands in for a GPU.

The values are the losses, and the norm of each weight in a checkpoint from the middle.
"""

import tempfile

import harness
import keras
import numpy as np
import tensorflow as tf

logical = tf.config.LogicalDeviceConfiguration()
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], [logical] * 2)
images, labels = harness.fashion_mnist()

with tf.device("CPU:1"):
    layers = [keras.layers.Flatten(), keras.layers.Dense(128, "relu"), keras.layers.Dense(10)]
    model = keras.Sequential([keras.Input((28, 28)), *layers])
harness.fix_weights(model)
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

rounds, losses = [], []
with tempfile.TemporaryDirectory() as folder:
    for half in range(2):
        seconds, values = harness.timed_fit(
            keras, model, images / 255.0, labels, batch_size=32, epochs=2, shuffle=False
        )
        rounds, losses = rounds + seconds, losses + values
        model.save_weights(f"{folder}/{half}.weights.h5")
    model.load_weights(f"{folder}/0.weights.h5")
harness.report(rounds, 1875, [*losses, *map(np.linalg.norm, model.get_weights())])
