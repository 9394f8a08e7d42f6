"""`python -m stepfuse.self_test` holds each route to native code against stock TensorFlow.

It exits with the reason at the first sample that is declined or gives other values.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import stepfuse
from stepfuse.diagnostics import report
from stepfuse.settings import settings

_ROWS = np.linspace(-1, 1, 1200, dtype="float32").reshape(300, 4)


def _training_function() -> Any:
    weights = tf.Variable(_ROWS[:4])
    before = weights.read_value()

    def step(rows: Any) -> Any:
        with tf.GradientTape() as tape:
            state = tf.foldl(lambda state, row: tf.tanh(state @ weights + row), rows[:, None])
            loss = -tf.reduce_min(tf.math.log(tf.nn.softmax(state * 400)))  # Finite if rewritten.
        weights.assign_sub(1e-4 * tape.gradient(loss, weights))
        return loss

    traced = tf.function(step, autograph=False)
    return [traced(tf.constant(_ROWS[:5])) for _ in range(3)], weights.numpy(), before


def _seeded_draws_and_errors() -> Any:
    total, values = tf.Variable(0.0), []
    pick = tf.function(lambda at: total.assign_add(tf.random.normal([4])[at]), autograph=False)
    for at in (1, 9, 2):
        try:
            values.append(float(pick(tf.constant(at))))
        except tf.errors.InvalidArgumentError:
            values.append(-9.0)
    return values


def _dataset() -> Any:
    rows = tf.data.Dataset.from_tensor_slices(_ROWS).shuffle(50)
    batches = rows.map(lambda row: tf.sin(row) + tf.random.uniform([4])).batch(100)
    return [*batches, *batches]


def _keras() -> Any:
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(1)]
    )
    model.compile("sgd", "mse", jit_compile=False)
    losses = model.fit(_ROWS[:, 1:], _ROWS[:, 0], epochs=2, verbose=0).history["loss"]
    return losses, [model(_ROWS[:2, 1:]) for _ in range(4)]


def _values(sample: Callable[[], Any]) -> Any:
    tf.random.set_seed(1)
    return np.concatenate([np.ravel(value) for value in tf.nest.flatten(sample())])


def _failure(sample: Callable[[], Any]) -> str | None:
    with stepfuse.disabled():
        expected = _values(sample)
    calls_before = report.counters.native_calls
    found = _values(sample)
    for entry in report.declined:
        return f"{entry.reason}: {entry.detail or entry.op}"
    if report.counters.native_calls == calls_before:
        return "nothing ran natively"
    return None if np.allclose(found, expected, rtol=1e-3, atol=1e-5) else "the values differ"


def main() -> None:
    settings.always = settings.self_test = True
    tf.config.set_visible_devices(tf.config.list_physical_devices("CPU"))
    stepfuse.enable()
    for sample in (_training_function, _seeded_draws_and_errors, _dataset, _keras):
        if failure := _failure(sample):
            sys.exit(f"{sample.__name__.replace('_', ' ').strip()}: {failure}")


if __name__ == "__main__":
    main()
