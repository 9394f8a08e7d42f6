"""Whether stepfuse works with the installed TensorFlow.

A release newer than any that we have tested must pass the self-test. That runs in another process,
so that even a crash costs the script only one line on stderr. The cache keeps its verdict.
"""

import functools
import os
import subprocess
import sys
from types import ModuleType

from stepfuse.backend import cache, toolchain
from stepfuse.compat import private
from stepfuse.settings import settings

OLDEST, NEWEST_TESTED = (2, 19), (2, 22)
_PATIENCE_SECONDS = 300


def is_switched_off() -> bool:
    return os.environ.get("STEPFUSE", "").lower() == "off"


@functools.cache
def problem(tensorflow: ModuleType) -> str | None:
    """Why stepfuse must stay off with this TensorFlow, if it must."""
    version = str(getattr(tensorflow, "__version__", "of no version"))
    if (release := private.release_of(tensorflow)) < OLDEST:
        return f"TensorFlow {version} is older than {OLDEST[0]}.{OLDEST[1]}"
    if release <= NEWEST_TESTED or settings.self_test:
        return None
    try:
        key = toolchain.key(repr((version, tensorflow.__file__, sys.version)).encode())
        if (failure := cache.recall(key)) is None:
            cache.remember(key, failure := self_test())
    except (toolchain.ToolchainError, OSError, subprocess.TimeoutExpired) as error:
        failure = str(error)
    return f"TensorFlow {version} fails the self-test ({failure})" if failure else None


def self_test() -> str:
    """What went wrong, or nothing."""
    ended = subprocess.run(
        [sys.executable, "-m", "stepfuse.self_test"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "STEPFUSE": ""},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_PATIENCE_SECONDS,
        check=False,
    )
    if ended.returncode < 0:
        return f"it crashed with signal {-ended.returncode}"
    if ended.returncode == 0:
        return ""
    return ended.stderr.strip().rpartition("\n")[2] or "no reason given"
