"""Makes a trace's guards over for other models, optimizers and variables that are built alike."""

import functools
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from stepfuse.compat import private
from stepfuse.frontends.eager.guards import writer
from stepfuse.frontends.eager.guards.library_state import LibraryState, is_opaque, read_attributes
from stepfuse.frontends.eager.guards.outline import Outline
from stepfuse.frontends.eager.guards.values import is_keras_object
from stepfuse.frontends.eager.guards.writer import Guards, OnDeath

LIBRARY_HOLDS = "library_holds"  # In the guards, the function that checks the libraries' objects.


class _Everything:
    def __contains__(self, _: object) -> bool:
        return True


class Template:
    """Holds no model. With `names_matter`, code that we cannot see into may have read any name."""

    def __init__(
        self, guards: Guards, ending: Sequence[str], library: LibraryState, names_matter: bool
    ) -> None:
        self._roots = {line: pin for line, pin in guards.pins.items() if _is_part(pin.value())}
        self._lines, self._ending = guards.lines(), ending
        self._names, self._has_effects = library.names, guards.has_effects
        self._exposed: Any = _Everything() if names_matter else guards.strings
        outline = self._new_outline()
        for pin in self._roots.values():
            outline.add(pin.value())
        self._key = outline.key(self._exposed)
        self._handed, self._scratch = library.places(outline.place_of)
        self._bindings: dict[int, list[str]] = {}  # By place in the outline: its names in guards.
        self._others: dict[str, Any] = {}  # What the other names stand for.
        for name, value in guards.objects().items():
            if (place := outline.place_of(value)) is None:
                self._others[name] = writer.binding(name, value)
            else:
                self._bindings.setdefault(place, []).append(name)

    def __bool__(self) -> bool:
        return bool(self._roots) and None not in self._handed

    def step_for(self, globals_: Any, locals_: Any, on_death: OnDeath) -> Any:
        """As `Guards.function`, for what these names lead to. None if that is built otherwise."""
        outline, namespace = self._new_outline(), dict(self._others)
        namespace |= {name: _gone for names in self._bindings.values() for name in names}

        def meet(root: Any) -> None:
            known = len(outline.parts)
            outline.add(root)
            for place, part in enumerate(outline.parts[known:], known):
                for name in self._bindings.get(place, ()):
                    namespace[name] = writer.binding(name, part, on_death)

        namespace |= {LIBRARY_HOLDS: lambda: True, "meet": meet}
        passed: list[None] = []
        writer.function_from(self._finder, namespace, self._has_effects)(globals_, locals_, passed)
        del namespace["meet"]
        if not passed or outline.key(self._exposed) != self._key:
            return None
        library = LibraryState.alike(self._names, outline.parts, self._handed, self._scratch)
        namespace[LIBRARY_HOLDS] = library.checker(Guards(), on_death)
        return writer.function_from(self._step, namespace, self._has_effects)

    def _new_outline(self) -> Outline:
        return Outline(functools.partial(read_attributes, self._names))

    @functools.cached_property
    def _step(self) -> Any:
        return writer.compiled(self._lines, self._ending)

    @functools.cached_property
    def _finder(self) -> Any:
        """The guards, but that they take whatever stands where a model stood."""
        pins = map(self._roots.get, self._lines)
        lines = [
            f"meet({pin.source}); {pin.local} = {pin.source}" if pin else line
            for line, pin in zip(self._lines, pins, strict=True)
        ]
        return writer.compiled(lines, ["execute.append(None)"])


def _is_part(value: Any) -> bool:
    if type(value) is FunctionType:
        return value.__closure__ is not None
    is_variable = type(value) is private.ResourceVariable
    return is_variable or is_keras_object(value) or not is_opaque(value)


def _gone() -> None:
    """Stands for a weak reference to a part that has not been met yet."""
