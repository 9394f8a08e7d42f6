"""Only a trace that TensorFlow drops is left without the optimizer's update."""

import keras
import numpy as np
import pytest
import tensorflow as tf

X = np.linspace(-1, 1, 8, dtype="float32").reshape(4, 2)


class NestedStep(keras.Sequential):
    @tf.function
    def train_step(self, data):
        return super().train_step(data)


class NoMetrics(keras.Sequential):
    def train_step(self, data):
        self.optimizer.apply([tf.ones([2, 1]), tf.ones([1])], self.trainable_weights)
        return {"loss": tf.reduce_sum(data[0])}


class OwnOptimizer(keras.optimizers.SGD):
    pass


@pytest.mark.parametrize(
    ("kind", "optimizer", "momentum", "spared"),
    [
        (keras.Sequential, keras.optimizers.SGD, 0.5, 1),
        (keras.Sequential, OwnOptimizer, 0.5, 0),
        (NestedStep, keras.optimizers.SGD, 0.5, 0),
        (NoMetrics, keras.optimizers.SGD, 0.0, 0),
    ],
)
def test_updates_that_are_spared(compiled, monkeypatch, kind, optimizer, momentum, spared):
    updates, stock = [], keras.optimizers.SGD.update_step
    monkeypatch.setattr(keras.optimizers.SGD, "update_step", lambda *a: updates.append(stock(*a)))

    def script():
        updates.clear()
        model = kind([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="ones")])
        model.compile(optimizer(0.1, momentum), "mse")
        for _ in range(2):
            model.train_on_batch(X, X[:, :1])
        return model.get_weights()[0], len(updates) // 2

    expected, traces = script()
    with compiled():
        kernel, fewer = script()
    np.testing.assert_allclose(kernel, expected, rtol=1e-5)
    assert traces - fewer == spared
