"""Rewrites a function so that our op runs each chosen region.

The op is guarded: when it fails, or has no program for its inputs, an `If` after it runs the
region's original nodes. So TensorFlow raises its own errors and leaves its own partial state.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.derived import DerivedFunction
from stepfuse.compat import private
from stepfuse.graph import definitions
from stepfuse.graph.dataset_loops import DATASET_OPS
from stepfuse.graph.dtypes import RESOURCE
from stepfuse.graph.implementations import is_chosen
from stepfuse.graph.model import Function, Node
from stepfuse.graph.support import calls_xla
from stepfuse.partition.regions import Region, left_outside

MOST_SWITCHES = 24

_ENTERED_OPS = DATASET_OPS | {"Case", "If", "While", "PartitionedCall"}
_PLUMBING_OPS = frozenset({"Const", "Identity", "NoOp"})
_BOOL = tf.bool.as_datatype_enum


class CompiledRegion(NamedTuple):
    """A region, and what our op needs to run it."""

    region: Region
    program_set: int
    constants: Sequence[Any]
    seeds: Sequence[int]
    stream_key: int  # Zero if no op has a seed.
    divert_draws: Callable[[Any], list[Any]]  # Puts a copy of the region on the op's streams.


def entered_callees(node: Node) -> list[Function]:
    """The functions of a node that TensorFlow runs op by op, so that regions can be put in them."""
    op = node.op.removeprefix("Stateless").removeprefix("Stateful")
    is_entered = op in _ENTERED_OPS and not (calls_xla(node) or is_chosen(node))
    return node.functions() if is_entered else []


class Rewriter:
    """`function` is the rewritten entry.

    TensorFlow optimizes a dataset's function anew for each iterator. With `spares_optimizing`, an
    entry whose work is all in regions is run as it stands, and a replay optimized when first run.
    """

    def __init__(
        self,
        entry: Function,
        regions: Mapping[Function, Sequence[CompiledRegion]],
        edited: Collection[Function],
        spares_optimizing: bool,
    ) -> None:
        self._new: list[Any] = []
        self._regions, self._edited = regions, edited
        self._spared = entry if spares_optimizing else None
        self._names: dict[Function, str] = {}
        name = self._name_of(entry)
        new = {each.signature.name: each for each in self._new}
        self.function = DerivedFunction(entry, new.pop(name), new.values())

    def _name_of(self, function: Function) -> str:
        if function not in self._names:
            self._names[function] = self._rewrite(function)
        return self._names[function]

    def _rewrite(self, function: Function) -> str:
        regions = self._regions.get(function, ())
        staying = left_outside(function, [compiled.region for compiled in regions])
        callees = (callee for node in staying for callee in entered_callees(node))
        changed = {c.name: self._name_of(c) for c in callees if self._name_of(c) != c.name}
        if not regions and not changed and function not in self._edited:
            return function.name

        renames: dict[str, str] = {}
        for number, compiled in enumerate(regions):
            guard = f"stepfuse_{number}/guard"
            renames |= {f"^{node.name}": f"^{guard}" for node in compiled.region.members}
            for index, value in enumerate(compiled.region.body.results):
                renames[value.reference] = f"{guard}:output:{index}"

        self._new.append(new := definitions.empty_like(function))
        name = new.signature.name
        new.CopyFrom(function.definition)
        new.signature.name = name
        new.ClearField("node_def")
        # The attribute gives an int32 result another op, and tf.data then misreads the function.
        returns_int32 = any(value.dtype == tf.int32 for value in function.results)
        if function is self._spared and all(map(_is_idle, staying)) and not returns_int32:
            new.attr["experimental_ints_on_device"].b = True
        for node in staying:
            _redirect(definitions.copy_node(new, node, renames, node.controls), node, changed)
        for number, compiled in enumerate(regions):
            self._add_region(new, f"stepfuse_{number}", compiled, renames)
        for key, reference in function.definition.ret.items():
            new.ret[key] = renames.get(reference, reference)
        for key, target in function.definition.control_ret.items():
            new.control_ret[key] = renames.get(f"^{target}", f"^{target}")[1:]
        return name

    def _add_region(
        self, owner: Any, scope: str, compiled: CompiledRegion, renames: dict[str, str]
    ) -> None:
        body = compiled.region.body
        inputs = [renames.get(value.reference, value.reference) for value in body.arguments]
        input_dtypes = [value.dtype for value in body.arguments]
        output_dtypes = [value.dtype for value in body.results]

        has_state = RESOURCE in input_dtypes or bool(compiled.seeds)
        call = owner.node_def.add(name=scope, op=ops.STATEFUL_OP if has_state else ops.STATELESS_OP)
        for index, tensor in enumerate(compiled.constants):
            constant = owner.node_def.add(name=f"{scope}/constant_{index}", op="Const")
            constant.attr["dtype"].type = tensor.dtype
            constant.attr["value"].tensor.CopyFrom(tensor)
            call.input.append(f"{constant.name}:output:0")
        call.input.extend(inputs + definitions.control_inputs(compiled.region.controls, renames))
        _set_list(call, "Tin", type=[tensor.dtype for tensor in compiled.constants] + input_dtypes)
        _set_list(call, "Tout", type=[*output_dtypes, _BOOL])
        _set_list(call, "seeds", i=compiled.seeds)
        call.attr["program_set"].i = compiled.program_set
        call.attr["stream_key"].i = compiled.stream_key
        call.attr["guarded"].b = True

        *outputs, succeeded = (f"{scope}:outputs:{i}" for i in range(len(output_dtypes) + 1))
        is_stateful = any(node.is_stateful for node in body.nodes)
        guard = owner.node_def.add(name=f"{scope}/guard", op="If" if is_stateful else "StatelessIf")
        guard.input.extend([succeeded, *inputs, *outputs])
        guard.attr["Tcond"].type = _BOOL
        _set_list(guard, "Tin", type=input_dtypes + output_dtypes)
        _set_list(guard, "Tout", type=output_dtypes)
        guard.attr["then_branch"].func.name = self._passing_branch(body)
        guard.attr["else_branch"].func.name = self._calling_branch(compiled, is_stateful)
        # A few Switch nodes cost TensorFlow less than calling a branch does.
        guard.attr[private.LOWERS_CONTROL_FLOW].b = len(guard.input) <= MOST_SWITCHES

    def _branch(self, body: Function) -> Any:
        """A function of the region's arguments and the op's outputs."""
        self._new.append(branch := definitions.empty_like(body))
        definitions.declare(branch, body.arguments + body.results, body.results)
        return branch

    def _passing_branch(self, body: Function) -> str:
        branch = self._branch(body)
        given = branch.signature.input_arg[len(body.arguments) :]
        for output, argument in zip(branch.signature.output_arg, given, strict=True):
            branch.ret[output.name] = argument.name
        return branch.signature.name

    def _calling_branch(self, compiled: CompiledRegion, is_stateful: bool) -> str:
        """One call of the original nodes, so that TensorFlow skips one node and not each."""
        replay = self._replay(compiled)
        branch = self._branch(compiled.region.body)
        arguments, outputs = branch.signature.input_arg, branch.signature.output_arg
        op = "StatefulPartitionedCall" if is_stateful else "PartitionedCall"
        call = branch.node_def.add(name="replay", op=op, input=[arg.name for arg in arguments])
        call.attr["f"].func.name = replay
        call.attr["config_proto"].s = _replay_settings()
        _set_list(call, "Tin", type=[argument.type for argument in arguments])
        _set_list(call, "Tout", type=[output.type for output in outputs])
        if is_stateful:
            definitions.always_run(branch, call.name)
        for index, output in enumerate(outputs):
            branch.ret[output.name] = f"{call.name}:output:{index}"
        return branch.signature.name

    def _replay(self, compiled: CompiledRegion) -> str:
        branch = self._branch(compiled.region.body)
        branch.attr[private.NO_INLINE].b = True
        definitions.fill(branch, compiled.region.body)
        if compiled.stream_key:
            self._new[:0] = compiled.divert_draws(branch)
        return branch.signature.name


def _replay_settings() -> bytes:
    """The script's, without Grappler's pruner.

    Here it would run before calls are inlined, and drop the control edge from a read to a call that
    also takes the value. That call's writes would then race with the read.
    """
    options = private.eager_context().function_call_options
    settings = tf.compat.v1.ConfigProto.FromString(options.config_proto_serialized)
    settings.graph_options.rewrite_options.disable_model_pruning = True
    return settings.SerializeToString()


def _is_idle(node: Node) -> bool:
    """Whether TensorFlow would find nothing in it to optimize or to place."""
    return node.definition.op in _PLUMBING_OPS and not node.definition.device


def _redirect(copy: Any, node: Node, changed: dict[str, str]) -> None:
    if not entered_callees(node):
        return
    if copy.op != node.op:
        copy.op = changed.get(copy.op, copy.op)
        return
    for target in definitions.callee_names(copy):
        target.name = changed.get(target.name, target.name)


def _set_list(node: Any, name: str, **items: Any) -> None:
    values = node.attr[name].list
    values.CopyFrom(type(values)(**items))
    values.SetInParent()
