"""The functions of `Dataset.map` and `filter`, which never pass through Python once they run.

The dataset op is given a copy of the function with native regions. The Python dataset keeps the
original.
"""

import inspect
from pathlib import Path
from typing import Any

import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.backend.tensors import Tensor
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.diagnostics import report
from stepfuse.frontends.data import serialization
from stepfuse.frontends.data.verified import checking
from stepfuse.graph import model
from stepfuse.graph.cost import OpCounter
from stepfuse.jit import policy
from stepfuse.jit.partitioned import Partitioned, Planner
from stepfuse.jit.rewrites import Role
from stepfuse.settings import settings
from stepfuse.user_code import is_user_file


def with_native_regions(make_dataset: Method, attribute: str) -> Method:
    """`attribute` is the one that names the op's function."""

    def make(*args: Any, **kwargs: Any) -> Tensor:
        concrete = kwargs.get(attribute)
        # A dataset op that is traced may be saved, so it keeps the original.
        is_eager = settings.enabled and tf.executing_eagerly()
        source = args[0] if args else kwargs.get("input_dataset")
        if is_eager and isinstance(concrete, private.ConcreteFunction):
            with report.catching_faults():
                if "_stepfuse_split" not in vars(concrete):
                    _derive(concrete, source, "num_parallel_calls" in kwargs)
                if concrete._stepfuse_split:
                    kwargs[attribute] = concrete._stepfuse_derived[-1].name
        return make_dataset(*args, **kwargs)

    return make


def _derive(concrete: Any, source: Any, is_parallel: bool) -> None:
    concrete._stepfuse_split = None
    if split := _partitioned(concrete, source, is_parallel):
        derived = checking(concrete, split) if settings.verify else split.call
        vars(concrete).setdefault("_stepfuse_derived", []).append(derived)
        serialization.derived_functions_exist.set()
        concrete._stepfuse_split = split


def has_native_loops(dataset: tf.data.Dataset) -> bool:
    """Whether every loop in the function of this `map` is inside a region."""
    split = vars(private.map_func(dataset).function).get("_stepfuse_split")
    return bool(
        split and all(split.is_native(it) for it in split.function.nodes if "body" in it.callees)
    )


def _partitioned(concrete: Any, source: Tensor, is_parallel: bool) -> Partitioned | None:
    function = model.read(concrete)
    saving = policy.region_saving(OpCounter().count(function.nodes))
    is_users = _is_called_by_user()
    if saving <= 0 and not (is_users and policy.is_forced()):
        return None
    length = int(private.gen_dataset_ops.dataset_cardinality(source))
    calls = (length if length >= 0 else policy.ASSUMED_LENGTH) * policy.PAST_CALL_WEIGHT
    support = ops.support()
    unsupported_ops = list(support.unsupported_ops(function))
    if saving > 0 and not unsupported_ops:  # TensorFlow would optimize it again for each pass.
        preparation = len(function.nodes) * policy.PREPARATION_PER_NODE
        calls += int(policy.PAST_CALL_WEIGHT * preparation / saving)
    resources = [tensor for tensor in concrete.captured_inputs if tensor.dtype == tf.resource]
    is_remote = any(tensor.device != ops.host() for tensor in resources)
    if is_remote or not (is_users or calls * saving >= policy.LEAST_BUILD_COST):
        return None
    if policy.is_profitable(calls * saving):
        for unsupported in unsupported_ops:
            unsupported.report()
    planner = Planner(function, support, Role.DATASET_FUNCTION)
    # Calls side by side fill the cores already, and would take the training step's workers.
    planner.shares_cores = not is_parallel
    # `--verify` calls the function through PartitionedCall, which cannot skip Grappler.
    planner.spares_optimizing = not settings.verify
    # A region with dynamic dimensions may hand many elements back, and seeded draws make that slow.
    if unsupported_ops or not all(tensor.shape.is_fully_defined() for tensor in concrete.inputs):
        planner.keep_seeded_ops()
    return planner.plan(calls, can_learn=False)


def _is_called_by_user() -> bool:
    """Libraries map small functions of their own, such as Keras's over arrays."""
    plumbing = (Path(tf.__file__).parent, core.PACKAGE)
    frame = inspect.currentframe()
    while frame and any(Path(frame.f_code.co_filename).is_relative_to(at) for at in plumbing):
        frame = frame.f_back
    return frame is not None and is_user_file(frame.f_code.co_filename)
