"""TensorFlow Probability: variational inference for a logistic regression with group effects."""

import harness
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras

ROWS, COLUMNS, GROUPS, EPOCHS, STEPS = 400, 6, 12, 8, 1000
tfd, vi = tfp.distributions, tfp.vi
watch = harness.Stopwatch()
tf.random.set_seed(0)
rng = np.random.default_rng(0)
design, groups = rng.normal(size=(ROWS, COLUMNS)).astype("float32"), rng.integers(GROUPS, size=ROWS)
odds = design @ rng.normal(size=COLUMNS) + rng.normal(size=GROUPS)[groups]
outcomes = tf.constant(odds + rng.logistic(size=ROWS) > 0, tf.float32)


def log_joint(weights: tf.Tensor) -> tf.Tensor:
    slopes, effects = tf.split(weights, [COLUMNS, GROUPS], axis=-1)
    logits = tf.linalg.matvec(design, slopes) + tf.gather(effects, groups, axis=-1)
    prior = tf.reduce_sum(tfd.Normal(0.0, 2.0).log_prob(weights), -1)
    return prior + tf.reduce_sum(tfd.Bernoulli(logits).log_prob(outcomes), -1)


means = tf.Variable(tf.zeros(COLUMNS + GROUPS))
scales = tfp.util.TransformedVariable(tf.ones_like(means), tfp.bijectors.Softplus())
posterior = tfd.Independent(tfd.Normal(means, scales), 1)
optimizer = tf_keras.optimizers.Adam(0.01)


@tf.function(autograph=False)
def train(seed: tf.Tensor) -> tf.Tensor:
    losses = vi.fit_surrogate_posterior(
        log_joint, posterior, optimizer, STEPS, sample_size=8, seed=seed
    )
    return tf.reduce_mean(losses)


losses = []
for epoch in range(EPOCHS):
    watch.begin_epoch()
    losses.append(float(train(tf.constant([0, epoch]))))
    watch.end_epoch()
watch.report([*losses, tf.norm(means)])
