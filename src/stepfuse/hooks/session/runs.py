"""The runs of one session: each set of fetches and feeds is counted, and compiled when it pays."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse import report
from stepfuse.graph.model import location_of
from stepfuse.hooks.session import subgraph
from stepfuse.hooks.session.mirrors import Mirror, Mirrors
from stepfuse.native import core, ops, placement, policy
from stepfuse.native.function import NativeFunction
from stepfuse.native.program import NativeFailure
from stepfuse.native.specializer import report_fault
from stepfuse.settings import settings

RUNS_BEFORE_COPYING = 100  # Copying a graph costs about as much as running it this often.
MOST_PLANS = 256
# Writing mirrors back and loading them again, in microseconds; and how often it may lose time.
_RELOAD_COST, _RELOAD_COST_PER_BYTE, _FREE_RELOADS = 500.0, 1e-3, 10
_FEEDABLE = (np.ndarray, np.generic, bool, int, float, list, tuple)


class _Unusual(Exception):
    """Arguments that the session had better judge itself."""


class Plan:
    """One set of fetches and feeds, which the session has accepted."""

    def __init__(self, graph: Any, fetches: list[Any], feeds: list[Any]) -> None:
        self._given = fetches, feeds  # Keeps their ids, which are this plan's key, from reuse.
        self.fetches = list(map(graph.as_graph_element, fetches))
        self.feeds = list(map(graph.as_graph_element, feeds))
        self.runs = 0
        self.ops: list[Any] = []
        self.uses_variables = True
        self.native: NativeFunction | None = None
        self.mirrors: set[Mirror] = set()
        self.captures: list[Any] = []
        self.saving = self.reload_cost = self.balance = 0.0
        self._dtypes = [tensor.dtype.as_numpy_dtype for tensor in self.feeds]
        self._shapes = [tensor.shape for tensor in self.feeds]
        self._fitting: list[Any] = [None] * len(feeds)  # The latest shape that each took.
        self.is_tensor = [isinstance(each, tf.Tensor) for each in self.fetches]

    def convert(self, values: Any) -> list[Any]:
        tensors = []
        for at, value in enumerate(values):
            if not isinstance(value, _FEEDABLE):
                raise _Unusual
            try:
                array = np.asarray(value, self._dtypes[at])
            except (ValueError, TypeError, OverflowError):
                raise _Unusual from None
            if isinstance(value, int) and array.item() != value:
                raise _Unusual
            if array.shape != self._fitting[at]:
                if not self._shapes[at].is_compatible_with(array.shape):
                    raise _Unusual
                self._fitting[at] = array.shape
            tensors.append(ops.constant(array))
        return tensors


class Runs:
    def __init__(self, session: Any, stock_run: Callable[..., Any]) -> None:
        self._session = weakref.proxy(session)
        self._stock_run = stock_run
        self._plans: dict[Any, Plan] = {}
        self.mirrors = Mirrors(_runner(self._session))

    def run(self, fetches: Any, feed_dict: Any, *rest: Any) -> Any:
        leaves: list[Any] = []
        key = _key(fetches, leaves)
        if feed_dict:
            is_plain = type(feed_dict) is dict
            key = key, *(map(_name_or_id, feed_dict) if is_plain else [object()])
        plan = self._plans.get(key)
        if plan is None:
            result = self._stock_run(self._session, fetches, feed_dict, *rest)
            self._add_plan(key, leaves, feed_dict)
            return result
        plan.runs += 1
        if not plan.ops and (settings.always or plan.runs >= RUNS_BEFORE_COPYING):
            self._prepare(plan)
        if plan.native is not None and (outputs := self._run_natively(plan, feed_dict)) is not None:
            values = iter(outputs)
            results = (next(values).numpy() if is_tensor else None for is_tensor in plan.is_tensor)
            return _pack(fetches, results)
        if plan.uses_variables:
            return self._stock_run(self._session, fetches, feed_dict, *rest)
        with self.mirrors.untouched():
            return self._stock_run(self._session, fetches, feed_dict, *rest)

    def _add_plan(self, key: Any, leaves: list[Any], feed_dict: Any) -> None:
        if len(self._plans) < MOST_PLANS and (not feed_dict or type(feed_dict) is dict):
            # Sparse tensors, named tuples and the like are not graph elements.
            try:
                self._plans[key] = Plan(self._session.graph, leaves, list(feed_dict or ()))
            except (TypeError, KeyError):
                return

    def _run_natively(self, plan: Plan, feed_dict: Any) -> list[Any] | None:
        """None if it is for the session to run, and to raise its own error if there is one."""
        assert plan.native is not None
        try:
            inputs = (
                plan.convert(feed_dict.values()) + plan.captures if feed_dict else plan.captures
            )
            if (program := plan.native.program_for(inputs)) is None:
                return None
            with self.mirrors.lock:
                if not plan.mirrors <= self.mirrors.loaded and not self._reload(plan):
                    return None
                plan.balance += plan.saving
                return program.run(inputs) or []
        except (_Unusual, NativeFailure, tf.errors.OpError):
            return None

    def _reload(self, plan: Plan) -> bool:
        plan.balance -= plan.reload_cost
        if plan.balance < 0 and not settings.always:
            plan.native = None
            detail = "other runs of the session need its variables too often"
            report.decline("session", None, *location_of(plan.ops[-1]), detail)
            return False
        return self.mirrors.load(plan.mirrors)

    def _prepare(self, plan: Plan) -> None:
        with self.mirrors.lock:
            plan.ops = subgraph.needed_ops(plan.fetches, plan.feeds)
            plan.uses_variables = any(op.type in subgraph.VARIABLES for op in plan.ops)
            try:
                if obstacle := next(_obstacles(self._session, plan), None):
                    reason, op = obstacle
                    report.decline(reason, op.type, *location_of(op), "in Session.run")
                elif plan.ops:
                    self._copy(plan)
            except core.Declined as decline:
                report.decline(decline.reason, None, *location_of(plan.ops[-1]), decline.detail)
            except Exception as error:
                report_fault(error)

    def _copy(self, plan: Plan) -> None:
        mirrors = [self.mirrors.of(op) for op in plan.ops if op.type in subgraph.VARIABLES]
        handles = [mirror.handle for mirror in mirrors]
        concrete = subgraph.as_function(plan.ops, plan.fetches, plan.feeds, handles)
        native = NativeFunction(concrete)
        native.expect(plan.runs * policy.PAST_CALL_WEIGHT)
        plan.captures, plan.mirrors = concrete.captured_inputs, set(mirrors)
        places = native.function.written_places
        written = {
            id(each) for at, each in enumerate(plan.captures, len(plan.feeds)) if at in places
        }
        for mirror in mirrors:
            mirror.is_written |= id(mirror.handle) in written
        size = sum(
            mirror.reader.shape.num_elements() * mirror.reader.dtype.size for mirror in mirrors
        )
        plan.saving = policy.CALL_SAVING + len(plan.ops) * policy.OP_SAVING
        plan.reload_cost = _RELOAD_COST + size * _RELOAD_COST_PER_BYTE
        plan.balance = _FREE_RELOADS * plan.reload_cost
        plan.native = native


def _obstacles(session: Any, plan: Plan) -> Iterator[tuple[str, Any]]:
    """A session holds queues, iterators and random streams that only it can use."""
    is_local = not session.sess_str and not placement.accelerator()
    for op in plan.ops:
        if not is_local:
            yield "device", op
        if (subgraph.resource_twin(op) or op.type) not in core.lowered_ops():
            if op.type not in (*subgraph.VARIABLES, "NoOp"):
                yield "unsupported_op", op
        elif "seed2" in op.node_def.attr and (op.get_attr("seed") or op.get_attr("seed2")):
            yield "seeded_random", op
    for tensor in (*plan.feeds, *plan.fetches):
        if (
            isinstance(tensor, tf.Tensor)
            and not tensor.dtype.is_numeric
            and tensor.dtype != tf.bool
        ):
            yield "unsupported_dtype", tensor.op


def _runner(session: Any) -> Callable[[list[Any], list[Any], dict[Any, Any]], list[Any]]:
    """Below `run`, which refuses to feed a constant whose value has been looked at."""
    return lambda tensors, targets, feeds: session._do_run(
        None, targets, tensors, feeds, None, None
    )


def _name_or_id(element: Any) -> Any:
    return element if type(element) is str else id(element)


def _key(fetches: Any, leaves: list[Any]) -> Any:
    kind = type(fetches)
    if kind is list or kind is tuple:
        return tuple([_key(each, leaves) for each in fetches])
    if kind is dict:
        return tuple([_key(each, leaves) for each in fetches.values()])
    leaves.append(fetches)
    return fetches if kind is str else id(fetches)


def _pack(fetches: Any, results: Iterator[Any]) -> Any:
    kind = type(fetches)
    if kind is list or kind is tuple:
        return kind([_pack(each, results) for each in fetches])
    if kind is dict:
        return {name: _pack(each, results) for name, each in fetches.items()}
    return next(results)
