"""Copies on the host of variables that live on a device, and which of the two is current.

Native steps work on the copy, and leave the variable behind. Every way by which Python can hand
TensorFlow a handle first calls `return_to_device` (see `eager_ops`). A variable that TensorFlow can
reach by itself, as from a dataset, is never left behind.
"""

import functools
import itertools
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import core, ops, variables
from stepfuse.backend.tensors import Tensor
from stepfuse.compat import private
from stepfuse.devices import transfers
from stepfuse.graph.dtypes import RESOURCE

lock = threading.RLock()  # Held while a copy is written, or any of the state below changes.
copies: dict[int, "HostCopy"] = {}  # By the `id` of the variable's handle.
current: set[int] = set()  # The keys of the copies that hold their variable's value.
running: dict[int, tuple[Any, ...]] = {}  # The arguments of each eager op in progress.
version = 0  # Changes whenever a copy ceases to be current, or to be ahead.
_versions = itertools.count(1)
_NUMBERS = {bool, int, float}


class HostCopy:
    def __init__(self, handle: Tensor) -> None:
        described = private.handle_data(handle).shape_and_type[0]
        self.key, self.dtype = id(handle), described.dtype
        self.original = weakref.ref(handle)
        weakref.finalize(handle, _forget, self.key).atexit = False
        self.is_ahead = False  # It has been written, and the variable has not.
        self.byte_count = transfers.byte_count(tf.TensorSpec(described.shape, self.dtype))
        name = ("shared_name", private.context.anonymous_name())
        attributes = ("dtype", self.dtype, "shape", None, *name)
        [self.handle] = transfers.run(ops.host(), "VarHandleOp", [], 1, *attributes)
        private.set_handle_data(self.handle, private.handle_data(handle))


def _forget(key: int) -> None:
    """The variable is gone, and the next handle may get the same `id`."""
    _note_change()
    current.discard(key)
    copies.pop(key, None)


def _note_change() -> None:
    global version
    version = next(_versions)


def copy_of(handle: Tensor) -> HostCopy:
    return copies.get(id(handle)) or copies.setdefault(id(handle), HostCopy(handle))


def fetch(stale: list[HostCopy], exclusive: Collection[HostCopy]) -> list[HostCopy] | None:
    """Makes these copies current. Returns those that may not stay so beyond one native call.

    If one of those is to be `exclusive`, it does nothing and returns None.
    """
    keys, originals = {copy.key for copy in stale}, [copy.original() for copy in stale]
    is_done = False
    try:
        current.update(keys)  # First, so that an op that is not seen running waits for the lock.
        busy = {id(handle) for given in list(running.values()) for handle, _ in uses_in(given)}
        pairs = zip(stale, originals, strict=True)
        shared = [copy for copy, handle in pairs if copy.key in busy or not _is_private(handle)]
        if not any(copy in exclusive for copy in shared):
            transfers.copy_variables(originals, *_handles_and_dtypes(stale))
            is_done = True
    finally:
        if not is_done:
            current.difference_update(keys)
    return shared if is_done else None


def return_to_device(read: Iterable[int], written: Iterable[int]) -> None:
    """Brings the variables with these keys up to date, for TensorFlow to use.

    Other small variables that are behind go in the same transfer, since they are likely to be next.
    """
    with lock:
        written = current.intersection(written)
        wanted = written | current.intersection(read)
        is_needed = any(copy.is_ahead for copy in map(copies.get, wanted) if copy)
        if written or is_needed:
            _note_change()
        if is_needed:
            behind = [(copy, copy.original()) for copy in list(copies.values()) if copy.is_ahead]
            _write_back([pair for pair in behind if pair[0].key in wanted or _is_small(*pair)])
        current.difference_update(written)


def uses_in(arguments: Iterable[Any]) -> Iterator[tuple[Tensor, bool]]:
    """Each resource handle among an op's arguments, and whether the op may write through it."""
    for argument in arguments:
        kind = type(argument)
        if kind is private.EagerTensor:
            if private.datatype_enum(argument) == RESOURCE:
                yield argument, True
        elif isinstance(argument, list | tuple):
            if not _NUMBERS.issuperset(map(type, argument)):
                yield from uses_in(argument)
        elif issubclass(kind, private.BaseVariable):
            yield private.variable_handle(argument), False


def _write_back(pairs: list[tuple[HostCopy, Tensor]]) -> None:
    ahead, originals = zip(*pairs, strict=True)
    handles, dtypes = _handles_and_dtypes(ahead)
    transfers.copy_variables(handles, originals, dtypes)
    for copy in ahead:
        copy.is_ahead = False


def _is_small(copy: HostCopy, original: Tensor | None) -> bool:
    return original is not None and copy.byte_count <= transfers.LARGEST_PACKED


def _handles_and_dtypes(some: Any) -> tuple[list[Tensor], list[int]]:
    return [copy.handle for copy in some], [copy.dtype for copy in some]


def _is_private(handle: Tensor) -> bool:
    """Whether it has a value, and only this Python object leads to it."""
    fewest = _fewest_references(handle.device)
    return fewest is not None and core.function("variable_references")(handle) == fewest


@functools.cache
def _fewest_references(device: str) -> int | None:
    """Those of a new variable. None unless the count is seen to rise with an alias."""
    if not ops.can_call_eagerly():
        return None
    count = core.function("variable_references")
    handle = variables.create(ops.constant(np.float32(0)), device)
    fewest, _alias = count(handle), private.copy_nograd(handle)
    return fewest if 0 < fewest < count(handle) else None
