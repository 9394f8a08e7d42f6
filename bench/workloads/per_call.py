"""A small Keras model driven from a Python loop, as in reinforcement learning.

Forms: predict and call (one row at a time), train_on_batch, tape (a hand-written eager step
with a metric, a Python branch on the loss, and a Python list that it appends to).
"""

import sys
import time

import harness
import keras
import numpy as np
import tensorflow as tf

form = sys.argv[1]
ROUNDS, STEPS = 5, {"predict": 40, "tape": 150}.get(form, 600)
model = keras.Sequential(
    [
        keras.Input((8,)),
        keras.layers.Dense(64, "relu"),
        keras.layers.Dense(64, "relu"),
        keras.layers.Dense(4),
    ]
)
harness.fix_weights(model)
model.compile(keras.optimizers.Adam(1e-4), "mse")
states = np.random.default_rng(3).normal(size=(STEPS, 32, 8)).astype("float32")
error, spikes = keras.metrics.MeanAbsoluteError(), []


def tape_step(x):
    y = np.tanh(x[:, :4])
    with tf.GradientTape() as tape:
        guess = model(x, training=True)
        loss = tf.reduce_mean(tf.square(guess - y))
    slopes = tape.gradient(loss, model.trainable_variables)
    if loss > 0.5:
        spikes.append(float(loss))
    model.optimizer.apply_gradients(zip(slopes, model.trainable_variables))
    error.update_state(y, guess)
    return float(loss)


step = {
    "predict": lambda x: model.predict(x[:1], verbose=0)[0, 0] ** 2,
    "call": lambda x: model(x[:1]).numpy()[0, 0] ** 2,
    "train_on_batch": lambda x: model.train_on_batch(x, np.tanh(x[:, :4])),
    "tape": tape_step,
}[form]

rounds, totals = [], []
for _ in range(ROUNDS):
    begin = time.perf_counter()
    totals.append(sum(step(x) for x in states))
    rounds.append(time.perf_counter() - begin)
harness.report(rounds, STEPS, [*totals, sum(spikes), error.result()])
