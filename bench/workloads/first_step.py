"""The time from `compile` to the end of the first step. Forms: mobilenet, transformer, lstm."""

import sys

import harness
import keras
import numpy as np
from keras import layers

BATCH, LENGTH, WORDS, CLASSES = 8, 32, 500, 10
form = sys.argv[1]
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)


def transformer(x):
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 16)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(64)(layers.Dense(128, "relu")(x)))
    return layers.GlobalAveragePooling1D()(x)


def lstm(x):
    return layers.LSTM(64)(layers.LSTM(64, return_sequences=True)(x))


if form == "mobilenet":
    model = keras.applications.MobileNetV2((96, 96, 3), weights=None, classes=CLASSES)
    inputs = rng.random((BATCH, 96, 96, 3), "float32")
else:
    ids = keras.Input((LENGTH,), dtype="int32")
    body = {"transformer": transformer, "lstm": lstm}[form](layers.Embedding(WORDS, 64)(ids))
    model = keras.Model(ids, layers.Dense(CLASSES, "softmax")(body))
    inputs = rng.integers(WORDS, size=(BATCH, LENGTH), dtype="int32")

watch = harness.Stopwatch()
model.compile("adam", "sparse_categorical_crossentropy")
watch.report(model.fit(inputs, np.arange(BATCH), BATCH, verbose=0).history["loss"])
