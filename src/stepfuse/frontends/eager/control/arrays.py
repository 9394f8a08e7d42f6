"""A TensorArray that behaves in a trace as it does eagerly."""

import sys
from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager.control.flow import require
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.values import is_library_module
from stepfuse.frontends.eager.interpret.recording import Recording

METHODS = ("read", "write", "stack", "unstack", "concat", "size")


class EagerArray(tf.TensorArray):
    """Eagerly a write changes the array itself, and by default a read clears the element."""

    is_from_outside = False

    def __init__(
        self,
        recording: Recording,
        dtype: Any,
        size: Any = None,
        dynamic_size: Any = None,
        clear_after_read: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(dtype, size, dynamic_size, **options)
        self._recording = recording
        self._clears, self._has_cleared = clear_after_read is None or bool(clear_after_read), False
        # The cleared elements lie within these bounds.
        self._cleared: tuple[Any, ...] = tf.constant(1), tf.constant(0)

    def set_flow(self, flow: Any) -> None:
        private.set_flow(private.implementation(self), flow)

    @property
    def state(self) -> list[Any]:
        """The tensors that a branch or a loop has to carry."""
        return [self.flow, *self._cleared]

    def set_state(self, flow: Any, lowest: Any, highest: Any) -> None:
        self.set_flow(flow)
        self._cleared = lowest, highest

    def moved(self, flow: Any) -> "EagerArray":
        """Makes it a variable of the current loop, with these contents."""
        self.set_flow(flow)
        self._has_cleared = False
        return self._recording.own(self)

    def write(self, index: Any, value: Any, name: Any = None) -> "EagerArray":
        index = _position(index)
        if self._has_cleared and not self.is_from_outside:
            lowest, highest = self._cleared
            self._cleared = lowest, tf.where(tf.equal(index, highest), highest - 1, highest)
        return self._become(self._implementation.write(index, value))

    def unstack(self, value: Any, name: Any = None) -> "EagerArray":
        return self._become(self._implementation.unstack(value))

    def read(self, index: Any, name: Any = None) -> Any:
        # TensorFlow's own loops read each element once, from arrays that no one else has.
        is_tensorflows = is_library_module(sys._getframe(1).f_globals.get("__name__"))
        if self._clears and not is_tensorflows:
            self._clear(_position(index))
        self._has_cleared = self._clears
        return super().read(_position(index))

    def _clear(self, index: Any) -> None:
        """The trace fails where the element may be cleared already, since that raises eagerly."""
        if self.is_from_outside:
            raise GraphBreak("a read would clear part of a TensorArray from outside")
        self._recording.require_owned(self)
        lowest, highest = self._cleared
        require((index < lowest) | (index > highest))
        bounds = tf.minimum(lowest, index), tf.maximum(highest, index)
        self._cleared = tuple(tf.where(lowest > highest, index, bound) for bound in bounds)

    def stack(self, name: Any = None) -> Any:
        self._require_whole()
        return super().stack()

    def concat(self, name: Any = None) -> Any:
        self._require_whole()
        return super().concat()

    def parts(self) -> tuple[Any, ...]:
        """The arguments of `real_array`."""
        if not self.element_shape.is_fully_defined():
            raise GraphBreak("a TensorArray of unknown shape outlives the trace")
        return self.stack(), bool(self.dynamic_size), self._clears, bool(self._infer_shape)

    def _become(self, written: Any) -> "EagerArray":
        self._recording.require_owned(self)
        self.set_flow(written.flow)
        return self

    def _require_whole(self) -> None:
        if self._has_cleared:
            raise GraphBreak("a read has cleared part of a TensorArray")


def _position(index: Any) -> Any:
    return tf.convert_to_tensor(index, tf.int32)


def make(recording: Recording, *args: Any, **kwargs: Any) -> EagerArray:
    recording.flow.has_array = True
    args, kwargs = recording.for_library((args, kwargs))
    return recording.own(EagerArray(recording, *args, **kwargs))


def real_array(rows: Any, dynamic_size: bool, clear_after_read: bool, infer_shape: bool) -> Any:
    options = {"infer_shape": infer_shape, "element_shape": rows.shape[1:] if infer_shape else None}
    array = tf.TensorArray(rows.dtype, len(rows), dynamic_size, clear_after_read, **options)
    return array.unstack(rows)


def made_by(recording: Recording) -> list[EagerArray]:
    return [value for value in recording.made.values() if type(value) is EagerArray]


def rows_of(array: tf.TensorArray) -> Any:
    """A real one's elements, stacked. Eagerly, too, an unwritten one reads as zeros."""
    elements = private.elements(private.implementation(array))
    shape = next((it.shape for it in elements if it is not None), array.element_shape).as_list()
    if not elements:
        return tf.zeros([0, *shape], array.dtype)
    zeros = tf.zeros(shape, array.dtype)
    return tf.convert_to_tensor([zeros if element is None else element for element in elements])


def options_of(array: tf.TensorArray) -> tuple[Any, ...]:
    inner = private.implementation(array)
    flags = private.dynamic_size(inner), private.clear_after_read(inner), private.infer_shape(inner)
    return type(inner), *map(bool, flags)


def loaded(recording: Recording, array: tf.TensorArray, source: str) -> Any:
    """What stands for a TensorArray from outside. Only a loop's own may be written to."""
    guards, options = recording.guards, options_of(array)
    if options[0] is not private.EagerTensorArray or recording.is_taped:
        raise GraphBreak("a TensorArray comes from outside")
    guards.require(f"{guards.constant(options_of)}({source}) == {guards.constant(options)}")
    with tf.init_scope():
        real = rows_of(array)
    rows = recording.load(real, f"{guards.constant(rows_of)}({source})")
    _, is_dynamic, clears, infers = options
    recording.flow.has_array = True
    with recording.graph.as_default():
        shape = rows.shape[1:] if infers else None
        named = {"infer_shape": infers, "element_shape": shape}
        size = len(real) if rows.shape[0] else tf.shape(rows)[0]
        made = EagerArray(recording, rows.dtype, size, is_dynamic, clears, **named)
        made.set_flow(private.implementation(made).unstack(rows).flow)
    made.is_from_outside = True
    return made


def refilled(array: tf.TensorArray, rows: tf.Tensor) -> tf.TensorArray:
    """Gives a real one these elements."""
    inner = private.implementation(array)
    private.set_elements(inner, tf.unstack(rows))
    if private.infer_shape(inner):
        private.set_element_shape(inner, rows.shape[1:])
    return array
