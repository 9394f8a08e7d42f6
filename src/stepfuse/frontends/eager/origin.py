"""Tells apart the three kinds of code that a trace meets.

*Trusted* code is TensorFlow's, Keras's and what they stand on. *Package* code is that of any other
installed package. The rest is the user's.
"""

import sys
from types import FunctionType, MethodType
from typing import Any

from stepfuse.compat import private
from stepfuse.user_code import is_user_file

_TRUSTED = sys.stdlib_module_names - {"random", "secrets"} | {
    "stepfuse", "tensorflow", "keras", "tf_keras", "numpy", "google", "absl", "wrapt", "six",
    "optree", "tree", "ml_dtypes", "opt_einsum", "packaging", "typing_extensions", "namex",
    "_frozen_importlib", "_frozen_importlib_external", "_distutils_hack", "_wrappers",
    "pybind11_builtins",
}  # fmt: skip

# The packages that have been found on the stack of an eager op. A trace enters no other, though
# these may call others.
running_ops: set[str] = set()


def package_of(module: Any) -> str:
    return str(module).partition(".")[0]


def is_trusted(namespace: dict[str, Any]) -> bool:
    """Whether the module with these globals has trusted code."""
    package = package_of(namespace.get("__name__"))
    if package.startswith("namedtuple_") or package in (*private.LIBRARIES, "stepfuse"):
        return True
    path = namespace.get("__file__")
    return package in _TRUSTED and not (path and is_user_file(path))


def is_package(namespace: dict[str, Any]) -> bool:
    """Whether the module with these globals has package code."""
    path, package = namespace.get("__file__"), package_of(namespace.get("__name__"))
    if type(path) is not str or is_user_file(path) or package in sys.stdlib_module_names:
        return False
    return not is_trusted(namespace)


def is_users(function: Any) -> bool:
    if type(function) is not FunctionType:
        return False
    return not is_trusted(function.__globals__) and not is_package(function.__globals__)


def namespace_of(kind: type | FunctionType) -> dict[str, Any]:
    """The globals of the module that a class or a function says it is from."""
    name = str(kind.__module__)
    return getattr(sys.modules.get(name), "__dict__", None) or {"__name__": name}


def is_package_class(kind: type) -> bool:
    """Whether it is a package's class, or derives from one."""
    return any(is_package(namespace_of(base)) for base in kind.__mro__)


def is_entrance(value: Any) -> bool:
    """Whether this is a function, class or object of a package that runs eager ops."""
    kind = type(value)
    if not running_ops:
        return False
    if kind is MethodType:
        return is_entrance(value.__func__)
    if kind is FunctionType:  # A decorator's wrapper goes by the name of what it wraps.
        return package_of(value.__module__) in running_ops and not is_users(value)
    bases = (value if issubclass(kind, type) else kind).__mro__
    return any(package_of(base.__module__) in running_ops for base in bases)


def is_made_by_a_call(function: FunctionType) -> bool:
    """Whether each call of a function around it makes it anew."""
    return "<locals>" in function.__qualname__
