"""GPflow: a sparse variational Gaussian process, trained on minibatches with Adam."""

import gpflow
import harness
import numpy as np
import tensorflow as tf
import tf_keras

ROWS, INDUCING, BATCH, EPOCHS = 32_000, 32, 64, 5
watch = harness.Stopwatch()
rng = np.random.default_rng(0)
places = rng.uniform(-3, 3, (ROWS, 2))
heights = np.sin(places[:, :1]) * np.cos(places[:, 1:]) + rng.normal(0, 0.2, (ROWS, 1))
batches = tf.data.Dataset.from_tensor_slices((places, heights)).batch(BATCH)

kernel = gpflow.kernels.Matern52(lengthscales=[1.0, 1.0])
likelihood = gpflow.likelihoods.Gaussian()
model = gpflow.models.SVGP(kernel, likelihood, places[:INDUCING].copy(), num_data=ROWS)
optimizer = tf_keras.optimizers.Adam(0.003)


@tf.function
def step(batch: tuple[tf.Tensor, tf.Tensor]) -> None:
    optimizer.minimize(lambda: model.training_loss(batch), model.trainable_variables)


for _ in range(EPOCHS):
    watch.begin_epoch()
    for batch in batches:
        step(batch)
    watch.end_epoch()
mean, variance = model.predict_y(places[:1000])
watch.report([np.std(mean - heights[:1000]), np.mean(variance), *kernel.lengthscales.numpy()])
