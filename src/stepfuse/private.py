"""Every private name of TensorFlow and Keras that we use.

`from stepfuse.private import Function` looks the name up in the table. If the installed version
lacks it, that raises ImportError, and the hook that asked stays off and says so.
"""

import pkgutil
from typing import Any

_PYTHON = "tensorflow.python"
_FUNCTIONS = f"{_PYTHON}.eager.polymorphic_function"

# Our name: "module:attribute", then the attributes that we rely on it to have.
_NAMES = {
    # The engine.
    "context": f"{_PYTHON}.eager.context context",
    "Function": f"{_FUNCTIONS}.polymorphic_function:Function __call__",
    # Keras.
    # Eager code.
    # Sessions.
    # Profiling.
}


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    path, *attributes = _NAMES[name].split()
    try:
        found = pkgutil.resolve_name(path)
        for attribute in attributes:
            getattr(found, attribute)
    except (ImportError, AttributeError) as error:
        raise ImportError(f"{path} is not as expected ({error})") from error
    globals()[name] = found
    return found
