"""A variational autoencoder with its own train_step, on Fashion-MNIST at half its width."""

import harness
import keras
import tensorflow as tf

CODE, PIXELS = 8, 14 * 14
watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
images = harness.fashion_mnist()[0][:, ::2, ::2].reshape(-1, PIXELS) / 255.0


def network(inputs, outputs):
    layers = [keras.Input((inputs,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(outputs)]
    return keras.Sequential(layers)


class Autoencoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = network(PIXELS, 2 * CODE), network(CODE, PIXELS)
        self.misfit = keras.metrics.Mean(name="misfit")
        self.divergence = keras.metrics.Mean(name="divergence")

    @property
    def metrics(self):
        return [self.misfit, self.divergence]

    def train_step(self, pixels):
        with tf.GradientTape() as tape:
            mean, log_variance = tf.split(self.encoder(pixels), 2, axis=1)
            code = mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean))
            errors = tf.nn.sigmoid_cross_entropy_with_logits(pixels, self.decoder(code))
            misfit = tf.reduce_mean(tf.reduce_sum(errors, axis=1))
            excess = tf.square(mean) + tf.exp(log_variance) - log_variance - 1
            divergence = tf.reduce_mean(tf.reduce_sum(excess, axis=1)) / 2
            loss = misfit + divergence
        weights = self.trainable_weights
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        self.misfit.update_state(misfit)
        self.divergence.update_state(divergence)
        return {metric.name: metric.result() for metric in self.metrics}


model = Autoencoder()
model.compile("adam")
history = model.fit(images, batch_size=32, epochs=4, verbose=0).history
watch.report([*history["misfit"], *history["divergence"]])
