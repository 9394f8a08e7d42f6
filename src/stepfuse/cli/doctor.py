"""`stepfuse doctor`."""

import argparse
import os
import platform
import shlex
import tempfile

import stepfuse
from stepfuse.backend import cache, core, toolchain
from stepfuse.cli import cache as cache_command
from stepfuse.diagnostics import report
from stepfuse.settings import settings
from stepfuse.startup import versions


class Problem(Exception):
    pass


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def _processor() -> str:
    found = core.processor()
    return f"{platform.machine()}, {found.core_count} cores, {found.vector_bytes * 8}-bit vectors"


def _cache() -> str:
    tempfile.TemporaryFile(dir=cache.prepare()).close()
    return cache_command.summary()


def _tensorflow() -> str:
    import tensorflow as tf

    if cause := versions.problem(tf):
        raise Problem(f"{cause}, so `stepfuse run` is off")
    return f"{tf.__version__}, Keras {tf.keras.__version__}"


def _trial() -> str:
    import tensorflow as tf

    if versions.is_switched_off():
        raise Problem("STEPFUSE=off is set, so `stepfuse run` is off")
    if versions.problem(tf):
        raise Problem("not tried with this TensorFlow")
    settings.always = True
    stepfuse.enable()
    total = tf.Variable([1.0, 2.0])
    tf.function(total.assign_add, autograph=False)(tf.constant([3.0, 4.0]))
    if report.declined:
        raise Problem("; ".join(f"{entry.reason}: {entry.detail}" for entry in report.declined))
    if not report.counters.native_calls or total.numpy().tolist() != [4.0, 6.0]:
        raise Problem("a small function did not run natively to the right result")
    return "a small function compiled and gave the right result"


_CHECKS = {
    "Python": platform.python_version,
    "processor": _processor,
    "C compiler": lambda: shlex.join(toolchain.command()),
    "cache": _cache,
    "TensorFlow": _tensorflow,
    "trial": _trial,
}


def main(_options: argparse.Namespace) -> int:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    is_healthy = True
    for name, check in _CHECKS.items():
        try:
            finding = check()
        except Exception as problem:  # A TensorFlow that does not fit its NumPy may raise anything.
            finding, is_healthy = " ".join(["PROBLEM:", *str(problem).split()]), False
        print(f"{name:<12}{finding}", flush=True)
    return int(not is_healthy)
