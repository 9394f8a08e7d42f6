"""The arguments of seeded draws, as far as the shapes of the feeds fix them."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from stepfuse.backend import core, ops
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Declined
from stepfuse.frontends.session.convert.copying import as_function
from stepfuse.frontends.session.convert.subgraph import Subgraph, by_reference
from stepfuse.frontends.session.mirrors import Mirrors
from stepfuse.graph import model
from stepfuse.graph.export import Export
from stepfuse.graph.signature import of_tensors

MOST_SHAPES = 64


class Sizing:
    """`part` fetches the arguments. It is never run: the compiler's folding tells their values."""

    def __init__(self, part: Subgraph, mirrors: Mirrors) -> None:
        self.feeds = part.feeds
        self._part, self._mirrors = part, mirrors
        self._known: dict[Any, dict[Any, Any] | None] = {}  # By the shapes of what is fed.

    def arguments_for(self, values: Sequence[Any]) -> dict[Any, Any] | None:
        """Feeds for the arguments, given those for `feeds`."""
        shapes = tuple([value.shape for value in values])
        if shapes not in self._known and len(self._known) < MOST_SHAPES:
            self._known[shapes] = None
            try:
                with self._mirrors.lock:
                    self._known[shapes] = self._fold(values)
            except Declined:  # If the shapes do not match, that is for the session to say.
                return None
            except Exception as error:
                report.fault(error)
        return self._known.get(shapes)

    @functools.cached_property
    def _copy(self) -> tuple[Any, Export]:
        concrete = as_function(self._part, self._mirrors.handle_of)
        return concrete, Export(model.read(concrete))

    def _fold(self, values: Sequence[Any]) -> dict[Any, Any] | None:
        concrete, export = self._copy
        inputs = [ops.constant(value) for value in values]
        inputs += concrete.captured_inputs
        if (signature := of_tensors([inputs[index] for index in export.used])) is None:
            return None
        folded = core.compile_graph(export.text(signature), 1).known_outputs
        found = [
            tf.get_static_value(output) if known is None else output.dtype.as_numpy_dtype(known)
            for output, known in zip(concrete.outputs, folded, strict=True)
        ]
        if any(value is None for value in found):
            return None
        return by_reference(self._part.fetches, found)
