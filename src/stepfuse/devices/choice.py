"""The policy that chooses between native code on the CPU and TensorFlow on a GPU.

It goes by estimates and never by the clock: the two sides round differently, and a run must repeat.
The figures are in microseconds. That for a copy was measured on an H200, and the others are orders
of magnitude for common hardware.
"""

from typing import NamedTuple

CPU, GPU = "cpu", "gpu"

_CORE_OPERATIONS, _CORE_BYTES = 4e4, 1e4
_GPU_OPERATIONS, _GPU_BYTES = 3e6, 2e5
_GPU_CALL, _GPU_LAUNCH, _EAGER_OP = 100.0, 8.0, 100.0
_COPY, _COPIED_BYTES = 250.0, 5e3


class Work(NamedTuple):
    """The size of one step, from which its time on each device is estimated."""

    op_count: float
    operation_count: float
    byte_count: float
    copy_count: float = 0.0  # Between the devices, if the step runs on the CPU.
    copied_bytes: float = 0.0
    is_eager: bool = False  # On the GPU, Python would run each of its ops.


class Choice(NamedTuple):
    device: str
    because: str


def estimate(work: Work, core_count: int) -> Choice:
    cpu = (work.operation_count / _CORE_OPERATIONS + work.byte_count / _CORE_BYTES) / core_count
    cpu += work.copy_count * _COPY + work.copied_bytes / _COPIED_BYTES
    gpu = _GPU_CALL + work.op_count * (_EAGER_OP if work.is_eager else _GPU_LAUNCH)
    gpu += work.operation_count / _GPU_OPERATIONS + work.byte_count / _GPU_BYTES
    because = f"a step was estimated at {cpu:,.0f} us on the CPU and {gpu:,.0f} us on the GPU"
    return Choice(CPU if cpu <= gpu else GPU, because)
