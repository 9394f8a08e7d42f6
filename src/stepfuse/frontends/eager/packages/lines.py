"""What each line of a package's code can reach, read from its bytecode."""

import dis
import functools
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType

_JUMPS = {*dis.hasjabs, *dis.hasjrel}
_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


@dataclass
class Line:
    names: set[str] = field(default_factory=set)  # Of attributes, but for those in chains.
    chains: list[list[str]] = field(default_factory=list)  # A global, then attributes of it.
    imports: set[str] = field(default_factory=set)
    bound_globals: set[str] = field(default_factory=set)
    bound_cells: set[str] = field(default_factory=set)  # Those of an enclosing function.


@functools.lru_cache(maxsize=4096)
def lines_of(code: CodeType) -> dict[int | None, Line]:
    numbers = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    lines: dict[int | None, Line] = defaultdict(Line)
    chain: list[str] = []
    for step in dis.get_instructions(code):
        if step.opname == "EXTENDED_ARG":
            continue
        line = lines[numbers.get(step.offset)]
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            line.chains.append(chain := [step.argval])
            continue
        if chain and step.opname in _LOADS_ATTRIBUTE and not step.is_jump_target:
            chain.append(step.argval)
        else:
            chain = []
            _note(line, step, code)
    return lines


def _note(line: Line, step: dis.Instruction, code: CodeType) -> None:
    if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
        line.bound_globals.add(step.argval)
    elif step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in code.co_freevars:
        line.bound_cells.add(step.argval)
    elif step.opname == "IMPORT_NAME":
        line.imports.add(step.argval)
    elif step.opcode in dis.hasname:
        line.names.add(step.argval)
    elif step.opname == "MATCH_CLASS":
        line.names.add("__dict__")


def drops_result(code: CodeType, offset: int) -> bool:
    """Whether the call at this offset is a statement of its own."""
    later = (step for step in dis.get_instructions(code) if step.offset > offset)
    return next(later).opname == "POP_TOP"


@functools.lru_cache(maxsize=4096)
def loops_of(code: CodeType) -> list[range]:
    """The offsets that each jump backwards spans."""
    jumps = (step for step in dis.get_instructions(code) if step.opcode in _JUMPS)
    return [range(step.argval, step.offset) for step in jumps if step.argval < step.offset]
