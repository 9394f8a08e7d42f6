"""Puts a function on the device that runs it faster."""

import enum
from collections.abc import Callable, Sequence

import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.backend.program import Binary, Program, Runner
from stepfuse.backend.tensors import Call, Tensors
from stepfuse.compat import private
from stepfuse.devices import choice, residency
from stepfuse.devices.choice import CPU, GPU, Choice, Work
from stepfuse.devices.host_calls import HostProgram
from stepfuse.diagnostics import explain
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.graph import cost, cudnn, devices, model
from stepfuse.graph import signature as signatures
from stepfuse.graph.dtypes import RESOURCE
from stepfuse.graph.export import Export
from stepfuse.graph.model import Function
from stepfuse.graph.signature import Signature
from stepfuse.graph.support import calls_xla
from stepfuse.settings import settings

CLEAR_CASE = 1.5  # The GPU is chosen without lowering if it is this much faster at the least.


class OnGpu(enum.Enum):
    """How TensorFlow would run a function that we leave to it."""

    AS_A_GRAPH = enum.auto()
    OP_BY_OP = enum.auto()
    NEVER = enum.auto()  # It is part of an input pipeline.


class Placement:
    """`call_on_gpu` is for times when the function's variables keep being wanted there."""

    def __init__(self, function: Function, manner: OnGpu, call_on_gpu: Call | None) -> None:
        self.gpu = None if manner is OnGpu.NEVER else ops.gpu()
        self.on_gpu: Choice | None = None  # Set once the GPU has been chosen.
        self._function, self._manner, self._call_on_gpu = function, manner, call_on_gpu
        self._choices: dict[Signature | None, Choice] = {}

    def admit(self, tensors: Tensors) -> None:
        """Raises Declined unless one program on the host can have these inputs."""
        scope = tf.DeviceSpec.from_string(private.eager_context().device_name)
        if scope.device_type not in (None, "CPU"):
            raise Declined(Reason.DEVICE, f"it is called under tf.device({scope.to_string()})")
        here = private.eager_context().host_address_space()
        for device in {tensor.device for tensor in tensors}:
            if not device.startswith(f"{here}/"):
                raise Declined(Reason.DEVICE, f"an input is on {device}")
        if len(homes(tensors)) > 1 and len(devices.requested(self._function, self.gpu)) > 1:
            raise Declined(Reason.SEVERAL_DEVICES)
        if self.gpu and not scope.device_type and any(map(picks_categories, self._function.walk())):
            raise Declined(Reason.DEVICE, "a GPU picks other categories from the same seeds")

    def judge_roughly(self, inputs: Tensors) -> None:
        """Chooses the GPU if the user has, or if the shapes that tracing knew clearly favour it."""
        if self.gpu and None not in self._choices:
            rough = self._estimate(cost.least_operations(self._function.nodes), 0, inputs)
            self._choices[None] = rough
            is_clear = rough.cpu_time > CLEAR_CASE * rough.gpu_time or settings.device == GPU
            if rough.device == GPU and is_clear:
                self._announce(rough)

    def judge(
        self, signature: Signature, inputs: Tensors, lower: Callable[[], core.Compilation | None]
    ) -> None:
        """Chooses a device for such calls, once they are hot enough to have been lowered."""
        if self.gpu and signature not in self._choices and (lowered := lower()):
            chosen = self._estimate(lowered.operation_count, lowered.byte_count, inputs)
            self._choices[signature] = chosen
            self._announce(chosen)

    def require_host(self) -> None:
        if self.on_gpu:
            raise Declined(Reason.PLACED_ON_GPU, self.on_gpu.because)

    def program(
        self, binary: Binary, used: list[int], inputs: Tensors, constants: Tensors, stream_key: int
    ) -> Runner:
        home, *others = homes([inputs[index] for index in used]) or [ops.host()]
        if "CPU:" in home and not others and not (self.gpu and home == ops.host()):
            return Program(binary, used, [*constants], home, stream_key)
        program = Program(binary, used, [*constants], ops.host(), stream_key)
        chosen = self._choices.get(binary.signature)
        if chosen and not (self._function.seeded or self._overruled()):
            return HostProgram(program, used, chosen.gpu_time - chosen.cpu_time, self._call_on_gpu)
        return HostProgram(program, used, 0.0, None)

    def _estimate(self, operation_count: float, byte_count: float, inputs: Tensors) -> Choice:
        held = map(residency.copies.get, residency.current.intersection(map(id, inputs)))
        work = _work(self._function, operation_count, byte_count)._replace(
            is_eager=self._manner is OnGpu.OP_BY_OP,
            held_bytes=[copy.byte_count for copy in held if copy],
        )
        estimated = choice.estimate(work)
        overruled = self._overruled()
        return Choice(*overruled, *estimated[2:]) if overruled else estimated

    def _announce(self, chosen: Choice) -> None:
        if settings.explain:
            words = f"on the {chosen.device.upper()}: {chosen.because}"
            explain.placements[self._function.short_name, self._function.location()] = words
        if chosen.device == GPU:
            self.on_gpu = chosen

    def _overruled(self) -> tuple[str, str] | None:
        if private.eager_context().device_name:
            return CPU, "it is called under tf.device"
        return (settings.device, "--device says so") if settings.device != "auto" else None


def predict(concrete: private.ConcreteFunction) -> Choice | None:
    """The estimate for a function that is not being run, if it compiles and there is a GPU."""
    if not ops.gpu():
        return None
    function = model.read(concrete)
    host_form = cudnn.with_plain_loops(function)
    export = Export(host_form)
    signature = signatures.of_values(
        [host_form.arguments[index] for index in export.used], export.tables
    )
    if signature is None:
        return None
    options = {"uses_xla": function.uses_xla, "graph_rewrites": not function.uses_xla}
    try:
        lowered = core.compile_graph(
            export.text(signature), ops.thread_count(), ops.kernel_finder(export.origins), **options
        )
    except Declined:
        return None
    return choice.estimate(_work(function, lowered.operation_count, lowered.byte_count))


def homes(tensors: Sequence[tf.Tensor]) -> set[str]:
    """The devices of the variables, and of any other resources."""
    return {tensor.device for tensor in tensors if private.datatype_enum(tensor) == RESOURCE}


def uses_xla(function: Function) -> bool:
    return function.uses_xla or any(node.callees and calls_xla(node) for node in function.walk())


def _work(function: Function, operation_count: float, byte_count: float) -> Work:
    op_count = cost.OpCounter().count(function.nodes)
    return Work(op_count, operation_count, byte_count, uses_xla(function))


def picks_categories(node: model.Node) -> bool:
    """Whether it is a seeded categorical draw, for which a GPU has another algorithm."""
    return "Multinomial" in node.op and node.seeds() != (0, 0)
