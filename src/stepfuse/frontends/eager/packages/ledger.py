"""Keeps traces through packages from costing much more than they save. It counts in eager ops.

Such a trace is long, and may fail at its very end or never be used again.
"""

from stepfuse.jit import policy

_debt = 0.0


def allows_trace() -> bool:
    return policy.is_forced() or _debt <= policy.MOST_DEBT


def charge(traced_ops: int, is_compiled: bool) -> None:
    global _debt
    _debt += traced_ops * policy.OPS_PER_PACKAGE_OP + is_compiled * policy.OPS_PER_PROGRAM


def credit(ops: float) -> None:
    """For ops that a trace has spared, or the share that we may waste of those that have run."""
    global _debt
    _debt = max(_debt - ops, 0.0)
