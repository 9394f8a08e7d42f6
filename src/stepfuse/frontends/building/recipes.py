"""Remembers what TensorFlow makes of an op's arguments, which is most of the cost of building it.

The first op with arguments of some description is built by TensorFlow, with all its checks. Later
ones reuse its attributes.
"""

import re
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.settings import settings

_MOST_RECIPES = 1 << 14
_MOST_NUMBERS = 16  # In a list or an array that is known by its value.
_LONGEST_TEXT = 256
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][\w.\-/]*", re.ASCII)
_BY_VALUE = frozenset({type(None), bool, int})


class Undescribed(Exception):
    """TensorFlow has to look at this argument itself."""


class Attributes(dict[str, Any]):
    """Of an op. `nodes` keeps what it derives from them here, so they must not change."""

    prepared: Any = None


@dataclass
class _Recipe:
    definition: Any
    attributes: Attributes
    input_types: list[tf.DType]
    output_structure: list[Any]


class _Latest(threading.local):
    call: Any = None  # The attributes and input types of the last op that was built.


latest = _Latest()
_recipes: dict[Any, _Recipe] = {}
_constants: dict[Any, Attributes] = {}
_inputs: dict[str, dict[str, bool] | None] = {}  # By op type: whether each is a list.


def is_valid_name(name: str) -> bool:
    """TensorFlow allows a few more, and has its own words for the rest."""
    return _PLAIN_NAME.fullmatch(name) is not None


def describe(value: Any) -> Any:
    """Equal only for values that TensorFlow treats alike, as an attribute or as a constant."""
    kind = type(value)
    if kind in _BY_VALUE or (kind in (str, bytes) and len(value) <= _LONGEST_TEXT):
        return kind, value
    if kind is float:
        return value.hex()
    if kind is tf.DType and private.handle_data(value) is None:
        return (value.as_datatype_enum,)
    if kind in (list, tuple) and len(value) <= _MOST_NUMBERS:
        return kind, *map(describe, value)
    if kind is tf.TensorShape:
        return kind, None if value.rank is None else tuple(value.as_list())
    is_array = kind is np.ndarray or issubclass(kind, np.generic)
    if is_array and value.size <= _MOST_NUMBERS and value.dtype.kind in "biuf":
        return kind, value.dtype.str, value.shape, value.tobytes()
    raise Undescribed


def _describe_input(value: Any) -> Any:
    kind = type(value)
    if kind is private.SymbolicTensor:
        return value.dtype.as_datatype_enum
    if kind is private.EagerTensor or kind is private.ResourceVariable:
        return kind, value.dtype.as_datatype_enum
    return float if kind is float else describe(value)


def _inputs_of(op_type: str) -> dict[str, bool] | None:
    """None for an op that takes a reference, or that a keyword of Python's is an input of."""
    if op_type not in _inputs:
        arguments = getattr(private.op_def_registry.get(op_type), "input_arg", None)
        is_plain = arguments is not None and not any(it.is_ref for it in arguments)
        lists = {it.name: bool(it.number_attr or it.type_list_attr) for it in arguments or ()}
        _inputs[op_type] = lists if is_plain else None
    return _inputs[op_type]


def _key(op_type: str, keywords: dict[str, Any]) -> Any:
    inputs = _inputs_of(op_type)
    if inputs is None or not inputs.keys() <= keywords.keys():
        raise Undescribed
    key: list[Any] = [op_type, *keywords]
    for name, value in keywords.items():
        if (is_list := inputs.get(name)) is None:
            key.append(describe(value))
        elif not is_list:
            key.append(_describe_input(value))
        elif type(value) in (list, tuple) and all(
            type(it) is private.SymbolicTensor for it in value
        ):
            key.append((list, *map(_describe_input, value)))
        else:
            raise Undescribed
    return tuple(key)


def is_tracing() -> Any:
    """The graph of the function that is being traced, if we may build its ops."""
    graph = private.framework_ops.get_default_graph()
    state = private.thread_local_data(private.eager_context())
    is_plain = settings.enabled and not state.is_eager and not state.op_callbacks
    return graph if is_plain and private.building_function(graph) else None


def applying_ops(stock: Method) -> Method:
    def apply_op(op_type_name: str, name: Any = None, **keywords: Any) -> Any:
        graph, name = is_tracing(), name or op_type_name
        try:
            is_plain = graph is not None and type(name) is str
            key = _key(op_type_name, keywords) if is_plain else None
        except Undescribed:
            key = None
        if (recipe := _recipes.get(key)) and is_valid_name(name):
            return _follow(recipe, graph, op_type_name, name, keywords)
        latest.call = None
        result = stock(op_type_name, name, **keywords)
        if key is not None:
            _learn(key, result[0], result[2], keywords)
        return result

    return apply_op


def _learn(key: Any, output_structure: list[Any], operation: Any, keywords: dict[str, Any]) -> None:
    if type(operation) is not tf.Operation or not latest.call or latest.call[0] != operation.name:
        return
    _, attributes, input_types = latest.call
    if _has_spare_constant(operation, keywords):
        return
    if len(_recipes) >= _MOST_RECIPES:
        _recipes.clear()
    definition = private.op_def_registry.get(operation.type)
    _recipes[key] = _Recipe(definition, Attributes(attributes), [*input_types], [*output_structure])


def _has_spare_constant(operation: tf.Operation, keywords: dict[str, Any]) -> bool:
    """TensorFlow converts a number twice where its own dtype does not suit the op."""
    made = (tensor.op for tensor in operation.inputs)
    names = (it.name.removeprefix(f"{operation.name}/") for it in made if it.type == "Const")
    return any(name.rpartition("_")[0] in keywords and name not in keywords for name in names)


def _follow(recipe: _Recipe, graph: Any, op_type: str, name: str, keywords: dict[str, Any]) -> Any:
    outer = private.name_stack(graph)
    scope = name[:-1] if name[-1] == "/" else graph.unique_name(name)
    private.set_name_stack(graph, scope)
    try:
        inputs: list[Any] = []
        for argument, is_list in (_inputs[op_type] or {}).items():
            value = keywords[argument]
            if is_list:
                inputs += value
            elif type(value) is private.SymbolicTensor:
                inputs.append(value)
            else:
                dtype = recipe.input_types[len(inputs)]
                inputs.append(private.framework_ops.convert_to_tensor(value, dtype, argument))
        operation = private.create_op_internal(
            graph,
            op_type,
            inputs,
            dtypes=None,
            name=f"{scope}/",
            input_types=recipe.input_types,
            attrs=recipe.attributes,
            op_def=recipe.definition,
        )
    finally:
        private.set_name_stack(graph, outer)
    return recipe.output_structure, recipe.definition.is_stateful, operation, operation.outputs


def making_constants(stock: Method) -> Method:
    def constant(value: Any, dtype: Any, shape: Any, name: Any, *flags: Any, **named: Any) -> Any:
        try:
            graph = is_tracing()
            key = describe((value, dtype, shape, *flags, *named.values())) if graph else None
        except Undescribed:
            key = None
        if attributes := _constants.get(key):
            return private.create_op_internal(
                graph, "Const", [], attrs=attributes, name=name
            ).outputs[0]
        latest.call = None
        tensor = stock(value, dtype, shape, name, *flags, **named)
        if key is not None and latest.call and latest.call[0] == tensor.op.name:
            if len(_constants) >= _MOST_RECIPES:
                _constants.clear()
            _constants[key] = Attributes(latest.call[1])
        return tensor

    return constant
