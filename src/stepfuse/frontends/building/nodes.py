"""Adds a node to a graph straight from its recipe, and spares the passes over it needless work."""

import contextlib
from typing import Any

import tensorflow as tf

from stepfuse import collector
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.building import recipes
from stepfuse.settings import settings

_HANDLES = {tf.resource.as_datatype_enum, tf.variant.as_datatype_enum}


def creating_ops(stock: Method) -> Method:
    def create_op(
        graph: Any,
        op_type: str,
        inputs: Any,
        dtypes: Any = None,
        input_types: Any = None,
        name: Any = None,
        attrs: Any = None,
        op_def: Any = None,
        compute_device: bool = True,
    ) -> Any:
        if type(attrs) is recipes.Attributes and compute_device and _is_plain(graph, name):
            return _create(graph, op_type, inputs, name or op_type, attrs)
        operation = stock(
            graph, op_type, inputs, dtypes, input_types, name, attrs, op_def, compute_device
        )
        recipes.latest.call = operation.name, attrs, input_types
        return operation

    return create_op


def _is_plain(graph: Any, name: Any) -> bool:
    if graph.finalized or private.get_control_flow_context(graph) is not None:
        return False
    return name is None or (type(name) is str and recipes.is_valid_name(name))


def _prepare(op_type: str, attributes: recipes.Attributes) -> tuple[list[Any], list[Any]]:
    """How many tensors each input takes, with None for one that is no list, and the attributes."""
    counts = [
        attributes[it.number_attr].i if it.number_attr else
        len(attributes[it.type_list_attr].list.type) if it.type_list_attr else None
        for it in private.op_def_registry.get(op_type).input_arg
    ]  # fmt: skip
    return counts, [(key, value.SerializeToString()) for key, value in attributes.items()]


def _create(
    graph: Any, op_type: str, inputs: Any, name: str, attributes: recipes.Attributes
) -> Any:
    name = name[:-1] if name[-1] == "/" else graph.unique_name(name)
    attributes.prepared = attributes.prepared or _prepare(op_type, attributes)
    controls: Any = ()
    if private.control_dependencies_stack(graph):
        controls = private.control_dependencies_for_inputs(graph, {it.op for it in inputs})
    with private.mutation_lock(graph):
        node = _node(graph, op_type, name, inputs, controls, *attributes.prepared)
        operation = tf.Operation(node, private.SymbolicTensor)
        private.init(operation, graph)
        private.set_original_op(operation, private.default_original_op(graph))
        private.create_op_helper(graph, operation)
    return operation


def _node(
    graph: Any, op_type: str, name: str, inputs: Any, controls: Any, counts: Any, attributes: Any
) -> Any:
    api, outputs, taken = private.c_api, [private.as_tf_output(it) for it in inputs], 0
    with private.c_graph(graph).get() as c_graph:
        description = api.TF_NewOperation(c_graph, op_type, name)
    for count in counts:
        if count is None:
            api.TF_AddInput(description, outputs[taken])
        else:
            api.TF_AddInputList(description, outputs[taken : taken + count])
        taken += 1 if count is None else count
    for control in controls:
        api.TF_AddControlInput(description, private.c_op(control))
    for key, value in attributes:
        api.TF_SetAttrValueProto(description, key, value)
    try:
        node = api.TF_FinishOperation(description)
    except tf.errors.InvalidArgumentError as error:
        raise ValueError(error.message)  # noqa: B904 (as TensorFlow does)
    api.TF_SetOpStackTrace(node, private.extract_stack(stacklevel=3))
    return node


def finding_resources(stock: Method) -> Method:
    """Automatic control dependencies ask this of each op. Few have an input that can hold one."""

    def resource_inputs(operation: Any) -> Any:
        dtypes = [tensor.dtype.as_datatype_enum for tensor in operation.inputs]
        is_free = settings.enabled and _HANDLES.isdisjoint(dtypes)
        return () if is_free else stock(operation)

    return resource_inputs


def without_collecting(trace: Method) -> Method:
    """A graph is many objects that last, and each collection would walk all of TensorFlow's too."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        with collector.paused() if settings.enabled else contextlib.nullcontext():
            return trace(*args, **kwargs)

    return traced
