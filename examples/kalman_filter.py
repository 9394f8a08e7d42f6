"""Learn the noise levels of a Kalman filter, by differentiating its tf.while_loop."""

import keras
import numpy as np
import tensorflow as tf

TIMES, STEPS = 100, 400
rng = np.random.default_rng(0)
path = rng.normal(0, 0.1, (TIMES, 2)).cumsum(axis=0).cumsum(axis=0)
sightings = tf.constant(path[..., None] + rng.normal(0, 0.5, (TIMES, 2, 1)), tf.float32)
motion, sensor = tf.constant(np.eye(4) + np.eye(4, k=2), tf.float32), tf.eye(2, 4)
log_drift, log_blur = tf.Variable(tf.zeros(4)), tf.Variable(tf.zeros(2))
optimizer = keras.optimizers.Adam(0.01)


def assimilate(time, mean, spread, surprise):
    mean = motion @ mean
    spread = motion @ spread @ tf.transpose(motion) + tf.linalg.diag(tf.exp(log_drift))
    error = sightings[time] - sensor @ mean
    doubt = sensor @ spread @ tf.transpose(sensor) + tf.linalg.diag(tf.exp(log_blur))
    trust = tf.linalg.inv(doubt)
    gain = spread @ tf.transpose(sensor) @ trust
    surprise += tf.linalg.logdet(doubt) + tf.reduce_sum(error * (trust @ error))
    return time + 1, mean + gain @ error, spread - gain @ sensor @ spread, surprise


@tf.function
def step():
    with tf.GradientTape() as tape:
        start = 0, tf.zeros((4, 1)), tf.eye(4), 0.0
        surprise = tf.while_loop(lambda time, *_: time < TIMES, assimilate, start)[-1]
    levels = [log_drift, log_blur]
    optimizer.apply_gradients(zip(tape.gradient(surprise, levels), levels))
    return surprise


surprises = [step() for _ in range(STEPS)]
blur = tf.exp(log_blur).numpy()
print(f"surprise: {surprises[0]:.1f} at first, {surprises[-1]:.1f} at last; blur: {blur}")
