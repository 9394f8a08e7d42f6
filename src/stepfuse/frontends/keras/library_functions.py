"""Tells whether a script has replaced a function in a module that Keras's layers go through."""

import functools
import operator
import sys
from types import FunctionType
from typing import Any

from stepfuse.compat import private
from stepfuse.frontends.eager import origin
from stepfuse.frontends.eager.guards.library_code import is_code


class LibraryFunctions:
    """As they are now."""

    def __init__(self) -> None:
        modules = (it for name, it in list(sys.modules.items()) if private.LAYER_CODE.match(name))
        self._copies = [(vars(module), vars(module).copy()) for module in modules]

    def are_current(self) -> bool:
        return all(_has_same_code(*pair) for pair in self._copies)

    @functools.cached_property
    def are_the_libraries_own(self) -> bool:
        values = (value for _, copy in self._copies for value in copy.values())
        return not any(origin.is_users(it) for it in values if type(it) is FunctionType)


def _has_same_code(now: dict[str, Any], before: dict[str, Any]) -> bool:
    if all(map(operator.is_, now.values(), before.values())):
        return True
    return all(now.get(name) is old for name, old in before.items() if is_code(old))
