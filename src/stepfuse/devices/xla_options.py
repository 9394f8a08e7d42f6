"""The options that make XLA keep what it compiles for a GPU, in a folder of this process's own."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from stepfuse.backend import cache
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.settings import settings

# An option that XLA does not know ends the process. A test finds each in these releases.
RELEASES = {(2, 19), (2, 20), (2, 21), (2, 22)}
OPTIONS = {
    "TF_XLA_FLAGS": {
        "--tf_xla_persistent_cache_directory": "{}",
        "--tf_xla_persistent_cache_device_types": "GPU,XLA_GPU_JIT",
    },
    "XLA_FLAGS": {"--xla_gpu_per_fusion_autotune_cache_dir": "{}"},
}
_LEAST_FREE_BYTES = 2 << 30  # XLA would raise an error in the script if it could not write.


@functools.cache
def folder() -> Path | None:
    """None if the options cannot be given. It is made only when something is to be put in it."""
    with contextlib.suppress(OSError):
        if private.release_of(tf) in RELEASES and not re.search(r"[\s'\"\\]", str(cache.folder())):
            path = cache.scratch_path()
            has_room = shutil.disk_usage(path.parent).free > _LEAST_FREE_BYTES
            return path if has_room and os.access(path.parent, os.W_OK) else None
    return None


@contextlib.contextmanager
def given() -> Iterator[None]:
    """Around code in which TensorFlow may read its options, as it does once in a process.

    Only C sees ours, and only meanwhile. So the script and its children never do.
    """
    # XLA takes a value that does not start with a dash for the name of a file of options.
    names = [name for name in OPTIONS if folder() and os.environ.get(name, "").lstrip()[:1] in "-"]
    for name in names:
        own = os.environ.get(name, "")
        wanted = (f"{key}={value}" for key, value in OPTIONS[name].items() if key not in own)
        ours = (option.format(folder()) for option in wanted)
        os.putenv(name, " ".join([own, *ours]).lstrip())
    try:
        yield
    finally:
        for name in names:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)


def with_options(stock: Method) -> Method:
    """For the calls that find and set up the devices."""

    def call(*arguments: Any) -> Any:
        with given() if settings.enabled else contextlib.nullcontext():
            return stock(*arguments)

    return call
