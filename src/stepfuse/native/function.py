"""One traced function and its compiled specializations."""

import functools
import itertools
import threading
import traceback
import weakref
from collections.abc import Collection, Sequence
from typing import Any

import tensorflow as tf

from stepfuse import report
from stepfuse.graph import model
from stepfuse.graph import signature as signatures
from stepfuse.graph.cost import USUAL_TRIPS, OpCounter
from stepfuse.graph.signature import Signature
from stepfuse.graph.support import Obstacle, Support
from stepfuse.native import core, ops, policy
from stepfuse.native.partitioned import Partitioned, Planner
from stepfuse.native.program import NativeFailure, Program, device_for
from stepfuse.native.specializer import (
    Specializer,
    Variant,
    compile_time,
    report_decline,
    report_obstacle,
)
from stepfuse.private import EagerTensor, context
from stepfuse.settings import settings

MOST_REMEMBERED_SHAPES = 1024
MOST_FALSE_FAILURES = 3

_stream_keys = itertools.count(1)
_seeded_bets = itertools.count()


class NativeFunction:
    """Runs a ConcreteFunction natively when that pays, and on TensorFlow otherwise.

    Inputs are eager tensors: the flat inputs, then `concrete.captured_inputs`. Outputs match
    `concrete.graph.outputs`. No tape sees a call. Pass `graph_rewrites=False` when the graph
    stands for eager code, which Grappler would not have rewritten.
    """

    def __init__(self, concrete: Any, *, graph_rewrites: bool = True) -> None:
        # The places of inputs whose first extent is a run-time value from the first compile.
        self.any_length: Collection[int] = ()
        # Seeded random streams stay on the side that drew from them first.
        self.holds_streams = self.ran_on_stock = False
        self._concrete = concrete
        self._atomic = getattr(concrete, "_inference_function", concrete)
        self._graph_rewrites = graph_rewrites
        self._varying = [
            place
            for place, tensor in enumerate(self._atomic.graph.inputs)
            if not tensor.shape.is_fully_defined()
        ]
        self._lock = threading.RLock()
        self._stream_key = next(_stream_keys)
        self._expected = 0
        self._credit = 0.0
        self._programs: dict[Any, Program] = {}  # These two are by the varying inputs' shapes.
        self._variants: dict[Any, Variant] = {}
        self._false_failures = 0
        self._specializer: Specializer | None = None
        self._obstacles: list[Obstacle] = []
        self._decline: core.Declined | None = None
        self._is_hopeless = self._is_reported = self._tried_splitting = False
        self._partitioned: Partitioned | None = None

    @classmethod
    def of(cls, concrete: Any) -> "NativeFunction":
        """The one that `tf.function` calls use. It does not keep `concrete` alive."""
        atomic = getattr(concrete, "_inference_function", concrete)
        state = vars(atomic)
        return state.get("_stepfuse") or state.setdefault("_stepfuse", cls(weakref.proxy(atomic)))

    @functools.cached_property
    def function(self) -> model.Function:
        with compile_time():
            return model.read(self._atomic)

    @functools.cached_property
    def seeded(self) -> bool:
        """Whether the graph holds a seeded stateful random op, at any depth."""
        return self.function.seeded

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Native when that pays, else partitioned or stock; replays on stock after a failure."""
        program = self.program_for(inputs)
        if program is None:
            return self._run_on_tensorflow(inputs)
        try:
            return program.run(inputs)
        except NativeFailure:
            pass
        outputs = self.stock(inputs)
        self._note_false_failure(inputs)
        return outputs

    def stock(self, inputs: Sequence[Any]) -> list[Any]:
        """Run the original graph on TensorFlow."""
        return self._atomic.call_flat(*inputs) or []

    def expect(self, calls: int) -> None:
        """Count this many coming calls toward "it pays", for the shapes of the next call."""
        self._expected += calls

    def program_for(self, inputs: Sequence[Any]) -> Program | None:
        """The whole graph as one program for these inputs, if it is supported and pays."""
        key = tuple([inputs[at]._shape_tuple() for at in self._varying]) if self._varying else ()
        if (program := self._programs.get(key)) is not None:
            self._expected = 0
            return program
        if self._is_hopeless:
            return None
        with self._lock:
            try:
                return self._consider(key, inputs)
            except Exception as error:
                self._give_up(error)
                return None

    def _give_up(self, error: Exception) -> None:
        """A fault of ours must not end the user's run."""
        self._is_hopeless = self._tried_splitting = True
        reason = "nested_too_deeply" if isinstance(error, RecursionError) else "internal_error"
        where = traceback.extract_tb(error.__traceback__)[-1]
        report.decline(reason, detail=f"{where.filename}:{where.lineno}: {type(error)} {error}")

    def _consider(self, key: Any, inputs: Sequence[Any]) -> Program | None:
        calls, self._expected = self._expected + policy.PAST_CALL_WEIGHT, 0
        if self._specializer is None:
            self._specializer = self._examine(inputs)
            calls += self._seeded_bet()
        self._credit += calls
        if self.seeded and self.ran_on_stock and not self.holds_streams:
            self._decline = core.Declined("seeded_random", "its streams began on TensorFlow")
        if not (self._obstacles or self._decline):
            try:
                return self._specialize(self._specializer, key, inputs, calls)
            except core.Declined as decline:
                self._decline = decline.with_traceback(None)
        if not self._is_reported and self._is_hot():
            self._is_reported = True
            for obstacle in self._obstacles:
                report_obstacle(obstacle)
            if self._decline and not self._obstacles:
                report_decline(self.function, self._decline)
        return None

    def _examine(self, inputs: Sequence[Any]) -> Specializer:
        self._support = Support(core.lowered_ops(), ops.host())
        self._obstacles = list(self._support.obstacles(self.function))
        if context.context().is_async():
            self._decline = core.Declined("asynchronous", "a failure would be seen too late")
        has_loop = any("body" in node.callees for node in self.function.walk())
        trips = max([USUAL_TRIPS, *(map(_as_count, inputs) if has_loop else ())])
        self._op_count = OpCounter(trips).count(self.function.nodes)
        self._saving = policy.CALL_SAVING + self._op_count * policy.OP_SAVING
        return Specializer(self.function, self._saving, self._graph_rewrites)

    def _seeded_bet(self) -> int:
        worthy = self.seeded and self._op_count >= policy.SEEDED_LEAST_OPS
        return policy.SEEDED_CALLS if worthy and next(_seeded_bets) < policy.MOST_SEEDED_BETS else 0

    def _is_hot(self) -> bool:
        return settings.always or self._credit * self._saving >= policy.LEAST_BUILD_COST

    def _specialize(
        self, specializer: Specializer, key: Any, inputs: Sequence[Any], calls: float
    ) -> Program | None:
        if (variant := self._variants.get(key)) is None:
            if len(self._variants) >= MOST_REMEMBERED_SHAPES:
                self._variants.clear()
                self._programs.clear()
            variant = specializer.variant_for(self._signature(specializer, inputs))
        specializer.advance(variant, calls, force=self.holds_streams)
        if variant.decline and key not in self._variants:
            # Where run-time extents are declined, exact ones may do.
            variant = specializer.variant_for(self._signature(specializer, inputs))
            specializer.advance(variant, 0, force=self.holds_streams)
        self._variants[key] = variant
        if variant.binary is None:
            if variant.is_settled and not specializer.binary_count:
                self._note_decline(specializer.obstacle(variant))
            return None
        used = specializer.export.used
        device = device_for([inputs[place] for place in used])
        program = Program(variant.binary, used, self._constants, device, self._stream_key)
        self.holds_streams = self.seeded
        self._programs[key] = program
        return program

    def _signature(self, specializer: Specializer, inputs: Sequence[Any]) -> Signature:
        used = specializer.export.used
        tensors = [inputs[place] for place in used]
        if (exact := signatures.of_tensors(tensors)) is None:
            raise core.Declined(
                "unsupported_input", "neither a tensor nor a variable of known rank"
            )
        device_for(tensors)
        loose = tuple(
            entry._replace(extents=(-1, *entry.extents[1:])) if place in self.any_length else entry
            for place, entry in zip(used, exact, strict=True)
        )
        return signatures.with_symbols([loose])

    @functools.cached_property
    def _constants(self) -> list[Any]:
        assert self._specializer is not None
        return [
            ops.constant(tf.make_ndarray(proto)) for proto in self._specializer.export.constants
        ]

    def _note_decline(self, obstacle: Obstacle | None) -> None:
        """Shapes that do not match are the call's fault. Anything else would recur."""
        if obstacle and obstacle.reason != "invalid_shape":
            self._obstacles = [obstacle]
            self._support.ban(obstacle)

    def _note_false_failure(self, inputs: Sequence[Any]) -> None:
        """TensorFlow ran what the program refused, so look at these inputs afresh."""
        self._warn_if_streams_part()
        key = tuple([inputs[at]._shape_tuple() for at in self._varying])
        with self._lock:
            self._programs.pop(key, None)
            variant = self._variants.pop(key, None)
            if variant is None or self._specializer is None:
                return
            if self._specializer.variant_for(self._signature(self._specializer, inputs)) is variant:
                self._false_failures += 1
                if self._false_failures >= MOST_FALSE_FAILURES:
                    self._specializer.retire(variant)
                    self._programs.clear()
                    self._variants.clear()

    def _warn_if_streams_part(self) -> None:
        if self.holds_streams:
            name = self._atomic.graph.name
            report.warn(f"a call of {name} ran on TensorFlow, so its seeded random numbers differ")

    def _run_on_tensorflow(self, inputs: Sequence[Any]) -> list[Any]:
        if self._is_reported and not self._tried_splitting:
            self._split(inputs)
        if (partitioned := self._partitioned) is None:
            self.ran_on_stock = True
            outputs = self.stock(inputs)
            self._warn_if_streams_part()
            return outputs
        self.holds_streams = self.seeded
        outputs = partitioned.call(self._atomic, list(inputs))
        self._learn(partitioned)
        return outputs

    def _split(self, inputs: Sequence[Any]) -> None:
        with self._lock:
            self._tried_splitting = self._is_hopeless = True
            if self.seeded and (self.ran_on_stock or self.holds_streams):
                return
            try:
                if self._decline and self._decline.reason != "unsupported_input":
                    return
                if device_for(inputs) != ops.host() or tf.config.get_visible_devices("GPU"):
                    return
                self._planner = Planner(self.function, self._support, self._graph_rewrites)
                self._planner.keep_seeded_ops()
                self._partitioned = self._planner.plan(self._credit, can_learn=True)
            except core.Declined as decline:
                report_decline(self.function, decline)
            except Exception as error:
                self._give_up(error)

    def _learn(self, partitioned: Partitioned) -> None:
        with self._lock:
            try:
                news = [(region, region.learn()) for region in partitioned.regions]
                # A new split would start TensorFlow's seeded streams again.
                if not self.seeded and sum(itertools.starmap(self._planner.exclude, news)):
                    self._partitioned = self._planner.plan(self._credit, can_learn=True)
            except Exception as error:
                partitioned.regions = []
                self._give_up(error)


def _as_count(tensor: Any) -> int:
    """An integer argument may be the length of a loop."""
    is_count = type(tensor) is EagerTensor and tensor.dtype.is_integer and tensor.shape.rank == 0
    return int(tensor) if is_count else 0
