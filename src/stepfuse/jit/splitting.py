"""Chooses how to split a function that does not run whole as native code."""

import math
import re

import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.tensors import Tensors
from stepfuse.compat import private
from stepfuse.devices.placement import homes, picks_categories, uses_xla
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.graph.devices import Homes, is_local
from stepfuse.graph.dtypes import RESOURCE
from stepfuse.graph.model import Function, Node
from stepfuse.graph.penalties import merge_penalties
from stepfuse.graph.support import Support, UnsupportedOp, is_undoable
from stepfuse.jit.partitioned import Planner
from stepfuse.jit.rewrites import Role
from stepfuse.jit.whole import WholeGraph
from stepfuse.settings import settings

SMALL_TENSOR = 4096  # Elements. An op on so few takes less on the CPU than its launch on a GPU.
_LARGEST_RESULT = 1 << 18  # Elements, of a matmul or a convolution in a step that counts as small.
_HEAVY_OPS = ("MatMul", "Conv", "Einsum")
_INDEXING = re.compile("Gather|Scatter|Sparse|Segment|Bincount")
# On the host these would draw other numbers, or let a variable's copy be reached from elsewhere.
_OF_ITS_DEVICE = re.compile("Multinomial|Gamma|PyFunc|Dataset|Iterator|Mutex")
_COPIED_OPS = ("Const", "Shape")


def planner_for(
    function: Function, whole: WholeGraph, inputs: Tensors, role: Role
) -> Planner | None:
    """What will cut `function` into regions, or None if nothing can. This may edit it."""
    here = private.eager_context().host_address_space()
    if not all(each.device.startswith(here) for each in inputs):
        report.decline(Reason.DEVICE, function.location(), "an input is in another process")
        return None
    support, gpu, variables = whole.support, whole.placement.gpu, homes(inputs)
    planner = Planner(function, support, role)
    planner.usual_extent = whole.usual_extent
    planner.keep_seeded_ops()
    is_on_cpu = settings.device == "cpu" or "CPU" in private.eager_context().device_name
    are_on_cpus = all("CPU" in each for each in variables)
    if gpu and not (are_on_cpus and (is_on_cpu or len(variables) > 1)):
        is_small = not whole.placement.on_gpu and (is_on_cpu or _is_small_step(function))
        is_here = is_small and variables <= {gpu, ops.host()} and is_local(function, gpu)
        if not (is_here and _plan_for_host(planner, support)):
            _plan_for_gpu(planner, support)
    elif len(variables) > 1:
        devices = Homes(function, [tensor.device for tensor in inputs])
        support.homes = devices.of
        for node in devices.crossings:
            support.ban(UnsupportedOp(node, Reason.DEVICE))
    elif not gpu:
        is_here = all(each.device == ops.host() for each in inputs)
        planner.may_run_from_python = is_here and is_local(function, None)
    return planner


def _plan_for_host(planner: Planner, support: Support) -> bool:
    """From Python, the ops between regions stay on the GPU. In one graph they all move."""
    for node in filter(picks_categories, planner.function.walk()):
        support.ban(UnsupportedOp(node, Reason.DEVICE))
    function = planner.function
    returns_handles = any(value.dtype in (tf.resource, tf.variant) for value in function.results)
    nodes = list(function.walk())
    is_bound = any(_OF_ITS_DEVICE.search(node.op) for node in nodes) or function.seeded
    errs_alike = is_undoable(function) or not any(map(_may_raise_on_the_host_alone, nodes))
    is_movable = errs_alike and not (returns_handles or is_bound or uses_xla(function))
    return planner.keep_on_host(may_be_a_graph=is_movable)


def _may_raise_on_the_host_alone(node: Node) -> bool:
    """A GPU checks neither indices nor divisors."""
    if ("Div" in node.op or "Mod" in node.op) and tf.as_dtype(node.dtypes[0]).is_integer:
        return node.inputs[1].node.op != "Const"
    return bool(_INDEXING.search(node.op))


def _plan_for_gpu(planner: Planner, support: Support) -> None:
    """Fewer launches: penalties are merged, and only loops over small tensors leave the GPU."""
    pending, seen = [planner.function], set()
    while pending:
        if (function := pending.pop()) in seen or function.uses_xla:
            continue
        seen.add(function)
        if merge_penalties(function):
            planner.edited.add(function)
        for node in function.nodes:
            if not _is_small_loop(node) and node.op not in _COPIED_OPS:
                support.ban(UnsupportedOp(node, Reason.DEVICE))
                pending += node.functions()


def _is_small_step(function: Function) -> bool:
    """Its matmuls have been weighed already, unless they are cuDNN's or in a loop."""
    is_opaque = any("Cudnn" in node.op for node in function.walk())
    return not is_opaque and _has_small_tensors([function], _LARGEST_RESULT)


def _is_small_loop(node: Node) -> bool:
    if "body" not in node.callees or any(value.dtype == RESOURCE for value in node.inputs):
        return False
    return _has_small_tensors(node.functions(), SMALL_TENSOR)


def _has_small_tensors(functions: list[Function], largest_product: float) -> bool:
    inner = [each for function in functions for each in function.walk()]
    heavy = [each for each in inner if any(word in each.op for word in _HEAVY_OPS)]
    if not inner or any(_size(each) > largest_product for each in heavy):
        return False
    sizes = sorted(map(_size, inner))
    return sizes[len(sizes) * 3 // 4] <= SMALL_TENSOR


def _size(node: Node) -> float:
    """Of its largest output. An extent that tracing did not know is taken to be a batch."""
    shapes = [tensor.shape for tensor in getattr(node.operation(), "outputs", ())]
    extents = [[each or 32 for each in shape] for shape in shapes if shape.rank is not None]
    return max(map(math.prod, extents), default=1)
