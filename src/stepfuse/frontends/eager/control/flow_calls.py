"""`tf.cond` and `tf.while_loop` as they run eagerly, where Python's numbers stay Python's."""

from typing import Any

import tensorflow as tf

from stepfuse.frontends.eager.control import branches, loops
from stepfuse.frontends.eager.control.arrays import EagerArray
from stepfuse.frontends.eager.control.branches import Flag
from stepfuse.frontends.eager.control.carried import decided
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.values import opened
from stepfuse.frontends.eager.interpret.recording import Recording


def cond(recording: Recording, pred: Any, true_fn: Any, false_fn: Any, name: Any = None) -> Any:
    """This is TensorFlow 2's, which does not unpack a list of one."""
    is_keras_variable = tf.is_tensor(pred) and not isinstance(pred, tf.Tensor)
    flag = branches.flag_of(recording, tf.convert_to_tensor(pred) if is_keras_variable else pred)
    return branches.choose(
        recording,
        flag,
        lambda: recording.call(true_fn, (), {}),
        lambda: recording.call(false_fn, (), {}),
    )


def while_loop(
    recording: Recording,
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: Any = 10,
    back_prop: Any = True,
    swap_memory: Any = False,
    maximum_iterations: Any = None,
    name: Any = None,
) -> Any:
    state = {"values": tf.nest.map_structure(_read, _opened(loop_vars)), "count": 0}

    def test() -> Flag:
        goes_on = recording.call(cond, state["values"], {})
        if maximum_iterations is not None:
            limit = tf.convert_to_tensor(recording.for_library(maximum_iterations))
            count = tf.convert_to_tensor(state["count"], limit.dtype)
            goes_on = tf.logical_and(count < limit, goes_on)
        return branches.flag_of(recording, goes_on)

    def iteration() -> Flag:
        values = _opened(recording.call(body, decided(state["values"]), {}))
        tf.nest.assert_same_structure(list(state["values"]), list(values))
        state.update(values=values, count=state["count"] + int(maximum_iterations is not None))
        return test()

    if (goes_on := test()) is not False:
        branches.require(goes_on)
        loop = loops.Loop(recording, state, iteration)
        if (goes_on := iteration()) is not False:
            loop.roll(goes_on)
    return tf.nest.map_structure(_converted, state["values"])


def _opened(values: Any) -> Any:
    values = opened(values)
    if not isinstance(values, (list, tuple)) or not values:
        raise GraphBreak("the loop variables are no sequence")
    return values


def _read(value: Any) -> Any:
    return tf.convert_to_tensor(value) if isinstance(value, tf.Variable) else value


def _converted(value: Any) -> Any:
    return value if type(value) is EagerArray else tf.convert_to_tensor(value)
