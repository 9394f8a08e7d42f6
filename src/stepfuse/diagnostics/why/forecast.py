"""Estimates the seconds that `stepfuse run` would save.

What it can take over is asked of the compiler and the tracer. How much of each kind of time then
goes is from the benchmarks.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from stepfuse.backend import core
from stepfuse.diagnostics.roles import Activity, Role
from stepfuse.diagnostics.why.costs import Costs, Home, Shares, Use
from stepfuse.diagnostics.why.record import Function, Route, Sample

_OVERHEAD, _ARITHMETIC, _TRACING, _LIBRARY_WORK = 0.92, 0.5, 0.45, 0.7
_SPLIT_OVERHEAD, _SPLIT_ARITHMETIC = 0.5, 0.25  # Of a graph that runs in regions.
_REHEARSAL = 0.55  # Of our time in tracing eager code: `run` builds ops faster, and is not watched.
_PRODUCTS = 0.2  # Of matmuls and convolutions, where their arithmetic could not be counted.
_SPARED_CALLS = "get_weights", "set_weights"
_ROUTES = {Route.ARRAYS: 0.9, Route.BATCHES: 0.75, Route.PYTHON: 0.8, Route.STOCK: 0.0}
_OPERATIONS_PER_LANE_S = 8e9  # What our matmuls reach.
_NATIVE_CALL_S = 15e-6
_LEAST_S, _LEAST_SHARE = 0.15, 0.08  # A smaller gain is within the error of this estimate.


class Forecast:
    """Of a script that was cut short, one-off costs are left out."""

    def __init__(self, costs: Costs) -> None:
        self._costs, record = costs, costs.record
        self._arithmetic = {it: self._arithmetic_share(it) for it in costs.functions}
        self._savings = {sample: self._gross(sample) for sample in record.samples}
        by_program: dict[Any, list[Sample]] = defaultdict(list)
        for sample in record.samples:
            by_program[bool(sample.cover) or sample.function].append(sample)
        covers = record.rehearsal.covers if record.rehearsal else []
        eager_s = sum(it.visits * _NATIVE_CALL_S + it.build_s * costs.is_whole for it in covers)
        eager_s += record.rehearsal_s * _REHEARSAL * costs.is_whole
        loss = self._pay(by_program[True], eager_s)
        for function in costs.functions if costs.is_whole else ():
            if function.prospect:  # It is compiled only if that pays, so it brings no loss.
                self._pay(by_program[function], function.prospect.build_s, Use.INPUT)
        self.total_s = self.saved(record.samples) - loss
        if record.run_is_off or self.total_s < max(_LEAST_S, _LEAST_SHARE * costs.work_s):
            self.total_s, self._savings = 0.0, {sample: {} for sample in record.samples}

    def saved(self, samples: Iterable[Sample], uses: Collection[Use] = (*Use,)) -> float:
        savings = (self._savings[sample] for sample in samples)
        return sum(seconds for each in savings for use, seconds in each.items() if use in uses)

    def share_saved(self, function: Function, use: Use) -> float:
        samples = [sample for sample in self._savings if sample.function is function]
        return self.saved(samples, [use]) / (self._costs.split(samples)[use] or 1.0)

    def _pay(self, samples: list[Sample], seconds: float, exempt: Use | None = None) -> float:
        """Takes a cost out of these samples' savings, and returns what they do not cover."""
        uses = [use for use in Use if use is not exempt]
        gross = self.saved(samples, uses)
        for each in map(self._savings.__getitem__, samples):
            for use in each.keys() & uses:
                each[use] *= max(0.0, 1 - seconds / gross) if gross else 0.0
        return max(0.0, seconds - gross)

    def _gross(self, sample: Sample) -> Shares:
        shares, uses = self._shares(sample), self._costs.split([sample])
        return {use: share * uses[use] for use, share in shares.items()}

    def _shares(self, sample: Sample) -> Shares:
        home = self._costs.home(sample)
        if home is Home.COLLECTION:  # Only a library's passes leave out TensorFlow's objects.
            return dict.fromkeys(Use, _LIBRARY_WORK) if sample.call else {}
        if sample.cover:
            return dict.fromkeys(Use, _OVERHEAD) | {Use.ARITHMETIC: _ARITHMETIC}
        if home in (Home.ADAPT, Home.FREEING) or sample.call.endswith(_SPARED_CALLS):
            return dict.fromkeys(Use, _LIBRARY_WORK)
        if sample.activity in (Activity.IMPORT, Activity.MODEL, Activity.SCRIPT):
            return {}
        calls = sample.keras_calls
        shared = calls.shared / calls.count if calls else 0.0
        shares = {Use.INPUT: self._input_share(sample)}
        if function := sample.function:
            return shares | self._function_shares(function, shared)
        shares[Use.TRACING] = max(_TRACING, shared * _OVERHEAD)
        is_keras_loop = calls and not sample.has(Role.STEP) and home is not Home.CALLBACK
        if is_keras_loop or sample.has(Role.FUNCTION):
            shares |= dict.fromkeys((Use.DISPATCH, Use.PYTHON), _OVERHEAD)
        return shares

    def _function_shares(self, function: Function, shared: float) -> Shares:
        prospect, shares = function.prospect, {Use.TRACING: shared * _OVERHEAD}
        if prospect is None or prospect.is_declined:
            return shares
        shares[Use.DISPATCH] = _SPLIT_OVERHEAD if prospect.obstacle else _OVERHEAD
        shares[Use.ARITHMETIC] = self._arithmetic[function]
        if function.is_announced and not prospect.obstacle:  # It is native from its first call.
            shares[Use.TRACING] = 1.0
        return shares

    def _arithmetic_share(self, function: Function) -> float:
        prospect, cost = function.prospect, self._costs.functions[function]
        spent = cost.seconds * cost.shares.get(Use.ARITHMETIC, 0.0)
        if prospect is None or prospect.uses_xla or not spent:
            return 0.0
        kept = sum(it.arithmetic_s for it in cost.nodes if it.kernel.op in prospect.foreign_ops)
        processor = core.processor()
        peak = _OPERATIONS_PER_LANE_S * processor.core_count * processor.vector_bytes / 4
        least = function.calls * prospect.operations / peak
        if not prospect.is_lowered:  # As in Keras 2, whose step has no shapes before its fetch.
            products = (it for it in cost.nodes if it.kernel.is_product)
            least = max(least, sum(it.arithmetic_s for it in products) * (1 - _PRODUCTS))
        share = _SPLIT_ARITHMETIC if prospect.obstacle else _ARITHMETIC
        return max(0.0, spent - kept - max(least, (spent - kept) * (1 - share))) / spent

    def _input_share(self, sample: Sample) -> float:
        record = self._costs.record
        route = record.routes.get(sample.stack) or next(reversed(record.routes.values()), None)
        waited = self._costs.uses[Use.INPUT]
        in_python = min(1.0, sum(record.other_threads_s.values()) / waited) if waited else 0.0
        if route in (None, Route.STOCK) and any(
            it.has_native_loop for it in record.stages.values()
        ):
            return _SPLIT_OVERHEAD * (1 - in_python)
        return _ROUTES[route or Route.STOCK] * (1 - in_python)
