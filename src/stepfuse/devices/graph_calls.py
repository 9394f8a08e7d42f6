"""Runs traced eager code on the GPU as one graph call, which like a program is a transaction."""

import tensorflow as tf

from stepfuse.backend import ops, variables
from stepfuse.backend.fallback import NativeFailure
from stepfuse.backend.tensors import Tensor, Tensors
from stepfuse.compat import private
from stepfuse.graph.model import Function
from stepfuse.graph.support import calls_xla


def is_possible(function: Function) -> bool:
    """Grappler rewrites the functions that eager code calls, and nothing else. A graph gets all
    of its rewrites or none."""
    return not any("f" in node.callees and not calls_xla(node) for node in function.walk())


class GraphCall:
    """A call that fails puts back the values of the variables, and raises NativeFailure."""

    def __init__(self, function: Function) -> None:
        self._name, self._output_count = function.name, len(function.results)
        self._written = function.written_variables
        self._fits = True
        config = private.eager_context().config
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self._options = "executor_type", "", "config_proto", config.SerializeToString()

    def __call__(self, inputs: Tensors) -> list[Tensor]:
        if not self._fits:
            raise NativeFailure
        try:
            with variables.undone_on_error([inputs[index] for index in self._written]):
                return ops.run("", self._name, inputs, self._output_count, *self._options) or []
        except tf.errors.OpError as error:
            self._fits = not isinstance(error, tf.errors.ResourceExhaustedError)
        raise NativeFailure
