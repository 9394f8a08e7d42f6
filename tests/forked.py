"""Runs Python in a fork of a process that has imported TensorFlow, which saves seconds."""

import atexit
import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path


def run(folder, *words):
    """As `python script ...` or `python -m module ...` in `folder`. Returns the ended process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow", "keras"])
    words = list(map(str, words))
    process = context.Process(target=_child, args=(folder, words, dict(os.environ)))
    process.start()
    process.join()
    stdout, stderr = ((folder / name).read_text() for name in ("stdout", "stderr"))
    return subprocess.CompletedProcess(words, process.exitcode, stdout, stderr)


def _child(folder, words, environment):
    gc.freeze()  # A pass over the parent's objects would copy every page of them.
    os.chdir(folder)
    os.environ.update(environment)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        _main(words)
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them.


def _main(words):
    if words[0] == "-m":
        sys.argv[:] = words[1:]
        runpy.run_module(words[1], run_name="__main__")
    else:
        sys.argv[:] = words
        sys.path.insert(0, str(Path(words[0]).parent))
        runpy.run_path(words[0], run_name="__main__")
