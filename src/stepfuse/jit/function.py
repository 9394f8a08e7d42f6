"""One traced function, run whole as native code, partitioned, or on stock TensorFlow."""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Collection
from typing import Any

import tensorflow as tf

from stepfuse.backend import ops
from stepfuse.backend.fallback import Fallback, NativeFailure
from stepfuse.backend.program import Runner
from stepfuse.backend.tensors import Call, Tensor, Tensors
from stepfuse.compat import private
from stepfuse.devices import graph_calls, xla_cache
from stepfuse.devices.choice import Choice
from stepfuse.devices.placement import OnGpu, Placement, uses_xla
from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.diagnostics.verify import Verifier
from stepfuse.graph import cudnn, implementations, model
from stepfuse.graph.cost import USUAL_ITERATIONS, OpCounter
from stepfuse.jit import policy, splitting
from stepfuse.jit.partitioned import Partitioned
from stepfuse.jit.rewrites import Role, chooses_implementations
from stepfuse.jit.specializer import Specializer, Variant
from stepfuse.jit.streams import SeededStreams
from stepfuse.jit.whole import WholeGraph
from stepfuse.settings import settings

_SPLITTABLE = (Reason.UNSUPPORTED_INPUT, Reason.PLACED_ON_GPU, Reason.SEVERAL_DEVICES)
_seeded_functions = itertools.count()


class NativeFunction:
    """Runs a ConcreteFunction, or its AtomicFunction, natively once that is profitable.

    Inputs are eager tensors: the flat inputs, then the captures. Outputs match `graph.outputs`. No
    tape sees a call. Nothing here refers back to this object, so dropping it frees its programs.
    """

    def __init__(
        self, traced: Any, *, role: Role = Role.GRAPH, on_gpu: OnGpu = OnGpu.AS_A_GRAPH
    ) -> None:
        atomic = model.atomic_of(traced)
        # Dynamic from the first compile: the first axis of these inputs, and any unknown axis.
        self.any_length: Collection[int] = ()
        self.as_traced = role.is_guarded
        self.fallback = Fallback()
        self._read = functools.cache(functools.partial(_read, atomic, role))
        self.stock: Call = _StockCall(atomic, self._read, on_gpu)
        self._on_gpu = on_gpu
        self.streams = SeededStreams(self._read)
        self._traced, self._role = traced, role  # `traced` may be what keeps the graph alive.
        self._shapes = [tensor.shape for tensor in atomic.graph.inputs]
        self._varying = [at for at, it in enumerate(self._shapes) if not it.is_fully_defined()]
        self._programs: dict[Any, Runner] = {}  # By the shapes of the varying inputs.
        self._lock = threading.RLock()
        self._expected = policy.TRACED_CALLS if role.is_guarded else 0
        self._whole: WholeGraph | None = None
        self._is_settled = False  # It will have no more whole programs, and is split if it can be.
        self._partitioned: Partitioned | None = None

    @classmethod
    def of(cls, traced: Any) -> "NativeFunction":
        """The one that `tf.function` calls use. It does not keep `traced` alive."""
        state = vars(atomic := model.atomic_of(traced))
        return state.get("_stepfuse") or state.setdefault("_stepfuse", cls(weakref.proxy(atomic)))

    @property
    def function(self) -> model.Function:
        return self._read()

    @property
    def is_whole(self) -> bool:
        """Whether the whole graph has been compiled, so that it has no op that we lack."""
        return bool(self._programs)

    @property
    def gpu_choice(self) -> Choice | None:
        """Why it runs on the GPU, once that has been decided."""
        return self._placement.on_gpu if "_placement" in vars(self) else None

    @functools.cached_property
    def call_on_gpu(self) -> Call:
        """For eager code this is a transaction, and may raise NativeFailure."""
        if not self._role.is_guarded:
            return self.stock
        return graph_calls.GraphCall(self.function) if self.runs_as_a_graph() else _refuse

    def __call__(self, inputs: Tensors) -> list[Tensor]:
        if (program := self.program_for(inputs)) is None:
            return self._run_on_tensorflow(inputs)
        return self.fallback.run(program.run, self._replay, inputs)

    def expect(self, calls: int) -> None:
        """Counts this many coming calls toward compiling, for the shapes of the next call."""
        self._expected += calls

    def program_for(self, inputs: Tensors) -> Runner | None:
        """The whole graph as one program for these inputs, if it is supported and profitable."""
        if self.streams.are_ours and private.eager_context().op_callbacks:
            return None  # Callers leave other functions to TensorFlow before they come here.
        key = self._key(inputs) if self._varying else ()
        if (program := self._programs.get(key)) is not None:
            self._expected = 0
            return program
        if not self._is_settled:
            with self._lock, report.catching_faults():
                self._whole = self._whole or self._new_whole(inputs)
                calls, self._expected = self._expected + policy.PAST_CALL_WEIGHT, 0
                return self._whole.consider(key, inputs, calls)
            self._is_settled = True
        return None

    def start_early(self, inputs: Tensors) -> None:
        """Runs the C compiler beside the script, for a call with such inputs that is to come."""
        with self._lock, report.catching_faults():
            self._whole = self._whole or self._new_whole(inputs)
            self._whole.start_early(inputs)

    def lowered(self, inputs: Tensors) -> Variant | None:
        """For `why`. None if it cannot run whole."""
        with self._lock, report.catching_faults():
            self._whole = self._whole or self._new_whole(inputs)
            return self._whole.lowered(inputs)
        return None

    def clearly_on_gpu(self, inputs: Tensors) -> Choice | None:
        """As `gpu_choice`, after judging a clear case. Of `inputs`, only the variables count."""
        if not ops.gpu():
            return None
        with self._lock, report.catching_faults():
            self._placement.judge_roughly(inputs)
        return self.gpu_choice

    def leave_on_gpu(self, choice: Choice) -> None:
        """For a function that does the same work as one that has been judged."""
        self._placement.on_gpu = choice

    def restarted(self, inputs: Tensors) -> Call | None:
        """A native call for such inputs whose seeded streams begin anew, as in a new iterator."""
        if (program := self.program_for(inputs)) is None or (fresh := program.restarted()) is None:
            return None
        return functools.partial(self.fallback.run, fresh.run, self.streams.replay)

    def _key(self, inputs: Tensors) -> tuple[Any, ...]:
        return tuple([private.shape_tuple(inputs[index]) for index in self._varying])

    def _new_whole(self, inputs: Tensors) -> WholeGraph:
        function = self.function
        op_count, is_announced = _op_count(function, inputs), self._expected > 0
        is_worthy = function.seeded and op_count >= policy.SEEDED_LEAST_OPS
        if is_worthy and next(_seeded_functions) < policy.MOST_SEEDED_FUNCTIONS:
            self._expected += policy.SEEDED_CALLS
        saving = policy.CALL_SAVING + op_count * policy.OP_SAVING
        verifier = Verifier(function, self.stock) if settings.verify else None
        specializer = Specializer(cudnn.with_plain_loops(function), saving, self._role)
        axes, placed = self._dynamic_axes(), self._placement
        whole = WholeGraph(specializer, self._programs, axes, placed, verifier, self.streams)
        whole.open_axes, whole.has_steady_batches = self._open_axes(), is_announced
        return whole

    @functools.cached_property
    def _placement(self) -> Placement:
        if self._on_gpu is OnGpu.NEVER or not ops.gpu():
            return Placement(self.function, OnGpu.NEVER, None)
        manner = OnGpu.AS_A_GRAPH if self.runs_as_a_graph() else OnGpu.OP_BY_OP
        return Placement(self.function, manner, self.call_on_gpu)

    def runs_as_a_graph(self) -> bool:
        """Whether on a GPU it would be one call, and not eager ops."""
        is_possible = not self._role.is_guarded or graph_calls.is_possible(self.function)
        return is_possible and self._on_gpu is OnGpu.AS_A_GRAPH

    def _open_axes(self) -> dict[int, list[int]]:
        shapes = [(at, self._shapes[at]) for at in self._varying if self._shapes[at].rank]
        return {at: [axis for axis, n in enumerate(shape) if n is None] for at, shape in shapes}

    def _dynamic_axes(self) -> set[tuple[int, int]]:
        unknown = {(at, axis) for at, axes in self._open_axes().items() for axis in axes}
        return {(at, 0) for at in self.any_length} | (unknown if self.as_traced else set())

    def _replay(self, inputs: Tensors) -> list[Tensor]:
        outputs = self._stock_on_own_streams(inputs)
        with self._lock:
            if self._whole:
                self._whole.note_false_failure(self._key(inputs), self.fallback.is_hopeless)
            if self.fallback.is_hopeless:
                self.fallback = Fallback()  # The function may have other programs.
        return outputs

    def _stock_on_own_streams(self, inputs: Tensors) -> list[Tensor]:
        if self.streams.are_ours:
            return self.streams.run_on_tensorflow(inputs)
        self.streams.note_stock_call()
        return self.stock(inputs)

    def _run_on_tensorflow(self, inputs: Tensors) -> list[Tensor]:
        whole = self._whole
        if not self._is_settled and whole and whole.is_rejected:
            with self._lock:
                if not self._is_settled:
                    self._split(whole, inputs)
                self._is_settled = True
        if (split := self._partitioned) is None:
            return self._stock_on_own_streams(inputs)
        verifier = whole and whole.verifier
        outputs = verifier.run_split(split, inputs) if verifier else split(inputs)
        with self._lock:
            if self._partitioned is split:
                self._partitioned = split.learn()
        return outputs

    def _split(self, whole: WholeGraph, inputs: Tensors) -> None:
        if self.streams.are_ours or (whole.decline and whole.decline.reason not in _SPLITTABLE):
            return
        with report.catching_faults():
            planner = splitting.planner_for(self.function, whole, inputs, self._role)
            self._partitioned = planner.plan(whole.hotness, can_learn=True) if planner else None
            if self._partitioned:
                self.streams.claim()


class _StockCall:
    """Runs the function on TensorFlow. XLA may compile in the first call."""

    def __init__(self, atomic: Any, read: Callable[[], model.Function], on_gpu: OnGpu) -> None:
        self._atomic, self._read, self._is_first = atomic, read, True
        self._is_pipeline = on_gpu is OnGpu.NEVER

    def __call__(self, inputs: Tensors) -> list[Tensor]:
        if self._is_pipeline:
            with tf.device(ops.host()):
                return self._atomic.call_flat(*inputs) or []
        if self._is_first and self._may_compile():
            with xla_cache.compiling():
                return self(inputs)
        return self._atomic.call_flat(*inputs) or []

    def _may_compile(self) -> bool:
        self._is_first = False
        with report.catching_faults():
            return bool(ops.gpu()) and uses_xla(self._read())
        return False


def _refuse(_inputs: Tensors) -> list[Tensor]:
    raise NativeFailure


def _read(atomic: private.AtomicFunction, role: Role) -> model.Function:
    with report.compile_time():
        function = model.read(atomic)
        if chooses_implementations(role) and not ops.gpu():
            library = private.functions(atomic.graph).values()
            implementations.choose(function, library, role in (Role.GRAPH, Role.GUARDED_GRAPH))
        return function


def _op_count(function: model.Function, inputs: Tensors) -> float:
    """Of one call on TensorFlow. An integer argument may be the length of a loop."""
    iterations = USUAL_ITERATIONS
    if any("body" in node.callees for node in function.walk()):
        tensors = (tensor for tensor in inputs if type(tensor) is private.EagerTensor)
        counts = (int(item) for item in tensors if item.dtype.is_integer and not item.shape.rank)
        iterations = max([iterations, *counts])
    return OpCounter(iterations).count(function.nodes)
