"""Reads from the `range` loops around a statement how much of their work is still to come."""

import ast
import contextvars
import inspect
import operator
from collections import ChainMap
from collections.abc import Iterable, Mapping
from types import FrameType
from typing import Any

from stepfuse.frontends.eager.instrument import frames

# Of the Keras loop that is in progress, over all its epochs.
announced_steps = contextvars.ContextVar("announced_steps", default=0)
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def visits_to_come(visits: int, loops: Iterable[tuple[ast.For, FrameType]]) -> int:
    """At the rate so far. The loops are innermost first, and have no early exit.

    An outer loop counts once the visits span two of its iterations, as each may bring a new model.
    """
    left, total = 0, 1
    for loop, frame in loops:
        view = frame.f_locals
        try:
            iterations, position = _progress(loop, ChainMap(view, frame.f_globals))
        except (LookupError, TypeError, ValueError, ArithmeticError):
            continue
        finally:
            frames.release(frame, view)
        if total > 1 and (position == 0 or visits <= total - left):
            break
        left, total = left + (iterations - 1 - position) * total, total * iterations
    return visits * left // (total - left)


def _progress(loop: ast.For, names: Mapping[str, Any]) -> tuple[int, int]:
    call = loop.iter
    if type(call) is not ast.Call or getattr(call.func, "id", None) != "range":
        raise LookupError("no range")
    numbers = range(*(_integer(bound, names) for bound in call.args))
    return len(numbers), numbers.index(_integer(loop.target, names))


def _integer(node: ast.expr, names: Mapping[str, Any]) -> int:
    if type(value := _value(node, names)) is not int:
        raise TypeError("no int")
    return value


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    """Runs no code of the user's."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names[name]
        case ast.Attribute(owner, name):
            return inspect.getattr_static(_value(owner, names), name, None)
        case ast.UnaryOp(ast.USub(), operand):
            return -_integer(operand, names)
        case ast.BinOp(left, kind, right):
            return _OPERATORS[type(kind)](_integer(left, names), _integer(right, names))
    raise LookupError("no simple expression")
