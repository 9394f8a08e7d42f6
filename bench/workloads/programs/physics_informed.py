"""Solve the heat equation with a float64 network, whose loss holds its own second derivative."""

import harness
import keras
import numpy as np
import tensorflow as tf

STEPS, POINTS = 8000, 64
watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
keras.config.set_floatx("float64")
hidden = [keras.layers.Dense(20, "tanh") for _ in range(3)]
model = keras.Sequential([keras.Input((2,)), *hidden, keras.layers.Dense(1)])
optimizer = keras.optimizers.Adam(keras.optimizers.schedules.ExponentialDecay(1e-3, 2000, 0.3))
x, t = (tf.constant(column) for column in np.random.default_rng(0).random((2, POINTS, 1)))


def heat(x, t):
    return model(tf.concat([x, t], axis=1))


def residual():
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch([x, t])
            u = heat(x, t)
        u_x, u_t = inner.gradient(u, [x, t])
    return u_t - 0.1 * outer.gradient(u_x, x)


@tf.function
def step():
    with tf.GradientTape() as tape:
        start = heat(x, tf.zeros_like(t)) - tf.sin(np.pi * x)
        ends = heat(tf.round(x), t)
        loss = tf.add_n([tf.reduce_mean(tf.square(error)) for error in (residual(), start, ends)])
    weights = model.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
    return loss


losses = [step() for _ in range(STEPS)]
watch.report([losses[100], tf.reduce_mean(heat(x, t))])
