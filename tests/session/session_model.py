"""A small TensorFlow 1 model, which the tests of sessions extend."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
ROWS = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


class Model:
    def __init__(self, use_resource, optimizer=None):
        self.rows = v1.placeholder(tf.float32, [None, 3], "rows")
        self.scale = v1.placeholder_with_default(1.0, [])
        start = tf.constant([[0.5], [-1.0], [2.0]])  # Shared, as are their assignments' inputs.
        self.weights, other = (v1.Variable(start, use_resource=use_resource) for _ in range(2))
        self.step = v1.Variable(0, trainable=False, use_resource=use_resource)
        guess = tf.matmul(self.rows, self.weights) + tf.tanh(tf.matmul(self.rows, other))
        self.loss = tf.reduce_mean(tf.square(guess - 1) * self.scale, name="loss")
        optimizer = optimizer or v1.train.GradientDescentOptimizer(0.1)
        self.update = optimizer.minimize(self.loss, self.step)
        self.session = v1.Session()
        self.initialize = v1.global_variables_initializer()
        self.session.run(self.initialize)

    def train(self, steps=3):
        feeds = {self.rows: ROWS}
        return [self.session.run([self.update, self.loss], feeds)[1] for _ in range(steps)]
