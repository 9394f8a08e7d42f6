"""Reads from a stack what the script is doing."""

import enum
import functools
import operator
import re
from pathlib import Path
from types import FrameType

from stepfuse.compat import private
from stepfuse.diagnostics.lines import is_user_source

_PACKAGE = str(Path(__file__).parent.parent)
_STORING = re.compile(r"(load|save)(_model|_weights|_data)?|export")
_BUILDING = {*private.BUILDING, "symbolic_call", "compile", "add_weight", "clone_model"}
_CALLING = {private.CALLING, ("concrete_function.py", "__call__"), ("session.py", "run")}
_MAKING_DATASETS = {"get_data_handler", "get_data_adapter", "get_tf_dataset"}
_STEPS = {"train_step", "test_step", "predict_step"}
_WRAPPER = re.compile(
    r"<.*|__enter__|__exit__|__new__|.*(handler|wrapper|wrapped|decorated|decorator)\w*|new_func|inner"
)


class Activity(enum.Enum):
    IMPORT = enum.auto()
    MODEL = enum.auto()  # Building, saving or loading one.
    TRACING = enum.auto()
    GRAPH = enum.auto()  # In a call to a traced function or a session.
    DISPATCH = enum.auto()  # Elsewhere in TensorFlow, eager kernels included.
    DATASET = enum.auto()  # Making a dataset or an iterator.
    LIBRARY = enum.auto()  # Python of Keras, or that Keras or TensorFlow called.
    SCRIPT = enum.auto()  # The user's Python, and other libraries that it called.
    INPUT = enum.auto()


class Role:
    """The bits of what a frame is doing. As an `enum.Flag` they would slow each sample."""

    NONE = 0
    USER, TENSORFLOW, KERAS, OURS = (1 << bit for bit in range(4))
    IMPORT, MODEL, CONSTRUCTOR, TRACING, INPUT, DATASET = (1 << bit for bit in range(4, 10))
    FUNCTION, GRAPH, LAYER, STEP, GRADIENT, LOOP = (1 << bit for bit in range(10, 16))
    CALLBACKS, ADAPT, METRIC, PACKAGE = (1 << bit for bit in range(16, 20))
    COLLECTING, FREEING = (1 << bit for bit in range(20, 22))  # These show in no one frame.


_OWNERS = Role.USER | Role.TENSORFLOW | Role.KERAS


class Roles:
    """Of one stack, innermost first."""

    def __init__(self, frames: list[FrameType]) -> None:
        self.frames = frames
        self.each = [_role(frame.f_code.co_filename, frame.f_code.co_name) for frame in frames]
        self.present = functools.reduce(operator.or_, self.each, Role.NONE)

    def has(self, role: int) -> bool:
        return bool(self.present & role)

    def places(self, role: int) -> list[int]:
        return [at for at, each in enumerate(self.each) if each & role] if self.has(role) else []

    def activity(self) -> Activity:
        owner = next((role for role in self.each if role & _OWNERS), None)
        users = self.places(Role.USER)
        if not users or owner is None or any(at < users[0] for at in self.places(Role.IMPORT)):
            return Activity.IMPORT
        libraries = self.places(Role.TENSORFLOW | Role.KERAS)
        if self.has(Role.MODEL) or (libraries and self.each[libraries[-1]] & Role.CONSTRUCTOR):
            return Activity.MODEL
        for activity in (Activity.TRACING, Activity.GRAPH, Activity.INPUT, Activity.DATASET):
            if self.has(getattr(Role, activity.name)):
                return activity
        if owner & Role.TENSORFLOW:
            return Activity.DISPATCH
        return Activity.LIBRARY if owner & Role.KERAS else Activity.SCRIPT

    def callee(self, place: int) -> str:
        """The name of the function that the frame at this place has called, past any decorators."""
        for at in reversed(range(place)):
            code = self.frames[at].f_code
            if not (self.each[at] & Role.OURS or _WRAPPER.fullmatch(code.co_name)):
                return getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
        return ""

    def calls_a_function(self) -> bool:
        """Whether the user's innermost line has itself called a `tf.function`."""
        inner = self.frames[: (self.places(Role.USER) or [0])[0]]
        names = (str(frame.f_globals.get("__name__")) for frame in inner)
        return all(private.FUNCTION_MACHINERY.match(name) for name in names)

    def library_call(self) -> str:
        """What the user's innermost line has called. For a package, also what that has called."""
        if not (place := next(iter(self.places(Role.USER)), 0)):
            return ""
        inner = [at for at in self.places(Role.TENSORFLOW | Role.KERAS) if at < place]
        names = [self.callee(place), self.callee(inner[-1] + 1) if inner else ""]
        return " > ".join(dict.fromkeys(filter(None, names)))


@functools.lru_cache(maxsize=20_000)
def _role(file: str, name: str) -> int:
    step = Role.STEP if name in _STEPS else Role.NONE
    parts = Path(file).parts
    if is_user_source(file):
        return Role.USER | step
    if file.startswith(_PACKAGE):
        return Role.OURS
    if name == "_find_and_load":
        return Role.IMPORT
    if "keras" in parts or "tf_keras" in parts:
        return Role.KERAS | step | _keras_role(parts, name)
    if "tensorflow" in parts:
        return Role.TENSORFLOW | _tensorflow_role(parts, name)
    return Role.PACKAGE if any(part.endswith("-packages") for part in parts) else Role.NONE


def _tensorflow_role(parts: tuple[str, ...], name: str) -> int:
    file = parts[-1]
    if name == "ensure_initialized":
        return Role.IMPORT
    if name in private.TRACING:
        return Role.TRACING
    if name.startswith("iterator_get_next"):
        return Role.INPUT
    if file.endswith("dataset_ops.py") and file.startswith("gen_"):
        return Role.DATASET
    if parts[-2] in ("saved_model", "checkpoint") and _STORING.fullmatch(name):
        return Role.MODEL
    if name in private.RUNNING_A_GRAPH:
        return Role.GRAPH
    if (file, name) in _CALLING:
        return Role.FUNCTION
    return {"while_loop": Role.LOOP, "gradient": Role.GRADIENT}.get(name, Role.NONE)


def _keras_role(parts: tuple[str, ...], name: str) -> int:
    if name in _BUILDING or _STORING.fullmatch(name):
        return Role.MODEL
    if name in _MAKING_DATASETS:
        return Role.DATASET
    if name == "__init__":
        return Role.CONSTRUCTOR
    if name == "__call__" and parts[-1] in ("layer.py", "base_layer.py"):
        return Role.LAYER
    if parts[-1] in ("callback_list.py", "callbacks.py") and re.match("_?on_|_call_.*hook", name):
        return Role.CALLBACKS
    if name == "adapt":
        return Role.ADAPT
    return Role.METRIC if parts[-2] == "metrics" else Role.NONE
