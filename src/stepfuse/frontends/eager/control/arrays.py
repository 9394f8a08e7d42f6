"""A TensorArray that behaves in a trace as it does eagerly."""

from typing import Any

import tensorflow as tf

from stepfuse.compat import private
from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.interpret.recording import Recording

METHODS = ("read", "write", "stack", "unstack", "concat", "size")


class EagerArray(tf.TensorArray):
    """Eagerly a write changes the array itself, and by default a read clears the element."""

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

    def set_flow(self, flow: Any) -> None:
        private.set_flow(private.implementation(self), flow)

    def write(self, index: Any, value: Any, name: Any = None) -> "EagerArray":
        return self._become(self._implementation.write(_position(index), value))

    def unstack(self, value: Any, name: Any = None) -> "EagerArray":
        return self._become(self._implementation.unstack(value))

    def read(self, index: Any, name: Any = None) -> Any:
        self._has_cleared = self._clears
        return super().read(_position(index))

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
