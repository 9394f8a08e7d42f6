"""A graph that stays with TensorFlow, with native regions in it."""

import threading
import weakref
from typing import Any

from stepfuse.backend import core, loader, ops
from stepfuse.backend.tensors import Call, Tensor, Tensors
from stepfuse.compat import private
from stepfuse.devices import host_calls
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.graph import signature as signatures
from stepfuse.graph.cost import USUAL_ITERATIONS, OpCounter, least_operations
from stepfuse.graph.dataset_loops import DATASET_OPS, is_only_reduced
from stepfuse.graph.model import ARGUMENT, Function, Node
from stepfuse.graph.signature import InputType, Signature
from stepfuse.graph.support import Support, UnsupportedOp, calls_xla
from stepfuse.jit import policy
from stepfuse.jit.rewrites import Role
from stepfuse.jit.specializer import Specializer, Variant
from stepfuse.jit.streams import SeededStreams
from stepfuse.partition import from_python
from stepfuse.partition.regions import Region, find_regions
from stepfuse.partition.rewriter import CompiledRegion, Rewriter, entered_callees

MOST_PLANS = 8  # A node that the compiler declines is left out, and the graph is split again.


class NativeRegion:
    """A region that runs about `runs` times in each call of the whole function."""

    def __init__(self, region: Region, saving: float, runs: float, role: Role) -> None:
        self.region = region
        self.runs = runs
        self.is_heavy = False  # A call that shows its shapes would cost more than a program.
        self.program_set = loader.new_program_set()
        self.specializer = Specializer(region.body, saving, role, self.program_set)
        self._seeds = [0, 0] * len(region.body.random_seeds)
        self._streams = SeededStreams(lambda: region.body)
        self._hotness = 0.0
        self._seen: Any = None
        self._learning = threading.Lock()

    def compiled(self) -> CompiledRegion:
        constants, key = self.specializer.export.constants, self._streams.key * any(self._seeds)
        stream_parts = self._seeds, key, self._streams.divert
        return CompiledRegion(self.region, self.program_set, constants, *stream_parts)

    def prepare(self, calls: float, allow_symbols: bool) -> Variant | None:
        """Compile for the shapes that tracing knew. Without those, wait for a call to show them."""
        self._hotness = calls * self.runs
        signature = signatures.of_values(self.region.body.arguments, self.region.body.table_indices)
        may_wait = not (allow_symbols or self.is_heavy)
        if signature is None or (signatures.has_symbols(signature) and may_wait):
            return None
        # The compiler takes symbols to be small, so its estimate would put a heavy one off.
        variant = self._advance(signature, 0, self.is_heavy and signatures.has_symbols(signature))
        if variant.binary:
            self._seeds = list(variant.binary.compilation.seeds)
        return variant

    def learn(self) -> Variant | None:
        """Count the calls that found no program, and compile for their shapes once they are hot."""
        with self._learning:
            return self._learn()

    def _learn(self) -> Variant | None:
        count = len(self.region.body.arguments)
        if self._seen is None:
            self._seen = (core.Input * (len(self.specializer.export.constants) + count))()
        take_misses = core.function("program_set_take_misses")
        misses = take_misses(self.program_set, self._seen, len(self._seen))
        if not misses:
            return None
        seen = self._seen[len(self._seen) - count :]
        if not all(entry.dtype and entry.rank <= len(entry.extents) for entry in seen):
            return None
        signature = tuple(
            InputType(entry.dtype, tuple(entry.extents[: entry.rank]), bool(entry.is_variable))
            for entry in seen
        )
        tables = {at for at, entry in enumerate(signature) if entry == signatures.TABLE}
        if tables != self.region.body.table_indices:
            return None
        return self._advance(signature, misses * policy.PAST_CALL_WEIGHT)

    def _advance(self, signature: Signature, calls: float, force: bool = False) -> Variant:
        variant = self.specializer.variant_for(signature)
        self.specializer.advance(variant, calls + self._hotness, force)
        self._hotness = 0
        return variant


class Planner:
    """Splits one function, again and again as the compiler declines more of its nodes."""

    def __init__(self, function: Function, support: Support, role: Role) -> None:
        self.function = function
        self.edited: set[Function] = set()  # Those whose nodes differ from their definition.
        self.spares_optimizing = False
        self.may_run_from_python = False
        self.usual_extent = 1  # Stands for those that tracing did not know.
        self.shares_cores = True  # Whether each region may use several.
        self._is_on_host, self._may_be_a_graph = False, True
        self._support = support
        self._role = role
        self._counter = OpCounter()
        self._plan_count = 0
        for node in function.walk():
            if node.callees and calls_xla(node):
                support.ban(
                    UnsupportedOp(node, Reason.XLA_REFUSES, "it can check only a whole function")
                )

    def keep_seeded_ops(self) -> None:
        """Leave seeded random ops to TensorFlow's kernels, which then hold their streams."""
        for node in self.function.walk():
            if any(node.seeds() or ()):
                self._support.ban(UnsupportedOp(node, Reason.SEEDED_RANDOM))

    def keep_on_host(self, may_be_a_graph: bool) -> bool:
        """Beside a GPU: from now on, plans only what works on the host's copies of the variables.

        Does nothing if there is no such plan.
        """
        found = self.regions() if not ops.problem() and ops.can_call_eagerly() else {}
        compiled = {key: [region.compiled() for region in own] for key, own in found.items()}
        is_possible = any(compiled.values()) and (
            may_be_a_graph or from_python.call_for(self.function, compiled) is not None
        )
        if is_possible:
            self.may_run_from_python = self._is_on_host = True
            self._may_be_a_graph = may_be_a_graph
        return is_possible

    def regions(self) -> dict[Function, list[NativeRegion]]:
        """The regions that are worth an op, in the function and in what stays of its callees."""
        found: dict[Function, list[NativeRegion]] = {}
        # One region could join two critical sections, and wait for a lock that it holds.
        takes_lock = any(node.op == "MutexLock" for node in self.function.walk())
        pending = [] if self.function.uses_xla or takes_lock else [(self.function, 1.0, self._role)]
        while pending:
            function, runs, role = pending.pop()
            if function in found:
                continue
            found[function] = self._worthwhile(function, runs, role)
            taken = {node for entry in found[function] for node in entry.region.members}
            for node in function.nodes:
                if node.op in DATASET_OPS:
                    callees = node.functions() if is_only_reduced(node, function) else []
                    pending += [
                        (it, runs * USUAL_ITERATIONS, Role.DATASET_FUNCTION) for it in callees
                    ]
                elif node not in taken:
                    iterations = self._counter.iterations(node)
                    pending += [(it, runs * iterations, role) for it in entered_callees(node)]
        return found

    def _worthwhile(self, function: Function, runs: float, role: Role) -> list[NativeRegion]:
        chosen = []
        for region in find_regions(function, self._support):
            op_count = self._counter.count(region.members)
            saving = policy.region_saving(op_count)
            operations = least_operations(region.body.nodes, self.usual_extent)
            arithmetic = policy.arithmetic_saving(operations)
            if saving + arithmetic > 0 or (op_count and policy.is_forced()):
                chosen.append(NativeRegion(region, saving, runs, role))
                chosen[-1].specializer.shares_cores = self.shares_cores
                chosen[-1].is_heavy = arithmetic * runs > policy.LEAST_BUILD_COST
        return chosen

    def plan(self, calls: float, can_learn: bool) -> "Partitioned | None":
        """Unless it `can_learn` shapes from calls, keep only the regions that compile now."""
        while True:
            self._plan_count += 1
            found = self.regions()
            every = [region for regions in found.values() for region in regions]
            variants = {region: region.prepare(calls, not can_learn) for region in every}
            if not sum(self.exclude(region, variant) for region, variant in variants.items()):
                break
        kept = [r for r, v in variants.items() if (v and v.binary) or (can_learn and not _dead(v))]
        if not (kept or self.edited) or ops.problem():
            return None
        compiled = {key: [r.compiled() for r in own if r in kept] for key, own in found.items()}
        if (call := self._call(compiled)) is None:
            return None
        partitioned = Partitioned(self, call, kept, calls)
        if can_learn:
            partitioned.watch_loops()
        return partitioned

    def _call(self, compiled: dict[Function, list[CompiledRegion]]) -> Call | None:
        is_possible = self.may_run_from_python and ops.can_call_eagerly()
        direct = from_python.call_for(self.function, compiled) if is_possible else None
        if direct or not self._may_be_a_graph:
            return direct
        graph = Rewriter(self.function, compiled, self.edited, self.spares_optimizing).function
        return host_calls.of_graph(graph, self.function) if self._is_on_host else graph

    def exclude(self, region: NativeRegion, variant: Variant | None) -> bool:
        """Ban the node for which a region was declined. Returns whether to split again."""
        if variant is None or region.specializer.binary_count or self._plan_count >= MOST_PLANS:
            return False
        found = region.specializer.unsupported(variant)
        return bool(found and found.node.op != ARGUMENT and self._support.ban(found))


def _dead(variant: Variant | None) -> bool:
    return variant is not None and variant.decline is not None


class Partitioned:
    """`call` runs the function with its regions: from Python, or as a rewritten graph."""

    def __init__(
        self, planner: Planner, call: Any, regions: list[NativeRegion], calls: float
    ) -> None:
        self.function, self.call = planner.function, call
        self._planner, self._regions, self._calls = planner, regions, calls
        self._interrupts: list[BaseException] = []
        kinds = enumerate(self.function.nodes[-1].source.function_type.flat_outputs)
        handles = ((at, private.handle_data(kind.dtype)) for at, kind in kinds)
        self._handles = [(at, data) for at, data in handles if data]

    def is_native(self, node: Node) -> bool:
        return any(node in each.region.members for each in self._regions)

    def watch_loops(self) -> None:
        """One call may be the whole training, so a region in a loop learns while it lasts."""
        for region in self._regions:
            if region.runs > 1:
                _watchers[region.program_set] = self
                core.function("program_set_watch")(region.program_set, _on_misses)

    def learn_during_call(self, program_set: int) -> None:
        try:
            for region in self._regions:
                if region.program_set == program_set:
                    region.learn()
        except Exception as error:
            self._regions = []
            report.fault(error)
        except BaseException as interrupt:  # It cannot pass through TensorFlow.
            self._interrupts.append(interrupt)

    def __call__(self, inputs: Tensors) -> list[Tensor]:
        outputs = self.call(inputs)
        if self._interrupts:
            raise self._interrupts.pop()
        for index, data in self._handles:
            private.handles.set_handle_data(outputs[index], data.shape_inference)
        return outputs

    def learn(self) -> "Partitioned | None":
        """Compile for the shapes that calls have shown. Returns what to call from now on."""
        try:
            news = [(region, variant) for region in self._regions if (variant := region.learn())]
            # A new split would start TensorFlow's seeded streams again.
            may_split_again = news and not self.function.seeded
            if may_split_again and sum(self._planner.exclude(*item) for item in news):
                return self._planner.plan(self._calls, can_learn=True)
        except Exception as error:
            self._regions = []
            report.fault(error)
        return self


_watchers: weakref.WeakValueDictionary[int, Partitioned] = weakref.WeakValueDictionary()


@core.Watcher
def _on_misses(program_set: int) -> None:
    if partitioned := _watchers.get(program_set):
        partitioned.learn_during_call(program_set)
