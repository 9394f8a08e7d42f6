"""Which calls a trace may make, and how. Anything not named here stops the trace."""

import functools
import math
import operator
import re
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.control import arrays, flow, flow_calls
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards import extents
from stepfuse.frontends.eager.guards.library_state import class_names
from stepfuse.frontends.eager.guards.values import (
    Data,
    Method,
    Outside,
    is_library_class,
    is_library_module,
    is_library_object,
    is_numeric,
    opened,
    short_range,
)
from stepfuse.frontends.eager.interpret import attributes, stacks
from stepfuse.frontends.eager.interpret.recording import Recording

_PURE_MODULES = re.compile(
    r"tensorflow\.python\.ops\.(gen_)?(array|math|nn|linalg|special_math|manip|bitwise|image|clip"
    r"|sort|embedding|check|random|stateless_random|functional|weak_tensor|bincount|string|ctc)_ops\w*"
    r"|tensorflow\.python\.ops\.(sparse_ops|ragged\.ragged_(array|math|string|functional)_ops)"
    r"|tensorflow\.python\.ops\.(random_crop_ops|confusion_matrix|nn_impl_distribute)"
    r"|tensorflow\.python\.ops\.(nn_impl|numerics|map_fn|state_ops|linalg\.linalg_impl"
    r"|signal\.\w+|gen_spectral_ops|parallel_for\.control_flow_ops|losses\.losses_impl)"
    r"|tensorflow\.python\.(framework\.(constant_op|tensor_conversion|tensor_util)|util\.nest)"
    r"|(tf_)?keras\.src\.(ops|activations|losses|metrics|random)(\.\w+)*"
    r"|keras\.src\.(legacy\.backend|backend\.config)|tf_keras\.src\.backend(_config)?"
)
_TENSOR_MODULES = re.compile(r"tensorflow\.python\.ops\.(gen_)?(array|math|nn|embedding)_ops\w*")
# These take a list of sizes as a tensor, and give none of it back.
_OP_MODULES = re.compile(
    r"_operator|tensorflow\.python\.ops\.\w+_ops\w*|keras\.src\.(ops\.numpy|random\.random)"
)
# These have effects, or mean something else in a graph. `tf.signal.rfft` has a private name.
_IMPURE_NAMES = re.compile(
    r"_(?!i?rfft).*|get"
    r"|(set|get|clear|reset|enable|disable|print|track|manual|configure|batch_[gs]et)_.*"
    r"|eval|function|variable|placeholder|learning_phase.*|cond|switch|case|(while|fori)_loop"
    r"|custom_gradient|(de)?serialize|constant_value|is_symbolic_tensor|zeros_like_impl"
)
_METHODS = re.compile(
    r"__call__|call|apply|apply_gradients|minimize|compute_loss|compute_mask|get_layer|get_shape"
    r"|(train|test|predict)_step|compute_metrics|get_metrics_result"
    r"|update_state(_fn)?|result(_fn)?|reset_states?|assign(_add|_sub)?|scatter_\w+|read_value"
    r"|value|sparse_read|watch|gradient|(batch_)?jacobian|stop_recording|watched_variables"
    r"|normal|uniform|truncated_normal|as_list|num_elements|lookup|to_tensor|to_sparse|row_lengths"
    r"|nrows|value_rowids|with_(flat_)?values|merge_dims|from_(row_\w+|value_rowids|tensor)"
)
_CALLABLE_OBJECTS = {"Layer", "Loss", "Metric", "Regularizer", "Constraint", "LearningRateSchedule"}
_CONSTRUCTORS = (tf.GradientTape, tf.TensorShape, tf.IndexedSlices, tf.SparseTensor, tf.name_scope)
# Pure functions from modules that also hold others.
_PURE = (tf.dynamic_partition, tf.dynamic_stitch)
# These look at their arguments only through operators, which proxies guard.
_STRUCTURAL = (zip, enumerate, reversed, list, tuple, dict, sum, any, all)
_NUMERIC = (
    float, int, bool, abs, min, max, round, pow, divmod, np.array, np.asarray, np.expand_dims,
    np.reshape, np.squeeze, np.stack, np.concatenate, np.transpose, np.clip, np.zeros, np.ones,
    np.eye, np.arange, np.linspace, np.sum, np.mean, np.prod, np.atleast_2d, np.vstack,
    np.float32, np.float64, np.int32, np.int64,
)  # fmt: skip
_READS = re.compile("items|keys|values|get|copy|index|count|lower|upper|startswith|endswith")
_WRITES = re.compile("append|extend|insert|pop|update|setdefault|reverse")


def call(recording: Recording, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Make a call, short of entering a function of the user's."""
    if id(function) in recording.made and isinstance(function, FunctionType):
        return function(*args, **kwargs)
    if type(function) is Method:
        return _numeric(recording, function, args, kwargs)
    if special := next((way for known, way in _SPECIAL if known is function), None):
        return special(recording, *args, **kwargs)
    if function is sum and len(args) == 1 and not kwargs and stacks.is_long(recording, args[0]):
        return stacks.summed(recording, args[0])
    if _is_one_of(function, _STRUCTURAL):
        count = len(args) if function is zip else 1  # Of arguments that are walked.
        result = function(*map(iterable, args[:count]), *args[count:], **kwargs)
        if function in (zip, enumerate, reversed):
            return flow.tied(result)
        return recording.own(result) if function in (list, dict) else result
    if _is_numeric_function(function):
        return _numeric(recording, function, args, kwargs)
    if isinstance(function, BuiltinMethodType):
        return _container_method(recording, function, args, kwargs)
    if not _is_allowed(function):
        raise GraphBreak(f"{getattr(function, '__name__', type(function).__name__)} is called")
    if function is tf.constant or function is tf.convert_to_tensor:
        return _convert(recording, function, args, kwargs)
    result = library(recording, function, *args, **kwargs)
    return recording.own(result) if isinstance(function, type) else result


def library(recording: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run library code for real, on the graph's tensors."""
    recording.hand_over(getattr(function, "__self__", function))
    if _converts_lists(function, args):
        args = tuple(map(recording.as_one, args))
    args, kwargs = recording.for_library((args, kwargs))
    if _OP_MODULES.fullmatch(getattr(function, "__module__", None) or ""):
        args = tuple(map(extents.for_op, args))
        kwargs = {name: extents.for_op(value) for name, value in kwargs.items()}
    if function is tf.eye:  # It takes only ints and tensors.
        args = extents.for_op(args)
    _require_known_sizes(recording, function, (args, kwargs))
    recording.flow.lists_variables |= getattr(function, "__name__", "") == "watched_variables"
    result = function(*args, **kwargs)
    if getattr(function, "__name__", "") in ("shape", "int_shape") and not tf.is_tensor(result):
        return _eager_shape(result, *args, *kwargs.values())
    recording.take(result)
    return None if isinstance(result, tf.Operation) else result  # Eager code gets no Operation.


def _require_known_sizes(recording: Recording, function: Any, arguments: Any) -> None:
    """Keras takes other branches where it does not know a size, and not all of those are right.

    Dynamic dimensions are validated. No trace knows a size that depends on values, like a mask's.
    """
    kinds = class_names(getattr(function, "__self__", function))
    if recording.dynamic.sizes or not kinds & _CALLABLE_OBJECTS:
        return
    first = 0 if "Layer" in kinds else 1  # Losses and metrics never look at the size of a batch.
    for leaf in tf.nest.flatten(arguments):
        if tf.is_symbolic_tensor(leaf) and not leaf.shape[first:].is_fully_defined():
            raise GraphBreak("Keras is given a size that only running tells")


def _converts_lists(function: Any, args: Any) -> bool:
    """Whether a list is a tensor to this function. To Keras and to `tf.nest` it is a structure."""
    module = getattr(function, "__module__", None) or ""
    if module == "_operator":
        return function is not operator.getitem and any(isinstance(x, tf.Tensor) for x in args)
    return _TENSOR_MODULES.fullmatch(module) is not None


def subscript(recording: Recording, tensor: tf.Tensor, index: Any) -> Any:
    """Index a tensor. A position that keeps changing is an input, and the length stays fixed."""
    parts = extents.for_op(list(index) if type(index) is tuple else [index])
    first = parts[0] if parts else None
    if type(first) is slice and first.step is None and _varies(recording, first.start):
        start, stop, _ = recording.derive(slice.indices, first, tensor.shape[0])
        length = max(int(stop - start), 0)
        begin = tf.stack([recording.as_input(start, tf.int32), *[0] * (tensor.shape.rank - 1)])
        tensor, parts[0] = tf.slice(tensor, begin, [length, *tensor.shape[1:]]), slice(None)
    parts = [
        recording.as_input(part, tf.int32) if _varies(recording, part) else part for part in parts
    ]
    return library(
        recording, operator.getitem, tensor, tuple(parts) if type(index) is tuple else parts[0]
    )


def _varies(recording: Recording, value: Any) -> bool:
    is_index = type(value) is Data and np.issubdtype(type(value.actual), np.integer)
    return is_index and recording.varies(value)


def _is_one_of(function: Any, functions: tuple[Any, ...]) -> bool:
    return any(function is known for known in functions)


def _is_numeric_function(function: Any) -> bool:
    if isinstance(function, np.ufunc) or getattr(function, "__self__", None) is math:
        return True
    return _is_one_of(function, _NUMERIC)


def _is_allowed(function: Any) -> bool:
    if isinstance(function, MethodType):
        if type(function.__self__) is arrays.EagerArray:
            return function.__name__ in arrays.METHODS
        owner, inner = function.__self__, function.__func__
        is_library = isinstance(inner, FunctionType) and origin.is_trusted(inner.__globals__)
        is_library = is_library and (bool(class_names(owner)) or owner is tf.RaggedTensor)
        return is_library and _METHODS.fullmatch(inner.__name__) is not None
    if isinstance(function, type):
        is_loss = any(base.__name__ == "Loss" for base in function.__mro__)
        return function in _CONSTRUCTORS or (is_loss and is_library_class(function))
    if _is_one_of(function, _PURE) or type(function) is private.Function:
        return True
    if isinstance(function, FunctionType):
        module = function.__module__
        is_pure = is_library_module(module) and _PURE_MODULES.fullmatch(module) is not None
        return is_pure and not _IMPURE_NAMES.fullmatch(function.__name__)
    return bool(_CALLABLE_OBJECTS & class_names(function))


def _eager_shape(traced: Any, value: Any) -> Any:
    """Keras gives None or a tensor for a size that it does not know, and eagerly an int."""
    if tf.is_symbolic_tensor(value) and not value.shape.is_fully_defined():
        return extents.extents_of(value)
    if any(type(size) is not int for size in traced):
        raise GraphBreak("a shape that only running tells")
    return traced


def iterable(value: Any) -> Any:
    """What the trace iterates over in place of this value."""
    if isinstance(value, tf.Tensor):
        return [value[index] for index in short_range(value.shape[0])]
    if is_library_object(value) and not isinstance(value, (list, tuple, dict, tf.TensorShape)):
        raise GraphBreak(f"a {type(value).__name__} is iterated")
    return opened(value)


def _map(recording: Recording, function: Any, *sequences: Any) -> Any:
    rows = zip(*map(iterable, sequences), strict=False)
    return flow.tied(recording.call(function, row, {}) for row in rows)


def _numeric(recording: Recording, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if function is abs and tf.is_tensor(args[0]):
        return abs(args[0])
    if function is float and len(args) == 1 and type(args[0]) is extents.Extent:
        return args[0].as_float()
    is_ufunc = isinstance(function, np.ufunc)
    arity = function.nin if is_ufunc else 3 if function is np.clip else 2
    is_shaping = type(function) is Method and function.name in ("reshape", "transpose")
    if "out" in kwargs or (len(args) > arity and not is_shaping and not _takes_many(function)):
        raise GraphBreak("NumPy may write to an array")
    args = [value if recording.is_whole_list(value) else _deeply_opened(value) for value in args]
    if type(function) is Method:
        return function(*args, **kwargs)
    is_constant = all(type(value) in (int, float, bool) for value in (*args, *kwargs.values()))
    if is_constant and not is_ufunc and getattr(function, "__module__", "") in ("builtins", "math"):
        return function(*args, **kwargs)
    return recording.derive(function, *args, **kwargs)


def _takes_many(function: Any) -> bool:
    return _is_one_of(function, (min, max, np.arange, np.linspace))


def _deeply_opened(value: Any) -> Any:
    value = opened(value)
    if type(value) in (list, tuple):
        return type(value)(map(_deeply_opened, value))
    if type(value) is Outside:
        raise GraphBreak(f"Python needs the value of a {type(value.actual).__name__}")
    return value


def _convert(recording: Recording, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Conversions of whole lists, and `tf.constant`, do not ask a proxy to convert itself."""
    if 0 < len(args) <= 2 and kwargs.keys() <= {"dtype"} and recording.is_whole_list(args[0]):
        return recording.as_input(args[0], *args[1:], **kwargs)
    args, kwargs = recording.for_library((tuple(map(recording.as_one, args)), kwargs))
    leaves = tf.nest.flatten(args[:1])
    has_input = any(type(leaf) is Data for leaf in leaves)
    is_plain = all(type(leaf) is Data or is_numeric(leaf) for leaf in leaves)
    if has_input and is_plain and len(args) <= 2 and kwargs.keys() <= {"dtype"}:
        return recording.as_input(*args, **kwargs)
    return function(*args, **kwargs)


def _container_method(recording: Recording, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    owner, name = method.__self__, method.__name__
    if isinstance(owner, (list, tuple, dict, str)) and _READS.fullmatch(name):
        return method(*args, **kwargs)
    if isinstance(owner, (list, dict)) and _WRITES.fullmatch(name):
        recording.require_owned(owner)
        return method(*args, **kwargs)
    raise GraphBreak(f"{name} is called")


def _length(recording: Recording, value: Any) -> Any:
    if isinstance(value, tf.Tensor):
        return extents.extents_of(value)[0]
    if type(value) is Data and None in value.sizes:
        return recording.sizes_of(value)[0]
    if type(value) is Outside and type(value.actual) is list:
        return recording.derive(len, value)
    return len(value if type(value) in (Data, Outside) else iterable(value))


def _is_instance(recording: Recording, value: Any, classes: Any) -> bool:
    classes = opened(classes)
    names = {kind.__name__ for kind in (classes if isinstance(classes, tuple) else [classes])}
    if names & {"EagerTensor", "SymbolicTensor"}:
        raise GraphBreak("the code asks whether it is eager")
    if extents.is_dynamic(value):
        raise GraphBreak("the code asks for the type of a size")
    return isinstance(value.actual if type(value) is Outside else value, classes)


def _get_attribute(recording: Recording, owner: Any, name: str, *default: Any) -> Any:
    try:
        return attributes.get(recording, owner, name)
    except attributes.Missing:
        return default[0]


def _has_attribute(recording: Recording, owner: Any, name: str) -> bool:
    return _get_attribute(recording, owner, name, _SPECIAL) is not _SPECIAL


def _global_step(recording: Recording) -> Any:
    """Eagerly this is looked up in a collection of the default graph."""
    with tf.init_scope():
        steps = tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.GLOBAL_STEP)
    lookup = recording.guards.constant(tf.compat.v1.get_collection)
    [step] = recording.load(steps, f"{lookup}({tf.compat.v1.GraphKeys.GLOBAL_STEP!r})")
    return step


def _partial(recording: Recording, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return recording.own(
        lambda *more, **named: recording.call(function, args + more, kwargs | named)
    )


_SPECIAL: tuple[tuple[Any, Callable[..., Any]], ...] = (
    (tf.cond, flow_calls.cond),
    (tf.while_loop, flow_calls.while_loop),
    (tf.TensorArray, arrays.make),
    (len, _length),
    (map, _map),
    (slice, lambda _, *bounds: slice(*bounds)),
    (range, lambda _, *bounds: short_range(*bounds)),
    (isinstance, _is_instance),
    (getattr, _get_attribute),
    (hasattr, _has_attribute),
    (
        callable,
        lambda _, value: callable(value.actual if type(value) in (Data, Outside) else value),
    ),
    (functools.partial, _partial),
    (tf.compat.v1.train.get_global_step, _global_step),
    (tf.compat.v1.train.get_or_create_global_step, _global_step),
)
