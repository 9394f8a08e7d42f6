"""Gauss-Newton fits of a decay curve, with tape.jacobian called eagerly on every iteration."""

import harness
import numpy as np
import tensorflow as tf

watch = harness.Stopwatch()
rng = np.random.default_rng(0)
t = tf.constant(np.linspace(0, 4, 40))
values = []
for _curve in range(8):
    watch.begin_epoch()
    truth = rng.uniform(0.8, 1.6, 3)
    seen = tf.constant(
        truth[0] * np.exp(-truth[1] * t.numpy()) + truth[2] + rng.normal(0, 0.01, 40)
    )
    p = tf.Variable(np.ones(3))
    for _ in range(10):
        with tf.GradientTape() as tape:
            residual = p[0] * tf.exp(-p[1] * t) + p[2] - seen
        J = tape.jacobian(residual, p)
        normal = tf.matmul(J, J, transpose_a=True) + 1e-3 * tf.eye(3, dtype=tf.float64)
        p.assign_sub(
            tf.linalg.solve(normal, tf.matmul(J, residual[:, None], transpose_a=True))[:, 0]
        )
    values += p.numpy().tolist()
    watch.end_epoch()
watch.report(values)
