"""Spektral: tell dense random graphs from sparse ones, in batches whose sizes all differ."""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import harness
import numpy as np
import scipy.sparse
import tensorflow as tf
import tf_keras as keras
from spektral import data, layers

GRAPHS, FEATURES, EPOCHS = 1600, 4, 12
watch = harness.Stopwatch()
keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)


def random_graph(is_dense: int) -> data.Graph:
    nodes = rng.integers(8, 30)
    edges = np.triu(rng.random((nodes, nodes)) < 0.15 + 0.1 * is_dense, 1)
    adjacency = scipy.sparse.csr_matrix(edges | edges.T, dtype="float32")
    features = rng.random((nodes, FEATURES), "float32")
    return data.Graph(features, adjacency, y=np.eye(2, dtype="float32")[is_dense])


class Graphs(data.Dataset):
    def read(self) -> list[data.Graph]:
        return [random_graph(number % 2) for number in range(GRAPHS)]


class Classifier(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = [layers.GINConv(32, activation="tanh") for _ in range(3)]
        self.pool, self.head = layers.GlobalAvgPool(), keras.layers.Dense(2, "softmax")

    def call(self, batch: tuple[tf.Tensor, tf.SparseTensor, tf.Tensor]) -> tf.Tensor:
        features, adjacency, owners = batch
        for convolution in self.convolutions:
            features = convolution([features, adjacency])
        return self.head(self.pool([features, owners]))


loader = data.DisjointLoader(Graphs(), batch_size=32, shuffle=False)
model, optimizer = Classifier(), keras.optimizers.Adam(1e-3)


@tf.function(input_signature=loader.tf_signature())
def step(batch: tuple[tf.Tensor, tf.SparseTensor, tf.Tensor], labels: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(keras.losses.categorical_crossentropy(labels, model(batch)))
    optimizer.minimize(loss, model.trainable_variables, tape=tape)
    return loss


losses = []
for _ in range(EPOCHS):
    watch.begin_epoch()
    losses.append(np.mean([step(*next(loader)) for _ in range(loader.steps_per_epoch)]))
    watch.end_epoch()
watch.report(losses)
