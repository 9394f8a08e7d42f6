"""The runs of one session: each set of fetches and feeds is counted, and compiled once hot."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from stepfuse import collector
from stepfuse.backend.tensors import adopt
from stepfuse.compat import private
from stepfuse.compat.patches import Method
from stepfuse.diagnostics.reasons import Reason
from stepfuse.frontends.session.convert.subgraph import by_reference
from stepfuse.frontends.session.ledger import Ledger
from stepfuse.frontends.session.mirrors import Mirrors
from stepfuse.frontends.session.plan import Plan, is_flag
from stepfuse.frontends.session.postlude import Postlude
from stepfuse.jit import policy
from stepfuse.jit.function import NativeFunction
from stepfuse.settings import settings

MOST_PLANS = 256
MOST_MISSES = 1000  # Runs in a row that paid for a prelude, and then had no native code.


class Runs:
    def __init__(self, session: tf.compat.v1.Session) -> None:
        self._session = weakref.proxy(session)
        self._plans: dict[Any, Plan] = {}
        self._ledger = Ledger()
        self.mirrors = Mirrors(_runner(self._session))

    def run(self, fetches: Any, feed_dict: Any, stock: Callable[[], Any]) -> Any:
        leaves: list[Any] = []
        key = _key(fetches, leaves)
        if feed_dict:
            key = key, *(map(_feed_key, feed_dict.items()) if type(feed_dict) is dict else [None])
        plan = self._plans.get(key)
        if plan is None:
            result = stock()
            self._add_plan(key, leaves, feed_dict)
            return result
        plan.runs += 1
        if plan.due is not None and plan.runs >= policy.threshold(plan.due):
            with self.mirrors.lock, collector.paused():
                plan.prepare(self._session, self.mirrors)
        if (values := self._run_copy(plan, feed_dict)) is not None:
            remaining = iter(values)
            return _pack(fetches, (next(remaining) if each else None for each in plan.is_tensor))
        if plan.uses_variables:
            return stock()
        with self.mirrors.untouched():
            return stock()

    def _add_plan(self, key: Any, leaves: list[Any], feed_dict: Any) -> None:
        if len(self._plans) < MOST_PLANS and (not feed_dict or type(feed_dict) is dict):
            # Sparse tensors, named tuples and the like are not graph elements.
            try:
                self._plans[key] = Plan(self._session.graph, leaves, feed_dict or {})
            except (TypeError, KeyError):
                return

    def _run_copy(self, plan: Plan, feed_dict: Any) -> list[Any] | None:
        """The fetched tensors' values. None if nothing has run, and it is for the session to."""
        if (native := plan.native) is None:
            return None
        if plan.mirrors and self._ledger.skips_run():
            native.expect(policy.PAST_CALL_WEIGHT)
            return None
        if (arrays := plan.convert(feed_dict.values() if feed_dict else ())) is None:
            return None
        if plan.prelude is None:
            return self._run_natively(plan, native, arrays)
        rest = plan.prelude.rest
        arrays += plan.prelude.run(arrays)
        is_ready = len(arrays) == len(rest.feeds)
        if is_ready and (values := self._run_natively(plan, native, arrays)) is not None:
            plan.misses = 0
            return values
        plan.misses += 1
        if plan.misses == MOST_MISSES:
            plan.give_up(Reason.SESSION, "what follows its iterators and draws is not native")
        return self._fetch(rest.fetches, by_reference(rest.feeds[: len(arrays)], arrays))

    def _run_natively(
        self, plan: Plan, native: NativeFunction, arrays: list[Any]
    ) -> list[Any] | None:
        """None if it is for the session to run, and to raise its own error if there is one."""
        inputs = [adopt(array, plan.host) for array in arrays] + plan.captures
        if (program := native.program_for(inputs)) is None:
            if native.gpu_choice:
                plan.native = None
            return None
        with self.mirrors.lock:
            if not (plan.mirrors <= self.mirrors.loaded or self._reload(plan)):
                return None
            self._ledger.balance += plan.saving
            outputs = native.fallback.run(program.run, None, inputs)
        if outputs is None:
            if native.fallback.is_hopeless:
                plan.give_up(Reason.FAILED_NATIVELY)
            return None
        values = [tensor.numpy() for tensor in outputs]
        return self._finish(plan, plan.postlude, arrays, values) if plan.postlude else values

    def _finish(
        self, plan: Plan, postlude: Postlude, arrays: list[Any], values: list[Any]
    ) -> list[Any]:
        rest, count = postlude.rest, len(values) - len(postlude.inputs)
        late = [each for each in plan.fetches if getattr(each, "op", each) in postlude.ops]
        feeds = by_reference(rest.feeds + postlude.inputs, arrays + values[count:])
        with self.mirrors.untouched():
            last = iter(self._fetch(late, feeds))
        first = iter(values)
        tensors = itertools.compress(plan.fetches, plan.is_tensor)
        return [next(last if each.op in postlude.ops else first) for each in tensors]

    def _fetch(self, fetches: list[Any], feeds: dict[Any, Any]) -> list[Any]:
        """Runs the session. A fetch that is also fed is answered here, as the session refuses."""
        tensors = [each for each in fetches if isinstance(each, tf.Tensor)]
        targets = [each for each in fetches if not isinstance(each, tf.Tensor)]
        wanted = [each for each in tensors if each.ref() not in feeds]
        found = iter(self.mirrors.run(wanted, targets, feeds))
        return [feeds[each.ref()] if each.ref() in feeds else next(found) for each in tensors]

    def _reload(self, plan: Plan) -> bool:
        if policy.is_forced() or self._ledger.affords_reload(plan.mirrored_bytes):
            with contextlib.suppress(tf.errors.OpError):  # Such as a variable with no value yet.
                return self.mirrors.load(plan.mirrors)
        elif self._ledger.is_hopeless:
            plan.give_up(Reason.SESSION, "other runs of the session need its variables too often")
        return False


def running(stock_run: Method) -> Method:
    def run(
        session: tf.compat.v1.Session,
        fetches: Any,
        feed_dict: Any = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        stock = functools.partial(stock_run, session, fetches, feed_dict, options, run_metadata)
        if (runs := runs_of(session)) is None or (options is not None and options.ByteSize()):
            return stock()
        return runs.run(fetches, feed_dict, stock)

    return run


def closing(stock: Method) -> Method:
    def close(session: tf.compat.v1.Session) -> None:
        stock(session)
        vars(session).pop("_stepfuse", None)

    return close


def with_current_variables(stock: Method) -> Method:
    """For the methods, of a session or of its callable, through which every run has to go."""

    def call(owner: Any, *args: Any, **kwargs: Any) -> Any:
        session = private.session(owner) if isinstance(owner, private.SessionCallable) else owner
        runs = vars(session).get("_stepfuse")
        with runs.mirrors.handed_back() if runs else contextlib.nullcontext():
            return stock(owner, *args, **kwargs)

    return call


def runs_of(session: tf.compat.v1.Session) -> Runs | None:
    if not settings.enabled or private.closed(session):
        return None
    return vars(session).get("_stepfuse") or vars(session).setdefault("_stepfuse", Runs(session))


def _runner(session: Any) -> Callable[[list[Any], list[Any], dict[Any, Any]], list[Any]]:
    """Below `run`, which refuses to feed a constant whose value has been looked at.

    The ops run on the calling thread, since waking another would take longer than they do.
    """
    inline = tf.compat.v1.RunOptions(inter_op_thread_pool=-1).SerializeToString()
    options, run = private.ScopedTFBuffer(inline), functools.partial(private.do_run, session, None)
    return lambda tensors, targets, feeds: run(targets, tensors, feeds, options.buffer, None)


def _feed_key(feed: tuple[Any, Any]) -> Any:
    element, value = feed
    name = element if type(element) is str else id(element)
    return (name, bool(value)) if is_flag(value) else name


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
