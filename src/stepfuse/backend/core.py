"""Bindings for core/include/stepfuse.h."""

import ctypes
import functools
import itertools
import os
import platform
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint64, py_object
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.settings import settings

PACKAGE = Path(__file__).parents[1]


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


KernelFinder = ctypes.CFUNCTYPE(
    c_int32, c_int32, POINTER(c_int64), c_int32, POINTER(ctypes.c_void_p)
)
# From a node's origin and the compiler's question to the answer, which is empty for no.
FindKernel = Callable[[int, list[int]], list[int]]

# tests/test_architecture.py holds these against the header.
Options = _structure(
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
    onednn_bfloat16=c_int32,
    onednn_products=c_int32,
    cache_bytes=c_int32,
    find_kernel=KernelFinder,
)
KnownOutput = _structure(rank=c_int32, count=c_int32, values=c_int64 * 12)
Result = _structure(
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
    call_out_count=c_double,
    outputs=POINTER(KnownOutput),
    output_count=c_int32,
)
Processor = _structure(
    vector_bytes=c_int32, core_count=c_int32, cache_bytes=c_int32, identity=c_uint64 * 4
)
Input = _structure(dtype=c_int32, rank=c_int32, is_variable=c_int32, extents=c_int64 * 12)
EagerCall = _structure(
    program_set=c_int64,
    context=py_object,
    device=c_char_p,
    output_count=c_int32,
    counter=c_int32,
    run_count=c_int64,
    streams=ctypes.c_void_p,
    first_stream=c_int32,
    found_program_set=ctypes.c_void_p,
)
Backward = _structure(
    **dict.fromkeys(("in_python", "is_unrecorded", "run", "operands", "no_gradients"), py_object),
    operand_places=POINTER(c_int32),
    output_places=POINTER(c_int32),
)
EAGER_STREAMS = 256
FOLDING, FUSING = 1, 2  # The kinds of Grappler's rewrites.
Watcher = ctypes.CFUNCTYPE(None, c_int64)

# The result, then the parameters.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "compile": (POINTER(Result), c_char_p, c_size_t, POINTER(Options)),
    "compilation_free": (None, POINTER(Result)),
    "op_name": (c_char_p, c_int32),
    "describe_processor": (None, POINTER(Processor)),
    "program_set_new": (c_int64,),
    "program_set_load": (c_char_p, c_int64, c_char_p),
    "program_set_take_misses": (c_int64, c_int64, POINTER(Input), c_int32),
    "program_set_watch": (None, c_int64, Watcher),
    "release_memory": (None,),
    "kept_bytes": (c_int64,),
    "register_ops": (c_char_p, c_char_p, c_char_p, c_char_p),
    "exports_variable_api": (c_int32,),
    "prepare_eager_calls": (c_char_p, c_char_p),
    "prepare_call_outs": (None, ctypes.c_void_p, c_char_p),
    "streams_new": (ctypes.c_void_p, c_int64, POINTER(c_int64), c_int32),
    "streams_offered": (ctypes.c_void_p, c_int64),
    "streams_free": (None, ctypes.c_void_p),
    "native_calls": (c_int64,),
    "call_eagerly": (py_object, ctypes.c_void_p, py_object),
    "run_backward": (py_object, POINTER(Backward), py_object, py_object, py_object),
    "pass_backward": (py_object, py_object),
    "variable_references": (c_int64, py_object),
    "watch_dict": (c_int32, py_object),
    "changed_dict": (c_int32,),
}


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(PACKAGE / "libstepfuse.so"))
    report.counters.read_native_calls = lambda: function("native_calls")()
    return library


@functools.cache
def function(name: str) -> Any:
    """The C function `stepfuse_<name>`."""
    needs_gil = py_object in _PROTOTYPES[name] or name == "changed_dict"
    prototype = ctypes.PYFUNCTYPE if needs_gil else ctypes.CFUNCTYPE
    return prototype(*_PROTOTYPES[name])((f"stepfuse_{name}", _library()))


@functools.cache
def processor() -> Any:
    described = Processor()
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


@dataclass(frozen=True)
class Compilation:
    source: bytes
    part_count: int
    ir_text: bytes | None  # These two are made under `--explain`, and in the tests.
    plan_text: bytes | None
    operation_count: float  # Estimates for one call: its arithmetic, and its memory traffic.
    byte_count: float
    call_out_count: float
    seeds: tuple[int, ...]  # Two for each stateful random op.
    known_outputs: tuple[int | list[int] | None, ...]


def _known_value(output: Any) -> int | list[int] | None:
    if output.rank < 0:
        return None
    return output.values[: output.count] if output.rank else output.values[0]


class _Answers:
    """Holds an answer for as long as C reads it, and any exception, which cannot pass through C."""

    def __init__(self, find_kernel: FindKernel) -> None:
        self._find_kernel = find_kernel
        self.error: BaseException | None = None

    def __call__(self, origin: int, question: Any, length: int, answer: Any) -> int:
        try:
            words = self._find_kernel(origin, question[:length])
        except BaseException as error:
            self.error = error
            return 0
        self._latest = (c_int64 * len(words))(*words)
        answer[0] = ctypes.addressof(self._latest)
        return len(words)


def compile_graph(
    text: bytes, thread_count: int, find_kernel: FindKernel = lambda *_: [], **choices: int
) -> Compilation:
    """`choices` are further fields of StepfuseOptions. Raises Declined."""
    options = Options(processor().vector_bytes, thread_count, **choices)
    options.cache_bytes = processor().cache_bytes
    options.prints_text = settings.explain or settings.verifies_plans
    options.verifies_plan = settings.verifies_plans
    options.find_kernel = KernelFinder(answers := _Answers(find_kernel))
    if not (pointer := function("compile")(text, len(text), options)):
        raise Declined(Reason.TOO_LARGE, "the compiler ran out of memory")
    try:
        result = pointer.contents
        if answers.error:
            raise answers.error
        if name := result.decline_reason:
            detail = (result.decline_detail or b"").decode(errors="replace")
            raise Declined(Reason[name.decode().upper()], detail, result.decline_origin)
        return Compilation(
            *(result.source, result.part_count, result.ir_text, result.plan_text),
            *(result.operation_count, result.byte_count, result.call_out_count),
            tuple(result.seeds[: 2 * result.seed_count]),
            tuple(map(_known_value, result.outputs[: result.output_count])),
        )
    finally:
        function("compilation_free")(pointer)
