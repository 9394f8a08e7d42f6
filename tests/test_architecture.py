"""The rules of docs/architecture.md that a test can hold. `make lint` checks the layers."""

import ast
import ctypes
import inspect
import re
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf
import tensorflow.compat.v1  # Imported later, it would copy what we have patched.

import stepfuse
from stepfuse.backend import core, toolchain
from stepfuse.compat import patches, private
from stepfuse.diagnostics.reasons import Reason

PACKAGE, CORE = Path(stepfuse.__file__).parent, Path(__file__).parents[1] / "core"
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
# Private names of Python and of NumPy, and the ops and attributes that graph text adds.
NOT_TENSORFLOWS = re.compile(
    "_stepfuse.*|_fields_?|_asdict|_make|_replace|_getframe|_current_frames|_exit|_run_module_as_main"
    "|_is_owned|_thread|_operator|_find_and_load|_frozen_importlib.*|_distutils_hack|_wrappers"
    "|_bit_generator|_Argument|_Input|_Complex|_fetched|_body_|_function|_batch_|_step"
    "|_local|_abc_impl|_descriptor|_tuplegetter|_self_(wrapper|instance|enabled)"
)
PRIVATE_MODULE = re.compile(r"tensorflow\.(python|core|tsl)\b|keras\.src\b")


def is_in_class(node, parents):
    """Whether `self` there is an object of ours, and not one that a wrapper has been given."""
    while node in parents:
        node = parents[node]
        arguments = node.args.args if isinstance(node, ast.FunctionDef) else []
        if any(argument.arg in ("self", "cls") for argument in arguments):
            return isinstance(parents[node], ast.ClassDef)
    return False


def foreign_names(source):
    """The private names in a module that it does not itself define."""
    tree = ast.parse(source)
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    own, used = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            own.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_own = getattr(node.value, "id", "") in ("self", "cls") and is_in_class(node, parents)
            (own if is_own else used).add(node.attr)
        elif isinstance(node, ast.Constant) and not isinstance(parents[node], ast.Expr):
            used.update(re.findall(r"(?:^(?=\w+$)|\.)(_\w+)", str(node.value)))
    names = {name for name in used - own if re.match("_[a-zA-Z]", name)}
    names -= set(filter(NOT_TENSORFLOWS.fullmatch, names))
    return names | {found[0] for found in PRIVATE_MODULE.finditer(source)}


def files_with(pattern):
    return {name for name, source in SOURCES.items() if re.search(pattern, source)}


def test_only_the_tables_spell_private_names():
    others = (name for name in SOURCES if not name.startswith("compat/"))
    assert not {name: found for name in others if (found := foreign_names(SOURCES[name]))}


@pytest.mark.parametrize(
    "source",
    [
        "dataset._count",
        "getattr(dataset, '_count')",
        "guard(f'{tensor}._shape_tuple()')",
        "def wrapper(self): self._feed",
        "from tensorflow.python.eager import context",
    ],
)
def test_each_way_to_touch_a_private_name_is_seen(source):
    assert foreign_names(source)


def test_every_name_in_use_is_in_the_table_and_the_reverse():
    source = "".join(text for name, text in SOURCES.items() if name != "compat/private.py")
    used = set(re.findall(r"\bprivate\.(\w+)", source))
    listed = {name for group in private.NAMES.values() for name in group}
    assert used <= {*listed, *vars(private)}
    spelled = set(re.findall(r"""["'](\w+)["']""", source))
    assert not [name for name in private.SPELLED if not {name, f"set_{name}"} & (used | spelled)]


@pytest.mark.parametrize(
    ("pattern", "owner"),
    [
        (r"except.*NativeFailure|suppress\(.*NativeFailure", "backend/fallback.py"),
        (r"(?:if|or|and|not|return) settings\.always", "jit/policy.py"),
        (r"functools\.wraps\b|wrap_function_wrapper", "compat/patches.py"),
        (r"\b_Owner\b", "jit/streams.py"),
    ],
)
def test_each_idea_has_one_home(pattern, owner):
    assert files_with(pattern) == {owner}


def targets(group):
    rows = (line.split() for line in patches.PATCHES[group].splitlines() if line.strip())
    owners = [pair for target, *_ in rows for pair in patches._owners(target)]
    return {(owner, name): inspect.getattr_static(owner, name) for owner, name in owners}


def test_patches_can_be_undone_and_made_again(compiled):
    patched = targets("tensorflow")
    patches.uninstall("tensorflow")
    try:
        assert not [key for key, stock in targets("tensorflow").items() if stock is patched[key]]
        with compiled(native=False) as seen:
            assert int(tf.function(lambda x: x * 2)(tf.constant(3))) == 6
        assert not seen.native_calls
    finally:
        patches.install("tensorflow")
    with compiled():
        assert int(tf.function(lambda x: x * 2)(tf.constant(3))) == 6


@pytest.mark.parametrize("fault", ["patch", "name"])
def test_a_group_is_patched_whole_or_not_at_all(monkeypatch, fault):
    rows = ["Function.__call__ any", "Function._gone any" if fault == "patch" else ""]
    monkeypatch.setitem(patches.PATCHES, "trial", "\n".join(rows))
    if fault == "name":
        monkeypatch.setitem(private.NAMES, "trial", ["Function"])
        monkeypatch.setitem(private._ROWS, "Function", [private._ROWS["Function"][0], "_gone"])
    before = private.Function.__call__
    with pytest.raises((AttributeError, ImportError), match="_gone"):
        patches.install("trial", lambda _: lambda stock: lambda *arguments: None)
    assert private.Function.__call__ is before


def test_the_compilers_reasons_have_sentences():
    names = re.findall(r'X\(\w+, "(\w+)"\)', (CORE / "ir/decline.h").read_text())
    assert len(names) > 10 and all(Reason[name.upper()].value for name in names)
    assert len(Reason.__members__) == len(Reason)  # Equal sentences would make one an alias.


def test_the_ctypes_structs_match_the_header(tmp_path):
    structs = {"Compilation": core.Result}
    structs |= {n: getattr(core, n) for n in ("Options", "KnownOutput", "Processor", "Input")}
    structs["EagerCall"] = core.EagerCall
    claims = [f"STEPFUSE_{n} == {getattr(core, n)}" for n in ("FOLDING", "FUSING", "EAGER_STREAMS")]
    for name, struct in structs.items():
        claims.append(f"sizeof(Stepfuse{name}) == {ctypes.sizeof(struct)}")
        for field, kind in struct._fields_:
            member, layout = f"((Stepfuse{name} *)0)->{field}", getattr(struct, field)
            claims.append(f"offsetof(Stepfuse{name}, {field}) == {layout.offset}")
            claims.append(f"sizeof({member}) == {layout.size}")
            claims.append(
                f"_Generic({member}, double: 1, default: 0) == {kind is ctypes.c_double:d}"
            )
    lines = [f'_Static_assert({claim}, "");' for claim in claims]
    (source := tmp_path / "layout.c").write_text("\n".join(['#include "stepfuse.h"', *lines]))
    words = [*toolchain.command(), "-std=c11", "-fsyntax-only", f"-I{CORE / 'include'}", source]
    ended = subprocess.run(words, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
