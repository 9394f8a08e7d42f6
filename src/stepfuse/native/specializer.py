"""Chooses the signatures for which one graph is compiled, and compiles each when it pays."""

import contextlib
import functools
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

from stepfuse import report
from stepfuse.graph.export import Export
from stepfuse.graph.model import Function
from stepfuse.graph.signature import (
    Signature,
    differ_only_in_length,
    family,
    has_symbols,
    with_symbols,
)
from stepfuse.graph.support import Obstacle
from stepfuse.native import core, loader, notes, ops, policy
from stepfuse.native.program import Binary
from stepfuse.native.rewrites import Role, rewrites_in
from stepfuse.settings import settings


@dataclass(eq=False)
class Variant:
    """One signature, on its way to being a binary or being declined."""

    signature: Signature
    credit: float = 0.0  # In calls.
    price: float | None = None  # The credit at which it is settled. None until it is lowered.
    spent_budget: int = 0  # The last one that did not suffice to lower it.
    compilation: core.Compilation | None = None
    binary: Binary | None = None
    decline: core.Declined | None = None
    is_settled: bool = False


@contextlib.contextmanager
def compile_time() -> Iterator[None]:
    began = time.perf_counter()
    try:
        yield
    finally:
        report.counters.compile_s += time.perf_counter() - began


def report_obstacle(obstacle: Obstacle) -> None:
    report.decline(obstacle.reason, obstacle.node.op, *obstacle.node.location(), obstacle.detail)


def report_decline(function: Function, decline: core.Declined) -> None:
    """For a decline that no one node caused."""
    file, line = function.nodes[0].location() if function.nodes else (None, None)
    report.decline(decline.reason, None, file, line, decline.detail)


def report_fault(error: Exception) -> None:
    """A fault of ours must not end the user's run, so it is one more reason to decline."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    reason = "nested_too_deeply" if isinstance(error, RecursionError) else "internal_error"
    report.decline(reason, detail=f"{where.filename}:{where.lineno}: {type(error)} {error}")


class Specializer:
    """`saving` is the dispatch time that a native call saves. Binaries go into `slot`, if given."""

    def __init__(
        self, function: Function, saving: float, role: Role, slot: int | None = None
    ) -> None:
        self.function = function
        self.binary_count = 0
        self.shares_cores = True
        self._saving = saving
        self._rewrites = rewrites_in(function, role)
        self._slot = slot
        self._variants: dict[Signature, Variant] = {}
        self._history: dict[Signature, list[Signature]] = {}  # By family.

    @functools.cached_property
    def export(self) -> Export:
        with compile_time():
            return Export(self.function)

    def variant_for(self, signature: Signature) -> Variant:
        """A few sizes of batch are compiled exactly. Other shapes share run-time extents.

        A change along any later axis is most often a padded sequence's, of which many more follow.
        """
        if signature in self._variants:
            return self._variants[signature]
        seen = self._history.setdefault(family(signature), [])
        if len(seen) < policy.EXACT_SIGNATURES and differ_only_in_length([*seen, signature]):
            seen.append(signature)
            return self._variant(signature)
        before, general = with_symbols(seen), with_symbols([*seen, signature])
        if general != before:
            seen.append(signature)
        shared = self._variant(general)
        if narrower := self._variants.get(before):
            shared.credit = max(shared.credit, narrower.credit)
        return self._variant(signature) if shared.decline else shared

    def advance(self, variant: Variant, calls: float, force: bool = False) -> None:
        """Credit it with `calls`. Once that pays, compile it or report why not."""
        variant.credit += calls
        if variant.is_settled:
            return
        self.lowered(variant, force)
        if variant.price is None:
            return
        if force or settings.always or variant.credit >= variant.price:
            self._settle(variant, force)

    def lowered(self, variant: Variant, force: bool = False) -> core.Compilation | None:
        """Its C and its estimates, before any C compiler has run, once it has earned the work."""
        if variant.price is None:
            budget = policy.lowering_budget(len(self.export.origins), variant.credit)
            if force or settings.always:
                self._lower(variant, policy.MOST_LOWERING)
            elif budget >= variant.spent_budget * policy.RETRY_GROWTH:
                self._lower(variant, budget)
        return variant.compilation

    def retire(self, variant: Variant) -> None:
        """Stop using a binary that fails where TensorFlow does not."""
        variant.binary = None
        variant.decline = core.Declined(
            "failed_natively", "TensorFlow ran what the program refused"
        )
        if not has_symbols(variant.signature):
            report_decline(self.function, variant.decline)

    def obstacle(self, variant: Variant) -> Obstacle | None:
        """The node that the compiler declined, if it named one."""
        decline = variant.decline
        if decline is None or not 0 <= decline.origin < len(self.export.origins):
            return None
        return Obstacle(self.export.origins[decline.origin], decline.reason, decline.detail)

    def _variant(self, signature: Signature) -> Variant:
        if signature not in self._variants:
            variant = Variant(signature)
            if len(self._variants) >= policy.MOST_SIGNATURES and not self.function.seeded:
                variant.price = 0
                variant.decline = core.Declined("recompile_limit", "too many different shapes")
                return variant
            self._variants[signature] = variant
        return self._variants[signature]

    def _lower(self, variant: Variant, budget: int) -> None:
        export = self.export
        with compile_time():
            try:
                text = export.text(variant.signature)
                threads = ops.thread_count() if self.shares_cores else 1
                compilation = core.compile_graph(text, threads, *self._rewrites, budget)
            except core.Declined as decline:
                if decline.reason == "over_budget":
                    variant.spent_budget = budget
                    return
                variant.decline = decline.with_traceback(None)
                variant.price = policy.LEAST_BUILD_COST / max(self._saving, 1.0)
                return
            variant.compilation = compilation
            share = loader.share_of_cost(compilation)
            is_first_call = self._slot is None and len(self._variants) == 1
            spared = len(export.origins) * policy.PREPARATION_PER_NODE if is_first_call else 0.0
            variant.price = policy.calls_to_pay(compilation, self._saving, spared, share)

    def _settle(self, variant: Variant, force: bool) -> None:
        if variant.compilation:
            try:
                if not force:
                    self._require_worthwhile(variant.compilation)
                variant.binary = notes.noted(self._load(variant.signature, variant.compilation))
            except core.Declined as decline:
                variant.decline = decline.with_traceback(None)
        variant.compilation, variant.is_settled = None, True
        if obstacle := self.obstacle(variant):
            report_obstacle(obstacle)
        elif variant.decline:
            report_decline(self.function, variant.decline)

    def _require_worthwhile(self, compilation: core.Compilation) -> None:
        if self.binary_count >= policy.MOST_PROGRAMS:
            raise core.Declined("recompile_limit", "too many different shapes")
        if policy.is_faster_on_stock(compilation) and not settings.always:
            raise core.Declined("huge_products", "TensorFlow multiplies such matrices faster")

    def _load(self, signature: Signature, compilation: core.Compilation) -> Binary:
        with compile_time():
            ops.require()
            slot, source_path = loader.load(compilation, self._slot)
        self.binary_count += 1
        return Binary(
            self.function,
            signature,
            slot,
            source_path,
            compilation.seeds,
            compilation.operation_count,
            compilation.byte_count,
            compilation,
        )
