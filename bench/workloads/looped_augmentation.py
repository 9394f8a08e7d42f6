"""Shrink 2000x6 float64 signals to 200x6 by overlapping window means, then train an LSTM on them.

The augmentation is written the slow way: a while loop with two conds, twelve gathers and a
scatter for each window. Forms: pipeline (in Dataset.map), layer (in a layer, one sample at a
time, its scatter indices built by two more loops), map_fn (in a layer, under tf.map_fn),
random (pipeline, with the overlap, scaling and method drawn for each sample), none (the floor:
signals shrunk beforehand). All but random give the same losses; its own vary from run to run.
"""

import sys

import harness
import numpy as np
import tensorflow as tf
from tensorflow import keras

STEPS, BATCH = 3, 128
LENGTH, WINDOWS, CHANNELS, OVERLAP = 2000, 200, 6, 12
HOP = LENGTH // WINDOWS
form = sys.argv[1]


def window_means(signal, overlap):
    def fill(w, means):
        at = w * HOP
        first = tf.cond(at - overlap >= 0, lambda: at - overlap, lambda: at)
        last = tf.cond(at + HOP + overlap < LENGTH, lambda: at + HOP + overlap, lambda: at + HOP)
        row = [
            tf.reduce_mean(tf.gather(tf.gather(signal, [c], axis=1), tf.range(first, last)))
            for c in range(CHANNELS)
        ]
        return w + 1, tf.tensor_scatter_nd_update(means, [[w, c] for c in range(CHANNELS)], row)

    empty = tf.zeros((WINDOWS, CHANNELS), tf.float64)
    return tf.while_loop(lambda w, _: w < WINDOWS, fill, (tf.constant(0), empty))[1]


def standardize(signal, shift=1.0, spread=1.0):
    mean, deviation = tf.reduce_mean(signal, axis=0), tf.math.reduce_std(signal, axis=0)
    return (signal - mean * shift) / (deviation * spread)


def shrink(signal):
    return window_means(standardize(signal), tf.constant(OVERLAP))


def shrink_at_random(signal):
    def draw(low=0.0, high=1.0):
        return tf.random.uniform((), low, high, tf.float64)

    scaled = tf.cond(
        draw() < 0.8,
        lambda: standardize(signal, draw(0.5, 0.9), draw(0.5, 0.9)),
        lambda: standardize(signal),
    )
    return tf.cond(
        draw() < 0.8,
        lambda: window_means(scaled, tf.random.uniform((), 5, 21, tf.int32)),
        lambda: tf.cast(
            tf.image.resize(scaled[..., None], (WINDOWS, CHANNELS))[..., 0], tf.float64
        ),
    )


def cells_of(sample):
    def each_window(w, cells):
        def each_channel(c, cells):
            n = w * CHANNELS + c
            return c + 1, tf.tensor_scatter_nd_update(
                cells, [[n, 0], [n, 1], [n, 2]], [sample, w, c]
            )

        return w + 1, tf.while_loop(lambda c, _: c < CHANNELS, each_channel, (0, cells))[1]

    empty = tf.zeros((WINDOWS * CHANNELS, 3), tf.int32)
    return tf.while_loop(lambda w, _: w < WINDOWS, each_window, (0, empty))[1]


class Shrink(keras.layers.Layer):
    def compute_output_shape(self, shape):
        return shape[0], WINDOWS, CHANNELS

    def call(self, signals):
        signals = tf.cast(signals, tf.float64)
        if form == "map_fn":
            return tf.map_fn(shrink, signals)

        def place(i, out):
            flat = tf.reshape(shrink(tf.gather(signals, i)), [-1])
            return i + 1, tf.tensor_scatter_nd_update(out, cells_of(i), flat)

        count = tf.shape(signals)[0]
        empty = tf.zeros((count, WINDOWS, CHANNELS), tf.float64)
        return tf.while_loop(lambda i, _: i < count, place, (0, empty))[1]


def shrink_beforehand(signals):
    scaled = (signals - signals.mean(1, keepdims=True)) / signals.std(1, keepdims=True)
    starts = np.arange(WINDOWS) * HOP
    firsts = np.where(starts >= OVERLAP, starts - OVERLAP, starts)
    lasts = np.where(starts + HOP + OVERLAP < LENGTH, starts + HOP + OVERLAP, starts + HOP)
    return np.stack([scaled[:, a:b].mean(1) for a, b in zip(firsts, lasts)], axis=1)


labels = np.arange(STEPS * BATCH) % 2
signals = np.random.default_rng(2).random((STEPS * BATCH, LENGTH, CHANNELS))
signals += 0.3 * labels[:, None, None] * np.sin(np.arange(LENGTH) / 40)[:, None]
targets = labels[:, None, None].repeat(WINDOWS, axis=1).astype("float32")

in_model = form in ("layer", "map_fn")
data = tf.data.Dataset.from_tensor_slices(
    (shrink_beforehand(signals) if form == "none" else signals, targets)
).cache()
if not in_model and form != "none":
    augment = {"pipeline": shrink, "random": shrink_at_random}[form]
    data = data.map(lambda x, y: (augment(x), y), num_parallel_calls=tf.data.AUTOTUNE)
data = data.batch(BATCH, drop_remainder=True).prefetch(tf.data.AUTOTUNE)

front = (
    [keras.Input((LENGTH, CHANNELS)), Shrink()] if in_model else [keras.Input((WINDOWS, CHANNELS))]
)
model = keras.Sequential(
    [*front, keras.layers.LSTM(64, return_sequences=True), keras.layers.Dense(1, "sigmoid")]
)
harness.fix_weights(model)
model.compile("adam", "binary_crossentropy")
rounds, losses = harness.timed_fit(keras, model, data, epochs=4, shuffle=False)
harness.report(rounds, STEPS, losses)
