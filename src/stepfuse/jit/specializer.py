"""Chooses the signatures for which one graph is compiled, and compiles each once it is hot."""

import contextlib
import functools
from collections.abc import Collection
from dataclasses import dataclass, replace

from stepfuse.backend import cache, core, loader, ops
from stepfuse.backend.program import Binary
from stepfuse.devices.placement import uses_xla
from stepfuse.diagnostics import explain, report
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.graph import signature as signatures
from stepfuse.graph.cost import inlined_size
from stepfuse.graph.export import Export
from stepfuse.graph.model import Function
from stepfuse.graph.signature import Signature
from stepfuse.graph.support import UnsupportedOp
from stepfuse.jit import policy
from stepfuse.jit.rewrites import Role, rewrites_in
from stepfuse.settings import settings


@dataclass(eq=False)
class Variant:
    """One signature, on its way to being a binary or being declined."""

    signature: Signature
    hotness: float = 0.0  # In calls.
    threshold: float | None = None  # The hotness at which it is compiled. None until lowered.
    spent_budget: int = 0  # The last one that did not suffice to lower it.
    compilation: core.Compilation | None = None
    binary: Binary | None = None
    decline: Declined | None = None
    is_started: bool = False  # The C compiler may be running already.
    is_settled: bool = False


class Specializer:
    """`saving` is the dispatch time that a call saves. `target` is a program set to load into."""

    def __init__(
        self, function: Function, saving: float, role: Role, target: int | None = None
    ) -> None:
        self.function = function
        self.binary_count = 0
        self.shares_cores = True
        self.saving = saving
        self._rewrites = rewrites_in(function, role)
        self._target = target
        self._variants: dict[Signature, Variant] = {}
        self._history: dict[Signature, list[Signature]] = {}  # Those seen, by dtypes and ranks.

    @functools.cached_property
    def export(self) -> Export:
        with report.compile_time():
            return Export(self.function)

    def variant_for(
        self, signature: Signature, open_axes: Collection[tuple[int, int]] = ()
    ) -> Variant:
        """A few sizes of batch are compiled exactly. Other shapes share dynamic dimensions.

        A change along any later axis is most often a padded sequence's, of which many more follow.
        `open_axes`, each an entry's index and an axis, are taken to change.
        """
        if signature in self._variants:
            return self._variants[signature]
        seen = self._history.setdefault(signatures.family(signature), [])
        has_room = len(seen) < policy.EXACT_SIGNATURES and not open_axes
        if open_axes and len(seen) < 2:
            seen.append(signatures.stretched(signature, open_axes))
        if has_room and signatures.differ_only_in_length([*seen, signature]):
            seen.append(signature)
            return self._variant(signature)
        before, general = signatures.with_symbols(seen), signatures.with_symbols([*seen, signature])
        if general != before:
            seen.append(signature)
        shared = self._variant(general)
        if narrower := self._variants.get(before):
            shared.hotness = max(shared.hotness, narrower.hotness)
        return self._variant(signature) if shared.decline else shared

    def advance(self, variant: Variant, calls: float, force: bool = False) -> None:
        """Adds `calls` to its hotness. Past its threshold, compiles it or reports why not."""
        variant.hotness += calls
        if not variant.is_settled:
            self.lowered(variant, force)
            needed = variant.threshold
            if needed is not None and (force or policy.is_profitable(variant.hotness, needed)):
                self._settle(variant, force)
            elif needed and variant.hotness >= needed * policy.EARLY_SHARE:
                self.start_early(variant)

    def start_early(self, variant: Variant) -> None:
        """It still goes native at the same call, where it then waits less or not at all."""
        if variant.compilation and not variant.is_started:
            variant.is_started = True
            with contextlib.suppress(Declined):
                self._require_worthwhile(variant.compilation)
                loader.start_early(variant.compilation)

    def lowered(self, variant: Variant, force: bool = False) -> core.Compilation | None:
        """Its C and its estimates, before any C compiler has run, once hot enough to lower."""
        if variant.threshold is None:
            budget = policy.lowering_budget(len(self.export.origins), variant.hotness)
            if force or policy.is_profitable(budget, variant.spent_budget * policy.RETRY_GROWTH):
                self._lower(variant, policy.MOST_LOWERING if force else budget)
        return variant.compilation

    def retire(self, variant: Variant) -> None:
        """Stop using a binary that keeps failing where TensorFlow does not."""
        variant.binary, variant.decline = None, Declined(Reason.FAILED_NATIVELY)
        if not signatures.has_symbols(variant.signature):
            report.decline(Reason.FAILED_NATIVELY, self.function.location())

    def unsupported(self, variant: Variant) -> UnsupportedOp | None:
        """The node that the compiler declined, if it named one."""
        decline = variant.decline
        if decline is None or not 0 <= decline.origin < len(self.export.origins):
            return None
        return UnsupportedOp(self.export.origins[decline.origin], decline.reason, decline.detail)

    def _variant(self, signature: Signature) -> Variant:
        if signature not in self._variants:
            variant = Variant(signature)
            if len(self._variants) >= policy.MOST_SIGNATURES and not self.function.seeded:
                variant.threshold = 0
                variant.decline = Declined(Reason.RECOMPILE_LIMIT)
                return variant
            self._variants[signature] = variant
        return self._variants[signature]

    def _lower(self, variant: Variant, budget: int) -> None:
        export = self.export
        with report.compile_time():
            try:
                text = export.text(variant.signature)
                cores = ops.thread_count() if self.shares_cores else 1
                finder, choices = ops.kernel_finder(export.origins), self._rewrites
                compilation = core.compile_graph(
                    text, cores, finder, most_lowered=budget, **choices
                )
            except Declined as decline:
                if decline.reason is Reason.OVER_BUDGET:
                    variant.spent_budget = budget
                    return
                variant.decline = decline.with_traceback(None)
                variant.threshold = policy.LEAST_BUILD_COST / max(self.saving, 1.0)
                return
            variant.compilation = compilation
            share = loader.share_of_cost(compilation)
            is_first_call = self._target is None and len(self._variants) == self.binary_count + 1
            spared = self._preparation() if is_first_call else 0.0
            variant.threshold = policy.calls_to_break_even(compilation, self.saving, spared, share)

    def _preparation(self) -> float:
        is_for_xla = bool(ops.gpu()) and uses_xla(self.function)
        return policy.preparation(inlined_size(self.function), is_for_xla)

    def _settle(self, variant: Variant, force: bool) -> None:
        if variant.compilation:
            try:
                if not force:
                    self._require_worthwhile(variant.compilation)
                variant.binary = self._load(variant.signature, variant.compilation)
            except Declined as decline:
                variant.decline = decline.with_traceback(None)
        variant.compilation, variant.is_settled = None, True
        if unsupported := self.unsupported(variant):
            unsupported.report()
        elif variant.decline:
            report.decline(variant.decline.reason, self.function.location(), variant.decline.detail)

    def _require_worthwhile(self, compilation: core.Compilation) -> None:
        if self.binary_count >= policy.MOST_PROGRAMS:
            raise Declined(Reason.RECOMPILE_LIMIT)
        is_slower = not policy.is_profitable(policy.saving_of(compilation, self.saving), 0)
        if is_slower and compilation.call_out_count:
            raise Declined(Reason.MOSTLY_CALL_OUTS)

    def _load(self, signature: Signature, compilation: core.Compilation) -> Binary:
        with report.compile_time():
            ops.require()
            program_set, entry = loader.load(compilation, self._target)
        self.binary_count += 1
        if settings.explain or settings.verify:
            texts = {"IR": compilation.ir_text, "plan": compilation.plan_text}
            paths = cache.add_texts(entry, texts) if entry and settings.explain else {}
            function, count = self.function, sum(1 for _ in self.function.walk())
            names = function.name, function.short_name
            explain.compiled.append(explain.Compiled(*names, function.location(), count, paths))
        return Binary(self.function, signature, program_set, replace(compilation, source=b""))
