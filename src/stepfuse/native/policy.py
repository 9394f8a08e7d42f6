"""When compiling pays. It is decided by counting, never by the clock, so that a run repeats.

The figures are rough, in microseconds.
"""

from stepfuse.native import core

CALL_SAVING = 80.0  # TensorFlow's own cost of calling a function.
REGION_COST = 30.0  # Our op and its guard, inside a graph.
OP_SAVING = 1.5
_SAVING_PER_OPERATION = 5e-6
_SAVING_PER_BYTE = 5e-5
LEAST_BUILD_COST = 150_000.0
_COST_PER_SOURCE_BYTE = 5.0
PREPARATION_PER_NODE = 300.0  # TensorFlow optimizes a graph at its first call, unless we take it.

# A function that has been called n times is taken to have 3n calls still to come.
PAST_CALL_WEIGHT = 4

# Seeded random streams cannot be taken over later, so such a function is judged at its first
# call, as if this many were coming. Only so many functions get that benefit of the doubt.
SEEDED_CALLS = 5000
SEEDED_LEAST_OPS = 6
MOST_SEEDED_BETS = 16

# Each level of loops multiplies the work of lowering, so that is rationed, in lowered nodes.
_FREE_LOWERING, _FREE_PER_NODE, _EARNED_PER_NODE_AND_CALL = 10_000, 24, 0.125
MOST_LOWERING = 1 << 30
RETRY_GROWTH = 4  # How much larger a budget must be than the one that ran out.

EXACT_SIGNATURES = 3  # Further lengths share a program with run-time extents.
MOST_PROGRAMS = 8
MOST_SIGNATURES = 64

# Our huge products take up to a tenth longer than oneDNN's, which fusing the rest must make up for.
MOST_HUGE_PRODUCT_SHARE = 0.9


def is_faster_on_stock(compilation: core.Compilation) -> bool:
    limit = MOST_HUGE_PRODUCT_SHARE * compilation.operation_count
    return compilation.huge_matmul_operations > limit


def lowering_budget(node_count: int, calls: float) -> int:
    """It takes a small part of the time that TensorFlow has spent on tracing and on those calls."""
    earned = node_count * (_FREE_PER_NODE + calls * _EARNED_PER_NODE_AND_CALL)
    return int(min(_FREE_LOWERING + earned, MOST_LOWERING))


def calls_to_pay(
    compilation: core.Compilation, dispatch_saving: float, spared: float, share: float
) -> float:
    """After how many calls the time saved makes up for a `share` of running the C compiler.

    `spared` is what TensorFlow would spend once, before its first call.
    """
    saving = dispatch_saving + compilation.operation_count * _SAVING_PER_OPERATION
    saving += compilation.byte_count * _SAVING_PER_BYTE
    side_by_side = min(compilation.part_count, core.processor().core_count)
    cost = LEAST_BUILD_COST + len(compilation.source) * _COST_PER_SOURCE_BYTE / side_by_side
    return max(cost * share - spared, 0.0) / max(saving, 1.0)
