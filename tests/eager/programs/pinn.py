"""A physics-informed network: nested tapes in a class's step method."""

import itertools

import numpy as np
import tensorflow as tf

tf.random.set_seed(0)


class Network(tf.Module):
    def __init__(self, sizes):
        super().__init__()
        self.weights = [
            tf.Variable(tf.random.normal([a, b], stddev=a**-0.5, dtype=tf.float64))
            for a, b in itertools.pairwise(sizes)
        ]
        self.biases = [tf.Variable(tf.zeros(b, tf.float64)) for b in sizes[1:]]

    def __call__(self, x):
        for w, b in zip(self.weights[:-1], self.biases[:-1], strict=False):
            x = tf.tanh(x @ w + b)
        return x @ self.weights[-1] + self.biases[-1]


class Solver:
    def __init__(self):
        self.net, self.history = Network([1, 8, 8, 1]), []
        self.optimizer = tf.keras.optimizers.Adam(0.01)

    def residual(self, x):
        with tf.GradientTape(persistent=True) as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                u = self.net(x)
            du = inner.gradient(u, x)
        d2u = outer.gradient(du, x)
        del outer
        return d2u + np.pi**2 * tf.sin(np.pi * x)

    def step(self, weight):
        x = tf.random.uniform((32, 1), -1, 1, dtype=tf.float64)
        edge = tf.constant([[-1.0], [1.0]], dtype=tf.float64)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(self.residual(x))) + weight * tf.reduce_mean(
                self.net(edge) ** 2
            )
        variables = self.net.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=False))
        self.history.append(loss.numpy())


solver = Solver()
for i in range(20):
    solver.step(1 + i / 10)
seen = solver.history
