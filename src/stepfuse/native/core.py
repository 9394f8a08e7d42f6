"""Bindings for core/include/stepfuse.h."""

import ctypes
import functools
import itertools
import os
import platform
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepfuse import report

PACKAGE = Path(__file__).parents[1]


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_Options = _structure(
    vector_bytes=c_int32,
    thread_count=c_int32,
    graph_rewrites=c_int32,
    call_rewrites=c_int32,
    skipped_rewrites=c_int32,
    uses_xla=c_int32,
    tensorflow_release=c_int32,
    most_lowered=c_int32,
    prints_text=c_int32,
    verifies_plan=c_int32,
)
_KnownOutput = _structure(rank=c_int32, count=c_int32, values=c_int64 * 12)
_Compilation = _structure(
    decline_reason=c_char_p,
    decline_detail=c_char_p,
    decline_origin=c_int32,
    source=c_char_p,
    part_count=c_int32,
    ir_text=c_char_p,
    plan_text=c_char_p,
    seeds=POINTER(c_int64),
    seed_count=c_int32,
    operation_count=c_double,
    byte_count=c_double,
    huge_matmul_operations=c_double,
    outputs=POINTER(_KnownOutput),
    output_count=c_int32,
)
_Processor = _structure(vector_bytes=c_int32, core_count=c_int32, identity=c_uint64 * 4)
Input = _structure(dtype=c_int32, rank=c_int32, is_variable=c_int32, extents=c_int64 * 12)
EagerCall = _structure(
    slot=c_int64,
    context=ctypes.py_object,
    device=c_char_p,
    output_count=c_int32,
    counter=c_int32,
    run_count=c_int64,
    streams=ctypes.c_void_p,
    first_stream=c_int32,
    found_slot=ctypes.c_void_p,
)
EAGER_STREAMS = 256
Watcher = ctypes.CFUNCTYPE(None, c_int64)

# The result, then the parameters.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "compile": (POINTER(_Compilation), c_char_p, c_size_t, POINTER(_Options)),
    "compilation_free": (None, POINTER(_Compilation)),
    "op_name": (c_char_p, c_int32),
    "describe_processor": (None, POINTER(_Processor)),
    "program_set_new": (c_int64,),
    "program_set_load": (c_char_p, c_int64, c_char_p),
    "program_set_take_misses": (c_int64, c_int64, POINTER(Input), c_int32),
    "program_set_watch": (None, c_int64, Watcher),
    "release_memory": (None,),
    "register_ops": (c_char_p, c_char_p, c_char_p),
    "exports_variable_api": (c_int32,),
    "prepare_eager_calls": (c_char_p, c_char_p),
    "streams_new": (ctypes.c_void_p, c_int64, POINTER(c_int64), c_int32),
    "streams_offered": (ctypes.c_void_p, c_int64),
    "streams_free": (None, ctypes.c_void_p),
    "native_calls": (c_int64,),
}


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(PACKAGE / "libstepfuse.so"))
    report.counters.read_native_calls = lambda: function("native_calls")()
    return library


@functools.cache
def function(name: str) -> Any:
    """The C function `stepfuse_<name>`."""
    found = getattr(_library(), f"stepfuse_{name}")
    found.restype, *found.argtypes = _PROTOTYPES[name]
    return found


@functools.cache
def call_eagerly() -> Any:
    """`stepfuse_call_eagerly`, which unlike the others is entered with the GIL held."""
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    return prototype(("stepfuse_call_eagerly", _library()))


@functools.cache
def watch_dict() -> Any:
    return ctypes.PYFUNCTYPE(c_int32, ctypes.py_object)(("stepfuse_watch_dict", _library()))


@functools.cache
def changed_dict() -> Any:
    return ctypes.PYFUNCTYPE(c_int32)(("stepfuse_changed_dict", _library()))


@functools.cache
def processor() -> Any:
    described = _Processor()
    function("describe_processor")(described)
    if avoids_avx512():
        described.vector_bytes = min(described.vector_bytes, 32)
    return described


def avoids_avx512() -> bool:
    return os.environ.get("STEPFUSE_AVX512", "").lower() == "off" and platform.machine() == "x86_64"


@functools.cache
def lowered_ops() -> frozenset[str]:
    """The TensorFlow ops that the compiler knows."""
    names = itertools.takewhile(bool, map(function("op_name"), itertools.count()))
    return frozenset(name.decode() for name in names)


class Declined(Exception):
    """The compiler leaves a graph to TensorFlow. `origin` is the node at fault, or -1."""

    def __init__(self, reason: str, detail: str, origin: int = -1) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail, self.origin = reason, detail, origin


@dataclass(frozen=True)
class Compilation:
    source: bytes
    part_count: int
    seeds: tuple[int, ...]  # Two for each stateful random op.
    operation_count: float
    byte_count: float
    huge_matmul_operations: float = 0.0
    known_outputs: tuple[int | list[int] | None, ...] = ()
    plan_text: str = ""


def _known_value(output: Any) -> int | list[int] | None:
    if output.rank < 0:
        return None
    return output.values[: output.count] if output.rank else output.values[0]


def compile_graph(
    text: bytes,
    thread_count: int,
    graph_rewrites: bool,
    call_rewrites: bool = False,
    skipped_rewrites: int = 0,
    uses_xla: bool = False,
    tensorflow_release: int = 0,
    most_lowered: int = 0,
) -> Compilation:
    rewrites = graph_rewrites, call_rewrites, skipped_rewrites, uses_xla, tensorflow_release
    options = _Options(processor().vector_bytes, thread_count, *rewrites, most_lowered, 1, 1)
    pointer = function("compile")(text, len(text), options)
    if not pointer:
        raise Declined("too_large", "the compiler ran out of memory")
    try:
        result = pointer.contents
        if result.decline_reason:
            detail = (result.decline_detail or b"").decode(errors="replace")
            raise Declined(result.decline_reason.decode(), detail, result.decline_origin)
        seeds = tuple(result.seeds[i] for i in range(2 * result.seed_count))
        return Compilation(
            result.source,
            result.part_count,
            seeds,
            result.operation_count,
            result.byte_count,
            result.huge_matmul_operations,
            tuple(map(_known_value, result.outputs[: result.output_count])),
            result.plan_text.decode(),
        )
    finally:
        function("compilation_free")(pointer)
