"""Generated code for machines other than this one. `make test` builds the archives linked here."""

import platform
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import random_graphs
import random_programs
import tensorflow as tf
from differential import Compiled, assert_agree, check
from ops.batch import TABLES, Batch

from stepfuse.backend import core, toolchain
from stepfuse.graph import signature
from stepfuse.graph.export import Export

ROOT = Path(__file__).parents[1]


class Target(NamedTuple):
    compiler: list[str]
    vector_bytes: int
    routines: str
    archive: Path
    emulator: tuple[str, ...] = ()


HERE = ROOT / "build/libarchive.a"
ARM = ROOT / "build-arm/libarchive.a"
TARGETS = {
    "arm": Target(["aarch64-linux-gnu-gcc", "-static"], 16, "16", ARM, ("qemu-aarch64",)),
    "sixteen_lanes": Target(["cc"], 64, "portable", HERE),
    "clang_avx2": Target(["clang", "-mavx2", "-mfma"], 32, "32", HERE),
}


def generated(kind, seed):
    generator = kind.Generator(seed)
    inputs = generator.inputs()
    return Compiled(generator.program(), inputs), inputs


def table(name):
    batch = Batch(TABLES[name], dynamic=False)
    return batch.compiled, batch.inputs


PROGRAMS = {
    "straight": lambda: generated(random_graphs, 3),
    "nested": lambda: generated(random_programs, 2),
    "activations": lambda: table("arithmetic.activations"),
    "reductions": lambda: table("arithmetic.reductions"),
}


@pytest.fixture(scope="module", params=PROGRAMS)
def program(request):
    """The graph text, the bytes of its inputs, and what TensorFlow makes of them."""
    compiled, inputs = PROGRAMS[request.param]()
    export = Export(compiled.function.function)
    operands = [compiled.operands(inputs)[place] for place in export.used]
    by_handle = {id(variable.handle): variable for variable in compiled.concrete.variables}
    variables = [by_handle[id(x)] for x in operands if x.dtype == tf.resource]
    values = [*map(tf.make_ndarray, export.constants)]
    values += [by_handle.get(id(x), x).numpy() for x in operands]
    expected = [result.numpy() for result in (*compiled.stock(inputs), *variables)]
    text = export.text(signature.of_tensors(operands))
    return text, b"".join(value.tobytes() for value in values), expected


def build(target, text, folder, monkeypatch):
    monkeypatch.setattr(core.processor(), "vector_bytes", target.vector_bytes)
    compilation = core.compile_graph(text, 2, graph_rewrites=True)
    (folder / "program.c").write_bytes(compilation.source)
    words = [
        *target.compiler,
        *toolchain.FLAGS,
        f"-I{ROOT}/core",
        f"-DROUTINE_TABLE=sf_routines_{target.routines}",
    ]
    parts = [f"{part}.o" for part in range(compilation.part_count)]
    for part, name in enumerate(parts):
        subprocess.run(
            [*words, f"-DSF_PART={part}", "-c", "program.c", "-o", name], cwd=folder, check=True
        )
    runner = ROOT / "core/tests/foreign/run_program.c"
    subprocess.run(
        [*words, runner, *parts, target.archive, "-lm", "-pthread"], cwd=folder, check=True
    )
    return folder / "a.out"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are chosen for an x86 host")
@pytest.mark.parametrize("name", TARGETS)
def test_results_are_tensorflows(program, name, tmp_path, monkeypatch):
    target = TARGETS[name]
    if not (shutil.which(target.compiler[0]) and target.archive.exists()):
        pytest.skip(f"needs {target.compiler[0]}, and the archive that `make test` builds with it")
    text, inputs, expected = program
    words = [*target.emulator, build(target, text, tmp_path, monkeypatch)]
    found = subprocess.run(words, input=inputs, stdout=subprocess.PIPE, check=True).stdout
    offset = 0
    for position, theirs in enumerate(map(np.asarray, expected)):
        ours = np.frombuffer(found, theirs.dtype, theirs.size, offset).reshape(theirs.shape)
        assert_agree(ours, theirs, label=f"result {position}")
        offset += theirs.nbytes
    assert offset == len(found)


def test_a_program_links_for_macos_and_needs_only_its_c_library(program, tmp_path, monkeypatch):
    monkeypatch.setattr(core.processor(), "vector_bytes", 16)
    words = toolchain.bundled(), *toolchain.ZIG_FLAGS
    monkeypatch.setenv("CC", shlex.join([*words, "-target", "aarch64-macos"]))
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    compilation = core.compile_graph(program[0], 2, graph_rewrites=True)
    (source := tmp_path / "program.c").write_bytes(compilation.source)
    # The linker knows what macOS's C library exports, and refuses any other symbol.
    library = toolchain.Build(source, compilation.part_count).finish().read_bytes()
    assert library.startswith(bytes.fromhex("cffaedfe0c000001"))  # Mach-O, for arm64.
    assert b"_stepfuse_program" in library


def test_the_bundled_compiler_keeps_the_flushing_of_denormals(monkeypatch):
    monkeypatch.setenv("CC", shlex.join([toolchain.bundled(), *toolchain.ZIG_FLAGS]))
    check(tf.pow, np.float32([1e-39, -1e-39, 2, 3] * 4), np.float32([-0.2, 0.2, 1e-39, 3] * 4))
