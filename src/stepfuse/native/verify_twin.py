"""`--verify` for the function of a dataset, which TensorFlow calls with no Python around it."""

from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.graph.support import PLAIN_DTYPES
from stepfuse.native.program import NativeFailure
from stepfuse.native.twins import register
from stepfuse.native.verify import Verifier

_NATIVE, _BOTH, _STOCK = range(3)


def checking_twin(concrete: Any, twin: Any) -> str:
    """The name of a function that calls `twin`, and for some elements the original too."""
    verifier = Verifier(twin.function, stock=list)
    function, inputs = twin.function, concrete.graph.inputs
    plain = [at for at, each in enumerate(inputs) if each.dtype.as_datatype_enum in PLAIN_DTYPES]
    is_pure = all(inputs[place].dtype != tf.resource for place in function.written_places)
    if not (plain and is_pure and PLAIN_DTYPES.issuperset(each.dtype for each in function.results)):
        verifier.verdict.unchecked_because = "it changes variables, or its elements are not numbers"
        return twin.name
    dtypes = [tensor.dtype for tensor in concrete.graph.outputs]

    def next_way(_element: Any) -> Any:
        try:
            return np.int32(_BOTH if verifier.is_due(None) else _NATIVE)
        except NativeFailure:
            return np.int32(_STOCK)

    def better(*both: Any) -> list[Any]:
        ours, theirs = both[: len(dtypes)], both[len(dtypes) :]
        verifier.compare_outputs(ours, theirs)
        return list(theirs if verifier.verdict.mismatch else ours)

    def checked(*arguments: Any) -> Any:
        def call(name: str) -> list[Any]:
            return tf.raw_ops.PartitionedCall(args=arguments, Tout=dtypes, f=name)

        def both() -> Any:
            given = [*call(twin.name), *call(function.name)]
            return tf.numpy_function(better, given, dtypes, stateful=False)

        # Stateless, so that the iterator can still be checkpointed.
        way = tf.numpy_function(next_way, [arguments[plain[0]]], tf.int32, stateful=False)
        ways = [lambda: call(twin.name), both, lambda: call(function.name)]
        return tf.switch_case(tf.reshape(way, []), ways)

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
    traced = tf.function(checked, autograph=False).get_concrete_function(*specs)
    vars(concrete).setdefault("_stepfuse_twins", []).append(traced)  # Keeps its branches alive.
    definition = type(traced.function_def)()
    definition.CopyFrom(traced.function_def)
    definition.signature.name = f"{twin.name}_stepfuse0"  # A serialized dataset drops such endings.
    register(twin, [definition])
    return definition.signature.name
