"""The cost model that chooses between native code on the host and TensorFlow on a GPU.

It goes by estimates, and never times a step: the two sides round differently, and a run must
repeat. Times are in microseconds.
"""

from collections.abc import Sequence
from typing import NamedTuple

from stepfuse.backend import core, ops
from stepfuse.devices import calibration
from stepfuse.devices.transfers import LARGEST_PACKED

CPU, GPU = "cpu", "gpu"

_OPERATIONS_PER_VECTOR_BYTE, _CORE_BYTES = 1.7e3, 1e4  # What one core does in a microsecond.
_SCALING = 0.7  # A step on n cores is n to this power times as fast as on one.
_OPS_PER_FUSED_LAUNCH = 6  # Under XLA.
_EAGER_OP = 70.0  # Python's part in an eager op, which no device changes.
_PACKING = 60.0  # The eager ops that read, reshape and assign one variable.


class Work(NamedTuple):
    """The size of one step, from which its time on each device is estimated."""

    op_count: float
    operation_count: float
    byte_count: float
    uses_xla: bool = False
    is_eager: bool = False  # On the GPU, Python would run each of its ops.
    held_bytes: Sequence[int] = ()  # Of each variable that other steps keep on the host.


class Choice(NamedTuple):
    device: str
    because: str
    cpu_time: float = 0.0
    gpu_time: float = 0.0


def estimate(work: Work) -> Choice:
    rate = _OPERATIONS_PER_VECTOR_BYTE * core.processor().vector_bytes
    cpu = work.operation_count / rate + work.byte_count / _CORE_BYTES
    cpu /= ops.thread_count() ** _SCALING
    figures = calibration.figures()
    launch = figures.launch / (_OPS_PER_FUSED_LAUNCH if work.uses_xla else 1)
    gpu = figures.call + 2 * figures.transfer + 2 * transfer_time(work.held_bytes)
    gpu += work.op_count * (_EAGER_OP if work.is_eager else launch)
    gpu += work.operation_count / figures.operations + work.byte_count / figures.bytes
    because = f"a step was estimated at {cpu:,.0f} us on the CPU and {gpu:,.0f} us on the GPU"
    return Choice(CPU if cpu <= gpu else GPU, because, cpu, gpu)


def transfer_time(byte_counts: Sequence[int]) -> float:
    """For moving variables of these sizes, one way."""
    if not byte_counts:
        return 0.0
    figures = calibration.figures()
    count = 1 + sum(size > LARGEST_PACKED for size in byte_counts)
    moving = count * figures.transfer + sum(byte_counts) / figures.transferred_bytes
    return moving + len(byte_counts) * _PACKING
