"""Rewrites a function so that our op runs each chosen region.

The op is guarded: when it fails, or has no program for its inputs, an `If` after it runs the
region's original nodes. So TensorFlow raises its own errors and leaves its own partial state.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from stepfuse.graph.implementations import is_chosen
from stepfuse.graph.model import Function, Node, Value
from stepfuse.graph.regions import Region, left_outside
from stepfuse.graph.signature import RESOURCE
from stepfuse.graph.support import calls_xla
from stepfuse.private import context

STATEFUL_OP, STATELESS_OP = "StepfuseCall", "StepfuseStatelessCall"
# Ends the name of each function that we make from one of the user's, and of a node that Grappler
# has moved through one of our guards.
SUFFIX = re.compile(r"_stepfuse\d+|_tfg_inlined_[\w/]*?stepfuse_\d+/guard_\d+")

MOST_SWITCHES = 24

_ENTERED_OPS = frozenset({"Case", "If", "While", "PartitionedCall"})
_PLUMBING_OPS = frozenset({"Const", "Identity", "NoOp"})
_BOOL = tf.bool.as_datatype_enum
_serial = itertools.count()


class Site(NamedTuple):
    """A region, and what its op needs."""

    region: Region
    slot: int
    constants: Sequence[Any]
    seeds: Sequence[int]
    stream_key: int  # Zero if no op has a seed.
    divert_draws: Callable[[Any], list[Any]]  # Puts a copy of the region on the op's streams.


def entered_callees(node: Node) -> list[Function]:
    """The functions of a node that TensorFlow runs op by op, so that regions can be put in them."""
    op = node.op.removeprefix("Stateless").removeprefix("Stateful")
    is_entered = op in _ENTERED_OPS and not (calls_xla(node) or is_chosen(node))
    return node.functions() if is_entered else []


class Partition:
    """`definitions` are the new FunctionDefs, callees first. `name` is the new entry's.

    TensorFlow optimizes a dataset's function anew for each iterator. With `spares_optimizing`, an
    entry whose work is all in regions is run as it stands, and a replay optimized when first run.
    """

    def __init__(
        self,
        entry: Function,
        sites: Mapping[Function, Sequence[Site]],
        edited: Collection[Function],
        spares_optimizing: bool,
    ) -> None:
        self.definitions: list[Any] = []
        self._sites, self._edited = sites, edited
        self._spared = entry if spares_optimizing else None
        self._names: dict[Function, str] = {}
        self.name = self._name_of(entry)

    def _name_of(self, function: Function) -> str:
        if function not in self._names:
            self._names[function] = self._rewrite(function)
        return self._names[function]

    def _rewrite(self, function: Function) -> str:
        sites = self._sites.get(function, ())
        staying = left_outside(function, [site.region for site in sites])
        callees = (callee for node in staying for callee in entered_callees(node))
        changed = {c.name: self._name_of(c) for c in callees if self._name_of(c) != c.name}
        if not sites and not changed and function not in self._edited:
            return function.name

        renames: dict[str, str] = {}
        for number, site in enumerate(sites):
            guard = f"stepfuse_{number}/guard"
            renames |= {f"^{node.name}": f"^{guard}" for node in site.region.members}
            for index, value in enumerate(site.region.body.results):
                renames[value.reference] = f"{guard}:output:{index}"

        new = self._new_function(function)
        name = new.signature.name
        new.CopyFrom(function.definition)
        new.signature.name = name
        new.ClearField("node_def")
        if function is self._spared and all(map(_is_idle, staying)):
            new.attr["experimental_ints_on_device"].b = True
        for node in staying:
            _redirect(_copy_node(new, node, renames, node.controls), node, changed)
        for number, site in enumerate(sites):
            self._add_site(new, f"stepfuse_{number}", site, renames)
        for key, reference in function.definition.ret.items():
            new.ret[key] = renames.get(reference, reference)
        for key, target in function.definition.control_ret.items():
            new.control_ret[key] = renames.get(f"^{target}", f"^{target}")[1:]
        return name

    def _new_function(self, model: Function) -> Any:
        self.definitions.append(_empty_like(model))
        return self.definitions[-1]

    def _add_site(self, owner: Any, scope: str, site: Site, renames: dict[str, str]) -> None:
        body = site.region.body
        inputs = [renames.get(value.reference, value.reference) for value in body.arguments]
        input_dtypes = [value.dtype for value in body.arguments]
        output_dtypes = [value.dtype for value in body.results]

        has_state = RESOURCE in input_dtypes or bool(site.seeds)
        call = owner.node_def.add(name=scope, op=STATEFUL_OP if has_state else STATELESS_OP)
        for index, tensor in enumerate(site.constants):
            constant = owner.node_def.add(name=f"{scope}/constant_{index}", op="Const")
            constant.attr["dtype"].type = tensor.dtype
            constant.attr["value"].tensor.CopyFrom(tensor)
            call.input.append(f"{constant.name}:output:0")
        call.input.extend(inputs + _control_inputs(site.region.controls, renames))
        _set_list(call, "Tin", type=[tensor.dtype for tensor in site.constants] + input_dtypes)
        _set_list(call, "Tout", type=[*output_dtypes, _BOOL])
        _set_list(call, "seeds", i=site.seeds)
        call.attr["program_set"].i = site.slot
        call.attr["stream_key"].i = site.stream_key
        call.attr["guarded"].b = True

        *outputs, succeeded = (f"{scope}:outputs:{i}" for i in range(len(output_dtypes) + 1))
        is_stateful = any(node.is_stateful for node in body.nodes)
        guard = owner.node_def.add(name=f"{scope}/guard", op="If" if is_stateful else "StatelessIf")
        guard.input.extend([succeeded, *inputs, *outputs])
        guard.attr["Tcond"].type = _BOOL
        _set_list(guard, "Tin", type=input_dtypes + output_dtypes)
        _set_list(guard, "Tout", type=output_dtypes)
        guard.attr["then_branch"].func.name = self._passing_branch(body)
        guard.attr["else_branch"].func.name = self._calling_branch(site, is_stateful)
        # A few Switch nodes cost TensorFlow less than calling a branch does.
        guard.attr["_lower_using_switch_merge"].b = len(guard.input) <= MOST_SWITCHES

    def _branch(self, body: Function) -> Any:
        """A function of the region's arguments and the op's outputs."""
        branch = self._new_function(body)
        _declare(branch, body.arguments + body.results, body.results)
        return branch

    def _passing_branch(self, body: Function) -> str:
        branch = self._branch(body)
        given = branch.signature.input_arg[len(body.arguments) :]
        for output, argument in zip(branch.signature.output_arg, given, strict=True):
            branch.ret[output.name] = argument.name
        return branch.signature.name

    def _calling_branch(self, site: Site, is_stateful: bool) -> str:
        """One call of the original nodes, so that TensorFlow skips one node and not each."""
        replay = self._replay(site)
        branch = self._branch(site.region.body)
        arguments, outputs = branch.signature.input_arg, branch.signature.output_arg
        op = "StatefulPartitionedCall" if is_stateful else "PartitionedCall"
        call = branch.node_def.add(name="replay", op=op, input=[arg.name for arg in arguments])
        call.attr["f"].func.name = replay
        call.attr["config_proto"].s = _replay_settings()
        _set_list(call, "Tin", type=[argument.type for argument in arguments])
        _set_list(call, "Tout", type=[output.type for output in outputs])
        if is_stateful:
            _always_run(branch, call.name)
        for index, output in enumerate(outputs):
            branch.ret[output.name] = f"{call.name}:output:{index}"
        return branch.signature.name

    def _replay(self, site: Site) -> str:
        branch = self._branch(site.region.body)
        branch.attr["_noinline"].b = True
        _fill(branch, site.region.body)
        if site.stream_key:
            self.definitions[:0] = site.divert_draws(branch)
        return branch.signature.name


def _replay_settings() -> bytes:
    """The script's, without Grappler's pruner.

    Here it would run before calls are inlined, and drop the control edge from a read to a call that
    also takes the value. That call's writes would then race with the read.
    """
    options = context.context().function_call_options
    settings = tf.compat.v1.ConfigProto.FromString(options.config_proto_serialized)
    settings.graph_options.rewrite_options.disable_model_pruning = True
    return settings.SerializeToString()


def standalone(body: Function) -> Any:
    """The FunctionDef of some nodes of a function, as they are."""
    new = _empty_like(body)
    _declare(new, body.arguments, body.results)
    _fill(new, body)
    return new


def _empty_like(model: Function) -> Any:
    new = type(model.definition)()
    new.signature.name = f"{model.name}_stepfuse{next(_serial)}"
    return new


def _declare(owner: Any, arguments: list[Value], results: list[Value]) -> None:
    for index, value in enumerate(arguments):
        owner.signature.input_arg.add(name=f"stepfuse_input_{index}", type=value.dtype)
    for index, value in enumerate(results):
        owner.signature.output_arg.add(name=f"stepfuse_output_{index}", type=value.dtype)


def _fill(owner: Any, body: Function) -> None:
    arguments = zip(body.arguments, owner.signature.input_arg, strict=False)
    renames = {value.reference: argument.name for value, argument in arguments}
    inside = set(body.nodes)
    for node in body.nodes:
        _copy_node(owner, node, renames, filter(inside.__contains__, node.controls))
        if node.is_stateful:
            _always_run(owner, node.name)
    for output, value in zip(owner.signature.output_arg, body.results, strict=True):
        owner.ret[output.name] = value.reference


def _is_idle(node: Node) -> bool:
    """Whether TensorFlow would find nothing in it to optimize or to place."""
    return node.definition.op in _PLUMBING_OPS and not node.definition.device


def _always_run(owner: Any, node_name: str) -> None:
    owner.signature.is_stateful = True
    owner.signature.control_output.append(node_name)
    owner.control_ret[node_name] = node_name


def _control_inputs(nodes: Iterable[Node], renames: dict[str, str]) -> list[str]:
    return list(dict.fromkeys(renames.get(f"^{node.name}", f"^{node.name}") for node in nodes))


def _copy_node(owner: Any, node: Node, renames: dict[str, str], controls: Iterable[Node]) -> Any:
    copy = owner.node_def.add()
    copy.CopyFrom(node.definition)
    copy.attr.pop("_class", None)  # It may name a node that has moved.
    copy.input[:] = [renames.get(value.reference, value.reference) for value in node.inputs]
    copy.input.extend(_control_inputs(controls, renames))
    return copy


def _redirect(copy: Any, node: Node, changed: dict[str, str]) -> None:
    if not entered_callees(node):
        return
    if copy.op != node.op:
        copy.op = changed.get(copy.op, copy.op)
        return
    for name in node.callees:
        attribute = copy.attr[name]
        for target in [attribute.func] if attribute.HasField("func") else attribute.list.func:
            target.name = changed.get(target.name, target.name)


def _set_list(node: Any, name: str, **items: Any) -> None:
    values = node.attr[name].list
    values.CopyFrom(type(values)(**items))
    values.SetInParent()
