"""Asks the parts of `stepfuse run` what they would make of a function, a model or a dataset."""

from typing import Any

import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.compat import private
from stepfuse.devices import placement
from stepfuse.diagnostics.why import trips, window
from stepfuse.diagnostics.why.record import Prospect, Route
from stepfuse.frontends.data import rebatching, slices
from stepfuse.frontends.data.generators import pipeline
from stepfuse.graph import cost, model, version1
from stepfuse.jit import policy
from stepfuse.jit.function import NativeFunction

# Ops that only join a graph to its caller or to its input pipeline.
_PLUMBING = ("Placeholder", "Iterator", "Optional", "MultiDeviceIterator", "ReduceDataset")
_LEAST_SET_UP_S, _SET_UP_MARGIN = 0.3, 5  # Over the usual cost of optimizing a graph.


def of_function(concrete: Any, inputs: list[Any]) -> Prospect:
    """If it has to be split, the compiler is asked about each op alone."""
    native = NativeFunction(concrete)
    function = native.function
    batch = next((it.shape[0] for it in inputs if it.shape.rank), 1)
    prospect = Prospect(
        cost.OpCounter().count(function.nodes),
        policy.preparation(cost.inlined_size(function), False) / 1e6,
        cost.least_operations(function.nodes, batch),
        {node.op for node in function.walk()} - set(core.lowered_ops()),
        uses_xla=placement.uses_xla(function),
        trains=bool(function.written_variables),
        runs=trips.runs_by_node(function),
    )
    if not prospect.uses_xla:
        prospect.most_set_up_s = _LEAST_SET_UP_S + _SET_UP_MARGIN * prospect.build_s
    prospect.reads_iterator = window.reads_iterator(concrete.graph)
    lacking = [it for it in ops.support().unsupported_ops(function) if not _is_plumbing(it.node.op)]
    if lacking:
        prospect.obstacle = f"{lacking[0].node.op} stays in TensorFlow"
    if chosen := placement.predict(concrete):
        prospect.placement = f"It runs this step on the {chosen.device.upper()}: {chosen.because}"
        prospect.is_declined = chosen.device == "gpu"
    elif variant := native.lowered(inputs):
        _add_compilation(prospect, variant)
    return prospect


def short_loops(concrete: Any) -> dict[Any, int]:
    return dict(trips.short_loops(model.read(concrete))) if _has_callees(concrete) else {}


def has_native_loop(concrete: Any) -> bool:
    function = model.read(concrete)
    has_loop = any("body" in node.callees for node in function.walk())
    return has_loop and not any(ops.support().unsupported_ops(function))


def _has_callees(concrete: Any) -> bool:
    return bool(private.functions(concrete.graph))


def _add_compilation(prospect: Prospect, variant: Any) -> None:
    if (compilation := variant.compilation) is None:
        prospect.obstacle = variant.decline.reason.value
        prospect.is_declined = variant.decline.origin < 0  # Otherwise it is split around that op.
        return
    prospect.build_s = policy.build_cost(compilation) / 1e6
    prospect.operations, prospect.is_lowered = compilation.operation_count, True


def of_session(session: Any) -> Prospect:
    types = {op.type for op in session.graph.get_operations() if not _is_plumbing(op.type)}
    lacking = sorted(op for op in types if not version1.is_compiled(op, core.lowered_ops()))
    prospect = Prospect(0, policy.LEAST_BUILD_COST / 1e6, 0, set(lacking))
    prospect.obstacle = f"{', '.join(lacking[:3])} stays in TensorFlow" if lacking else ""
    return prospect


def _is_plumbing(op: str) -> bool:
    return op.startswith(_PLUMBING)


def of_dataset(dataset: tf.data.Dataset) -> Route:
    if pipeline.read(dataset):
        return Route.PYTHON
    if slices.plan_of(dataset):
        return Route.ARRAYS
    return Route.BATCHES if rebatching.plan_of(dataset) else Route.STOCK


def structure_of(keras_model: Any) -> Any:
    """Equal for models that would share their traces, or None."""
    if not any(kind.__module__.startswith("keras.") for kind in type(keras_model).__mro__):
        return None
    from stepfuse.frontends.keras import prebuilding, structure

    found = structure.Structure(keras_model) if prebuilding.is_a_graph(keras_model) else None
    return hash(found.key) if found and found.is_trusted and found.is_exact else None
