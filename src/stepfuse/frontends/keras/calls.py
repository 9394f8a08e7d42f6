"""The call of `fit`, `evaluate`, `predict` or `*_on_batch` that is in progress."""

import contextvars
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from stepfuse.frontends import activity
from stepfuse.frontends.eager.instrument.foresight import announced_steps
from stepfuse.frontends.keras.step import Step

TRAIN, TEST, PREDICT = MODES = "train", "test", "predict"


@dataclass(slots=True)
class KerasCall:
    model: Any
    mode: str
    callbacks: Any = None  # Keras's CallbackList, once its loop has begun.
    last_step: Step | None = None
    last_outputs: Sequence[Any] = ()
    has_reset_metrics: bool = False

    def invoke(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call Keras's own method on the model, as the current call."""
        token, steps_token = current.set(self), announced_steps.set(0)
        try:
            return method(self.model, *args, **kwargs)
        finally:
            current.reset(token)
            announced_steps.reset(steps_token)


current = contextvars.ContextVar[KerasCall | None]("keras_call", default=None)


def is_active() -> bool:
    return activity.is_active() and not tf.config.functions_run_eagerly()


def is_distributed(model: Any) -> bool:
    strategies = tf.distribute
    return strategies.has_strategy() or model.distribute_strategy is not strategies.get_strategy()
