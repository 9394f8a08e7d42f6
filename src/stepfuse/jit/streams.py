"""Who owns the seeded random streams of a function, and how TensorFlow can borrow ours.

A stream stays with the side that first draws from it, since nothing can move one of TensorFlow's
kernels to a given position. So when TensorFlow has to run a function whose streams are ours, as to
raise its own error, it runs a copy whose seeded ops call back here. Each is then a native program
of its own, on the stream that the whole program uses for it.
"""

import enum
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

from stepfuse.backend import core, loader, ops
from stepfuse.backend.derived import DerivedFunction
from stepfuse.backend.program import RawCall, Streams, direct_call, op_call
from stepfuse.backend.tensors import Tensor, Tensors
from stepfuse.compat import private
from stepfuse.graph import signature as signatures
from stepfuse.graph.definitions import standalone
from stepfuse.graph.draws import divert_draws
from stepfuse.graph.model import Function, Node
from stepfuse.jit.rewrites import Role
from stepfuse.jit.specializer import Specializer

_keys = itertools.count(1)
_Owner = enum.Enum("_Owner", ["STEPFUSE", "TENSORFLOW"])


class SeededStreams:
    """The runtime knows them by `key`. `read` gives the function, and is not called needlessly."""

    def __init__(self, read: Callable[[], Function]) -> None:
        self.key, self._read = next(_keys), read
        self._owner: _Owner | None = None
        self._draws: list[_Draw] = []  # TensorFlow holds them only weakly.

    @property
    def are_ours(self) -> bool:
        return self._owner is _Owner.STEPFUSE

    @property
    def are_tensorflows(self) -> bool:
        return self._owner is _Owner.TENSORFLOW and self._read().seeded

    def claim(self) -> None:
        """From now on every call is made by a program of ours, or by a function that we derived."""
        if self._read().seeded:
            self._owner = _Owner.STEPFUSE

    def note_stock_call(self) -> None:
        self._owner = self._owner or _Owner.TENSORFLOW

    def divert(self, definition: Any) -> list[Any]:
        """Makes a copy of the function draw from the streams of the call that has just failed.

        Returns the further functions that it then calls.
        """
        return divert_draws(definition, self._read(), self._drawer)

    def replay(self, inputs: Tensors) -> list[Tensor]:
        """Runs on TensorFlow the call that has just failed."""
        return self._copy(inputs)

    def run_on_tensorflow(self, inputs: Tensors) -> list[Tensor]:
        """As `replay`, for the streams that the function's programs share."""
        self._failing_call([])
        return self._copy(inputs)

    @functools.cached_property
    def _failing_call(self) -> RawCall:
        """Its kernel keeps the streams alive, as the programs' do, until the next `set_seed`."""
        seeds = [*itertools.chain(*self._read().random_seeds)]
        return op_call(loader.new_program_set(), [], ops.host(), seeds, self.key)

    @functools.cached_property
    def _copy(self) -> DerivedFunction:
        definition = standalone(self._read())
        return DerivedFunction(self._read(), definition, self.divert(definition))

    def _drawer(self, node: Node, stream: int) -> str:
        self._draws.append(draw := _Draw(self._read(), node, self.key, stream))
        return private.py_functions.insert(draw)


class _Draw:
    """One seeded op, on NumPy's arrays. It is compiled when it is first called."""

    def __init__(self, owner: Function, node: Node, key: int, stream: int) -> None:
        self._node, self._key, self._stream = node, key, stream
        constants = dict.fromkeys(value.node for value in node.inputs if value.node.op == "Const")
        arguments = dict.fromkeys(value for value in node.inputs if value.node not in constants)
        self._indices = [node.inputs.index(value) for value in arguments]
        body = Function(owner.definition, [*arguments], [*constants, node], node.outputs())
        self._specializer = Specializer(body, 0.0, Role.EAGER_CODE)
        self._lock = threading.Lock()

    def __call__(self, *arrays: Any) -> Any:
        inputs = [*map(ops.constant, arrays)]
        outputs = self._run([inputs[index] for index in self._indices])
        if type(outputs) is not list:
            self._raise_its_error(inputs)
            raise RuntimeError(f"stepfuse cannot go on with the stream of {self._node.name}")
        results = [tensor.numpy() for tensor in outputs]
        return results if len(results) > 1 else results[0]

    def _run(self, arguments: list[Any]) -> Any:
        specializer = self._specializer
        with self._lock:
            variant = specializer.variant_for(signatures.of_tensors(arguments) or ())
            specializer.advance(variant, 0, force=True)
        if variant.binary is None or not ops.can_call_eagerly(has_variables=False):
            return None
        streams = Streams(core.function("streams_offered")(self._key))
        count = len(self._node.dtypes)
        call = direct_call(variant.binary.program_set, count, streams, self._stream)
        return call(ops.constants(specializer.export.constants) + arguments)

    def _raise_its_error(self, inputs: list[Tensor]) -> None:
        """TensorFlow turns a ValueError into the op's InvalidArgumentError."""
        values = self._node.definition.attr.items()
        pairs = [
            (name, getattr(it, it.WhichOneof("value"))) for name, it in values if name[0] != "_"
        ]
        attributes, count = sum(pairs, ()), len(self._node.dtypes)
        try:
            ops.run(ops.host(), self._node.op, inputs, count, *attributes)
        except Exception as error:
            raise ValueError(str(error)) from None
