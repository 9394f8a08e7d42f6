"""What one trace knows: its graph, its guards, and where each value from outside came from."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend.tensors import snapshot
from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.control import flow
from stepfuse.frontends.eager.control.identities import Identities
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.extents import DynamicShape, Extent
from stepfuse.frontends.eager.guards.history import DynamicDimensions, History
from stepfuse.frontends.eager.guards.library_state import LibraryState, class_names
from stepfuse.frontends.eager.guards.values import (
    LIMITS,
    Data,
    Numbers,
    Outside,
    Proxy,
    actual_of,
    call_on_actuals,
    is_container,
    is_library_object,
    is_numeric,
    leaf_kinds,
    opened,
    rebuilt,
)
from stepfuse.frontends.eager.guards.variables import Variables
from stepfuse.frontends.eager.guards.writer import Guards
from stepfuse.frontends.eager.interpret import watch
from stepfuse.frontends.eager.interpret.graph import EagerGraph, can_cross
from stepfuse.frontends.eager.interpret.writes import Writes
from stepfuse.frontends.eager.packages.running import Packages

_SMALL_ARRAY = 8  # Up to this many integers may be a shape or axes, so are constants at first.
_MOST_PINNED_INTEGERS = 2
# Library objects that loops make anew each time, and that a trace has no use for.
_PASSING = {"GradientTape", "TensorArray", "RaggedTensor", "SparseTensor", "DatasetV2"}


class Recording:
    call: Callable[[Any, Any, Any], Any]
    interpret: Callable[[FunctionType, dict[str, Any]], Any]
    in_calling_thread: Callable[[Callable[[], Any]], Any]
    load_for_package: Callable[[Any, str], Any]

    def __init__(self, history: History, generalizes: bool, branches: bool, is_taped: bool) -> None:
        self.is_taped = is_taped  # Whether a tape outlives the trace.
        _register_conversion()
        self.guards, self.graph = Guards(), EagerGraph()
        self.library = LibraryState(lambda function: self.diversions.divert(function))
        self.variables, self.packages = Variables(self.guards), Packages(self)
        self.pinned = history.pinned
        self.watch = watch.Watch(self.graph, self.library.names, self.packages)
        self.diversions = watch.Diversions(self.watch, lambda *call: self.interpret(*call))
        self.inputs: dict[str, Any] = {}  # The placeholder for each expression.
        self.origins: dict[int, str] = {}  # The expression for each placeholder of a real tensor.
        self.made: dict[int, Any] = {}  # Containers and tapes that only this trace has seen.
        self.homes: dict[int, Any] = {}  # The graph that each was made in, while it may change.
        self.flow = flow.Flow(self.graph, branches and not is_taped)
        self.writes = Writes(self.guards)
        self.generators: dict[int, Any] = {}  # Copies of NumPy's, by the original's identity.
        self.attachments: list[tuple[str, Any, str, Any]] = []  # As each input came with them.
        self.has_custom_gradient = False
        self.is_loading_loop = False
        self.expects_floats_to_vary = False
        self.identities = Identities()
        self.dynamic = DynamicDimensions(history, generalizes)
        self._history = history
        self._changing: list[str] = []
        self._loaded: dict[str, Any] = {}
        self._tensors: dict[int, tuple[Any, str]] = {}

    @contextlib.contextmanager
    def loading_loop(self) -> Iterator[None]:
        """What is loaded in the block is a loop's variable, so an input whatever it looks like."""
        self.is_loading_loop = True
        yield
        self.is_loading_loop = False

    def own(self, value: Any) -> Any:
        self.made[id(value)], self.homes[id(value)] = value, flow.current_graph()
        return value

    def require_owned(self, container: Any) -> None:
        """A trace changes only what it made, and not from a loop's body, which it runs once."""
        home = self.homes.get(id(container))
        if flow.outside_arms(home) is not flow.outside_arms(flow.current_graph()):
            raise GraphBreak("a container from outside is changed")

    def require_enclosed(self) -> None:
        """A Python effect is moved out of a trace only to keep a tape or a layer call whole."""
        is_enclosed = private.record.could_possibly_record() or self.diversions.depth
        if not (is_enclosed and self.graph.is_eager) or flow.current_graph() is not self.graph:
            raise GraphBreak("an object from outside is changed")

    def hand_over(self, value: Any) -> None:
        """Library code is about to use this object."""
        if self.packages.takes(value):
            self.packages.start()
        elif id(value) not in self.made:
            self.library.add(value)
        elif type(value) is tf.GradientTape and self.homes[id(value)] is not flow.current_graph():
            raise GraphBreak("a tape is used in a loop or a branch")

    def take(self, value: Any) -> Any:
        """What library or package code has returned. The trace may change a new container."""
        is_new = type(value) in (list, dict) and not self.holds(value)
        return self.own(value) if is_new else value

    def holds(self, value: Any) -> bool:
        """Whether library or package code has been given this object from outside."""
        return self.library.holds(value) or self.packages.state.holds(value)

    def load(self, value: Any, expression: str) -> Any:
        """Guard a value from outside, and return what stands for it in the trace."""
        source = self.guards.let(expression)
        if source not in self._loaded:
            self._loaded[source] = self._proxy(value, source)
            if type(value) in (int, float) and self._is_changing(value, expression):
                self._changing.append(source)
        return self._loaded[source]

    def _is_changing(self, number: float, expression: str) -> bool:
        """Whether it is known to change from call to call, or is computed from one that is."""
        is_known = number in self._history.changing_numbers
        return is_known or any(it in expression for it in self._changing)

    def is_loaded(self, value: Any) -> bool:
        return any(value is loaded for loaded in self._loaded.values()) and _is_fixed(value)

    def adopt(self, value: Any) -> Any:
        """As `load`, for an object that library code has handed us."""
        if self.packages.takes(value):
            return value
        found = self.packages.state.original(value)
        if found and found.source:
            return self.load(found.actual, found.source)
        return self.load(value, self.guards.weak(value))

    def _proxy(self, value: Any, source: str) -> Any:
        guards, kind = self.guards, type(value)
        if kind is not MethodType and self.packages.takes(value):
            return self.packages.reach.replicated(value, source)
        if kind is private.ResourceVariable:
            self.variables.add(value, source)
            return value
        if _is_fixed(value):
            guards.require_identical(source, value)
            return value
        guards.require_type(source, value)
        if kind is private.EagerTensor:
            return self._tensor(value, source)
        if isinstance(value, np.ndarray):
            sizes = self.dynamic.shape(source, value.shape)
            guards.require_shape(f"{source}.shape", sizes)
            return (
                Data(value, source, self, sizes)
                if is_numeric(value)
                else Outside(value, source, self)
            )
        if is_numeric(value):
            return Data(value, source, self)
        if kind in (str, bytes):
            self._history.note_string(source, value)
        if kind in (str, bytes, range):
            guards.require_equal(source, value)
            return value
        if kind is tf.TensorShape:
            guards.require(f"{source}.as_list() == {value.as_list()}")
            return value
        if kind is dict:
            guards.require(f"{source} is not G")  # Where the trace's own bindings are yet to go.
        if kind is tf.RaggedTensor:
            return self._ragged_tensor(value, source)
        if kind is tf.SparseTensor:
            return self._sparse_tensor(value, source)
        if kind in (tf.IndexedSlices, MethodType, slice):
            fields = _FIELDS[kind]
            return kind(*(self.load(getattr(value, f), f"{source}.{f}") for f in fields))
        return Outside(value, source, self)

    def _tensor(self, tensor: tf.Tensor, source: str) -> Any:
        if id(tensor) in self._tensors:
            first = self._tensors[id(tensor)][1]
            self.guards.require(f"{source} is {first}")
            return self.inputs[first]
        if not can_cross(tensor):
            raise GraphBreak(f"a tensor of {tensor.dtype.name}")
        self._tensors[id(tensor)] = tensor, source
        dtype = private.datatype_enum(tensor)
        self.guards.require(f"{private.spell(source, 'datatype_enum')}() == {dtype}")
        sizes = self.dynamic.shape(source, tuple(tensor.shape))
        self.guards.require_shape(private.spell(source, "shape_tuple") + "()", sizes)
        placeholder = self.inputs[source] = self.graph.placeholder(tensor.dtype, sizes)
        self.origins[id(placeholder)] = source
        for name in private.TENSOR_ATTACHMENTS:
            attached = self.load(getattr(tensor, name, None), f"{source}.__dict__.get({name!r})")
            if attached is not None:
                setattr(placeholder, name, attached)
            self.attachments.append((source, placeholder, name, attached))
        return placeholder

    def _sparse_tensor(self, tensor: tf.Tensor, source: str) -> Any:
        """Its dense shape is a constant, since eager code can see it in `shape`."""
        self._require_no_mask(tensor, source)
        extents = tensor.dense_shape.numpy().tolist()
        self.guards.require(f"{source}.dense_shape.numpy().tolist() == {extents}")
        parts = (self.load(getattr(tensor, f), f"{source}.{f}") for f in ("indices", "values"))
        return tf.SparseTensor(*parts, extents)

    def _ragged_tensor(self, tensor: tf.RaggedTensor, source: str) -> Any:
        self._require_no_mask(tensor, source)
        if tensor.uniform_row_length is not None:
            raise GraphBreak("a ragged tensor has a uniform dimension")
        self.guards.require(f"{source}.uniform_row_length is None")
        if type(tensor.values) is private.EagerTensor:
            values = self.guards.let(f"{source}.values")
            self._history.expect_to_vary(values, tuple(tensor.values.shape))
        parts = [self.load(getattr(tensor, f), f"{source}.{f}") for f in ("values", "row_splits")]
        with self.graph.as_default():
            return tf.RaggedTensor.from_row_splits(*parts, validate=False)

    def _require_no_mask(self, tensor: Any, source: str) -> None:
        if has_attachments(tensor):
            raise GraphBreak("a sparse or ragged tensor has a mask")
        self.guards.require(f"{source}.__dict__.keys().isdisjoint({private.TENSOR_ATTACHMENTS})")

    def require_distinct_tensors(self) -> None:
        """A tape tells tensors apart by identity, so two inputs must not become one."""
        sources = [source for tensor, source in self._tensors.values() if tensor.dtype.is_floating]
        if len(sources) > 1:
            identities = ", ".join(f"id({source})" for source in sources)
            self.guards.require(f"len({{{identities}}}) == {len(sources)}")

    def expression(self, value: Any) -> str:
        """How the guards spell a value that holds no tensor."""
        kind = type(value)
        if kind is Outside:
            self.writes.require_unwritten(value)
        if issubclass(kind, Proxy):
            return value.source
        if kind in (list, tuple):
            items = "".join(f"{self.expression(item)}, " for item in value)
            return f"[{items}]" if kind is list else f"({items})"
        if kind is slice:
            return f"slice{self.expression((value.start, value.stop, value.step))}"
        if (
            is_numeric(value)
            or value is None
            or value is ...
            or isinstance(value, (str, type, np.dtype, tf.TensorShape))
        ):
            return self.guards.constant(value)
        raise GraphBreak(f"Python needs the value of a {kind.__name__}")

    def arguments(self, args: Any, kwargs: dict[str, Any]) -> str:
        spelled = [self.expression(value) for value in args]
        spelled += [f"**{{{name!r}: {self.expression(value)}}}" for name, value in kwargs.items()]
        return ", ".join(spelled)

    def derive(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Apply a pure function of Python values, now and in the guards of every later call."""
        spelled = self.arguments(args, kwargs)
        result = call_on_actuals(function, args, kwargs)
        expression = f"{self.guards.constant(function)}({spelled})"
        is_item = (
            function is operator.getitem and type(args[0]) is Outside and type(args[1]) is not slice
        )
        is_made = not is_item and isinstance(result, (np.ndarray, list, tuple))
        return self.load(result, self.guards.fresh(expression) if is_made else expression)

    def pin(self, data: Data) -> Any:
        """Make this value a condition of the trace."""
        self.guards.require_equal(data.source, data.actual)
        self._remember(data)
        return data.actual

    def _remember(self, data: Data) -> None:
        self._history.values.setdefault(data.source, set()).add(_digest(data))

    def varies(self, data: Data) -> bool:
        """Whether it keeps changing. An integer may be a size or an axis, so gets more chances."""
        values = self._history.values.get(data.source, set()) | {_digest(data)}
        if data.source in self._changing:
            values |= set(range(_MOST_PINNED_INTEGERS + 1))
        is_float = np.asarray(data.actual).dtype.kind == "f"
        if len(values) <= (1 if is_float else _MOST_PINNED_INTEGERS):
            return False
        self._history.values[data.source] = values
        return True

    def is_whole_list(self, value: Any) -> bool:
        """Whether this list of numbers or arrays changes length, so is converted unopened."""
        if type(value) is not Outside or type(value.actual) not in (list, tuple) or self.writes:
            return False
        if None in (kinds := leaf_kinds(value.actual)):
            return False
        if self.dynamic.shape(value.source, (len(value.actual),)) != (None,):
            return False
        check, expected = map(self.guards.constant, (leaf_kinds, kinds))
        self.guards.require(f"{check}({value.source}) == {expected}")
        return True

    def sizes_of(self, array: Data) -> tuple[Any, ...]:
        """Its `shape`. Each dynamic dimension is an input."""
        return tuple(
            Extent(self.as_input(self.derive(np.size, array, axis), tf.int64))
            if size is None
            else size
            for axis, size in enumerate(array.sizes)
        )

    def as_one(self, value: Any) -> Any:
        """A long list of numbers that keeps changing is data, though each item may often repeat."""
        items = opened(value)
        if type(items) is not list or len(items) <= _SMALL_ARRAY:
            return items
        if not all(type(item) is Data and np.ndim(item.actual) == 0 for item in items):
            return items
        whole = Data(np.array(actual_of(items)), self.expression(items), self)
        if self.varies(whole):
            return Numbers(items)
        self._remember(whole)
        return items

    def for_library(self, value: Any) -> Any:
        """The argument to hand to library code."""
        value = opened(value)
        kind = type(value)
        if kind in (Numbers, DynamicShape):
            return value
        if self.packages.takes(value) and kind is not MethodType:
            self.packages.start()
            return value
        if kind is Data:
            is_array = type(value.actual) is np.ndarray
            is_large = is_array and (None in value.sizes or value.size > _SMALL_ARRAY)
            is_data = is_large or (is_array and value.dtype.kind == "f")
            is_data |= self.expects_floats_to_vary and type(value.actual) is float
            is_flag = type(value.actual) in (bool, np.bool_)
            if is_data or (self.varies(value) and not is_flag):
                return value
            return self.pin(value)
        if kind is Outside:
            if not callable(value.actual):
                raise GraphBreak(f"library code is given a {type(value.actual).__name__}")
        elif kind is slice:
            return slice(*self.for_library((value.start, value.stop, value.step)))
        elif isinstance(value, dict):
            return {self.for_library(key): self.for_library(item) for key, item in value.items()}
        elif isinstance(value, (list, tuple)):
            return rebuilt(value, [self.for_library(item) for item in value])
        elif kind is GeneratorType:
            return (self.for_library(item) for item in value)
        elif kind in (FunctionType, BuiltinFunctionType, MethodType) and id(value) not in self.made:
            return lambda *args, **kwargs: self.call(value, args, kwargs)  # So it is interpreted.
        else:
            self.hand_over(value)
        return value

    def as_input(self, value: Any, dtype: Any = None) -> Any:
        """A placeholder for numbers and arrays, alone or in lists, converted as eagerly."""
        value = list(value) if type(value) is Numbers else value
        for leaf in tf.nest.flatten(value):
            if type(leaf) is Data and (limit := LIMITS.get(type(leaf.actual))):
                if not abs(leaf.actual) < limit:
                    raise GraphBreak("a number is out of range")
                self.guards.require(f"abs({leaf.source}) < {limit}")
        with tf.init_scope():
            example = tf.convert_to_tensor(actual_of(value), dtype)
        convert, kind = map(self.guards.constant, (snapshot, example.dtype.as_numpy_dtype))
        source = self.guards.let(f"{convert}({self.expression(value)}, {kind})")
        if source not in self.inputs:
            sizes = tuple(example.shape)
            if type(value) is Data:
                sizes = value.sizes
            elif any(map(_has_dynamic_size, tf.nest.flatten(value))):
                sizes = self.dynamic.alike(sizes)
                self.guards.require_shape(private.spell(source, "shape_tuple") + "()", sizes)
            self.inputs[source] = self.graph.placeholder(example.dtype, sizes)
        return tf.identity(self.inputs[source])  # Each conversion is a new tensor to a tape.


_BY_PARTS = (tf.Tensor, tf.IndexedSlices, tf.TensorShape, private.UnreadVariable)
_FIELDS: dict[Any, tuple[str, ...]] = {
    tf.IndexedSlices: ("values", "indices", "dense_shape"),
    MethodType: ("__func__", "__self__"),
    slice: ("start", "stop", "step"),
}


def has_attachments(tensor: Any) -> bool:
    return not vars(tensor).keys().isdisjoint(private.TENSOR_ATTACHMENTS)


def _is_fixed(value: Any) -> bool:
    """Whether a trace holds on to this very object, rather than to its type and its parts."""
    if value is None or value is ... or isinstance(value, (type, ModuleType, np.dtype, np.ufunc)):
        return True
    if isinstance(value, FunctionType):
        return origin.is_trusted(value.__globals__) and not origin.is_made_by_a_call(value)
    if isinstance(value, BuiltinFunctionType) or type(value) is type(np.stack):
        return isinstance(getattr(value, "__self__", None), (ModuleType, type(None)))
    if is_container(value) or isinstance(value, _BY_PARTS):
        return False
    return is_library_object(value) and not _PASSING & class_names(value)


def _has_dynamic_size(value: Any) -> bool:
    return type(value) is Outside or (type(value) is Data and None in value.sizes)


def _digest(data: Data) -> int:
    return hash(np.asarray(data.actual).tobytes())


@functools.cache
def _register_conversion() -> None:
    def convert(value: Any, dtype: Any = None, name: Any = None, as_ref: bool = False) -> Any:
        recording: Any = (value[0] if type(value) is Numbers else value).loader
        return recording.as_input(value, dtype)

    tf.register_tensor_conversion_function((Data, Numbers), convert, priority=0)  # Before lists'.
    tf.register_tensor_conversion_function(
        Extent, lambda value, dtype=None, **_: value.converted(dtype), priority=0
    )
