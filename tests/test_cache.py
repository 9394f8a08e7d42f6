"""The disk cache and the C compiler, sound and faulty."""

import ctypes
import errno
import itertools
import os
import signal
import stat
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf

from stepfuse.backend import cache, loader, toolchain
from stepfuse.diagnostics import report

_factors = itertools.count(1000)

# Loads a program as a run would, without the cost of importing TensorFlow.
LOAD = """
from stepfuse.backend import core, loader
source = b'''#include "runtime/abi.h"
__attribute__((visibility("default"))) const sf_program stepfuse_program = {.vector_bytes = 16};'''
compilation = core.Compilation(source, 1, None, None, 0, 0, 0, (), ())
print((loader.load(compilation, None)[1] / "program.c").is_file())
"""


@pytest.fixture
def run(compiled, empty_cache, monkeypatch, capsys):
    """Calls one function as a new process would. Returns its native calls and stderr lines."""
    factor = next(_factors)

    def call():
        monkeypatch.setattr(loader, "_shared_sets", {})
        monkeypatch.setattr(report, "_warned", set())
        with compiled(native=False, declines=True) as seen:
            assert int(tf.function(lambda x: x * factor)(tf.constant(2))) == 2 * factor
            lines = capsys.readouterr().err.splitlines()
            return seen.native_calls, [line for line in lines if line.startswith("stepfuse:")]

    return call


@pytest.fixture
def builds(monkeypatch):
    started, build = [], toolchain.Build
    monkeypatch.setattr(toolchain, "Build", lambda *args: started.append(args) or build(*args))
    return started


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return str(path)


def test_second_run_needs_no_compiler_and_all_is_private(run, builds, empty_cache):
    assert run() == run() == (1, [])
    assert len(builds) == 1
    for path in (empty_cache, *empty_cache.rglob("*")):
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def test_key_follows_source_compiler_and_flags(monkeypatch):
    keys = [toolchain.key(b"one"), toolchain.key(b"two")]
    monkeypatch.setenv("CC", "cc -g")
    keys.append(toolchain.key(b"one"))
    monkeypatch.setattr(toolchain, "FLAGS", ("-O0",))
    assert len({*keys, toolchain.key(b"one")}) == 4


@pytest.mark.parametrize("damage", ["truncated", "missing"])
def test_damaged_entry_is_built_again(run, builds, damage):
    run()
    library = cache.entries()[0].path / cache.LIBRARY
    content = library.read_bytes()
    library.unlink()  # This process has the old file mapped.
    if damage == "truncated":
        library.write_bytes(content[: len(content) // 2])
    calls, [line] = run()
    assert (calls, len(builds), "damaged" in line) == (1, 2, True)
    assert run() == (1, [])


def test_folder_that_others_can_write_is_not_loaded_from(run, builds, empty_cache):
    run()
    empty_cache.chmod(0o777)
    calls, [line] = run()
    assert (calls, len(builds), "other users" in line) == (1, 2, True)


def test_unusable_folder(run, empty_cache):
    empty_cache.write_text("a file")
    calls, [line] = run()
    assert (calls, str(empty_cache) in line) == (1, True)


def test_full_disk(run, monkeypatch, empty_cache):
    def fail(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(cache, "_write", fail)
    calls, [line] = run()
    assert (calls, "No space" in line, list(empty_cache.iterdir())) == (1, True, [])


@pytest.mark.parametrize(
    ("behaviour", "phrase"),
    [(None, "no C compiler"), ("echo 'error: no' >&2; exit 1", "error: no"), ("", "program.so")],
    ids=["missing", "failing", "silent"],
)
def test_faulty_compiler(run, monkeypatch, tmp_path, behaviour, phrase):
    path = tmp_path / "compiler"
    monkeypatch.setenv("CC", str(path) if behaviour is None else script(path, behaviour))
    calls, lines = run()
    assert (calls, len(lines)) == (0, 1)
    assert phrase in lines[0]


def test_least_recently_used_and_abandoned_entries_go(empty_cache, tmp_path, monkeypatch):
    for name in (cache.LIBRARY, cache.SOURCE):
        (tmp_path / name).write_bytes(bytes(1000))
    monkeypatch.setattr(cache, "SIZE_LIMIT", 5000)
    first, second, third = (digit * 40 for digit in "120")
    for age, key in enumerate((first, second)):
        os.utime(cache.store(key, tmp_path), (age, age))
    for name in ("unfinished-12345678", "notes"):
        (empty_cache / name).mkdir()
        os.utime(empty_cache / name, (0, 0))
    cache.find(first)
    cache.store(third, tmp_path)
    assert {path.name for path in empty_cache.iterdir()} == {first, third, "notes"}
    cache.clear()
    assert [path.name for path in empty_cache.iterdir()] == ["notes"]


def test_kill_during_a_compile_then_eight_processes(python, empty_cache, tmp_path):
    marker = tmp_path / "killed"
    text = f'[ -e "{marker}" ] && exec cc "$@"; touch "{marker}"; kill -KILL $PPID'
    environment = {"CC": script(tmp_path / "compiler", text), "TMPDIR": str(tmp_path)}
    assert python("-c", LOAD, **environment).returncode == -signal.SIGKILL
    with ThreadPoolExecutor(8) as threads:
        ended = list(threads.map(lambda _: python("-c", LOAD, **environment), range(8)))
    assert {(process.stdout, process.stderr) for process in ended} == {("True\n", "")}
    assert len(list(empty_cache.iterdir())) == 1


def test_parts_are_linked(tmp_path):
    source = Path(tmp_path, "parts.c")
    source.write_text(
        "#if SF_PART\nint other(void) { return 42; }\n#else\nint other(void);\n"
        '__attribute__((visibility("default"))) int answer(void) { return other(); }\n#endif\n'
    )
    assert ctypes.CDLL(toolchain.Build(source, 2).finish()).answer() == 42


def test_a_function_goes_native_at_the_same_call_from_any_cache(compiled, empty_cache, monkeypatch):
    counts = []
    for _ in range(2):
        monkeypatch.setattr(loader, "_shared_sets", {})
        monkeypatch.setattr(loader, "_askers", Counter())
        function, x = tf.function(lambda x: x * 0.75), tf.constant(1.0)
        with compiled(always=False) as seen:
            for _ in range(1000):
                function(x)
        counts.append(seen.native_calls)
    assert counts[0] == counts[1] < 1000


def test_the_compiler_runs_beside_the_script_and_the_switch_falls_on_the_same_call(
    compiled, empty_cache, monkeypatch
):
    def calls_until_native(scale):
        function, started = tf.function(lambda x: tf.sin(x) * scale + 1), []
        with compiled(always=False) as seen:
            while not seen.native_calls:
                function(tf.ones(3))
                started.append(bool(loader._early))
        return started

    loader._close_all()
    beside = calls_until_native(1.2345)
    assert sum(beside) > len(beside) / 3 and not loader._early
    monkeypatch.setattr(loader, "start_early", lambda _: None)
    assert calls_until_native(2.3456) == [False] * len(beside)


def test_the_bundled_compiler_is_found_when_there_is_no_other(run, monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run() == (1, [])
    assert Path(toolchain.command()[0]).name == "zig"


def test_with_no_compiler_at_all_one_line_says_what_to_install(run, monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(toolchain, "bundled", lambda: None)
    monkeypatch.setattr(loader, "_failures", {})
    calls, [line] = run()
    assert (calls, "[compiler]" in line) == (0, True)


def test_a_cache_on_a_noexec_mount_is_named_and_done_without(run, empty_cache, monkeypatch):
    def mount_of(path):
        return SimpleNamespace(f_flag=os.ST_NOEXEC * (Path(path) == cache.folder()))

    monkeypatch.setattr(os, "statvfs", mount_of)
    calls, [line] = run()
    assert (calls, "noexec" in line) == (1, True)
