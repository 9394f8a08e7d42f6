"""Deliveries with text columns: each lookup is adapted on a Dataset, then sits in the model."""

import harness
import keras
import numpy as np
import tensorflow as tf

watch = harness.Stopwatch()
keras.utils.set_random_seed(3)
rng = np.random.default_rng(3)
ROWS = 6400
KINDS = {"depot": 12, "vehicle": 5, "weather": 6, "district": 80, "parcel": 9, "shift": 3}
NUMBERS = ("distance", "weight", "stops")

table, score = {}, np.zeros(ROWS)
for name, count in KINDS.items():
    codes = rng.integers(count, size=ROWS)
    table[name] = np.array([f"{name}-{code}" for code in codes], dtype=object)[:, None]
    score += rng.normal(size=count)[codes]
for name in NUMBERS:
    table[name] = rng.gamma(2.0, 5.0, size=(ROWS, 1)).astype("float32")
    score += (table[name][:, 0] - 10) / 10
late = (score > np.median(score)).astype("float32")
batches = tf.data.Dataset.from_tensor_slices((table, late)).shuffle(ROWS, seed=1).batch(32)

inputs, encoded = {}, []
for name in table:
    column = batches.map(lambda row, _, name=name: row[name])
    if name in KINDS:
        inputs[name] = keras.Input((1,), dtype="string", name=name)
        layer = keras.layers.StringLookup(output_mode="one_hot")
    else:
        inputs[name] = keras.Input((1,), name=name)
        layer = keras.layers.Normalization()
    layer.adapt(column)
    encoded.append(layer(inputs[name]))

hidden = keras.layers.Dense(32, activation="relu")(keras.layers.concatenate(encoded))
model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(hidden))
model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
losses = model.fit(
    batches, epochs=8, shuffle=False, verbose=0, callbacks=[watch.callback(keras)]
).history["loss"]

watch.report(losses)
