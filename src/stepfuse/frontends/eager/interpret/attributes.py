"""Python's attribute lookup, with each step guarded and no code of the user's run."""

import collections
import math
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards import extents
from stepfuse.frontends.eager.guards.values import (
    Data,
    Outside,
    is_container,
    is_library_class,
    is_library_object,
)
from stepfuse.frontends.eager.guards.values import opened as opened_container
from stepfuse.frontends.eager.interpret import assignments, custom_gradients
from stepfuse.frontends.eager.interpret.recording import Recording
from stepfuse.frontends.eager.random import numpy_draws

_OF_TENSORS = {"shape", "dtype", "ndim", "get_shape", *private.TENSOR_ATTACHMENTS}
_OF_SPARSE_TENSORS = {"shape", "dtype", "indices", "values", "dense_shape"}
_OF_VARIABLES_REFUSED = {"handle", "op", "graph", "device", "initial_value", "initializer"}
_FIELD_DESCRIPTORS = (MemberDescriptorType, type(collections.namedtuple("Row", "a").a))  # type: ignore[attr-defined]
_PLAIN = (list, tuple, dict, set, str, int, float, slice, range)


class Missing(AttributeError):
    """The attribute is absent, and guarded to stay so."""


class Super:
    def __init__(self, start: type, instance: Any) -> None:
        self.start, self.instance = start, instance


def get(recording: Recording, owner: Any, name: str) -> Any:
    if name.startswith("__") and not name.endswith("__"):
        raise GraphBreak("a private name is used")
    if draw := numpy_draws.method(recording, owner, name):
        return draw
    kind = type(owner)
    if kind is Data:
        return _of_data(recording, owner, name)
    if extents.is_dynamic(owner):
        return _of_dynamic(recording, owner, name)
    if recording.packages.takes(owner):
        return _of_package_object(recording, owner, name)
    if kind is Super:
        instance = owner.instance
        bases = type(instance.actual if type(instance) is Outside else instance).__mro__
        return _from_class(recording, instance, bases[bases.index(owner.start) + 1 :], name)
    if kind is Outside and is_container(owner.actual):
        return _of_container(recording, owner, name)
    if kind is Outside:
        return _of_instance(recording, owner, owner.actual, owner.source, name)
    if isinstance(owner, tf.Tensor):
        return _of_tensor(recording, owner, name)
    if isinstance(owner, tf.SparseTensor):
        if name not in _OF_SPARSE_TENSORS or not owner.shape.is_fully_defined():
            raise GraphBreak(f"`{name}` of a sparse tensor")
        return getattr(owner, name)
    if isinstance(owner, tf.RaggedTensor):
        return _of_ragged_tensor(owner, name)
    if isinstance(owner, ModuleType):
        return _of_module(recording, owner, name)
    if isinstance(owner, type):
        return _from_class(recording, None, owner.__mro__, name)
    if isinstance(owner, (*_PLAIN, tf.TensorShape, tf.DType, tf.IndexedSlices, tf.TensorArray)):
        found = getattr(owner, name)
        if isinstance(found, tf.TensorShape) and not found.is_fully_defined():
            raise GraphBreak("a shape that only running tells")
        return found
    if id(owner) in recording.made:
        return getattr(owner, name)
    if not is_library_object(owner):
        return get(recording, _adopted(recording, owner), name)
    if isinstance(owner, tf.Variable) and name in _OF_VARIABLES_REFUSED:
        raise GraphBreak(f"`{name}` of a variable")
    return _of_instance(recording, owner, owner, recording.guards.weak(owner), name)


def _of_package_object(recording: Recording, owner: Any, name: str) -> Any:
    recording.packages.use([name])
    try:
        return recording.take(getattr(owner, name))
    except AttributeError:
        raise Missing(name) from None


def _of_data(recording: Recording, data: Data, name: str) -> Any:
    if name in ("shape", "size") and None in data.sizes:
        sizes = recording.sizes_of(data)
        return sizes if name == "shape" else math.prod(sizes)
    return getattr(data, name)


def _of_dynamic(recording: Recording, owner: Any, name: str) -> Any:
    if type(owner) is extents.Extent or name not in ("rank", "ndims", "as_list"):
        raise GraphBreak(f"`{name}` of a size that only running tells")
    if name == "as_list":
        return recording.own(lambda: recording.own(owner.as_list()))
    return owner.rank


def _of_tensor(recording: Recording, tensor: tf.Tensor, name: str) -> Any:
    if name not in _OF_TENSORS or (name == "ndim" and tensor.shape.rank is None):
        raise GraphBreak(f"`{name}` of a tensor")
    if name in ("shape", "get_shape") and not tensor.shape.is_fully_defined():
        shape = extents.shape_of(tensor)
        return shape if name == "shape" else recording.own(lambda: shape)
    return getattr(tensor, name)


def _of_ragged_tensor(tensor: tf.RaggedTensor, name: str) -> Any:
    """Eagerly its shape has the number of rows, and all that follows the ragged dimensions."""
    is_known = (
        tensor.shape[:1].is_fully_defined() and tensor.flat_values.shape[1:].is_fully_defined()
    )
    if name[0] == "_" or name in ("numpy", "to_list") or ("shape" in name and not is_known):
        raise GraphBreak(f"`{name}` of a ragged tensor")
    return getattr(tensor, name)


def _adopted(recording: Recording, owner: Any) -> Any:
    if (adopted := recording.adopt(owner)) is owner:
        raise GraphBreak(f"an attribute of a {type(owner).__name__}")
    return adopted


def _of_container(recording: Recording, owner: Outside, name: str) -> Any:
    if name in getattr(owner.actual, "_fields", ()):
        return owner[owner.actual._fields.index(name)]
    if isinstance(owner.actual, dict) and name == "get":
        return recording.own(lambda key, default=None: _item_or(owner, key, default))
    if type(owner.actual) is list and name == "append":
        return recording.own(lambda value: assignments.append(recording, owner, value))
    if name in ("items", "values", "keys", "copy"):
        return getattr(opened_container(owner), name)
    raise GraphBreak(f"`{name}` of a container from outside")


def _item_or(mapping: Outside, key: Any, default: Any) -> Any:
    return default if key not in mapping else mapping[key]  # noqa: SIM401


def _of_module(recording: Recording, module: ModuleType, name: str) -> Any:
    namespace, guards = vars(module), recording.guards
    source = f"{guards.constant(namespace)}.get({name!r})"
    if not origin.is_trusted(namespace):
        guards.require(f"{guards.constant(namespace)} is not G")  # The trace may have bound it.
        if name not in namespace:
            raise GraphBreak(f"the module has no `{name}`")
        return recording.load(namespace[name], source)
    value = getattr(module, name)
    if namespace.get(name) is value:
        return recording.load(value, source)
    guards.require_identical(source, namespace.get(name))  # A module that loads lazily.
    return recording.adopt(value)


def _of_instance(recording: Recording, owner: Any, actual: Any, source: str, name: str) -> Any:
    kind, guards = type(actual), recording.guards
    if any(_intercepts(base) for base in kind.__mro__):
        raise GraphBreak(f"{kind.__name__} intercepts attribute lookup")
    guards.require_type(source, actual)
    for value in recording.writes.assigned(actual, source, name):
        return value
    member = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    if hasattr(actual, "__dict__") and not hasattr(type(member), "__set__"):
        if name in vars(actual):
            return recording.load(vars(actual)[name], f"{source}.__dict__[{name!r}]")
        guards.require(f"{name!r} not in {source}.__dict__")
    if isinstance(member, _FIELD_DESCRIPTORS):
        return recording.load(getattr(actual, name), f"getattr({source}, {name!r})")
    return _from_class(recording, owner, kind.__mro__, name)


def _intercepts(kind: type) -> bool:
    if kind.__module__ == "_thread":
        return True
    return isinstance(vars(kind).get("__getattribute__"), FunctionType) and (
        not is_library_class(kind)
    )


def _from_class(recording: Recording, instance: Any, bases: tuple[type, ...], name: str) -> Any:
    guards = recording.guards
    for base in bases:
        if name in vars(base):
            source = f"{guards.members(base)}[{name!r}]"
            return _bind(recording, vars(base)[name], source, instance, base, bases[0], name)
        if not is_library_class(base) and base is not object:
            guards.require(f"{name!r} not in {guards.members(base)}")
    if any("__getattr__" in vars(base) for base in bases):
        raise GraphBreak(f"`{name}` is computed by __getattr__")
    raise Missing(name)


def _traced_method(recording: Recording, member: Any, instance: Any) -> Any:
    """A tf.function keeps its traces apart for each instance."""
    if type(instance) is Outside:
        recording.guards.require_identical(instance.source, instance.actual)
        instance = instance.actual
    if instance not in private.descriptor_cache(member):
        raise GraphBreak("a tf.function is traced")
    return member.__get__(instance, type(instance))


def _bind(
    recording: Recording, member: Any, source: str, instance: Any, base: type, kind: type, name: str
) -> Any:
    if not hasattr(type(member), "__get__"):
        return recording.load(member, source)
    if isinstance(member, FunctionType):
        function = recording.load(member, source)
        return function if instance is None else MethodType(function, instance)
    recording.guards.require(f"{source} is {recording.guards.constant(member)}")
    if custom_gradients.is_decorated(member) and instance is not None:
        method = MethodType(custom_gradients.undecorated(recording, member), instance)
        return custom_gradients.decorate(recording, method)
    if type(member) is private.Function and instance is not None:
        return _traced_method(recording, member, instance)
    if isinstance(member, (staticmethod, classmethod)):
        function = recording.load(member.__func__, f"{source}.__func__")
        return MethodType(function, kind) if isinstance(member, classmethod) else function
    if not isinstance(member, property) or instance is None or type(instance) is Super:
        raise GraphBreak(f"`{name}` is a {type(member).__name__}")
    if not is_library_class(base):
        return recording.call(recording.load(member.fget, f"{source}.fget"), [instance], {})
    if type(instance) is Outside:
        raise GraphBreak(f"`{name}` of a {base.__name__} from outside")
    recording.library.add(instance)
    return member.__get__(instance)
