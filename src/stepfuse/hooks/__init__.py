"""The seams at which we meet TensorFlow. Each is installed once its library has been imported."""

import functools
import importlib
import sys
from types import ModuleType

import wrapt

from stepfuse import report

TENSORFLOW_VERSIONS = ("2.19", "2.20", "2.21")

# Our module, whose `install()` is called once, and the libraries that it waits for.
HOOKS: dict[str, tuple[str, ...]] = {
    # TensorFlow.
    "stepfuse.hooks.function": ("tensorflow",),
    "stepfuse.hooks.dataset": ("tensorflow",),
    "stepfuse.hooks.slices": ("tensorflow",),
    "stepfuse.hooks.generators": ("tensorflow",),
    "stepfuse.hooks.session": ("tensorflow",),
    "stepfuse.hooks.weights": ("tensorflow",),
    # Keras.
    "stepfuse.hooks.keras.keras3": ("tensorflow", "keras"),
    "stepfuse.hooks.keras.keras2": ("tensorflow", "tf_keras"),
    # Eager code.
    "stepfuse.hooks.eager_statements": ("tensorflow",),
    "stepfuse.hooks.eager_keras": ("tensorflow", "keras"),
    "stepfuse.hooks.eager_tf_keras": ("tensorflow", "tf_keras"),
}

_imported: set[str] = set()
_started: set[str] = set()


@functools.cache
def install() -> None:
    """Install each hook now, or as soon as the libraries that it needs have been imported."""
    for library in dict.fromkeys(name for names in HOOKS.values() for name in names):
        wrapt.register_post_import_hook(functools.partial(_after_import, library), library)


def is_known(tensorflow_version: str) -> bool:
    return ".".join(tensorflow_version.split(".")[:2]) in TENSORFLOW_VERSIONS


def _after_import(library: str, _module: ModuleType) -> None:
    _imported.add(library)
    if "tensorflow" in _imported and not is_known(version := sys.modules["tensorflow"].__version__):
        known = ", ".join(TENSORFLOW_VERSIONS)
        report.warn(f"TensorFlow {version} is not one of {known}; running without stepfuse")
        report.decline("tensorflow_version", detail=version)
        return
    missing = {}
    for name, libraries in HOOKS.items():
        if name not in _started and _imported.issuperset(libraries):
            _started.add(name)
            try:
                importlib.import_module(name).install()
            except ImportError as error:
                missing[name] = str(error)
                report.decline("missing_name", detail=f"{name}: {error}")
    if missing:
        report.warn(f"{', '.join(missing)} stays off: {next(iter(missing.values()))}")
