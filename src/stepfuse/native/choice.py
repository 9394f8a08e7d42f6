"""The policy that chooses between native code on the CPU and TensorFlow on a GPU.

The figures, in microseconds, are orders of magnitude for common hardware and not measurements.
They only have to tell clear cases from close ones.
"""

import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

CPU, GPU = "cpu", "gpu"
CLEAR_RATIO = 4
WARM_UP_CALLS, TIMED_CALLS = 2, 5  # On each side.

_CORE_OPERATIONS, _CORE_BYTES = 4e4, 1e4
_GPU_OPERATIONS, _GPU_BYTES = 3e6, 2e5
_GPU_CALL, _GPU_LAUNCH = 100.0, 8.0
_COPY, _COPIED_BYTES = 20.0, 5e3


class Work(NamedTuple):
    """Of one step."""

    op_count: float
    operation_count: float
    byte_count: float
    copy_count: float = 0.0  # Between the devices, if the step runs on the CPU.
    copied_bytes: float = 0.0


class Choice(NamedTuple):
    device: str
    because: str
    is_final: bool = True  # Otherwise it is a guess, for a trial to settle.


def estimate(work: Work, core_count: int) -> Choice:
    cpu = (work.operation_count / _CORE_OPERATIONS + work.byte_count / _CORE_BYTES) / core_count
    cpu += work.copy_count * _COPY + work.copied_bytes / _COPIED_BYTES
    gpu = _GPU_CALL + work.op_count * _GPU_LAUNCH
    gpu += work.operation_count / _GPU_OPERATIONS + work.byte_count / _GPU_BYTES
    is_clear = max(cpu, gpu) >= CLEAR_RATIO * min(cpu, gpu)
    return _faster(cpu, gpu, "estimated")._replace(is_final=is_clear)


@dataclass
class Trial:
    """Gives real calls to each side in turn, so that a drift in speed touches both."""

    _seconds: dict[str, list[float]] = field(default_factory=lambda: {CPU: [], GPU: []})

    @property
    def turn(self) -> str:
        return min(self._seconds, key=lambda device: len(self._seconds[device]))

    def record(self, device: str, step_seconds: float) -> Choice | None:
        """Returns the choice, once there is one."""
        self._seconds[device].append(step_seconds)
        if len(self._seconds[self.turn]) < WARM_UP_CALLS + TIMED_CALLS:
            return None
        cpu, gpu = (statistics.median(self._seconds[side][WARM_UP_CALLS:]) for side in (CPU, GPU))
        return _faster(cpu * 1e6, gpu * 1e6, "timed")


def _faster(cpu: float, gpu: float, basis: str) -> Choice:
    because = f"a step was {basis} at {cpu:,.0f} us on the CPU and {gpu:,.0f} us on the GPU"
    return Choice(CPU if cpu <= gpu else GPU, because)
