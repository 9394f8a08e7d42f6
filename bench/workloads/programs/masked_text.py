"""Classify padded token sequences with a masked embedding and a bidirectional GRU."""

import harness
import keras
import numpy as np

TEXTS, LENGTH, WORDS = 3200, 30, 200
watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
tokens = rng.integers(1, WORDS, (TEXTS, LENGTH))
tokens *= np.arange(LENGTH) < rng.integers(5, LENGTH + 1, (TEXTS, 1))
labels = ((tokens > WORDS // 2).sum(axis=1) > (tokens > 0).sum(axis=1) / 2).astype("float32")

model = keras.Sequential(
    [
        keras.Input((LENGTH,), dtype="int32"),
        keras.layers.Embedding(WORDS, 16, mask_zero=True),
        keras.layers.Bidirectional(keras.layers.GRU(24)),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(1, "sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(3e-4), "binary_crossentropy", metrics=["accuracy"])
history = model.fit(tokens, labels, epochs=12, validation_split=0.1, verbose=0).history
watch.report([history["loss"][0], history["loss"][-1], history["val_loss"][-1]])
