"""Registers our ops with TensorFlow, and runs ops without its Python layers."""

import ctypes
import functools
import mmap
import os
import re
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import core
from stepfuse.backend.tensors import Tensor, Tensors, adopt
from stepfuse.compat import private
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.graph import kernels
from stepfuse.graph.dtypes import BFLOAT16
from stepfuse.graph.model import Node
from stepfuse.graph.support import Support

STATEFUL_OP, STATELESS_OP = "StepfuseCall", "StepfuseStatelessCall"
MOST_THREADS = 1024  # As the compiler takes.
_registering = threading.Lock()


def host() -> str:
    """The full name of this process's first CPU."""
    return f"{private.eager_context().host_address_space()}/device:CPU:0"


def gpu() -> str | None:
    """The first GPU that TensorFlow uses, CUDA's or a plugin's. Asking does not initialize it."""
    visible = (each for each in tf.config.get_visible_devices() if each.device_type != "CPU")
    device = next(visible, None)
    return device and host().replace("CPU", device.device_type)


def thread_count() -> int:
    """The cores that we have, or fewer if TensorFlow was told to use fewer."""
    setting = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    asked = tf.config.threading.get_intra_op_parallelism_threads()
    asked = asked or (int(setting) if setting.isdecimal() else 0)
    return min(core.processor().core_count, asked if asked > 0 else MOST_THREADS, MOST_THREADS)


def constant(array: Any) -> Tensor:
    """An eager tensor on the first CPU, whatever mode or device scope TensorFlow is in."""
    return adopt(array, host())


def constants(protos: Iterable[Any]) -> list[Tensor]:
    return [constant(tf.make_ndarray(proto)) for proto in protos]


def run(device: str, op: str, inputs: Tensors, output_count: int, *attributes: Any) -> Any:
    """Runs an op, unseen by tapes and strategies. `attributes` are names and values in turn."""
    handle = private.context_handle(private.eager_context())
    return private.pywrap_tfe.TFE_Py_Execute(handle, device, op, inputs, attributes, output_count)


def on_gpu(array: Any) -> Tensor:
    """A copy there. TensorFlow keeps one while its source lives, so the source is a new tensor."""
    source = constant(array)
    return run(gpu() or "", "Identity", [source], 1, "T", private.datatype_enum(source))[0]


def support() -> Support:
    return Support(core.lowered_ops(), host(), gpu(), can_call_out)


def can_call_out(node: Node) -> bool:
    """Whether a program may run TensorFlow's kernel for this node."""
    return kernels.is_callable(node, bool(gpu())) and _has_call_outs()


def kernel_finder(origins: list[Node]) -> core.FindKernel:
    def find_kernel(origin: int, question: list[int]) -> list[int]:
        node = origins[origin]
        return kernels.describe(node, question) if can_call_out(node) else []

    return find_kernel


def _has_call_outs() -> bool:
    if problem() or not can_call_eagerly():
        return False
    with _registering:
        return _context_for_call_outs()[0] is private.context_handle(private.eager_context())


@functools.cache
def _context_for_call_outs() -> tuple[Any, bytes]:
    """The runtime borrows both for good."""
    handle, device = private.context_handle(private.eager_context()), host().encode()
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(handle)  # Some releases give it none.
    address = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(handle, name)
    core.function("prepare_call_outs")(address, device)
    return handle, device


@functools.cache
def uses_onednn_for_bfloat16() -> bool:
    """That depends on the build, the processor and the settings. Only oneDNN rounds a product."""
    left, right = np.zeros((2, 32, 32), tf.bfloat16.as_numpy_dtype)
    left[0, :2], right[:2, 0] = 1, (1, 3 / 512)
    operands = [constant(left), constant(right)]
    [product] = run(host(), "MatMul", operands, 1, "T", BFLOAT16)
    return bool(np.asarray(product)[0, 0] > 1)


def problem() -> str | None:
    """Register the ops, once. Returns why they cannot run here, if they cannot."""
    with _registering:
        return _register()


def can_call_eagerly(has_variables: bool = True) -> bool:
    """Whether programs can be called without the op, once that is registered."""
    with _registering:
        return _prepare_eager_calls() and (not has_variables or _knows_variable_layout())


@functools.cache
def _prepare_eager_calls() -> bool:
    return not core.function("prepare_eager_calls")(os.fsencode(private.eager_extension.__file__))


def require() -> None:
    if cause := problem():
        report.warn(f"{cause}; TensorFlow runs the code instead")
        raise Declined(Reason.TENSORFLOW_VERSION, cause)


@functools.cache
def _register() -> str | None:
    private.context.ensure_initialized()
    name = tf.sysconfig.get_link_flags()[-1].removeprefix("-l")
    name = name[1:] if name.startswith(":") else f"lib{name}.dylib"
    path = Path(tf.sysconfig.get_lib(), name)
    paths = map(os.fsencode, (path, private.eager_extension.__file__))
    if missing := core.function("register_ops")(*paths, _abseil_namespace(path)):
        return f"this build of TensorFlow lacks {missing.decode()}"
    if not (_knows_variable_layout() or core.function("exports_variable_api")()):
        return "this build of TensorFlow does not lay out variables as expected"
    return None


def _abseil_namespace(library: Path) -> bytes:
    """As it is mangled in the library's symbols. It holds the date of Abseil's release."""
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        found = re.search(rb"_ZN(4absl\d+lts_\d{8})5Mutex", content)
        return found[1] if found else b"4absl"


@functools.cache
def _knows_variable_layout() -> bool:
    dtype = ("dtype", tf.float32.as_datatype_enum)
    value = constant(np.zeros(3, np.float32))
    name = private.context.anonymous_name()
    [handle] = run(host(), "VarHandleOp", [], 1, *dtype, "shape", [3], "shared_name", name)
    run(host(), "AssignVariableOp", [handle, value], 0, *dtype)
    try:
        [read] = run(host(), "ReadVariableOp", [handle], 1, *dtype)
        run(host(), "StepfuseProbe", [handle, read], 0)
    except tf.errors.OpError:
        return False
    return True


def can_call_onednn() -> bool:
    return bool(private.is_onednn_enabled()) and not gpu()
