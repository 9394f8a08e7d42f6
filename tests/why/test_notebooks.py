"""Notebooks: as files for `run` and `why`, and `%%stepfuse_why` in a real kernel."""

import json
import os
import sys

import forked
import nbformat
import pytest
from jupyter_client.manager import KernelManager
from nbformat import v4

LOOP = "for i in range(COUNT):\n    x = tf.tanh(x) * 2 + tf.sin(x)"


@pytest.fixture
def notebook(tmp_path):
    def write(*sources, encoding="utf-8"):
        cells = [v4.new_markdown_cell("# Café"), *map(v4.new_code_cell, sources)]
        (tmp_path / "book").mkdir()
        text = nbformat.writes(v4.new_notebook(cells=cells))
        (tmp_path / "book/train.ipynb").write_text(text, encoding)
        return "book/train.ipynb"

    return write


def test_run_compiles_a_notebooks_cells(notebook, tmp_path):
    first = "%env MARK=1\nimport os, tensorflow as tf\nx, COUNT = tf.ones(3), 2000"
    last = "print(f'{float(x[0]):.3f}', os.listdir())"
    name = notebook(first, LOOP, last, encoding="utf-8-sig")
    ended = forked.run(tmp_path, "-m", "stepfuse", "run", "--report", "report.json", name)
    assert (ended.returncode, ended.stdout.splitlines()[-1]) == (0, "2.541 ['train.ipynb']")
    assert json.loads((tmp_path / "report.json").read_text())["native_calls"] > 1000


def test_why_names_the_cell(notebook, why):
    name = notebook("import tensorflow as tf\nx, COUNT = tf.ones(3), 10**9", f"%env MARK=1\n{LOOP}")
    result = why("--seconds", 1, name)
    first = result.findings[0]
    assert (result.code, first["kind"], first["cell"], first["line"]) == (0, "eager", 2, 3)
    assert first["file"].endswith("train.ipynb")
    assert "x = tf.tanh(x)" in result.stdout


def test_a_cell_that_fails_ends_the_run(notebook, python):
    ended = python("-m", "stepfuse", "run", notebook("x = 1", "x / 0", "print('went on')"))
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "train.ipynb cell 2" in ended.stderr
    assert "ZeroDivisionError" in ended.stderr


@pytest.mark.parametrize(
    "content",
    [
        b'{"cells": [{"cell_ty',
        b"[]",
        b"\xff\xfe",
        b'{"nbformat": 4, "nbformat_minor": 2, "metadata": {}, "cells": [{"cell_type": "code"}]}',
        b'{"nbformat": 4, "nbformat_minor": 2, "cells": [],'
        b' "metadata": {"kernelspec": {"language": "R"}}}',
    ],
)
def test_a_damaged_notebook_gets_one_line(python, tmp_path, content):
    (tmp_path / "bad.ipynb").write_bytes(content)
    ended = python("-m", "stepfuse", "why", "bad.ipynb")
    assert (ended.returncode, ended.stdout) == (2, "")
    [line] = ended.stderr.splitlines()
    assert line.startswith("stepfuse: cannot read the notebook bad.ipynb: ")


@pytest.fixture
def kernel(tmp_path):
    """Runs a cell, and gives its status and what it displayed."""
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "ipc"))
    paths = {"PYTHONPATH": os.pathsep.join(sys.path), "IPYTHONDIR": str(tmp_path)}
    manager.start_kernel(env=os.environ | paths, cwd=tmp_path)
    client = manager.client()
    client.start_channels()

    def run(cell):
        messages = []
        reply = client.execute_interactive(cell, timeout=120, output_hook=messages.append)
        shown = [it["content"]["data"] for it in messages if it["msg_type"] == "display_data"]
        return reply["content"]["status"], shown

    try:
        client.wait_for_ready(60)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_magic_shows_the_page_and_leaves_run_on(kernel):
    start = "%load_ext stepfuse\nfrom stepfuse.diagnostics.report import counters\nCOUNT = 8000"
    assert kernel(start) == ("ok", [])
    for _ in range(2):
        status, [shown] = kernel(f"%%stepfuse_why\nimport tensorflow as tf\nx = tf.ones(3)\n{LOOP}")
        assert status == "ok"
        assert "eager at Cell In[" in shown["text/plain"]
        assert "5 | x = tf.tanh(x)" in shown["text/plain"]
        assert "<iframe sandbox" in shown["text/html"]
    assert (
        kernel(f"assert not counters.native_calls\n{LOOP}\nassert counters.native_calls")[0] == "ok"
    )
    status, shown = kernel("%%stepfuse_why\n1 / 0")
    assert (status, len(shown)) == ("error", 1)
