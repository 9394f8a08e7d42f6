"""Skips `tf.function`'s search for a trace, which costs far more than a small native call.

TensorFlow finds the trace the first few times. We note which one arguments of that description
led to, and where it put each of their tensors, and from then on go straight there.
"""

import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from stepfuse.backend.tensors import Call, Tensors
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.arguments import NotPlain, describe
from stepfuse.frontends.data.iterator import DirectIterator, behind
from stepfuse.settings import settings

# TensorFlow warns of retracing by the last ten calls that it saw, so it sees that many.
CALLS_BEFORE_LEARNING = 10
MOST_ROUTES = 256
_LITERALS = frozenset({bool, int, float, str, bytes})


class Route(NamedTuple):
    atomic: Any  # Keeps `native` usable.
    native: Call
    order: list[int] | None  # Which leaf each flat input is, unless they are in order already.
    conversions: list[tuple[int, Any]]  # The leaves that are NumPy's, and the dtype each becomes.
    captures: list[Any]
    pack: Callable[[list[Any]], Any]


class Routes(dict[Any, Route | None]):
    """One function's routes, by description. None marks a description that can have no route."""

    trace_count = 0
    quiet_calls = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Routes, ()


class _Spec:
    """Hashing a TypeSpec takes longer than a native call."""

    def __init__(self, *parts: Any) -> None:
        self._parts, self._hash = parts, hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if type(other) is not _Spec or self._parts != other._parts:
            return False
        self._parts = other._parts  # Tuples compare identical items at once.
        return True


class _Watch(threading.local):
    calls: list[tuple[Any, Call, Sequence[Any]]] | None = None


_watch = _Watch()
_is_opaque: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def observe(atomic: private.AtomicFunction, native: Call, inputs: Tensors) -> None:
    """Called for each traced function that TensorFlow's own path has run."""
    if _watch.calls is not None:
        _watch.calls.append((atomic, native, inputs))


def _describe(value: Any, leaves: list[Any]) -> Any:
    """For what is not an array or a list of them: a key that only values of one trace share."""
    kind: Any = type(value)
    if kind in _LITERALS:
        return kind, value
    if kind is dict:
        return kind, (*value,), describe([*value.values()], leaves, _describe)
    if issubclass(kind, np.number) and value.dtype.kind in "biuf":
        leaves.append(value)
        return kind, value.dtype
    if kind is private.ResourceVariable:
        leaves.append(value.handle)
        return kind, private.id(value.handle)
    if kind is private.OwnedIterator:
        leaves.append(private.iterator_resource(value))
        return _description_of_iterator(value)
    if kind is tf.SparseTensor:
        parts = value.indices, value.values, value.dense_shape
        return kind, describe(parts, leaves), *value.shape.as_list()
    if kind is tf.RaggedTensor and value.uniform_row_length is None:
        return kind, describe((value.values, value.row_splits), leaves, _describe)
    if kind not in _is_opaque:
        by_identity = kind.__eq__ is object.__eq__ and kind.__hash__ is object.__hash__
        is_weak = by_identity and type(private.trace_type.from_value(value)) is private.Weakref
        _is_opaque[kind] = is_weak
    if _is_opaque[kind]:
        return weakref.ref(value)
    raise NotPlain


def _description_of_iterator(iterator: tf.data.Iterator) -> Any:
    """A route for proxies must be learned from one, since it alone looks for them."""
    if "_stepfuse_description" not in vars(iterator):
        is_proxy = behind(private.iterator_resource(iterator)) is not None
        iterator._stepfuse_description = _Spec(private.type_spec(iterator), is_proxy)
    return iterator._stepfuse_description


def _route(leaves: list[Any], atomic: Any, native: Call, inputs: Any) -> Route | None:
    """Match the leaves with the inputs that TensorFlow made of them."""
    given = len(inputs) - len(atomic.graph.external_captures)
    if given != len(leaves) or atomic.graph.deferred_external_captures:
        return None
    indices = {id(leaf): index for index, leaf in enumerate(leaves)}
    order = [indices.get(id(tensor), -1) for tensor in inputs[:given]]
    arrays = [index for index, leaf in enumerate(leaves) if type(leaf) is not private.EagerTensor]
    converted = [at for at, index in enumerate(order) if index < 0]
    if len(converted) != len(arrays):
        return None
    for at in converted:
        # An array is known by its contents. While two are equal, there is no telling them apart.
        matches = [index for index in arrays if _holds(inputs[at], leaves[index])]
        if len(matches) != 1:
            raise NotPlain
        order[at] = matches[0]
    if sorted(order) != list(range(given)):
        raise NotPlain
    conversions = [(order[at], inputs[at].dtype) for at in converted]
    output = atomic.function_type.output
    is_one_tensor = type(output) is tf.TensorSpec and not private.handle_data(output.dtype)
    pack = operator.itemgetter(0) if is_one_tensor else atomic.function_type.pack_output
    reordering = None if order == sorted(order) else order
    return Route(atomic, native, reordering, conversions, list(inputs[given:]), pack)


def _holds(tensor: tf.Tensor, array: Any) -> bool:
    if private.shape_tuple(tensor) != array.shape or not tensor.dtype.is_numpy_compatible:
        return False
    content = np.asarray(tensor)
    with np.errstate(all="ignore"):
        return content.tobytes() == array.astype(content.dtype).tobytes()


def with_cache(stock_call: Method) -> Method:
    # Looked up once, since a native call takes only microseconds.
    default_graph, context = private.framework_ops.get_default_graph, private.eager_context
    has_no_tape, traces_of = private.pywrap_tfe.TFE_Py_TapeSetIsEmpty, private.function_cache

    def watched_call(function: Any, args: Any, kwargs: Any, key: Any, leaves: list[Any]) -> Any:
        routes = function._stepfuse_routes
        calls: list[Any] = []
        outer, _watch.calls = _watch.calls, calls
        try:
            result = stock_call(function, *args, **kwargs)
        finally:
            _watch.calls = outer
        if len(calls) == 1 and len(traces_of(function)) == routes.trace_count:
            if len(routes) >= MOST_ROUTES:
                routes.clear()
            try:
                routes[key] = _route(leaves, *calls[0])
            except NotPlain:
                routes.quiet_calls = 0
        return result

    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        state = private.thread_local_data(context())
        if (
            not (settings.enabled and state.is_eager and has_no_tape())
            or state.device_name
            or state.op_callbacks
            or private.run_functions_eagerly(function)
            or private.distribution_strategy_stack(default_graph())
        ):
            return stock_call(function, *args, **kwargs)
        given = args  # It keeps the iterator alive behind its proxy.
        if [*map(type, given)].count(DirectIterator) == 1:
            args = tuple(one.proxy if type(one) is DirectIterator else one for one in given)
        routes = vars(function).get("_stepfuse_routes")
        if routes is None or routes.trace_count != len(traces_of(function)):
            routes = function._stepfuse_routes = Routes()
            routes.trace_count = len(traces_of(function))
        if routes.quiet_calls < CALLS_BEFORE_LEARNING:
            routes.quiet_calls += 1
            return stock_call(function, *args, **kwargs)

        leaves: list[Any] = []
        try:
            key: Any = describe(args, leaves, _describe) if args else ()
            key = (key, describe(kwargs, leaves, _describe)) if kwargs else key
            route = routes.get(key)
            if route is not None:
                for index, dtype in route.conversions:
                    leaves[index] = tf.convert_to_tensor(leaves[index], dtype)
        except Exception:  # TensorFlow has its own words for arguments that it cannot take.
            key = route = None
        if route is None:
            if key is None or key in routes:
                return stock_call(function, *args, **kwargs)
            return watched_call(function, args, kwargs, key, leaves)
        if route.order is not None:
            leaves = [leaves[index] for index in route.order]
        return route.pack(route.native(leaves + route.captures))

    return call
