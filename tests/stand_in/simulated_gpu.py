"""Loads the device of device.cc, and gives it the kernels that a GPU would have."""

import collections
import ctypes
import functools
import re
from pathlib import Path

from tensorflow.core.framework import types_pb2 as types
from tensorflow.python.framework import kernels, op_def_registry

library = ctypes.CDLL(str(Path(__file__).parents[2] / "build" / "libstand_in.so"))
transfers, bytes_in_use, memory_limit = (
    ctypes.c_int64.in_dll(library, f"stand_in_{name}")
    for name in ("transfers", "bytes_in_use", "memory_limit")
)

# TensorFlow keeps int32 and strings in the host's memory.
NAMES = "FLOAT DOUBLE HALF BFLOAT16 INT8 INT16 INT64 UINT8 UINT32 UINT64 BOOL COMPLEX64"
NUMBERS = {getattr(types, f"DT_{name}") for name in NAMES.split()}
ONLY_ON_THE_HOST = re.compile(
    "Dataset|Iterator|Optional|Table|PyFunc|Summary|Queue|Shuffle|Sampler|Mkl|Collective|Generator"
    "|Element|Quantiz|Ragged|Debug|Stepfuse|^_?Xla"
)
SHAPE_TYPES = re.compile("T(idx|shape|perm|axis|paddings|multiples|dim|len)|Index|index_type")


@functools.cache
def attach():
    every = collections.defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        every[kernel.op, kernel.device_type].append(kernel)
    for (op, device), listed in list(every.items()):
        definition = op_def_registry.get(op)
        if device != "CPU" or not definition or ONLY_ON_THE_HOST.search(op):
            continue
        if any(arg.type == types.DT_STRING for arg in arguments(definition)):
            continue
        if any(arg.type == types.DT_RESOURCE for arg in definition.output_arg):
            continue
        for kernel in listed:
            if not kernel.label and adapt(
                kernel, definition, every[op, "DEFAULT"] + every[op, "GPU"]
            ):
                message = kernel.SerializeToString()
                library.stand_in_add_kernel(message, len(message))


def arguments(definition):
    return [*definition.input_arg, *definition.output_arg]


def adapt(kernel, definition, present):
    """Makes it a GPU's kernel, for the types that no `present` one takes, if any."""
    names = [attribute.name for attribute in definition.attr if attribute.type == "type"]
    name = next((each for each in ("dtype", "T", "element_dtype") if each in names), None)
    if name:
        left = allowed(kernel, name).difference(*(allowed(other, name) for other in present))
        others = [rule for rule in kernel.constraint if rule.name != name]
        del kernel.constraint[:]
        kernel.constraint.extend(others)
        kernel.constraint.add(name=name).allowed_values.list.type.extend(left)
    kernel.device_type = "GPU"
    kernel.host_memory_arg[:] = [arg.name for arg in arguments(definition) if is_on_host(arg, name)]
    return bool(left) if name else not present


def allowed(kernel, name):
    rules = (set(rule.allowed_values.list.type) for rule in kernel.constraint if rule.name == name)
    return NUMBERS.intersection(*rules)


def is_on_host(argument, main_type):
    if argument.type in (types.DT_INT32, types.DT_RESOURCE):
        return True
    is_shape = argument.name == "shape" and argument.type_attr != main_type
    return is_shape or bool(SHAPE_TYPES.fullmatch(argument.type_attr))
