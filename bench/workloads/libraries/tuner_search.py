"""KerasTuner: a random search over a small classifier's depth, width and learning rate."""

import tempfile
from typing import Any

import harness
import keras
import keras_tuner
import numpy as np

ROWS, COLUMNS, CLASSES, TRIALS, EPOCHS = 6000, 20, 4, 5, 4
watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
table = rng.normal(size=(ROWS, COLUMNS)).astype("float32")
labels = (np.sin(table) @ rng.normal(size=(COLUMNS, CLASSES))).argmax(axis=1)


class Classifier(keras_tuner.HyperModel):
    def build(self, choices: keras_tuner.HyperParameters) -> keras.Model:
        keras.utils.set_random_seed(0)
        depth, width = choices.Int("depth", 1, 3), choices.Int("width", 16, 64, step=16)
        hidden = [keras.layers.Dense(width, "tanh") for _ in range(depth)]
        head = keras.layers.Dense(CLASSES, "softmax")
        model = keras.Sequential([keras.Input((COLUMNS,)), *hidden, head])
        optimizer = keras.optimizers.Adam(choices.Choice("rate", [3e-4, 1e-3, 3e-3]))
        model.compile(optimizer, "sparse_categorical_crossentropy")
        return model

    def fit(self, _: Any, model: keras.Model, callbacks: list[Any], **options: Any) -> Any:
        """The stopwatch is added here, since the tuner would copy a callback that it was given."""
        return model.fit(table, labels, callbacks=[*callbacks, watch.callback(keras)], **options)


with tempfile.TemporaryDirectory() as folder:
    tuner = keras_tuner.RandomSearch(Classifier(), "val_loss", TRIALS, seed=1, directory=folder)
    tuner.search(epochs=EPOCHS, validation_split=0.2, shuffle=False, verbose=0)
    scores = [trial.score for trial in tuner.oracle.get_best_trials(TRIALS)]
watch.report(scores)
