"""Patches each library as soon as it has been imported, if its version can be used."""

import functools
from types import ModuleType

import wrapt

from stepfuse.compat import patches, private
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.settings import settings
from stepfuse.startup import versions

_imported: dict[str, ModuleType] = {}
_is_patched: dict[str, bool] = {}  # By library, once that has been tried.


@functools.cache
def install() -> None:
    for library in private.LIBRARIES:
        wrapt.register_post_import_hook(functools.partial(_after_import, library), library)


def _after_import(library: str, module: ModuleType) -> None:
    """TensorFlow and Keras import each other, so either may finish first."""
    _imported[library] = module
    if "tensorflow" not in _imported:
        return
    if cause := versions.problem(_imported["tensorflow"]):
        report.warn(f"{cause}; running without stepfuse")
        report.decline(Reason.TENSORFLOW_VERSION, detail=cause)
        return
    for name in private.LIBRARIES:
        if name in _imported and name not in _is_patched and _is_patched.get("tensorflow", True):
            _is_patched[name] = False  # Patching may import the next library.
            _is_patched[name] = _patch(name)


def _patch(library: str) -> bool:
    try:
        if library != "keras" or _imported[library].backend.backend() == "tensorflow":
            patches.install(library)
    except Exception as error:
        report.decline(Reason.MISSING_NAME, detail=f"{library}: {error}")
        report.warn(f"the speed-up of {library} stays off: {error}")
        settings.traces_eager_code = False
        return False
    return True
