"""The classifier of small_batch.py, written for Keras 2. Forms: dropout, exact."""

import os
import sys

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import harness
import tensorflow as tf

keras = tf.keras
form = sys.argv[1]
keras.utils.set_random_seed(0)
images, labels = harness.fashion_mnist()

model = keras.Sequential(
    [
        keras.layers.Flatten(input_shape=(28, 28)),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dropout({"dropout": 0.2, "exact": 0.0}[form]),
        keras.layers.Dense(10),
    ]
)
harness.fix_weights(model)
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
rounds, losses = harness.timed_fit(
    keras, model, images / 255.0, labels, batch_size=32, epochs=4, shuffle=form == "dropout"
)
harness.report(rounds, 1875, losses)
