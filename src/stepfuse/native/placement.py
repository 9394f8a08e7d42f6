"""Puts a whole function on the device that runs it faster."""

import contextlib
import functools
import hashlib
import json
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from stepfuse import explain
from stepfuse.graph import devices, model
from stepfuse.graph import signature as signatures
from stepfuse.graph.cost import OpCounter
from stepfuse.graph.export import Export
from stepfuse.graph.model import Function
from stepfuse.graph.signature import RESOURCE, Signature
from stepfuse.native import choice, core, notes, ops
from stepfuse.native.choice import CPU, GPU, Choice
from stepfuse.native.mirrored import MirroredProgram
from stepfuse.native.program import Binary, Program
from stepfuse.native.runner import Call, Runner, Wrapper, repeat_singly
from stepfuse.private import context, is_op_determinism_enabled
from stepfuse.settings import settings

ON_GPU, SEVERAL_DEVICES = "placed_on_gpu", "several_devices"  # Reasons for declining.
USUAL_STEPS_PER_CALL = 100  # Of a function that is repeated, which shares the cost of mirroring.


def accelerator() -> str | None:
    """The first GPU that TensorFlow uses, CUDA's or a plugin's. Asking does not initialize it."""
    visible = (each for each in tf.config.get_visible_devices() if each.device_type != "CPU")
    device = next(visible, None)
    return device and f"{context.context().host_address_space()}/device:{device.device_type}:0"


class Placement:
    """`forget` drops the function's programs, so that the next call asks again."""

    def __init__(
        self, function: Function, stock: Call, is_repeated: bool, forget: Callable[[], None]
    ) -> None:
        self.stock = stock
        self._function, self._forget = function, forget
        self._steps_per_call = USUAL_STEPS_PER_CALL if is_repeated else 1
        self._gpu = accelerator()
        self._choices: dict[Signature, Choice] = {}

    def admit(self, tensors: Sequence[Any]) -> None:
        """Raises core.Declined unless one program on the host can have these inputs."""
        scope = tf.DeviceSpec.from_string(context.context().device_name)
        if scope.device_type not in (None, "CPU") or (self._gpu and self._gpu == scope.to_string()):
            raise core.Declined("device", f"it is called under tf.device({scope.to_string()})")
        here = context.context().host_address_space()
        for device in {tensor.device for tensor in tensors}:
            if not device.startswith(f"{here}/"):
                raise core.Declined("device", f"an input is on {device}")
        if len(_homes(tensors)) > 1 and len(devices.requested(self._function)) > 1:
            raise core.Declined(SEVERAL_DEVICES, "it has work for each of them")

    def judge(self, signature: Signature, lower: Callable[[], core.Compilation | None]) -> None:
        """Raises core.Declined if TensorFlow is to run such calls on the GPU."""
        if not self._gpu:
            return
        if signature not in self._choices:
            if (compilation := lower()) is None:
                return
            self._choose(signature, self._overruled() or self._estimate(signature, compilation))
        chosen = self._choices[signature]
        if chosen.is_final and chosen.device == GPU:
            raise core.Declined(ON_GPU, chosen.because)

    def program(
        self,
        binary: Binary,
        used: list[int],
        inputs: Sequence[Any],
        constants: list[Any],
        stream_key: int,
    ) -> Runner:
        tensors = [inputs[place] for place in used]
        home, *others = _homes(tensors) or [ops.host()]
        places = {tensor.device for tensor in tensors}
        if others or self._gpu in places or not all("CPU:" in place for place in places):
            program: Runner = Program(binary, used, constants, ops.host(), stream_key)
            program = MirroredProgram(program, used)
        else:
            program = Program(binary, used, constants, home, stream_key)
        if binary.signature in self._choices and not self._choices[binary.signature].is_final:
            if not (remembered := _recall(binary)):
                return _OnTrial(program, self)
            self._choose(binary.signature, remembered)
            self.judge(binary.signature, lambda: None)
        return program

    def settle(self, binary: Binary, timed: Choice) -> None:
        self._choose(binary.signature, timed)
        self._forget()
        if path := _memory_path(binary):
            with contextlib.suppress(OSError):
                path.touch(mode=0o600)
                path.write_text(json.dumps([timed.device, timed.because]))

    def _choose(self, signature: Signature, chosen: Choice) -> None:
        self._choices[signature] = chosen
        if settings.explain and chosen.is_final:
            words = f"on the {chosen.device.upper()}: {chosen.because}"
            explain.placements[notes.identify(self._function)] = words

    def _overruled(self) -> Choice | None:
        if context.context().device_name:
            return Choice(CPU, "it is called under tf.device")
        return Choice(settings.device, "--device says so") if settings.device != "auto" else None

    def _estimate(self, signature: Signature, compilation: core.Compilation) -> Choice:
        guess = estimate(self._function, signature, compilation, self._steps_per_call)
        # The two sides round differently, and cannot share a seeded stream.
        may_try = not (is_op_determinism_enabled() or self._function.seeded)
        return guess if may_try else guess._replace(is_final=True)


def estimate(
    function: Function, signature: Signature, compilation: core.Compilation, steps_per_call: int
) -> Choice:
    held = [entry for entry in signature if entry.is_variable]
    size = sum(abs(math.prod(each.extents)) * tf.as_dtype(each.dtype).size for each in held)
    work = choice.Work(
        OpCounter().count(function.nodes),
        compilation.operation_count,
        compilation.byte_count,
        2 * len(held) / steps_per_call,
        2 * size / steps_per_call,
    )
    return choice.estimate(work, ops.thread_count())


def predict(concrete: Any) -> Choice | None:
    """The estimate for a function that is not being run, if it compiles and there is a GPU."""
    if not accelerator():
        return None
    function = model.read(concrete._inference_function)
    export = Export(function)
    signature = signatures.of_values([function.arguments[place] for place in export.used])
    if signature is None:
        return None
    try:
        compilation = core.compile_graph(export.text(signature), ops.thread_count(), True)
    except core.Declined:
        return None
    return estimate(function, signature, compilation, USUAL_STEPS_PER_CALL)


class _OnTrial(Wrapper):
    """Each call is a real step, run once, on the side whose turn it is."""

    def __init__(self, program: Runner, placement: Placement) -> None:
        super().__init__(program)
        self._placement, self._trial = placement, choice.Trial()
        self._choice: Choice | None = None

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        device = self._choice.device if self._choice else self._trial.turn
        call = self._program.run if device == CPU else self._placement.stock
        return self._timed(device, 1, functools.partial(call, inputs))

    def repeat(self, inputs: Sequence[Any], counter: int, steps: int) -> list[Any]:
        device = self._choice.device if self._choice else self._trial.turn
        call = self._program.repeat
        if device == GPU:
            call = functools.partial(repeat_singly, self._placement.stock)
        return self._timed(device, steps, functools.partial(call, inputs, counter, steps))

    def _timed(self, device: str, steps: int, call: Callable[[], list[Any]]) -> list[Any]:
        if self._choice:
            return call()
        start = time.perf_counter()
        outputs = call()
        tf.test.experimental.sync_devices()  # A GPU goes on working after the call returns.
        self._choice = self._trial.record(device, (time.perf_counter() - start) / steps)
        if self._choice:
            self._placement.settle(self.binary, self._choice)
        return outputs


def _homes(tensors: Sequence[Any]) -> set[str]:
    return {tensor.device for tensor in tensors if tensor._datatype_enum() == RESOURCE}


def _memory_path(binary: Binary) -> Path | None:
    """In the program's cache entry, so that it goes when that does."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices())
    names = repr([each.get("device_name") for each in details])
    name = f"placement-{hashlib.sha256(names.encode()).hexdigest()[:16]}"
    return binary.source_path and binary.source_path.with_name(name)


def _recall(binary: Binary) -> Choice | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        if path := _memory_path(binary):
            device, because = json.loads(path.read_text())
            return Choice(device, f"{because}, in an earlier run") if device in (CPU, GPU) else None
    return None
