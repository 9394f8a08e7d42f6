"""`--verify` for the function of a dataset, which TensorFlow calls with no Python around it."""

import copy
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend.derived import DerivedFunction
from stepfuse.compat import private
from stepfuse.diagnostics.verify import Verifier
from stepfuse.graph.dtypes import PLAIN
from stepfuse.jit.partitioned import Partitioned

_NATIVE, _BOTH, _STOCK = range(3)


def checking(concrete: private.ConcreteFunction, split: Partitioned) -> DerivedFunction:
    """A function that calls `split`, and for some elements the original too."""
    verifier = Verifier(split.function, stock=list)
    function, inputs, name = split.function, concrete.graph.inputs, split.call.name
    plain = [at for at, each in enumerate(inputs) if each.dtype.as_datatype_enum in PLAIN]
    is_pure = all(inputs[index].dtype != tf.resource for index in function.written_indices)
    if not (plain and is_pure and PLAIN.issuperset(each.dtype for each in function.results)):
        verifier.verdict.unchecked_because = "it changes variables, or its elements are not numbers"
        return split.call
    dtypes = [tensor.dtype for tensor in concrete.graph.outputs]

    def next_way(_element: Any) -> Any:
        is_due = verifier.is_due(None)
        return np.int32(_STOCK if verifier.verdict.mismatch else _BOTH if is_due else _NATIVE)

    def better(*both: Any) -> list[Any]:
        ours, theirs = both[: len(dtypes)], both[len(dtypes) :]
        verifier.compare_outputs(ours, theirs)
        return list(theirs if verifier.verdict.mismatch else ours)

    def checked(*arguments: Any) -> Any:
        def call(callee: str) -> list[Any]:
            return tf.raw_ops.PartitionedCall(args=arguments, Tout=dtypes, f=callee)

        def both() -> Any:
            given = [*call(name), *call(function.name)]
            return tf.numpy_function(better, given, dtypes, stateful=False)

        # Stateless, so that the iterator can still be checkpointed.
        way = tf.numpy_function(next_way, [arguments[plain[0]]], tf.int32, stateful=False)
        ways = [lambda: call(name), both, lambda: call(function.name)]
        return tf.switch_case(tf.reshape(way, []), ways)

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
    traced = tf.function(checked, autograph=False).get_concrete_function(*specs)
    vars(concrete).setdefault("_stepfuse_derived", []).append(traced)  # Keeps its branches alive.
    definition = copy.deepcopy(traced.function_def)
    definition.signature.name = f"{name}_stepfuse0"  # A serialized dataset drops such endings.
    return DerivedFunction(function, definition)
