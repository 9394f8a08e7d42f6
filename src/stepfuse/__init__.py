"""Runs TensorFlow and Keras code as fused native code. Importing this imports neither."""

import atexit
import contextlib
from collections.abc import Iterator
from typing import Any

from stepfuse.frontends.eager.instrument import loading
from stepfuse.settings import settings
from stepfuse.startup import children, hooks, importing, versions

__all__ = ["disable", "disabled", "enable"]


def enable() -> None:
    """Compile hot TensorFlow code from now on, unless STEPFUSE=off is in the environment."""
    if not versions.is_switched_off():
        settings.enabled = True
        hooks.install()
        importing.install()
        children.install(enable)


def disable() -> None:
    """Leave everything to TensorFlow from now on."""
    settings.enabled = settings.rehearses = False


# Finalizers run later still, when nothing can be imported and a new thread would never start.
atexit.register(disable)


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    """Leave everything to TensorFlow, in every thread, until the block ends."""
    before, settings.enabled = settings.enabled, False
    try:
        yield
    finally:
        settings.enabled = before


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext stepfuse`."""
    from stepfuse.cli import magic

    enable()
    magic.register(shell)
    loading.instrument_cells(shell)


def unload_ipython_extension(_shell: Any) -> None:
    """`%unload_ext stepfuse`."""
    disable()
