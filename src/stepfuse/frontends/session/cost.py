"""Estimates a run's dispatch time, and how often it must run to repay copying it."""

import math
from typing import Any

from stepfuse.compat import private
from stepfuse.frontends.session.convert.scopes import Scopes
from stepfuse.frontends.session.convert.subgraph import Subgraph
from stepfuse.graph.cost import USUAL_ITERATIONS
from stepfuse.jit import policy


def first_look(graph: Any) -> int:
    """After how many runs to see what they need. Only a loop makes copying pay sooner."""
    has_bodies = any("_body_" in name for name in private.functions(graph))
    has_loops = has_bodies or graph.get_collection("while_context")
    return policy.RUNS_TO_COPY_A_LOOP if has_loops else policy.RUNS_TO_COPY


def dispatch_time(part: Subgraph) -> float:
    counts = (
        USUAL_ITERATIONS if frame else 1 + USUAL_ITERATIONS * _body_size(op)
        for op, frame in Scopes.of(part).frames.items()
    )
    return sum(counts) * policy.OP_SAVING


def runs_to_break_even(whole: Subgraph) -> int:
    copying = len(whole.ops) * policy.RUNS_TO_COPY * policy.OP_SAVING
    copying += len(Scopes.of(whole).predicates) * policy.COST_PER_PREDICATE
    return math.ceil(copying / max(dispatch_time(whole), policy.OP_SAVING))


def _body_size(op: Any) -> int:
    if op.type not in ("While", "StatelessWhile"):
        return 0
    return len(private.get_function(op.graph, op.get_attr("body").name).cached_definition.node_def)
