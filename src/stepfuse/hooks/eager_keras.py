"""Eager calls of Keras 3's layers, losses, optimizers and metrics."""

import keras

from stepfuse.eager import library_calls


def install() -> None:
    if keras.backend.backend() == "tensorflow":
        library_calls.hook_keras(keras, keras.optimizers.Optimizer)
