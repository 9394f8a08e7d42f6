"""Fit a two-parameter ramp to a sigmoid in 10,000 Adam steps. Forms: eager, function, session."""

import sys
import time

import harness
import tensorflow as tf

ROUNDS, STEPS = 10, 1000
form = sys.argv[1]
if form == "session":
    tf.compat.v1.disable_eager_execution()

low, high = tf.Variable(-10.0), tf.Variable(10.0)
grid = tf.linspace(-20.0, 20.0, 2000)
adam = tf.compat.v1.train.AdamOptimizer(1e-3)


def misfit():
    ramp = tf.clip_by_value((grid - low) / (high - low), 0, 1)
    return tf.reduce_sum(tf.square(tf.sigmoid(grid) - ramp))


def descend():
    with tf.GradientTape() as tape:
        loss = misfit()
    adam.apply_gradients(zip(tape.gradient(loss, [low, high]), [low, high]))


if form == "session":
    update = adam.minimize(misfit())
    session = tf.compat.v1.Session()
    session.run(tf.compat.v1.global_variables_initializer())
    step, read = lambda: session.run(update), lambda: session.run([low, high])
else:
    step = {"eager": descend, "function": tf.function(descend)}[form]
    read = lambda: [low.numpy(), high.numpy()]

rounds = []
for _ in range(ROUNDS):
    begin = time.perf_counter()
    for _ in range(STEPS):
        step()
    ends = read()
    rounds.append(time.perf_counter() - begin)
harness.report(rounds, STEPS, ends)
