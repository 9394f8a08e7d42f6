"""Proxies for Python values from outside a trace. Whatever is learned from one is guarded."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from stepfuse.compat import private
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.writer import Guards

Sizes = tuple[int | None, ...]

LONGEST_SEQUENCE = 2048
LIMITS = {int: 2**31, float: 3e38}  # Beyond these, TensorFlow picks a wider type.
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class Loader(Protocol):
    guards: Guards

    def load(self, value: Any, expression: str) -> Any: ...
    def expression(self, value: Any) -> str: ...
    def derive(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any: ...
    def pin(self, data: "Data") -> Any: ...
    def call(self, function: Any, args: Any, kwargs: Any) -> Any: ...


class Proxy:
    """`actual` is the value during this trace, and `source` names it in the guards."""

    __slots__ = ("actual", "loader", "source")

    def __init__(self, actual: Any, source: str, loader: Loader) -> None:
        self.actual, self.source, self.loader = actual, source, loader

    def __repr__(self) -> str:
        raise GraphBreak("a Python value is formatted")


class Data(Proxy):
    """A number or a NumPy array, of guarded type and shape. In `sizes`, None is dynamic.

    Arithmetic on it is redone by the guards on every call, TensorFlow's conversion makes it an
    input of the graph, and any other look at its value pins that value.
    """

    __slots__ = ("_exported", "sizes")

    def __init__(self, actual: Any, source: str, loader: Loader, sizes: Sizes = ()) -> None:
        super().__init__(actual, source, loader)
        self.sizes = sizes

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.actual)  # Libraries then take the branches that the real value would.

    def __getattr__(self, name: str) -> Any:
        if name == "__array_interface__":
            self._exported = np.array(self.loader.pin(self))
            return self._exported.__array_interface__
        if name == "__array_struct__":
            raise AttributeError(name)
        found = getattr(self.actual, name)
        if name in ("shape", "size"):
            self._require_exact()
        if name in ("shape", "dtype", "ndim", "size", "__array_priority__"):
            return found
        if name in ("T", "real"):
            return self.loader.load(found, f"{self.source}.{name}")
        if name in ("astype", "reshape", "copy", "flatten", "ravel", "squeeze", "transpose",
                    "sum", "mean", "std", "min", "max", "item"):  # fmt: skip
            return Method(self, name)
        if name == "__array__":
            return lambda *args, **kwargs: np.array(self.loader.pin(self), *args, **kwargs)
        raise GraphBreak(f"`{name}` of a number or an array")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy's C code must not see us, since it would take us for what `__class__` says."""
        if "out" in options or method == "at":
            raise GraphBreak("NumPy writes to an array")
        if method == "__call__" and all(type(it) is Data or is_numeric(it) for it in inputs):
            return self.loader.derive(ufunc, *inputs, **options)
        pinned = (self.loader.pin(it) if type(it) is Data else it for it in inputs)
        return getattr(ufunc, method)(*pinned, **options)

    def __bool__(self) -> bool:
        truth = bool(self.actual)
        self.loader.guards.require(self.source if truth else f"not {self.source}")
        return truth

    def __len__(self) -> int:
        self._require_exact()
        return len(self.actual)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in short_range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return self.loader.derive(operator.getitem, self, index)

    def _require_exact(self) -> None:
        if None in self.sizes:
            raise GraphBreak("library code reads the shape of an array")


class Numbers(list[Data]):
    """A list of numbers that TensorFlow's conversion makes one input of the graph."""


class Method:
    """A pure method of an array."""

    def __init__(self, owner: Data, name: str) -> None:
        self.name, self._owner, self._function = name, owner, getattr(type(owner.actual), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._owner.loader.derive(self._function, self._owner, *args, **kwargs)


class Outside(Proxy):
    """A container, function or object of the user's, of guarded type. It is only ever read."""

    __slots__ = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.loader.call(self, args, kwargs)

    def __eq__(self, _: object) -> bool:
        raise GraphBreak("Python objects are compared")

    def __bool__(self) -> bool:
        kind = type(self.actual)
        return len(self) > 0 if hasattr(kind, "__len__") or hasattr(kind, "__bool__") else True

    def __len__(self) -> int:
        self._require_container()
        self.loader.guards.require(f"len({self.loader.expression(self)}) == {len(self.actual)}")
        return len(self.actual)

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.actual, dict):
            return iter(self.loader.derive(list, self))
        return (self[index] for index in short_range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        self._require_container()
        return self.loader.derive(operator.getitem, self, index)

    def __contains__(self, item: Any) -> bool:
        if isinstance(self.actual, dict):
            self._require_container()
            return bool(self.loader.derive(operator.contains, self, item))
        return item in list(self)

    def _require_container(self) -> None:
        if not is_container(self.actual):
            raise GraphBreak(f"a {type(self.actual).__name__} is used as a container")


def is_container(value: Any) -> bool:
    """Whether this is a list, tuple or dict that reading cannot change."""
    kind = type(value)
    if kind in (list, tuple, dict):
        return True
    if not isinstance(value, (list, tuple, dict)) or hasattr(kind, "__missing__"):
        return False
    return is_library_class(kind) or kind.__module__ == "collections" or hasattr(kind, "_fields")


def is_library_class(kind: type) -> bool:
    return is_library_module(kind.__module__)


def is_library_module(name: Any) -> bool:
    return isinstance(name, str) and name.partition(".")[0] in private.LIBRARIES


def is_library_object(value: Any) -> bool:
    """Whether this is an instance of a TensorFlow or Keras class, or of a subclass of one."""
    return any(map(is_library_class, type(value).__mro__))


def is_keras_object(value: Any) -> bool:
    packages = (str(kind.__module__).partition(".")[0] for kind in type(value).__mro__)
    return any(package in private.LIBRARIES[1:] for package in packages)


def is_numeric(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray or issubclass(kind, np.generic):
        return value.dtype.kind in "biuf"
    return kind in (bool, int, float)


def leaf_kinds(value: Any) -> set[Any]:
    """The types in nested lists, which decide the dtype that they convert to. None is no number."""
    kind = type(value)
    if kind in (list, tuple) and len(value) <= LONGEST_SEQUENCE:
        return set().union(*map(leaf_kinds, value))
    if not is_numeric(value) or (kind in LIMITS and not abs(value) < LIMITS[kind]):
        return {None}
    return {(kind, getattr(value, "dtype", None))}


def opened(value: Any) -> Any:
    """A plain container in place of one from outside, with proxies for its items."""
    if type(value) is not Outside or not is_container(value.actual):
        return value
    if isinstance(value.actual, dict):
        return {key: value[key] for key in value}
    return rebuilt(value.actual, list(value))


def actual_of(value: Any) -> Any:
    kind = type(value)
    if kind in (list, tuple):
        return kind(map(actual_of, value))
    if kind is slice:
        return slice(*actual_of((value.start, value.stop, value.step)))
    return value.actual if issubclass(kind, Proxy) else value


def call_on_actuals(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*actual_of(args), **{name: actual_of(one) for name, one in kwargs.items()})


def rebuilt(sequence: Any, items: list[Any]) -> Any:
    if hasattr(sequence, "_fields"):
        return sequence.__class__._make(items)
    return tuple(items) if isinstance(sequence, tuple) else items


def short_range(*bounds: Any) -> range:
    numbers = range(*bounds)
    if len(numbers) > LONGEST_SEQUENCE:
        raise GraphBreak("a long sequence is walked")
    return numbers


def _binary(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def apply(self: Data, other: Any) -> Any:
        if type(other) is Data or is_numeric(other):
            return self.loader.derive(function, *((other, self) if reflected else (self, other)))
        if is_library_object(other):
            if hasattr(self.actual, "dtype") and not hasattr(other, "__array_priority__"):
                raise GraphBreak("NumPy reads a variable")
            return NotImplemented  # A tensor's own operator converts us.
        pinned = self.loader.pin(self)
        return function(other, pinned) if reflected else function(pinned, other)

    return apply


def _define_operators() -> None:
    for name in _ARITHMETIC:
        setattr(Data, f"__{name}__", _binary(getattr(operator, f"__{name}__")))
        setattr(Data, f"__r{name}__", _binary(getattr(operator, f"__{name}__"), reflected=True))
    for name in _COMPARISONS:
        setattr(Data, f"__{name}__", _binary(getattr(operator, name)))
    for name in ("neg", "pos", "abs", "invert"):
        function = getattr(operator, name)
        setattr(Data, f"__{name}__", lambda self, f=function: self.loader.derive(f, self))
    for function in (int, float, hash, operator.index, str):
        special = f"__{function.__name__}__"
        setattr(Data, special, lambda self, f=function: f(self.loader.pin(self)))


_define_operators()
