"""The ops of a run whose iterators, queues or random streams the session holds.

The session runs them first, and what they give is fed to the rest.
"""

import itertools
from typing import Any

import tensorflow as tf

from stepfuse.frontends.session.convert.scopes import Scopes
from stepfuse.frontends.session.convert.subgraph import Subgraph, by_reference
from stepfuse.frontends.session.mirrors import Mirrors
from stepfuse.frontends.session.sizing import Sizing

_FETCHING = {"IteratorGetNext", "QueueDequeueV2", "QueueDequeueManyV2", "QueueDequeueUpToV2"}


def is_seeded(op: tf.Operation) -> bool:
    return "seed2" in op.node_def.attr and bool(op.get_attr("seed") or op.get_attr("seed2"))


def _is_unseeded(op: tf.Operation) -> bool:
    return "seed2" in op.node_def.attr and not is_seeded(op)


class Prelude:
    """Ops that need no variable go first. Then come draws that need only the size of something.

    `tensors` are their results, and `rest` is what is left of the run.
    """

    def __init__(self, whole: Subgraph, mirrors: Mirrors) -> None:
        self._mirrors, useful = mirrors, whole.useful()
        # Whether the session would advance any other depends on what Grappler prunes.
        held = [op for op in whole.ops if op in useful and (op.type in _FETCHING or is_seeded(op))]
        held = list(itertools.filterfalse(Scopes.of(whole).is_nested, held))
        behind = whole.behind(whole.variables)
        early = _stateful(whole.part([op for op in held if op not in behind]))
        if not all(op in held or _is_unseeded(op) or _is_handle(op) for op in early):
            early = []
        draws = [op for op in held if op in behind and is_seeded(op) and not op.control_inputs]
        self._feeds = whole.feeds
        self._early, self._draws = _results(early, whole), _results(draws, whole)
        self.tensors = self._early + self._draws
        self.call_count = bool(self._early) + bool(self._draws)
        arguments = {id(each): each for op in draws for each in op.inputs if not whole.is_fed(each)}
        self._sizing = Sizing(whole.part([*arguments.values()], self._early), mirrors)
        effects = [op for op in _stateful(whole) if op not in (*early, *draws)]
        self.rest = whole.part(whole.fetches + effects, self.tensors)

    def run(self, values: list[Any]) -> list[Any]:
        """Arrays for `tensors`, given those for the feeds. The draws may be missing at the end."""
        given = self._fetch(self._early, by_reference(self._feeds, values))
        if not self._draws or (arguments := self._sizing.arguments_for(values + given)) is None:
            return given
        feeds = by_reference(self._sizing.feeds, values + given)
        return given + self._fetch(self._draws, feeds | arguments)

    def _fetch(self, tensors: list[tf.Tensor], feeds: dict[Any, Any]) -> list[tf.Tensor]:
        if not tensors:
            return []
        with self._mirrors.untouched():
            return self._mirrors.run(tensors, [], feeds)


def _stateful(part: Subgraph) -> list[Any]:
    return [op for op in part.ops if op.op_def.is_stateful]


def _is_handle(op: tf.Operation) -> bool:
    return [tensor.dtype for tensor in op.outputs] == [tf.resource]


def _results(ops: list[tf.Operation], whole: Subgraph) -> list[Any]:
    outputs = (tensor for op in ops if not _is_handle(op) for tensor in op.outputs)
    return [tensor for tensor in outputs if not whole.is_fed(tensor)]
