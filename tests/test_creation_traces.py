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


@pytest.mark.parametrize(
    ("name", "options", "calls"),
    [
        ("Adam", {"amsgrad": True, "use_ema": True}, 6),
        ("AdamW", {"clipnorm": 1.0}, 6),
        ("Adafactor", {}, 3),
        ("RMSprop", {"momentum": 0.5, "centered": True}, 6),
        ("SGD", {"momentum": 0.5}, 6),
        ("Nadam", {}, 0),
    ],
)
def test_keras_2_traces_an_update_once_for_each_shape(compiled, name, options, calls):
    import tf_keras

    def fitted():
        tf_keras.utils.set_random_seed(0)
        model = tf_keras.Sequential([tf_keras.layers.Dense(2, "tanh") for _ in range(3)])
        rate = tf_keras.optimizers.schedules.CosineDecay(0.1, 20) if name == "SGD" else 0.1
        model.compile(getattr(tf_keras.optimizers, name)(rate, **options), "mse")
        model.fit(X, X, 2, 3, verbose=0, shuffle=False)
        return model, [it.numpy() for it in (*model.weights, *model.optimizer.variables)]

    expected = fitted()[1]
    with compiled():
        model, got = fitted()
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    [step] = model.train_function._by_trace.values()
    types = [op.type for op in step.direct.concrete.graph.get_operations()]
    assert types.count("StatefulPartitionedCall") >= calls and (calls or "If" in types)
