"""Bayesian linear regression with TensorFlow Probability's Hamiltonian Monte Carlo."""

import harness
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

ROWS, COLUMNS, CHAINS, DRAWS = 100, 5, 4, 12_000
normal, mcmc = tfp.distributions.Normal, tfp.mcmc
watch = harness.Stopwatch()
rng = np.random.default_rng(0)
design = rng.normal(size=(ROWS, COLUMNS))
outcomes = tf.constant(design @ np.arange(1.0, COLUMNS + 1) + rng.normal(size=ROWS))
one = np.float64(1)


def log_posterior(slopes):
    fit = normal(tf.linalg.matvec(design, slopes), one).log_prob(outcomes)
    return tf.reduce_sum(fit, -1) + tf.reduce_sum(normal(0 * one, 10 * one).log_prob(slopes), -1)


@tf.function(autograph=False)
def sample():
    kernel = mcmc.HamiltonianMonteCarlo(log_posterior, step_size=0.01, num_leapfrog_steps=8)
    return mcmc.sample_chain(
        DRAWS,
        tf.zeros((CHAINS, COLUMNS), tf.float64),
        kernel=mcmc.SimpleStepSizeAdaptation(kernel, num_adaptation_steps=400),
        num_burnin_steps=500,
        trace_fn=None,
        seed=(1, 2),
    )


watch.report(tf.reduce_mean(sample(), axis=(0, 1)))
