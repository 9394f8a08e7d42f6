"""Eager calls of traced functions. Tapes, outer traces and saved models never come this way."""

import os
import re
from typing import Any

from stepfuse.backend import core
from stepfuse.backend.tensors import Tensors
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.frontends.data.iterator import with_real_iterators
from stepfuse.frontends.function import dispatch_cache
from stepfuse.frontends.function.inputs import caller
from stepfuse.jit.function import NativeFunction
from stepfuse.settings import settings


def calling_natively(stock: Method) -> Method:
    first_watched = private.framework_ops.uid()

    def adopt(atomic: private.AtomicFunction) -> NativeFunction:
        """One that is older than this patch may have run. Its name ends in its serial number."""
        native, serial = NativeFunction.of(atomic), re.search(rb"\d+$", atomic.name)
        if serial and int(serial[0]) < first_watched:
            native.streams.note_stock_call()
        return native

    def call_preflattened(atomic: private.AtomicFunction, inputs: Tensors) -> Any:
        state = private.thread_local_data(private.eager_context())
        if not state.is_eager:
            return stock(atomic, inputs)
        native = vars(atomic).get("_stepfuse") or adopt(atomic)
        is_on_cpu = not state.device_name or "CPU" in state.device_name
        is_wanted = settings.enabled and is_on_cpu and not state.op_callbacks
        if not (is_wanted or native.streams.are_ours):
            native.streams.note_stock_call()
            return stock(atomic, with_real_iterators(inputs))
        call = caller(atomic, native, inputs)
        outputs = call(inputs)
        dispatch_cache.observe(atomic, call, inputs)
        return atomic.function_type.pack_output(outputs)

    return call_preflattened


def with_our_folder(hidden: Any) -> Any:
    """TensorFlow leaves its own frames out of tracebacks and error messages. Ours go with them."""
    return type(hidden)([*hidden, f"{core.PACKAGE}{os.sep}"])
