"""Functions that we make from the user's, for TensorFlow to run."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from stepfuse.graph.partition import SUFFIX
from stepfuse.private import InterpolateRuntimeError, context


def call_twin(original: Any, name: str, inputs: Sequence[Any], output_count: int) -> list[Any]:
    """Call a function made from the AtomicFunction `original`, whose lines an error then names."""
    try:
        return context.context().call_function(name.encode(), list(inputs), output_count) or []
    except tf.errors.OpError as error:
        error._message = SUFFIX.sub("", error.message)
        with InterpolateRuntimeError(original):
            raise


def register(owner: Any, definitions: list[Any]) -> None:
    """TensorFlow knows these functions for as long as `owner` lives."""
    for definition in definitions:
        context.context().add_function_def(definition)
    names = [definition.signature.name for definition in definitions]
    weakref.finalize(owner, _remove_functions, context.context(), names).atexit = False


def _remove_functions(owner: Any, names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(tf.errors.OpError):
            owner.remove_function(name)
