"""One set of fetches and feeds, which the session has accepted."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Declined, Reason
from stepfuse.frontends.session import cost
from stepfuse.frontends.session.convert.copying import as_function, is_compiled
from stepfuse.frontends.session.convert.subgraph import Subgraph
from stepfuse.frontends.session.mirrors import Mirror, Mirrors
from stepfuse.frontends.session.postlude import Postlude
from stepfuse.frontends.session.prelude import Prelude, is_seeded
from stepfuse.graph.model import location_of
from stepfuse.jit import policy
from stepfuse.jit.function import NativeFunction

_SESSION_CALL_COST = 40.0  # Of a prelude's or a postlude's, in microseconds.
_FEEDABLE = (np.ndarray, np.generic, bool, int, float, list, tuple)


def is_flag(value: Any) -> bool:
    if type(value) is np.ndarray:
        return not value.ndim and value.dtype == bool
    return type(value) in (bool, np.bool_)


class Plan:
    """It holds for just the values that `feed_dict` gives to single booleans."""

    def __init__(self, graph: tf.Graph, fetches: list[Any], feed_dict: dict[Any, Any]) -> None:
        self._given = fetches, list(feed_dict)  # Keeps their ids, which are its key, from reuse.
        self.fetches = list(map(graph.as_graph_element, fetches))
        self.feeds = list(map(graph.as_graph_element, feed_dict))
        self._flags = {
            id(tensor): bool(value)
            for tensor, value in zip(self.feeds, feed_dict.values(), strict=True)
            if is_flag(value)
        }
        self.runs = self.misses = 0
        self.due: float | None = cost.first_look(graph)  # The run at which to `prepare`, if any.
        self.whole: Subgraph | None = None
        self.uses_variables = True
        self.native: NativeFunction | None = None
        self.prelude: Prelude | None = None
        self.postlude: Postlude | None = None
        self.mirrors: set[Mirror] = set()
        self.captures: list[Any] = []
        self.host = ""  # Looking it up takes longer than a small run.
        self.saving, self.mirrored_bytes = 0.0, 0
        self._dtypes = [tensor.dtype.as_numpy_dtype for tensor in self.feeds]
        self._shapes = [tensor.shape for tensor in self.feeds]
        self._fitting: list[Any] = [None] * len(feed_dict)  # Each feed's last accepted shape.
        self.is_tensor = [isinstance(each, tf.Tensor) for each in self.fetches]

    def convert(self, values: Iterable[Any]) -> list[Any] | None:
        """As arrays. None for arguments that the session had better judge itself."""
        arrays = []
        for at, value in enumerate(values):
            if not isinstance(value, _FEEDABLE):
                return None
            try:
                array = np.asarray(value, self._dtypes[at])
            except (ValueError, TypeError, OverflowError):
                return None
            if isinstance(value, int) and array.item() != value:
                return None
            if array.shape != self._fitting[at]:
                if not self._shapes[at].is_compatible_with(array.shape):
                    return None
                self._fitting[at] = array.shape
            arrays.append(array)
        return arrays

    def prepare(self, session: tf.compat.v1.Session, mirrors: Mirrors) -> None:
        """Copies the run's ops into a function, or notes when it will be hot enough for that."""
        self.whole = self.whole or Subgraph(self.fetches, self.feeds, self._flags)
        self.uses_variables = bool(self.whole.variables)
        try:
            due = policy.threshold(cost.runs_to_break_even(self.whole))
            self.due = due if due > self.runs else None
            if self.due is None:
                self._divide(self.whole, session, mirrors)
        except Declined as decline:
            self.give_up(decline.reason, decline.detail)
        except Exception as error:
            self.due = None
            report.fault(error)

    def give_up(self, reason: Reason, detail: str = "") -> None:
        assert self.whole is not None
        self.native = self.due = None
        report.decline(reason, location_of(self.whole.ops[-1]), detail)

    def _divide(self, whole: Subgraph, session: tf.compat.v1.Session, mirrors: Mirrors) -> None:
        prelude = Prelude(whole, mirrors)
        postlude = Postlude(prelude.rest)
        dispatch = cost.dispatch_time(postlude.rest)
        dispatch -= (prelude.call_count + bool(postlude.ops)) * _SESSION_CALL_COST
        if unsupported := next(_unsupported_ops(session, postlude), None):
            reason, op = unsupported
            report.decline(reason, location_of(op), "in Session.run", op.type)
        elif postlude.rest.ops and (dispatch > 0 or policy.is_forced()):
            self.prelude = prelude if prelude.tensors else None
            self.postlude = postlude if postlude.ops else None
            self.saving = policy.CALL_SAVING + dispatch
            self._copy(postlude.rest, postlude.inputs, mirrors)

    def _copy(self, part: Subgraph, snapshots: list[Any], mirrors: Mirrors) -> None:
        concrete = as_function(part, mirrors.handle_of, snapshots)
        native = NativeFunction(concrete)
        if native.function.seeded:
            raise Declined(Reason.SEEDED_RANDOM, "in a branch, loop or call of Session.run")
        native.expect(self.runs * policy.PAST_CALL_WEIGHT)
        self.captures = concrete.captured_inputs
        self.mirrors = set(map(mirrors.of, part.variables))
        indices = native.function.written_indices
        written = {id(it) for at, it in enumerate(self.captures, len(part.feeds)) if at in indices}
        for mirror in self.mirrors:
            mirror.is_written |= id(mirror.handle) in written
        readers = [mirror.reader for mirror in self.mirrors]
        self.mirrored_bytes = sum(each.shape.num_elements() * each.dtype.size for each in readers)
        self.host, self.native = ops.host(), native


def _unsupported_ops(session: Any, postlude: Postlude) -> Iterator[tuple[Reason, tf.Operation]]:
    """A session holds queues, iterators and random streams that only it can use."""
    part = postlude.rest
    for op in part.ops:
        if session.sess_str or ("GPU" in op.device and ops.gpu()):
            yield Reason.DEVICE, op
        if not is_compiled(op):
            yield Reason.UNSUPPORTED_OP, op
        elif is_seeded(op):
            yield Reason.SEEDED_RANDOM, op
    for tensor in (*part.feeds, *part.fetched_tensors, *postlude.inputs):
        if not (tensor.dtype.is_numeric or tensor.dtype.is_bool):
            yield Reason.UNSUPPORTED_DTYPE, tensor.op
