"""Puts a whole function on the device that runs it faster."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.backend.program import Binary, Program, Runner
from stepfuse.compat import private
from stepfuse.devices import choice
from stepfuse.devices.choice import CPU, GPU, Choice
from stepfuse.devices.mirrored import MirroredProgram
from stepfuse.diagnostics import explain
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.graph import devices, model
from stepfuse.graph import signature as signatures
from stepfuse.graph.cost import OpCounter
from stepfuse.graph.export import Export
from stepfuse.graph.model import Function
from stepfuse.graph.signature import RESOURCE, Signature
from stepfuse.settings import settings

USUAL_STEPS_PER_CALL = 100  # Of a function that is repeated, which shares the cost of mirroring.


def accelerator() -> str | None:
    """The first GPU that TensorFlow uses, CUDA's or a plugin's. Asking does not initialize it."""
    visible = (each for each in tf.config.get_visible_devices() if each.device_type != "CPU")
    device = next(visible, None)
    return device and ops.host().replace("CPU", device.device_type)


class Placement:
    def __init__(self, function: Function, is_repeated: bool, is_eager: bool) -> None:
        self._function, self._is_eager = function, is_eager
        self._steps_per_call = USUAL_STEPS_PER_CALL if is_repeated else 1
        self._gpu = accelerator()
        self._choices: dict[Signature, Choice] = {}

    def admit(self, tensors: Sequence[tf.Tensor]) -> None:
        """Raises Declined unless one program on the host can have these inputs."""
        scope = tf.DeviceSpec.from_string(private.eager_context().device_name)
        if scope.device_type not in (None, "CPU") or (self._gpu and self._gpu == scope.to_string()):
            raise Declined(Reason.DEVICE, f"it is called under tf.device({scope.to_string()})")
        here = private.eager_context().host_address_space()
        for device in {tensor.device for tensor in tensors}:
            if not device.startswith(f"{here}/"):
                raise Declined(Reason.DEVICE, f"an input is on {device}")
        if len(_homes(tensors)) > 1 and len(devices.requested(self._function)) > 1:
            raise Declined(Reason.SEVERAL_DEVICES)

    def judge(self, signature: Signature, lower: Callable[[], core.Compilation | None]) -> None:
        """Raises Declined if TensorFlow is to run such calls on the GPU."""
        if not self._gpu:
            return
        if signature not in self._choices:
            if (compilation := lower()) is None:
                return
            manner = self._steps_per_call, self._is_eager
            estimated = estimate(self._function, signature, compilation, *manner)
            self._choose(signature, self._overruled() or estimated)
        chosen = self._choices[signature]
        if chosen.device == GPU:
            raise Declined(Reason.PLACED_ON_GPU, chosen.because)

    def program(
        self,
        binary: Binary,
        used: list[int],
        inputs: Sequence[tf.Tensor],
        constants: list[tf.Tensor],
        stream_key: int,
    ) -> Runner:
        tensors = [inputs[index] for index in used]
        home, *others = _homes(tensors) or [ops.host()]
        indices = {tensor.device for tensor in tensors}
        if others or self._gpu in indices or not all("CPU:" in index for index in indices):
            return MirroredProgram(Program(binary, used, constants, ops.host(), stream_key), used)
        return Program(binary, used, constants, home, stream_key)

    def _choose(self, signature: Signature, chosen: Choice) -> None:
        self._choices[signature] = chosen
        if settings.explain:
            words = f"on the {chosen.device.upper()}: {chosen.because}"
            explain.placements[self._function.short_name, self._function.location()] = words

    def _overruled(self) -> Choice | None:
        if private.eager_context().device_name:
            return Choice(CPU, "it is called under tf.device")
        return Choice(settings.device, "--device says so") if settings.device != "auto" else None


def estimate(
    function: Function,
    signature: Signature,
    compilation: core.Compilation,
    steps_per_call: int,
    is_eager: bool = False,
) -> Choice:
    held = [entry for entry in signature if entry.is_variable]
    size = sum(abs(math.prod(each.extents)) * tf.as_dtype(each.dtype).size for each in held)
    work = choice.Work(
        OpCounter().count(function.nodes),
        compilation.operation_count,
        compilation.byte_count,
        2 * len(held) / steps_per_call,
        2 * size / steps_per_call,
        is_eager,
    )
    return choice.estimate(work, ops.thread_count())


def predict(concrete: private.ConcreteFunction) -> Choice | None:
    """The estimate for a function that is not being run, if it compiles and there is a GPU."""
    if not accelerator():
        return None
    function = model.read(concrete)
    export = Export(function)
    signature = signatures.of_values([function.arguments[index] for index in export.used])
    if signature is None:
        return None
    text = export.text(signature)
    try:
        compilation = core.compile_graph(text, ops.thread_count(), graph_rewrites=1)
    except Declined:
        return None
    return estimate(function, signature, compilation, USUAL_STEPS_PER_CALL)


def _homes(tensors: Sequence[tf.Tensor]) -> set[str]:
    return {tensor.device for tensor in tensors if private.datatype_enum(tensor) == RESOURCE}
