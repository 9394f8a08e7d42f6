"""Questions about Python syntax that need no values."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = frozenset[type]((*FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef))
_LEAVES = (ast.Name, ast.Constant)
_OPERATIONS = (ast.Call, ast.BinOp, ast.AugAssign, ast.UnaryOp, ast.Compare, ast.Subscript)


def walk_scope(node: ast.AST) -> list[ast.AST]:
    """Every node below this one, short of the insides of nested scopes."""
    return _below(node, _SCOPES)


def walk(node: ast.AST) -> list[ast.AST]:
    """As `ast.walk`, which would be most of the cost of loading a module."""
    return [node, *_below(node, frozenset())]


def _below(root: ast.AST, closed: frozenset[type]) -> list[ast.AST]:
    """The `else` of a gate or a marker says nothing that its body does not."""
    found = [root]
    for node in found:
        kind = type(node)
        if kind in _LEAVES or (kind in closed and node is not root):
            continue
        for name in ("body",) if kind is ast.If and "switch" in vars(node) else node._fields:
            child = getattr(node, name, None)
            if type(child) is list:
                found += [item for item in child if isinstance(item, ast.AST)]
            elif name != "ctx" and isinstance(child, ast.AST):
                found.append(child)
    return found[1:]


def blocks(node: ast.AST) -> list[tuple[ast.AST, str]]:
    """Where the lists of statements just below this one are, unless it is a scope of its own."""
    owners = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    fields = ((owner, name) for owner in owners for name in ("body", "orelse", "finalbody"))
    return [] if isinstance(node, DEFINITIONS) else [at for at in fields if getattr(*at, None)]


def copied(node: Any) -> Any:
    """As `copy.deepcopy`, which takes several times as long."""
    if type(node) is list:
        return [copied(item) for item in node]
    if not isinstance(node, ast.AST) or type(node) in _LEAVES or not node._fields:
        return node
    form = type(node).__new__(type(node))
    vars(form).update({name: copied(part) for name, part in vars(node).items()})
    return form


def last_name(node: ast.AST) -> str:
    """The last part of a name that may be dotted: "b" for both `b` and `a.b`."""
    return getattr(node, "id", None) or getattr(node, "attr", "")


def names_read(node: ast.AST) -> set[str]:
    return {part.id for part in walk(node) if type(part) is ast.Name}


def declared(function: ast.AST, kinds: Any) -> set[str]:
    """The names in its `global` or `nonlocal` statements."""
    parts: list[Any] = walk_scope(function)
    return {name for part in parts if isinstance(part, kinds) for name in part.names}


def computes(node: ast.AST) -> bool:
    """Whether this could run a TensorFlow op."""
    return isinstance(node, _OPERATIONS) or any(type(part) in _OPERATIONS for part in walk(node))


def jumps(node: ast.AST) -> bool:
    """Whether there is a `return`, `break` or `continue` in this statement."""
    if "jumps" not in vars(node):
        kinds = set(map(type, walk_scope(node)))
        vars(node)["jumps"] = not kinds.isdisjoint((ast.Return, ast.Break, ast.Continue))
    return vars(node)["jumps"]


def bound_names(node: ast.AST) -> set[str]:
    """The names that a function's body, or a comprehension's targets, bind."""
    names = set()
    for part in walk_scope(node):
        if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Load):
            names.add(part.id)
        elif isinstance(part, ast.arg):
            names.add(part.arg)
        elif isinstance(part, (ast.FunctionDef, ast.ClassDef)):
            names.add(part.name)
    return names


def is_read_later(name: str, run: Sequence[ast.AST], function: ast.AST, in_loop: bool) -> bool:
    """Whether the function may read what a trace of its statements leaves in a local name."""
    if _reads(name, [function]) > _reads(name, run):
        return True
    return in_loop and not _is_bound_before_read(name, run)


def _reads(name: str, nodes: Sequence[ast.AST]) -> int:
    count = 0
    for part in (part for node in nodes for part in walk(node)):
        if isinstance(part, ast.AugAssign):
            count += isinstance(part.target, ast.Name) and part.target.id == name
        elif isinstance(part, ast.Name):
            count += part.id == name and not isinstance(part.ctx, ast.Store)
    return count


def _is_bound_before_read(name: str, run: Sequence[ast.AST]) -> bool:
    for node in _unconditional(run):
        if _reads(name, [node]):
            return False
        if isinstance(node, (ast.Assign, ast.withitem)) and name in bound_names(node):
            return True
    return True


def _unconditional(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        if isinstance(node, ast.With):
            yield from node.items
            yield from _unconditional(node.body)
        elif isinstance(node, ast.If) and hasattr(node, "switch"):
            yield from _unconditional(node.body)
        else:
            yield node
