"""Which of Python's, NumPy's and TensorFlow's callables package code may reach during a trace.

Python code is watched as it runs and its writes are undone. So what matters here is what the watch
cannot see or undo: C functions, files, clocks, settings and random state.
"""

import re
import sys
import weakref
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from stepfuse.compat import private
from stepfuse.frontends.eager import origin

_PURE_MODULES = re.compile(
    r"_?(abc|ast|bisect|cmath|collections|contextlib|contextvars|copy|copyreg|dataclasses|decimal"
    r"|enum|fractions|functools|heapq|inspect|itertools|keyword|math|numbers|operator|re|string"
    r"|struct|textwrap|types|typing|weakref|weakrefset|builtins|posixpath|json)(\.\w+)*"
    r"|namedtuple_\w+|(wrapt|_wrappers|six|optree|tree|ml_dtypes|opt_einsum|packaging|typing_extensions)(\.\w+)*"
    r"|numpy(?!\.random|.*npyio|\.testing|.*memmap|.*_ufunc_config|.*arrayprint)(\.\w+)*"
    r"|tensorflow\.python\.(ops|module|types|trackable|autograph|util|platform\.tf_logging$)"
    r"(?!.*(summary|logging|io_ops|script|variable_scope|data_flow|lookup|collective))(\.\w+)*"
    r"|tensorflow\.python\.framework\.(?!config|importer|load_library|graph_io|test_)\w+"
    r"|tensorflow\.python\.eager\.(backprop|forwardprop|record|polymorphic_function\.\w+)"
    r"|tensorflow\.python\.distribute\.(distribute_lib|reduce_util)"
    r"|(tf_)?keras\.src\.(ops|activations|losses|metrics|random|layers|regularizers|constraints"
    r"|initializers|optimizers|tree|backend(?!.*(trainer|distribut|export))|backend_config|legacy\.backend|utils\.tf_utils"
    r"|engine\.(base_layer|keras_tensor|input_spec))(\.\w+)*"
)
_IMPURE_NAMES = re.compile(
    r"(set|clear|reset|enable|disable|register|add_to|save|load|print|track|batch_[gs]et)(_.*)?"
    r"|open|input|exec|eval|breakpoint|globals|exit|quit|help|__import__|dump|fromfile|tofile"
    r"|init_scope|device|colocate_with|is_symbolic_tensor|get_value"
    r"|get_collection.*|run_functions_eagerly|stack_?trace|currentframe"
    r"|adapt|quantize|finalize_state|warn(ing)?|error|info|fatal|log_\w+_n|experimental_enable.*"
)
_REACHES_OUTSIDE = re.compile(r"\.io\b|gfile|summary|server|client|profiler|callbacks")
_PURE_ANYWAY = {
    "builtins.set", "builtins.set_shape", "sys.exc_info", "sys.intern", "sys.getrecursionlimit",
    "_thread._local", "_thread.get_ident", "threading.get_ident",
    *map(".".join, private.ASKS_IF_EAGER),
}  # fmt: skip
_PURE_METHODS = re.compile(
    r"__\w+__|set_shape|reset_states?|call|get_layer|(train|test|predict)_step|compute_\w+"
    r"|get_metrics_result|_flatten\w*|_assert_\w+|_undeduplicated_weights"
)
_HIDE_CHANGES = (bytearray, memoryview, np.ndarray, *weakref.ProxyTypes)
_OF_C = (WrapperDescriptorType, MethodDescriptorType, BuiltinFunctionType)
# Of arrays and tensors, which no holder's class shows to us.
WRITING_METHODS = frozenset({"tofile", "dump"})


def is_harmless(value: Any) -> bool:
    """For a trusted function or class, or a callable that is written in C."""
    if isinstance(value, np.ufunc):
        return True
    module, name = _module_of(value), getattr(value, "__name__", "")
    if f"{module}.{name}" in _PURE_ANYWAY or _is_exception(value):
        return True
    return bool(_PURE_MODULES.fullmatch(module)) and not _IMPURE_NAMES.fullmatch(name)


def is_harmless_method(function: FunctionType) -> bool:
    """For one of a trusted class."""
    return bool(_PURE_METHODS.fullmatch(function.__name__)) or is_harmless(function)


def is_harmless_class(kind: type) -> bool:
    """Whether package code may make an instance."""
    return all(_is_plain_base(base) or is_proxy_class(base) for base in kind.__mro__)


def tells_eager_from_symbolic(value: Any) -> bool:
    return isinstance(value, type) and value.__name__ in ("EagerTensor", "SymbolicTensor")


def is_proxy_class(kind: type) -> bool:
    """One of wrapt's, which pass all on to the object that they wrap."""
    return any(base.__name__ == "ObjectProxy" for base in kind.__mro__)


def is_plain_class(kind: type) -> bool:
    """Whether all that its instances can do is either Python that we watch, or harmless."""
    return not issubclass(kind, _HIDE_CHANGES) and all(map(_is_plain_base, kind.__mro__))


def _is_plain_base(base: type) -> bool:
    if origin.package_of(base.__module__) in (*private.LIBRARIES, "pybind11_builtins"):
        return not _REACHES_OUTSIDE.search(base.__module__)
    if origin.is_trusted(origin.namespace_of(base)):
        return is_harmless(base)
    is_python = origin.package_of(base.__module__) not in sys.stdlib_module_names
    return is_python and not _is_written_in_c(base)


def _is_written_in_c(kind: type) -> bool:
    members = (member for member in vars(kind).values() if type(member) in _OF_C)
    return any(
        getattr(it, "__objclass__", None) is kind or getattr(it, "__self__", None) is kind
        for it in members
    )


def _is_exception(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def _module_of(value: Any) -> str:
    if isinstance(value, type):
        return str(value.__module__)
    owner = getattr(value, "__self__", None)
    if isinstance(owner, ModuleType):
        return owner.__name__
    return str(getattr(getattr(value, "__objclass__", value), "__module__", None))
