"""Copies version 1 TensorArrays, their gradients and the stacks of loops, as lists.

A list is a value, so each array's latest one is carried through the branches and loops that use it.
"""

from collections.abc import Callable, Collection
from typing import Any

import tensorflow as tf

from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.frontends.session.convert import lists
from stepfuse.frontends.session.convert.bindings import Bindings
from stepfuse.frontends.session.convert.handles import CREATING, Array, Handles
from stepfuse.frontends.session.convert.scopes import Scope, Scopes
from stepfuse.graph.version1 import ARRAY_OPS

# An array refuses a second write, a write after a read, and mostly a second read. So beside its
# items is a list of marks, to which each write adds one and each read adds this.
_READ = 1 << 32


class Arrays:
    def __init__(self, scopes: Scopes, bindings: Bindings, value: Callable[[Any], Any]) -> None:
        self._scopes, self._bindings, self._value = scopes, bindings, value
        self.handles = Handles(scopes)

    def state_for(self, ops: Collection[Any], scope: Scope) -> tuple[list[Any], list[Any]]:
        """The keys of the lists that these ops use: those that exist here, and the others."""
        carried: list[Any] = []
        local: list[Any] = []
        for array in dict.fromkeys(self.handles.used_by(op) for op in ops if op.type in ARRAY_OPS):
            is_here = self._scopes.tests[array.made_by] <= scope and self._find(array)
            (carried if is_here else local).extend(_keys(array))
        for key in carried:
            self._bindings[key] = self._bindings[key]  # Reading it unwraps its optional.
        return carried, local + [(Array(op), "items") for op in ops if self.handles.stands(op)]

    def copy(self, op: tf.Operation) -> None:
        array = self.handles.used_by(op)
        if op.type not in CREATING and not self._find(array):
            raise Declined(Reason.SESSION, f"{op.name} uses an array that a loop passes on")
        results = _COPIERS[op.type](self, op, array)
        for output, result in zip(op.outputs, results, strict=True):
            if result is not None:
                self._bindings[id(output)] = result

    def _find(self, array: Array) -> bool:
        """Whether it exists, given that a gradient starts as zeros when it is first needed."""
        if (array, "items") not in self._bindings and array.gradients and self._find(array.primal):
            shape = self._shape_of(array.primal)
            self._start(array, lists.of_rows(tf.zeros(shape, self._dtype(array))))
        return (array, "items") in self._bindings

    def _shape_of(self, array: Array) -> Any:
        items = self._bindings[array, "items"]
        return items if array.is_popped else tf.shape(lists.stacked(items, self._dtype(array)))

    def _dtype(self, array: Array) -> Any:
        return self.handles.creator(array).get_attr("dtype")

    def _element_shape(self, array: Array) -> Any:
        return tf.TensorShape(self.handles.creator(array).get_attr("element_shape"))

    def _start(self, array: Array, items: Any) -> None:
        self._bindings[array, "items"] = items
        self._bindings[array, "marks"] = lists.of_rows(tf.zeros([lists.length_of(items)], tf.int64))
        self._bindings[array, "shape"] = lists.of_rows(tf.zeros([1], tf.float64))

    def _positions(self, op: tf.Operation) -> lists.Positions:
        maker = self._scopes.original(op.inputs[1]).op
        if op.type in ("TensorArrayReadV3", "TensorArrayWriteV3"):
            return tf.ensure_shape(self._value(op.inputs[1]), [])
        positions = tf.ensure_shape(self._value(op.inputs[1]), [None])
        is_range = maker.type == "Range" and maker in self._scopes.tests
        if is_range and list(map(self._scopes.constant, maker.inputs))[::2] == [0, 1]:
            return lists.Leading(tf.size(positions))
        return positions

    def _mark(self, array: Array, positions: lists.Positions, amount: int) -> Any:
        amounts = tf.fill(lists.shape_of(positions), tf.constant(amount, tf.int64))
        marks = lists.add(self._bindings[array, "marks"], positions, amounts)
        self._bindings[array, "marks"] = marks
        return lists.read(marks, positions, tf.int64)

    def _create(self, op: tf.Operation, array: Array) -> list[Any]:
        length = self._value(op.inputs[0])
        self._start(array, lists.reserved(length, self._dtype(array), self._element_shape(array)))
        return [None, _flow()]

    def _write(self, op: tf.Operation, array: Array) -> list[Any]:
        positions, values = self._positions(op), self._value(op.inputs[2])
        if array.gradients:
            _require(self._mark(array, positions, 1) < _READ)
            items = self._bindings[array, "items"]
            self._bindings[array, "items"] = lists.add(items, positions, values)
            return [_flow()]
        if array.made_by.get_attr("dynamic_size"):
            self._grow(array, lists.end_of(positions))
        _require(tf.equal(self._mark(array, positions, 1), 1))
        shape, items = self._element_shape(array), self._bindings[array, "items"]
        frames = self._scopes.frames
        values = _fitted(values, shape, positions)
        if array.made_by.get_attr("identical_element_shapes") and not shape.is_fully_defined():
            self._require_one_shape(array, tf.shape(values)[int(lists.are_many(positions)) :])
        is_first = self.handles.writers[array] == [op] and frames[op] == frames[array.made_by]
        if type(positions) is lists.Leading and is_first:
            _require(tf.equal(tf.shape(values)[0], positions.size))
            items = lists.resized(lists.of_rows(values, shape), lists.length_of(items))
        else:
            items = lists.write(items, positions, values)
        self._bindings[array, "items"] = items
        return [_flow()]

    def _require_one_shape(self, array: Array, shape: Any) -> None:
        """The first write settles it. It is kept as one number: a polynomial's value at e."""
        powers = tf.exp(tf.range(tf.size(shape), dtype=tf.float64))
        number = 1 + tf.reduce_sum(tf.cast(shape + 1, tf.float64) * powers)
        kept, position = self._bindings[array, "shape"], tf.constant(0)
        settled = lists.read(kept, position, tf.float64)
        _require(tf.equal(settled, 0) | tf.equal(settled, number))
        self._bindings[array, "shape"] = lists.write(kept, position, number)

    def _grow(self, array: Array, end: Any) -> None:
        for key in ((array, "items"), (array, "marks")):
            length = tf.maximum(lists.length_of(self._bindings[key]), end)
            self._bindings[key] = lists.resized(self._bindings[key], length)

    def _note_read(self, op: tf.Operation, array: Array, positions: lists.Positions) -> None:
        marks, creator = self._mark(array, positions, _READ), self.handles.creator(array)
        if array.gradients or creator.get_attr("clear_after_read"):
            _require(marks < 2 * _READ)
        shapes = [self._element_shape(array)]
        if op.type == "TensorArrayGatherV3":
            shapes.append(tf.TensorShape(op.get_attr("element_shape")))
        if array.gradients or any(shape.is_fully_defined() for shape in shapes):
            return
        # An unwritten item is zeros, of the shape that all others must have.
        is_written = marks % _READ > 0
        if op.type == "TensorArrayReadV3" or not creator.get_attr("identical_element_shapes"):
            _require(is_written)
        _require(tf.reduce_any(is_written))

    def _read(self, op: tf.Operation, array: Array) -> list[Any]:
        positions = self._positions(op)
        self._note_read(op, array, positions)
        values = lists.read(self._bindings[array, "items"], positions, self._dtype(array))
        if op.type == "TensorArrayGatherV3":
            values = _fitted(values, tf.TensorShape(op.get_attr("element_shape")), positions)
        return [values]

    def _concatenate(self, op: tf.Operation, array: Array) -> list[Any]:
        items = self._bindings[array, "items"]
        positions = lists.Leading(lists.length_of(items))
        _require(tf.equal(self._mark(array, positions, _READ), _READ + 1))
        return list(
            tf.raw_ops.TensorListConcatV2(
                input_handle=items,
                element_shape=lists.ANY_SHAPE,
                leading_dims=tf.zeros([0], tf.int64),
                element_dtype=self._dtype(array),
            )
        )

    def _size(self, _op: Any, array: Array) -> list[Any]:
        return [lists.length_of(self._bindings[array, "items"])]

    def _gradient(self, _op: Any, _array: Array) -> list[Any]:
        return [None, _flow()]

    def _create_stack(self, op: tf.Operation, array: Array) -> list[Any]:
        if self._scopes.constant(op.inputs[0]) != -1:
            raise Declined(Reason.SESSION, f"{op.name} has a limit")
        self._bindings[array, "items"] = tf.raw_ops.EmptyTensorList(
            element_shape=lists.ANY_SHAPE, max_num_elements=-1, element_dtype=self._stacked(array)
        )
        return [None]

    def _stacked(self, stack: Array) -> Any:
        return tf.int32 if stack in self.handles.held else stack.made_by.get_attr("elem_type")

    def _push(self, op: tf.Operation, stack: Array) -> list[Any]:
        if self.handles.is_spare(stack):
            return [None]
        held = self.handles.held.get(stack)
        value = self._shape_of(Array(held)) if held else self._value(op.inputs[1])
        self._bindings[stack, "items"] = tf.raw_ops.TensorListPushBack(
            input_handle=self._bindings[stack, "items"], tensor=value
        )
        return [None if held else value]

    def _pop(self, op: tf.Operation, stack: Array) -> list[Any]:
        if self.handles.is_spare(stack):
            return [None]
        self._bindings[stack, "items"], value = tf.raw_ops.TensorListPopBack(
            input_handle=self._bindings[stack, "items"],
            element_shape=lists.ANY_SHAPE,
            element_dtype=self._stacked(stack),
        )
        if stack not in self.handles.held:
            return [value]
        self._bindings[Array(op), "items"] = value
        return [None]


def _keys(array: Array) -> list[Any]:
    is_stack = array.made_by.type == "StackV2"
    return [(array, part) for part in (["items"] if is_stack else ["items", "marks", "shape"])]


def _fitted(values: Any, element: Any, positions: lists.Positions) -> Any:
    if element.rank is None:
        return values
    return tf.ensure_shape(values, [None] * lists.are_many(positions) + element.as_list())


def _flow() -> Any:
    """It orders an array's ops, and its value means nothing."""
    return tf.constant(0.0)


def _require(condition: Any) -> None:
    """The session runs a call that fails, and says why in its own words."""
    tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=["a TensorArray is misused"])


_COPIERS: dict[str, Callable[[Arrays, Any, Array], list[Any]]] = {
    "TensorArrayV3": Arrays._create,
    "TensorArrayWriteV3": Arrays._write,
    "TensorArrayScatterV3": Arrays._write,
    "TensorArrayReadV3": Arrays._read,
    "TensorArrayGatherV3": Arrays._read,
    "TensorArrayConcatV3": Arrays._concatenate,
    "TensorArraySizeV3": Arrays._size,
    "TensorArrayGradV3": Arrays._gradient,
    "StackV2": Arrays._create_stack,
    "StackPushV2": Arrays._push,
    "StackPopV2": Arrays._pop,
}
