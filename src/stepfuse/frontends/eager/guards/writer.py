"""Writes the straight-line Python that checks a trace's assumptions and gathers its inputs."""

import functools
import hashlib
import math
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from stepfuse.frontends.eager.graph_break import GraphBreak
from stepfuse.frontends.eager.guards.history import LEAST_DYNAMIC_SIZE

_LARGEST_PINNED_ARRAY = 1 << 16

OnDeath = Callable[[Any], None]


class Pin(NamedTuple):
    """What is at `source` must be one certain object, which the guards call `local`."""

    source: str
    local: str
    value: Callable[[], Any]


class Guards:
    """Expressions here may use `G` and `L`, the globals and locals where the trace starts.

    A name depends only on the expression that it stands for, so two traces agree on it.
    """

    def __init__(self) -> None:
        self.pins: dict[str, Pin] = {}  # By line.
        self.strings: set[str] = set()  # Those that the traced code has had in hand.
        self._lines: dict[str, None] = {}
        self._constants: dict[str, Any] = {}
        self._referents: dict[str, Any] = {}
        self._spellings: dict[int, tuple[Any, str]] = {}
        self._lasting: set[str] = set()
        self._effects = 0
        self._uses: Counter[str] = Counter()

    def let(self, expression: str) -> str:
        """Evaluate a pure expression on every call. If it raises, the guards have failed."""
        if expression.isidentifier():
            return expression
        name = "v" + hashlib.blake2s(expression.encode(), digest_size=8).hexdigest()
        self._lines[f"{name} = {expression}"] = None
        return name

    def fresh(self, expression: str) -> str:
        """The expression, made unlike its earlier uses: each is to give an object of its own."""
        self._uses[expression] += 1
        return f"{expression}  # {self._uses[expression]}"

    def undoing(self) -> str:
        """Two arguments for a call with an effect: a dict for what undoes it, and a new number."""
        self._effects += 1
        return f"undo, {self._effects}"

    def require(self, condition: str) -> None:
        self._lines[f"if not ({condition}): return"] = None

    def constant(self, value: Any) -> str:
        """An expression for this very object, which the guards keep alive."""
        if type(value) is str:
            self.strings.add(value)
        if value is None or type(value) in (bool, int, str):
            return f"({value!r})"
        if type(value) is float and math.isfinite(value):
            return f"({value!r})"
        self._constants[name := f"c{id(value)}"] = value
        return name

    def weak(self, value: Any) -> str:
        """An expression for an object from outside, which the guards do not keep alive."""
        return (
            self._spellings[id(value)][1] if id(value) in self._spellings else self.referent(value)
        )

    def spell_as(self, value: Any, source: str) -> bool:
        """From now on, `weak` stands for whatever is found at `source`. False if it is too late."""
        if id(value) in self._spellings or f"w{id(value)}" in self._referents:
            return False
        self._spellings[id(value)] = value, source
        return True

    def lasting(self, value: Any) -> str:
        """For a member of a module or a class that is watched, so needs no guard."""
        self._lasting.add(name := self.constant(value))
        return name

    def is_lasting(self, name: str) -> bool:
        return name in self._lasting

    def referent(self, value: Any) -> str:
        """As `constant`, but the trace is dropped when the object dies."""
        if not type(value).__weakrefoffset__:
            return self.constant(value)
        self._referents[name := f"w{id(value)}"] = value
        return self.let(f"{name}()")

    def referents(self) -> frozenset[int]:
        return frozenset(map(id, self._referents.values()))

    def members(self, kind: type) -> str:
        return self.let(f"{self.constant(kind)}.__dict__")

    def require_type(self, name: str, value: Any) -> None:
        self.require(f"type({name}) is {self.constant(type(value))}")
        if isinstance(value, np.ndarray):
            self.require(f"{name}.dtype == {self.constant(value.dtype)}")

    def require_shape(self, expression: str, shape: tuple[int | None, ...]) -> None:
        """None stands for a dynamic dimension."""
        if None not in shape:
            self.require(f"{expression} == {shape}")
            return
        name = self.let(expression)
        self.require(f"len({name}) == {len(shape)}")
        for axis, size in enumerate(shape):
            bound = f">= {LEAST_DYNAMIC_SIZE}" if size is None else f"== {size}"
            self.require(f"{name}[{axis}] {bound}")

    def require_identical(self, name: str, value: Any) -> None:
        """The same object, or for a number, string or array the same contents."""
        if name in self._lasting:
            return
        if type(value) in (int, float, str):
            self._constants[same := f"c{id(value)}"] = value
            kind, equal = self.constant(type(value)), self._equality(name, value)
            self.require(f"{name} is {same} or type({name}) is {kind} and {equal}")
        elif isinstance(value, (np.ndarray, np.generic)):
            self.require_type(name, value)
            self.require_equal(name, value)
        elif id(value) in self._spellings or not type(value).__weakrefoffset__:
            self.require_same(name, self.weak(value))
        else:
            self.pin(name, value)

    def pin(self, source: str, value: Any) -> None:
        if source != (local := self.referent(value)):
            line = f"if not ({source} is {local}): return"
            self._lines[line], self.pins[line] = None, Pin(source, local, weakref.ref(value))

    def require_same(self, name: str, other: str) -> None:
        if name != other:
            self.require(f"{name} is {other}")

    def require_constant(self, name: str, value: Any) -> None:
        """For what cannot change, and is as good as any other that equals it."""
        if value is None or type(value) is bool:
            self.require(f"{name} is {value}")
        elif name not in self._lasting:
            kind, constant = self.constant(type(value)), f"c{id(value)}"
            self._constants[constant] = value
            self.require(f"{name} is {constant} or type({name}) is {kind} and {name} == {constant}")

    def require_equal(self, name: str, value: Any) -> None:
        """Pin a number, string or array whose type has been required."""
        self.require(self._equality(name, value))

    def _equality(self, name: str, value: Any) -> str:
        if isinstance(value, (np.ndarray, np.generic)):
            if value.nbytes > _LARGEST_PINNED_ARRAY:
                raise GraphBreak("Python reads a large array")
            contents = f"{name}.tobytes() == {self.constant(value.tobytes())}"
            return f"{name}.shape == {value.shape} and {contents}"
        if isinstance(value, float) and (value == 0 or math.isnan(value)):
            return f"repr({name}) == {repr(value)!r}"
        return f"{name} == {self.constant(value)}"

    @property
    def has_effects(self) -> bool:
        return self._effects > 0

    def lines(self) -> list[str]:
        return list(self._lines)

    def objects(self) -> dict[str, Any]:
        """What each name that is no local stands for."""
        return self._constants | self._referents

    def function(self, ending: Sequence[str], on_death: OnDeath, **more: Any) -> Any:
        """`step(G, L, execute)`: None if a guard fails, and otherwise what `ending` returns."""
        namespace = {name: binding(name, value, on_death) for name, value in self.objects().items()}
        return function_from(compiled(self.lines(), ending), namespace | more, self.has_effects)


def binding(name: str, value: Any, on_death: OnDeath | None = None) -> Any:
    return weakref.ref(value, on_death) if name.startswith("w") else value


def compiled(guards: Sequence[str], ending: Sequence[str]) -> CodeType:
    lines = ["def step(G, L, execute, undo=None):", " try:", "  pass"]
    lines += [f"  {line}" for line in guards]
    lines += [" except Exception: return", *(f" {line}" for line in ending)]
    return compile("\n".join(lines), __file__ + ".generated", "exec")


def function_from(code: CodeType, namespace: dict[str, Any], has_effects: bool) -> Any:
    exec(code, namespace)
    step = namespace.pop("step")
    return functools.partial(_all_or_nothing, step) if has_effects else step


def _all_or_nothing(step: Callable[..., Any], *arguments: Any) -> Any:
    undo: dict[int, Callable[[], None]] = {}
    result = None
    try:
        result = step(*arguments, undo)
    finally:
        for action in reversed(undo.values()) if result is None else ():
            action()
    return result
