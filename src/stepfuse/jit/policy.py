"""The one policy for what is hot enough to trace or compile, on every route to native code.

It goes by counts and estimates, never by the clock or the cache, so that a run repeats. Times are
rough, and in microseconds. Under `--always` everything is hot at once.
"""

from stepfuse.backend import core
from stepfuse.settings import settings

# What native code saves, and what making it costs.
CALL_SAVING = 80.0  # TensorFlow's own cost of calling a function.
OP_SAVING = 1.5
_SAVING_PER_OPERATION, _SAVING_PER_BYTE = 5e-6, 5e-5
_REGION_COST = 30.0  # Of calling our op and its guard, inside a graph.
_CALL_OUT_COST = 5.0  # Of running one of TensorFlow's kernels from native code.
LEAST_BUILD_COST = 150_000.0  # Of a usual program, before it has been lowered.
_COST_TO_START_CC, _COST_PER_SOURCE_BYTE = 70_000.0, 4.0
PREPARATION_PER_NODE = 300.0  # TensorFlow optimizes a graph at its first call, unless we take it.
_LEAST_XLA_COST, _XLA_COST_PER_NODE = 500_000.0, 5000.0  # Of compiling for a GPU.

# A function that has been called n times is taken to have 3n calls still to come.
PAST_CALL_WEIGHT = 4
EARLY_SHARE = 0.4  # Of its threshold. From there on, the C compiler runs beside the script.
# Seeded random streams cannot be taken over later, so such a function is judged at its first
# call, as if this many were coming. Only so many functions get that benefit of the doubt.
SEEDED_CALLS, SEEDED_LEAST_OPS, MOST_SEEDED_FUNCTIONS = 5000, 6, 16

# Each level of loops multiplies the work of lowering, so that is rationed, in lowered nodes.
_FREE_LOWERING, _FREE_PER_NODE, _EARNED_PER_NODE_AND_CALL = 10_000, 24, 0.125
MOST_LOWERING = 1 << 30
RETRY_GROWTH = 4  # How much larger a budget must be than the one that ran out.
EXACT_SIGNATURES = 3  # Further batch sizes share one program with dynamic dimensions.
TRACES_TO_TAKE_OVER = 4  # A tf.function with so many is taken to go on retracing.
MOST_PROGRAMS, MOST_SIGNATURES = 8, 64

# Eager code, in visits of a statement or in eager ops.
HOT_VISITS = 50  # Tracing an op costs about as much as running it eagerly this many times.
HOT_OPS, FEWEST_VISITS = 4000, 3  # A large step is hot sooner. Its first visit counts no ops.
OPS_PER_TRACED_OP = 15  # What it costs where each visit traces a tf.function, as a Jacobian does.
FORESEEN_VISITS = 8  # Enough to go by, where the loops around a statement promise many more.
# Traces through packages, in eager ops. Beyond this debt, they wait for a share of later ones.
OPS_PER_PACKAGE_OP, OPS_PER_PROGRAM, MOST_DEBT, WASTED_SHARE = 8, 3000, 8000, 0.04
LEAST_TRACED_OPS = 3  # With fewer, a native call saves nothing.
OPS_TO_COMPILE = 1500  # To be run eagerly before even a small trace is worth compiling.
OPS_TO_INSTRUMENT, OPS_TO_SEARCH_THE_HEAP, BYTES_PARSED_PER_OP = 64, 2000, 10
OPS_TO_INSTRUMENT_A_PACKAGE = 16_000  # By then a site around or inside it would have been traced.
TRACED_CALLS = 1 << 40  # Expected of a trace, whose statements were counted before it was made.

# Keras. A call also spares the Python around the step, which counts as so many calls more.
METRIC_RESET_CALLS, PREDICT_DATASET_CALLS = 4, 100
CALLS_TO_TRACE_METRICS = 15
MOST_SHARED_WEIGHTS = 1 << 21  # Of the models whose steps are kept for others like them.
MOST_STEPS_PER_CALL = 1024
FEWEST_BATCHES_TO_REPEAT = 4  # With fewer, reading straight from arrays does not repay its trace.

# Datasets, in rows.
ASSUMED_LENGTH = 10_000  # Of one that is endless or does not know its own.
FEWEST_ROWS = 256  # With fewer, tf.data's own pass costs less than setting up ours.
FEWEST_MAP_NODES = 100  # Unless its functions have so many.
ROWS_TO_REBATCH = 1024  # tf.data takes as long over these as we do to trace a `map` for batches.
ROWS_TO_SHARE_A_SHUFFLE = 4096  # tf.data takes as long over these as we do to set one up.

# Sessions.
RUNS_TO_COPY = 100  # Copying an op into a function costs about as much as running it this often.
RUNS_TO_COPY_A_LOOP = 3
COST_PER_PREDICATE = 60_000.0  # Of tracing a branch or a loop, and its gradient's.


def is_forced() -> bool:
    return settings.always


def threshold(count: float) -> float:
    """How long to wait, for what would ordinarily have to reach this count."""
    return 0 if settings.always else count


def visits_to_trace() -> int:
    """Even under `--always`, a statement first runs once as it is, to build its layers."""
    return 2 if settings.always else HOT_VISITS


def is_heavy(visits: int, ops: int) -> bool:
    """Whether eager code is hot by the ops that its later visits have run."""
    return visits >= FEWEST_VISITS and ops >= HOT_OPS


def is_profitable(saving: float, cost: float = LEAST_BUILD_COST) -> bool:
    return settings.always or saving >= cost


def preparation(node_count: int, is_for_xla: bool) -> float:
    """What TensorFlow spends on a graph before its first call. `is_for_xla`: on a GPU."""
    compiling = _LEAST_XLA_COST + node_count * _XLA_COST_PER_NODE if is_for_xla else 0.0
    return node_count * PREPARATION_PER_NODE + compiling


def region_saving(op_count: float) -> float:
    """For one run of so many ops as a region inside a graph. It may be below zero."""
    return op_count * OP_SAVING - _REGION_COST


def lowering_budget(node_count: int, calls: float) -> int:
    """A small part of the time that TensorFlow has spent on tracing and on those calls."""
    earned = node_count * (_FREE_PER_NODE + calls * _EARNED_PER_NODE_AND_CALL)
    return MOST_LOWERING if settings.always else int(min(_FREE_LOWERING + earned, MOST_LOWERING))


def arithmetic_saving(operation_count: float, byte_count: float = 0.0) -> float:
    return operation_count * _SAVING_PER_OPERATION + byte_count * _SAVING_PER_BYTE


def saving_of(compilation: core.Compilation, dispatch_saving: float) -> float:
    """For one call. It may be below zero."""
    saving = arithmetic_saving(compilation.operation_count, compilation.byte_count)
    return saving + dispatch_saving - compilation.call_out_count * _CALL_OUT_COST


def build_cost(compilation: core.Compilation) -> float:
    side_by_side = min(compilation.part_count, core.processor().core_count)
    return _COST_TO_START_CC + len(compilation.source) * _COST_PER_SOURCE_BYTE / side_by_side


def calls_to_break_even(
    compilation: core.Compilation, dispatch_saving: float, spared: float, share: float
) -> float:
    """After how many calls the time saved makes up for a `share` of running the C compiler.

    `spared` is what TensorFlow would spend once, before its first call.
    """
    saving = saving_of(compilation, dispatch_saving)
    return max(build_cost(compilation) * share - spared, 0.0) / max(saving, 1.0)
