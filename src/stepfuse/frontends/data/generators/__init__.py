"""Iterates a Dataset whose rows Python makes. tf.data spends far longer on each element."""

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from stepfuse.compat.patches import Method
from stepfuse.diagnostics import report
from stepfuse.frontends.activity import is_active
from stepfuse.frontends.data.generators import pipeline
from stepfuse.frontends.data.generators.reading import GeneratorReading
from stepfuse.frontends.data.iterator import DirectIterator


def remembering_generator(stock: Method) -> Method:
    def from_generator(*args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            return stock(*args, **kwargs)
        call = inspect.signature(stock).bind(*args, **kwargs)
        given = call.arguments
        if isinstance(given.get("args"), Sequence):
            given["args"] = [*map(tf.convert_to_tensor, given["args"])]
        dataset = stock(*call.args, **call.kwargs)
        dataset._stepfuse_generator = given["generator"], given.get("args") or []
        return dataset

    return from_generator


def iterating(stock: Method) -> Method:
    def iterate(self: tf.data.Dataset) -> tf.data.Iterator:
        generated = None
        with report.catching_faults():
            generated = is_active() and pipeline.read(self)
        if generated:
            with contextlib.suppress(RuntimeError):  # Python starts no thread as it shuts down.
                return DirectIterator(self, GeneratorReading(generated.begun()))
        return stock(self)

    return iterate
