"""What watching a script collects. Its size follows the script's code, not its running time."""

import enum
import math
import statistics
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepfuse.diagnostics.lines import Line, Stack
from stepfuse.diagnostics.roles import Activity

# A kernel that takes this long does no arithmetic to speak of.
EMPTY_KERNEL_S = 4e-6


class Maker(enum.Enum):
    """Who has asked for a trace."""

    SCRIPT, KERAS, DATASET, LIBRARY = range(4)


class Route(enum.Enum):
    """How `stepfuse run` would iterate a dataset."""

    ARRAYS, BATCHES, PYTHON, STOCK = range(4)


@dataclass(slots=True)
class Prospect:
    """What the compiler makes of a function."""

    op_count: float  # That TensorFlow dispatches in a call.
    build_s: float
    operations: float  # Of arithmetic in a call.
    foreign_ops: set[str]  # Their kernels stay TensorFlow's.
    most_set_up_s: float = math.inf  # What optimizing a graph of its size could take.
    is_lowered: bool = False  # If not, `operations` is only a lower bound.
    uses_xla: bool = False
    trains: bool = False
    reads_iterator: bool = False
    runs: dict[str, float] = field(default_factory=dict)  # By kernel, as read from the graph.
    obstacle: str = ""  # Why it cannot be one program.
    is_declined: bool = False  # No part of it can be.
    placement: str = ""


@dataclass(slots=True)
class Kernel:
    """The runs of one graph node that the profiler saw."""

    op: str
    shapes: str  # Of its inputs, as "(double[200,6];int32[6,2])".
    durations: deque[float]  # Shared with the nodes of the same op and shapes.
    runs: int = 0

    @property
    def is_product(self) -> bool:
        return any(word in self.op for word in ("MatMul", "Conv", "Einsum"))

    @property
    def seconds(self) -> float:
        """Of a typical run. The median leaves out runs during which another process had the CPU."""
        return statistics.median_low(self.durations)


class Kernels(dict[str, Kernel]):
    """By the profiler's name for them, "node:Op"."""

    def __init__(self) -> None:
        self._durations: dict[tuple[str, str], deque[float]] = {}

    def add(self, name: str, shapes: str, seconds: float) -> None:
        if name not in self:
            op = name.partition(":")[2]
            self[name] = Kernel(
                op, shapes, self._durations.setdefault((op, shapes), deque(maxlen=15))
            )
        self[name].runs += 1
        self[name].durations.append(seconds)


@dataclass(slots=True)
class Profile:
    """What the profiler's windows saw of a function."""

    source: Any = None  # What has the `graph`. TensorFlow takes a graph apart once this is gone.
    is_of_first_call: bool = True
    seconds: float = 0.0
    arithmetic_s: float = 0.0
    input_s: float = 0.0
    kernels: Kernels = field(default_factory=Kernels)
    has_loop: bool = False
    _calls: float = 0.0
    _latest: "tuple[Call, float] | None" = None  # Its length may not be known yet.

    def add(self, call: "Call", seconds: float) -> None:
        self.seconds += seconds
        if self._latest and self._latest[0] is call:
            seconds += self._latest[1]
        else:
            self._calls = self.calls
        self._latest = call, seconds

    @property
    def calls(self) -> float:
        """How many calls that time amounts to."""
        return self._calls + (self._latest[1] / self._latest[0].seconds if self._latest else 0.0)


@dataclass(eq=False, slots=True)
class Function:
    """A traced function, or a session's graph."""

    name: str
    stack: Stack  # Of its first call.
    batch_size: int | None
    traces: "Traces | None" = None  # All traces of its Python function.
    is_retrace: bool = False
    tracing_s: float = 0.0  # With that of earlier traces which only made variables.
    calls: int = 0
    first_call_s: float = 0.0
    total_s: float = 0.0
    quiet_s: float = 0.0  # How far into the first call no kernel ran yet.
    is_announced: bool = False  # Keras knows beforehand how many calls are to come.
    was_asked_about: bool = False
    prospect: Prospect | None = None  # Once it has taken some time.
    source: Any = None  # From then on, what has its `graph`.
    profile: Profile = field(default_factory=Profile)

    @property
    def is_being_optimized(self) -> bool:
        return self.calls == 1 and not self.profile.kernels

    @property
    def set_up_s(self) -> float:
        """The part of its first call in which TensorFlow optimized the graph."""
        return min(self.first_extra_s, self.prospect.most_set_up_s if self.prospect else math.inf)

    @property
    def first_extra_s(self) -> float:
        """That, and what else only its first call did, such as filling a dataset's cache."""
        if self.calls > 1:
            later = (self.total_s - self.first_call_s) / (self.calls - 1)
            return max(0.0, self.first_call_s - later)
        return self.first_call_s if self.is_being_optimized else self.quiet_s


@dataclass(eq=False, slots=True)
class Traces:
    """The traces of one Python function. The sampler times them, so they are part of its total."""

    name: str
    definition: Line | None
    maker: Maker
    count: int = 0
    uncalled_s: float = 0.0  # Tracing since a trace was last called for the first time.
    later_s: float = 0.0  # Tracing after the first time, and the first calls of those traces.
    stack: Stack = ()  # Where the latest trace was made.
    arguments: dict[str, str] = field(default_factory=dict)  # The latest types, by name.
    changes: Counter[str] = field(default_factory=Counter)  # How often each argument changed.
    examples: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def is_repeated(self) -> bool:
        """A few traces are normal: for making variables, or for a last, short batch."""
        return self.count >= (13 if self.maker is Maker.KERAS else 5)  # `fit` makes up to four.


@dataclass(eq=False, slots=True)
class KerasCalls:
    """The calls of `fit`, `predict` or the like from one place."""

    method: str
    stack: Stack
    on_arrays: bool
    steps_per_execution: int
    is_told_to_run_eagerly: bool
    count: int = 0
    steps: int = 0
    new_models: int = 0  # How many of the calls were their model's first,
    shared: int = 0  # and how many of those would have used the traces of an equal one.

    @property
    def is_per_call(self) -> bool:
        """Whether one model is called again and again, each time on little data."""
        return self.count >= 5 and self.steps <= 8 * self.count and 2 * self.new_models < self.count


@dataclass(eq=False, slots=True)
class Link:
    """A stage of a tf.data pipeline, and the kinds of stage around it."""

    kind: str
    line: Line
    before: frozenset[str]
    after: set[str] = field(default_factory=set)

    @property
    def kinds(self) -> set[str]:
        return {*self.before, self.kind, *self.after}


@dataclass(slots=True)
class Stage:
    """A stage of a tf.data pipeline that runs a function."""

    name: str
    line: Line
    source: Any  # The traced function or session whose `graph` it is.
    has_native_loop: bool
    link: Link | None = None


class Sample(NamedTuple):
    stack: Stack
    activity: Activity
    function: Function | None
    keras_calls: KerasCalls | None
    traces: Traces | None  # Of the function that is being traced or called.
    roles: int  # Some of those on the stack.
    call: str  # The library's function that the innermost line has called.
    callback: tuple[str, Line | None] | None  # The method, and the user's line in it.
    library_loop: tuple[str, Line] | None  # The call that holds an eager `tf.while_loop`.
    cover: Any  # The trace that `stepfuse run` would be running here.

    def has(self, role: int) -> bool:
        return bool(self.roles & role)


@dataclass(slots=True)
class Call:
    """One call of a function, in `time.time_ns`."""

    function: Function
    source: Any
    is_first: bool
    start: int
    end: int | None = None

    def finish(self) -> None:
        if self.end is None:
            self.end = time.time_ns()
            self.function.total_s += (self.end - self.start) / 1e9
            if self.is_first:
                self.function.first_call_s = self.function.total_s

    @property
    def seconds(self) -> float:
        """Its length so far, less the optimizing that begins a first call."""
        quiet_s = self.function.quiet_s if self.is_first else 0.0
        return ((self.end or time.time_ns()) - self.start) / 1e9 - quiet_s


@dataclass
class Record:
    run_is_off: str = ""  # Why.
    used_tensorflow: bool = False
    was_cut_short: bool = False
    short_loops: dict[Line, int] = field(default_factory=dict)  # With their counts of trips.
    rehearsal: Any = None
    rehearsal_s: float = 0.0
    samples: defaultdict[Sample, float] = field(default_factory=lambda: defaultdict(float))
    traces: dict[Any, Traces] = field(default_factory=dict)
    keras_calls: dict[tuple[str, Stack], KerasCalls] = field(default_factory=dict)
    layer_lines: dict[str, Line] = field(default_factory=dict)
    regularized_lines: Counter[Line] = field(default_factory=Counter)
    # Input pipelines.
    stages: dict[Any, Stage] = field(default_factory=dict)
    links: dict[str, Link] = field(default_factory=dict)  # The first of each kind.
    routes: dict[Stack, Route] = field(default_factory=dict)  # By where a dataset is iterated.
    dataset_seen_s: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    pipeline_kernels: Kernels = field(default_factory=Kernels)
    other_threads_s: defaultdict[Line, float] = field(default_factory=lambda: defaultdict(float))
    # Eager ops, in the profiler's windows.
    eager_seen_s: float = 0.0
    eager_arithmetic_seen_s: float = 0.0
    eager_ops_seen: int = 0
    # Where the main thread is now.
    activity: Activity = Activity.IMPORT
    call: Call | None = None
    tracing: Traces | None = None
    in_keras: KerasCalls | None = None
    window_calls: list[Call] | None = None  # The calls since the profiler's window opened.
    reading_s: float = 0.0  # Our time in reading profiles,
    deducted_s: float = 0.0  # and how much of it has been taken off the samples.
    is_asking: bool = False
    is_collecting: bool = False  # In a call of `gc.collect`.
    place: tuple[int, int] = 0, 0  # The innermost frame and instruction, at the last look.
