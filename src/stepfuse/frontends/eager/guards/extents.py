"""Proxies for sizes and other Python numbers that only running tells."""

import operator
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stepfuse.frontends.eager.control import flow
from stepfuse.frontends.eager.graph_break import GraphBreak

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_ARITHMETIC = (operator.add, operator.sub, operator.mul, *_DIVISIONS)
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


class Extent:
    """A Python bool, int or float, held as a scalar tensor. Arithmetic goes into the graph."""

    __slots__ = ("tensor",)
    __array_ufunc__ = None

    def __init__(self, tensor: tf.Tensor) -> None:
        self.tensor = tensor

    def converted(self, dtype: Any = None) -> Any:
        """Converts it as TensorFlow would convert the Python number."""
        if self.tensor.dtype.is_bool:
            return tf.convert_to_tensor(self.tensor, dtype)
        is_float = self.tensor.dtype.is_floating
        dtype = tf.as_dtype(dtype or (tf.float32 if is_float else tf.int32))
        if not (dtype.is_floating or (not is_float and dtype in (tf.int32, tf.int64))):
            raise TypeError(f"a size is converted to {dtype.name}")
        return tf.cast(self.tensor, dtype)

    def as_float(self) -> "Extent":
        return Extent(tf.cast(self.tensor, tf.float64))

    def __neg__(self) -> "Extent":
        return Extent(-self.tensor)

    def _break_graph(self, *_: Any) -> Any:
        raise GraphBreak("Python needs a number that only running tells")

    def _compare(self, other: Any) -> Any:
        """A tensor's own operator converts us. Library code could not use any other answer."""
        return NotImplemented if isinstance(other, tf.Tensor) else self._break_graph()

    __bool__ = __index__ = __int__ = __float__ = __hash__ = __repr__ = _break_graph
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _compare


class DynamicShape(tuple[Any, ...]):
    """A TensorShape that holds an Extent."""

    __slots__ = ()
    __eq__ = __ne__ = __hash__ = Extent._break_graph

    @property
    def rank(self) -> int:
        return len(self)

    ndims = rank

    def as_list(self) -> list[Any]:
        return list(self)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _as_shape(item) if type(index) is slice else item

    def __add__(self, other: Any) -> Any:
        return _as_shape((*self, *other))

    def __radd__(self, other: Any) -> Any:
        return _as_shape((*other, *self))


def extents_of(tensor: tf.Tensor) -> tuple[Any, ...]:
    if tensor.shape.rank is None:
        raise GraphBreak("a rank that only running tells")
    if tensor.shape.is_fully_defined():
        return tuple(tensor.shape)
    sizes = tf.shape(tensor, tf.int64)
    return tuple(
        Extent(sizes[axis]) if size is None else size for axis, size in enumerate(tensor.shape)
    )


def shape_of(tensor: tf.Tensor) -> Any:
    return _as_shape(extents_of(tensor))


def is_dynamic(value: Any) -> bool:
    return type(value) in (Extent, DynamicShape)


def for_op(argument: Any) -> Any:
    """TensorFlow converts an Extent that stands alone, but in a list it looks only for tensors."""
    if type(argument) in (list, tuple, DynamicShape, slice) and _holds_extent(argument):
        parts = [
            part.converted(tf.int32) if type(part) is Extent else for_op(part)
            for part in _parts(argument)
        ]
        if type(argument) is slice:
            return slice(*parts)
        return parts if type(argument) is list else tuple(parts)
    return argument


def _parts(value: Any) -> Any:
    return (value.start, value.stop, value.step) if type(value) is slice else value


def _holds_extent(value: Any) -> bool:
    if type(value) in (list, tuple, DynamicShape, slice):
        return any(map(_holds_extent, _parts(value)))
    return type(value) is Extent


def _as_shape(sizes: tuple[Any, ...]) -> Any:
    if not _holds_extent(sizes):
        return tf.TensorShape(sizes)
    if any(type(size) is not Extent and not (type(size) is int and size >= 0) for size in sizes):
        raise GraphBreak("a shape is made of what is no size")
    return DynamicShape(sizes)


def operate(function: Callable[..., Any], *operands: Extent) -> Extent:
    """Applies an operator to numbers that are known only at run time, with Python's meaning."""
    tensors = [operand.tensor for operand in operands]
    if function in (operator.and_, operator.or_) and all(one.dtype.is_bool for one in tensors):
        return Extent(function(*tensors))
    if function not in (*_ARITHMETIC, *_COMPARISONS, operator.neg):
        raise GraphBreak(f"{function.__name__} of a number that only running tells")
    is_float = function is operator.truediv or any(one.dtype.is_floating for one in tensors)
    tensors = [tf.cast(tensor, tf.float64 if is_float else tf.int64) for tensor in tensors]
    if function in _DIVISIONS:  # Python raises where a float division would not.
        flow.require(tf.not_equal(tensors[1], 0))
    return Extent(function(*tensors))


def _binary(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def apply(self: Extent, other: Any) -> Any:
        if type(other) in (int, float):
            other = Extent(tf.constant(other, tf.int64 if type(other) is int else tf.float64))
        if type(other) is not Extent:
            return NotImplemented
        return operate(function, *((other, self) if reflected else (self, other)))

    return apply


def _define_operators() -> None:
    for function in _ARITHMETIC:
        setattr(Extent, f"__{function.__name__}__", _binary(function))
        setattr(Extent, f"__r{function.__name__}__", _binary(function, reflected=True))


_define_operators()
