"""When copying a run pays. The figures are rough, in microseconds."""

import math
from typing import Any

from stepfuse.graph.cost import USUAL_TRIPS
from stepfuse.hooks.session.scopes import Scopes
from stepfuse.hooks.session.subgraph import Subgraph
from stepfuse.native import policy

USUAL_RUNS = 100  # Copying an op costs about as much as running it this often.
FEWEST_RUNS = 3
_COST_PER_PREDICATE = 60_000.0  # Of tracing a branch or a loop, and its gradient's.


def first_look(graph: Any) -> int:
    """After how many runs to see what they need. Only a loop makes copying pay sooner."""
    has_loops = graph.get_collection("while_context") or any(
        "_body_" in name for name in graph._functions
    )
    return FEWEST_RUNS if has_loops else USUAL_RUNS


def dispatch_time(part: Subgraph) -> float:
    counts = (
        USUAL_TRIPS if frame else 1 + USUAL_TRIPS * _body_size(op)
        for op, frame in Scopes.of(part).frames.items()
    )
    return sum(counts) * policy.OP_SAVING


def runs_to_pay(whole: Subgraph) -> int:
    copying = len(whole.ops) * USUAL_RUNS * policy.OP_SAVING
    copying += len(Scopes.of(whole).predicates) * _COST_PER_PREDICATE
    return math.ceil(copying / max(dispatch_time(whole), policy.OP_SAVING))


def _body_size(op: Any) -> int:
    if op.type not in ("While", "StatelessWhile"):
        return 0
    return len(op.graph._get_function(op.get_attr("body").name).cached_definition.node_def)
