"""Eager copies of a session's variables. While a copy is loaded, it is the one that is current."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepfuse.backend import ops, variables
from stepfuse.compat import private
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.frontends.session.convert.copying import variable_spec


@dataclass(eq=False)
class Mirror:
    handle: Any
    dtype: int
    reader: Any  # The graph's own tensor for its value, and op for assigning it.
    writer: Any
    is_written: bool = False  # By some native run.


class Mirrors:
    def __init__(self, run: Callable[[list[Any], list[Any], dict[Any, Any]], list[Any]]) -> None:
        """`run(tensors, ops, feeds)` runs the session."""
        self.lock = threading.RLock()
        self.loaded: set[Mirror] = set()
        self.run = run
        self._by_name: dict[Any, Mirror] = {}
        self._stock_runs = 0  # In progress, and able to use a variable.
        self._thread = threading.local()

    def of(self, variable: Any) -> Mirror:
        """Two ops with one shared name are one variable."""
        name = variable.get_attr("container"), variable.get_attr("shared_name") or variable.name
        if name not in self._by_name:
            self._by_name[name] = _make_mirror(variable)
        return self._by_name[name]

    def handle_of(self, variable: Any) -> Any:
        return self.of(variable).handle

    def load(self, wanted: set[Mirror]) -> bool:
        """Returns whether they are now loaded. Raises what the session raises."""
        if self._stock_runs:
            return False
        missing = list(wanted - self.loaded)
        with self.untouched():
            values = self.run([mirror.reader for mirror in missing], [], {})
        for mirror, value in zip(missing, values, strict=True):
            variables.assign(mirror.handle, ops.constant(np.array(value)))
        self.loaded.update(missing)
        return True

    @contextlib.contextmanager
    def untouched(self) -> Iterator[None]:
        """Around a run of the session that needs no mirror to be written back."""
        self._thread.is_exempt = True
        try:
            yield
        finally:
            self._thread.is_exempt = False

    @contextlib.contextmanager
    def handed_back(self) -> Iterator[None]:
        """Around any other: the session's variables are current, and stay its own meanwhile."""
        if getattr(self._thread, "is_exempt", False):
            self._thread.is_exempt = False  # A py_func in this run may run the session again.
            yield
            return
        with self.lock:
            self._write_back()
            self._stock_runs += 1
        try:
            yield
        finally:
            with self.lock:
                self._stock_runs -= 1

    def _write_back(self) -> None:
        pending = {mirror for mirror in self.loaded if mirror.is_written}
        while pending:
            # Variables that start from one tensor have to be fed one at a time.
            batch = {id(mirror.writer.inputs[1]): mirror for mirror in pending}.values()
            values = ((each.writer, variables.read(each.handle, each.dtype)) for each in batch)
            feeds = {
                writer.inputs[1].ref(): private.numpy(value).copy() for writer, value in values
            }
            with self.untouched():
                self.run([], [mirror.writer for mirror in batch], feeds)
            pending.difference_update(batch)
        self.loaded.clear()


def _make_mirror(variable: Any) -> Mirror:
    spec, output = variable_spec(variable), variable.outputs[0]
    users = [op for op in output.consumers() if not op.control_inputs]
    writers = [op for op in users if op.type in ("Assign", "AssignVariableOp")]
    readers = [op.outputs[0] for op in users if op.type in ("ReadVariableOp", "Identity")]
    readers = [tensor for tensor in readers if tensor.dtype == spec.dtype]
    if not (writers and readers and spec.shape.is_fully_defined()):
        raise Declined(Reason.SESSION, f"{variable.name} is not a plain variable")
    if any("Dataset" in op.type for op in output.consumers()):
        raise Declined(Reason.SESSION, f"a dataset can read {variable.name} at any time")
    zeros = ops.constant(np.zeros(spec.shape, spec.dtype.as_numpy_dtype))
    handle = variables.create(zeros)
    private.set_handle_name(handle, variable.name)
    private.set_handle_data(handle, private.handles.create_handle_data(spec.shape, spec.dtype))
    return Mirror(handle, spec.dtype.as_datatype_enum, readers[0], writers[0])
