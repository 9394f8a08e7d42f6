"""Functions that we derive from the user's, for TensorFlow to run."""

import contextlib
import weakref
from typing import Any

import tensorflow as tf

from stepfuse.backend.tensors import Tensor, Tensors
from stepfuse.compat import private
from stepfuse.graph.definitions import SUFFIX, standalone
from stepfuse.graph.model import Function


class DerivedFunction:
    """The function's nodes as they are, or else the FunctionDef `entry`, which calls `others`.

    TensorFlow knows these for as long as this object lives. Its errors name the user's lines.
    """

    def __init__(self, function: Function, entry: Any = None, others: Any = ()) -> None:
        self.cached_definition = entry or standalone(function)
        self.name: str = self.cached_definition.signature.name
        self.source, self._output_count = function.nodes[-1].source, len(function.results)
        owner, names = private.eager_context(), list[str]()
        weakref.finalize(self, _remove_functions, owner, names).atexit = False
        for definition in (*others, self.cached_definition):
            owner.add_function_def(definition)
            names.append(definition.signature.name)

    def __call__(self, inputs: Tensors) -> list[Tensor]:
        call = private.eager_context().call_function
        try:
            return call(self.name.encode(), list(inputs), self._output_count) or []
        except tf.errors.OpError as error:
            private.set_message(error, SUFFIX.sub("", error.message))
            with private.InterpolateRuntimeError(self.source):
                raise


def _remove_functions(owner: Any, names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(tf.errors.OpError):
            owner.remove_function(name)
