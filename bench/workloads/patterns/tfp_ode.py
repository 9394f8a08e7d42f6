"""Three damped springs through TensorFlow Probability's adaptive solver, called eagerly."""

import harness
import tensorflow as tf
import tensorflow_probability as tfp

tfp.math.ode  # noqa: B018 (imported on first use, and imports are not timed)
watch = harness.Stopwatch()
times = tf.linspace(tf.constant(0.1, tf.float64), 3.0, 20)
values = []
for k in (4.0, 9.0, 16.0):
    watch.begin_epoch()

    def slope(t, y):
        return tf.stack([y[1], -k * y[0] - 0.2 * y[1]])  # noqa: B023

    solver = tfp.math.ode.DormandPrince(rtol=1e-6, atol=1e-8)
    result = solver.solve(
        slope,
        tf.constant(0.0, tf.float64),
        tf.constant([1.0, 0.0], tf.float64),
        solution_times=times,
    )
    values += result.states[-1].numpy().tolist()
    watch.end_epoch()
watch.report(values)
