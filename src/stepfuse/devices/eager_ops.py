"""Stands before every eager op and call, once native steps run on the host beside a GPU.

No op may see a variable that has been left behind. Between native steps, small ops also stay on the
host, where their operands are and where their results will be wanted.
"""

import contextlib
import functools
import os
import re
import threading
from collections import Counter
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.backend.tensors import Tensor
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.devices import residency
from stepfuse.devices.residency import current, running
from stepfuse.graph.model import READING_A_VARIABLE
from stepfuse.settings import settings

OPS_AFTER_A_STEP = 256  # So many eager ops after a native step count as being between steps.
MOST_USES_OF_A_COPY = 8  # With more between two steps, a variable goes back to its device.
SMALL_OPERANDS = 1 << 16  # Elements. A transfer of so few takes longer than an op on them.
_LONGEST_LIST = 64
_ASSIGNING = frozenset({"AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"})
_OF_THEIR_DEVICE = re.compile("Random|Multinomial|Shuffle|Normal|Conv|Identity")
_PLAIN = (str, bytes, int, float, np.generic, tf.DType, tf.TensorShape, type(None))


class _Thread(threading.local):
    ops_left = 0  # While above zero, this thread is between native steps.


thread = _Thread()
uses_of_copies = Counter[int]()  # By eager ops, since the last native step.


def taking_handles(stock: Method) -> Method:
    def call(*arguments: Any, **options: Any) -> Any:
        running[key := id(arguments)] = arguments
        try:
            if current:
                _prepare(list(residency.uses_in(arguments)), "")
            return stock(*arguments, **options)
        finally:
            del running[key]

    return call


def running_op(stock: Method) -> Method:
    """For the call that takes the context, the op, its name, its inputs and then its attributes."""

    def execute(*arguments: Any) -> Any:
        running[key := id(arguments)] = arguments
        try:
            op, given = arguments[1], arguments[3:]
            if current and (uses := list(residency.uses_in(given))):
                with residency.lock:
                    if (copy := _prepare(uses, op, given[0])) is not None:
                        return _on_host(stock, *arguments[:3], copy, *given[1:])
            elif thread.ops_left:
                thread.ops_left -= 1
                if _may_move(op) and _are_small_and_here(given) and _is_unplaced():
                    with contextlib.suppress(Exception):  # Any error is for the GPU to raise.
                        return _on_host(stock, *arguments)
            return stock(*arguments)
        finally:
            del running[key]

    return execute


def running_op_or_function(stock: Method) -> Method:
    def execute(context: Any, device: str, op: Any, inputs: Any, *rest: Any) -> Any:
        running[key := id(rest)] = (inputs,)
        try:
            if current and (uses := list(residency.uses_in(inputs))):
                with residency.lock:
                    if (copy := _prepare(uses, os.fsdecode(op), inputs[0])) is not None:
                        return stock(context, ops.host(), op, [copy, *inputs[1:]], *rest)
            return stock(context, device, op, inputs, *rest)
        finally:
            del running[key]

    return execute


def converting(stock: Method) -> Method:
    """For the call that makes a tensor of a Python value, which TensorFlow would put on the GPU."""

    def convert(value: Any, *arguments: Any, **options: Any) -> Tensor:
        if thread.ops_left and _are_small_and_here([value]) and _is_unplaced():
            return _on_host(functools.partial(stock, **options), value, *arguments)
        return stock(value, *arguments, **options)

    return convert


def _prepare(uses: list[tuple[Tensor, bool]], op: str, first: Any = None) -> Tensor | None:
    """Returns a copy for the op to use as its `first` input, or else updates the originals."""
    copy = residency.copies.get(id(first)) if id(first) in current and len(uses) == 1 else None
    is_plain = op == "ReadVariableOp" or op in _ASSIGNING
    if copy and is_plain and uses_of_copies[copy.key] < MOST_USES_OF_A_COPY and _is_unobserved():
        uses_of_copies[copy.key] += 1
        copy.is_ahead |= op in _ASSIGNING
        return copy.handle
    keys = [id(handle) for handle, _ in uses]
    if not current.isdisjoint(keys):
        only_reads = op in READING_A_VARIABLE
        written = [id(handle) for handle, may_write in uses if may_write and not only_reads]
        residency.return_to_device(keys, written)
    return None


def _on_host(call: Method, *arguments: Any) -> Any:
    state = private.thread_local_data(private.eager_context())
    before = state.device_name
    try:
        state.device_name = _host()
        return call(*arguments)
    finally:
        state.device_name = before


_host = functools.cache(ops.host)


def _is_unobserved() -> bool:
    """A tape or a callback would take note of the handle that an op is given."""
    has_callbacks = private.thread_local_data(private.eager_context()).op_callbacks
    return private.pywrap_tfe.TFE_Py_TapeSetIsEmpty() and not has_callbacks


def _is_unplaced() -> bool:
    return settings.enabled and not private.thread_local_data(private.eager_context()).device_name


@functools.cache
def _may_move(op: str) -> bool:
    """Whether it computes the same on either device, and little of it."""
    is_known = op in core.lowered_ops() and not _OF_THEIR_DEVICE.search(op)
    return is_known and not private.op_def_registry.get(op).is_stateful


def _are_small_and_here(operands: Any) -> bool:
    for operand in operands:
        if type(operand) is private.EagerTensor:
            if operand.backing_device != _host() or private.num_elements(operand) > SMALL_OPERANDS:
                return False
        elif isinstance(operand, list | tuple):
            if len(operand) > _LONGEST_LIST or not _are_small_and_here(operand):
                return False
        elif isinstance(operand, np.ndarray):
            if operand.size > SMALL_OPERANDS:
                return False
        elif not isinstance(operand, _PLAIN):
            return False
    return True
