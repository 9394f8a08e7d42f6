"""Copies nested steps, with a version 2 branch or loop for each of version 1."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from stepfuse.frontends.session.convert.arrays import Arrays
from stepfuse.frontends.session.convert.bindings import Bindings
from stepfuse.frontends.session.convert.copier import Copier
from stepfuse.frontends.session.convert.nesting import Branch, Loop, Nesting, ops_in
from stepfuse.frontends.session.convert.scopes import Scopes, Test
from stepfuse.frontends.session.convert.subgraph import Subgraph
from stepfuse.graph.version1 import ARRAY_OPS


class Flow:
    def __init__(
        self, part: Subgraph, scopes: Scopes, bindings: Bindings, copier: Copier, results: list[Any]
    ) -> None:
        self._scopes, self._copier, self._bindings = scopes, copier, bindings
        self._arrays = Arrays(scopes, bindings, copier.value)
        self.steps = Nesting(
            scopes, lambda op: part.earlier(op) + self._arrays.handles.earlier(op)
        ).steps()
        self._readers: dict[int, set[Any]] = defaultdict(set)
        for tensor in results:
            self._readers[id(scopes.source(tensor))].add(None)
        for op in scopes.tests:
            for tensor in () if scopes.is_empty(op) and op.type != "LoopCond" else op.inputs:
                self._readers[id(scopes.source(tensor))].add(op)

    def copy(self, step: Any) -> None:
        if isinstance(step, Branch):
            self._branch(step)
        elif isinstance(step, Loop):
            self._loop(step)
        elif step.type in ARRAY_OPS:
            self._arrays.copy(step)
        else:
            self._copier.copy(step)

    def _copy_all(self, steps: list[Any]) -> None:
        for step in steps:
            self.copy(step)

    def _branch(self, branch: Branch) -> None:
        ops = dict.fromkeys(ops_in(branch))
        carried, local = self._arrays.state_for(ops, branch.scope)
        made = (tensor for op in ops if op not in branch.merges for tensor in op.outputs)
        leaving = [id(tensor) for tensor in made if self._is_read_beyond(tensor, ops)] + local
        outputs = [tensor for tensor in branch.outputs if self._is_read_beyond(tensor, {})]

        def arm(taken: bool) -> Callable[[], Any]:
            def copy() -> Any:
                with self._bindings.inside():
                    self._copy_all(branch.arms[taken])
                    test = Test(id(branch.predicate), taken)
                    return (
                        [self._chosen(tensor, test) for tensor in outputs],
                        [self._bindings[key] for key in carried],
                        [self._bindings.wrap(key) for key in leaving],
                    )

            return copy

        merged, state, optionals = tf.cond(self._test(branch.predicate), arm(True), arm(False))
        self._bind(carried, state)
        for key, optional in zip(leaving, optionals, strict=True):
            self._bindings.bind_wrapped(key, optional)
        for tensor, value in zip(outputs, merged, strict=True):
            self._copier.bind_merged(tensor, value)

    def _is_read_beyond(self, tensor: tf.Tensor, ops: dict[Any, None]) -> bool:
        is_tested = id(tensor) in self._scopes.predicates
        return is_tested or not all(reader in ops for reader in self._readers[id(tensor)])

    def _chosen(self, output: Any, test: Test) -> Any:
        """A Merge gives its input that is alive, and then the index of that."""
        scopes = (self._scopes.scope_of(tensor) or () for tensor in output.op.inputs)
        index = next(index for index, scope in enumerate(scopes) if test in scope)
        if output.value_index:
            return tf.constant(index)
        return self._copier.value(output.op.inputs[index])

    def _test(self, predicate: Any) -> Any:
        value = tf.ensure_shape(self._copier.value(predicate), [])
        self._copier.expect_unchanged(predicate)
        return value

    def _loop(self, loop: Loop) -> None:
        carried, _ = self._arrays.state_for(loop.ops, loop.scope)
        copier, variables = self._copier, [merge.outputs[0] for merge in loop.merges]

        def start_iteration(values: list[Any], state: list[Any]) -> None:
            for variable, value in zip(variables, values, strict=True):
                copier.bind_merged(variable, value)
            self._bind(carried, state)
            self._copy_all(loop.condition)

        def condition(*arguments: Any) -> Any:
            with self._bindings.inside():
                start_iteration(*arguments)
                return tf.ensure_shape(copier.value(loop.predicate), [])

        def body(*arguments: Any) -> Any:
            with self._bindings.inside(), copier.repeating(set(loop.ops)):
                start_iteration(*arguments)
                self._copy_all(loop.body)
                return current(1)

        def current(edge: int) -> list[list[Any]]:
            """What comes in by each Merge's Enter, or by its back edge."""
            values = [copier.value(merge.inputs[edge].op.inputs[0]) for merge in loop.merges]
            return [values, [self._bindings[key] for key in carried]]

        first = current(0)
        any_shapes = tf.nest.map_structure(lambda _: tf.TensorShape(None), first)
        values, state = tf.while_loop(condition, body, first, any_shapes)
        self._bind(carried, state)
        last = dict(zip(map(id, variables), values, strict=True))
        for op in loop.exits:
            copier.bind_merged(op.outputs[0], last[id(self._scopes.source(op.inputs[0]))])

    def _bind(self, keys: list[Any], values: list[Any]) -> None:
        for key, value in zip(keys, values, strict=True):
            self._bindings[key] = value
