"""A 784-128-10 classifier in batches of 32: the step is all overhead. Forms: dropout, exact."""

import sys

import harness
import keras

form = sys.argv[1]
keras.utils.set_random_seed(0)
images, labels = harness.fashion_mnist()
rate = {"dropout": 0.2, "exact": 0.0}[form]

model = keras.Sequential(
    [
        keras.Input((28, 28)),
        keras.layers.Flatten(),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dropout(rate),
        keras.layers.Dense(10),
    ]
)
harness.fix_weights(model)
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
rounds, losses = harness.timed_fit(
    keras, model, images / 255.0, labels, batch_size=32, epochs=4, shuffle=form == "dropout"
)
harness.report(rounds, 1875, losses)
