"""The findings: one module for each family of causes."""

import dataclasses

from stepfuse.diagnostics.why.costs import Costs
from stepfuse.diagnostics.why.findings import in_graph, in_python, pipeline, steps
from stepfuse.diagnostics.why.findings.finding import Finding

# A cost below either of these is not worth a person's time. A penalty is listed from a lower share,
# since people ask what theirs costs.
_LEAST_SHARE, _LEAST_PENALTY_SHARE, _LEAST_S = 0.1, 0.002, 0.2
_LITTLE_TO_WIN = 0.3


def find(costs: Costs) -> list[Finding]:
    """Largest first."""
    found = _merged(
        [
            *in_graph.find(costs),
            *in_python.find(costs),
            *pipeline.find(costs),
            *steps.find_small(costs),
        ]
    )
    found = [finding for finding in found if _matters(finding, costs.running_s)]
    if sum(finding.seconds for finding in found) < _LITTLE_TO_WIN * costs.running_s:
        found += [finding for finding in steps.find_busy(costs) if finding.seconds >= _LEAST_S]
    return sorted(found, key=lambda finding: -finding.seconds)


def _matters(finding: Finding, running_s: float) -> bool:
    if finding.kind == "regularizer":
        return finding.seconds >= _LEAST_PENALTY_SHARE * running_s
    return finding.seconds >= max(_LEAST_S, _LEAST_SHARE * running_s)


def _merged(findings: list[Finding]) -> list[Finding]:
    """One finding for each kind and line, in the words of the largest."""
    merged: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: -finding.seconds):
        key = finding.kind, finding.line
        if key in merged:
            finding = dataclasses.replace(
                merged[key], seconds=merged[key].seconds + finding.seconds
            )
        merged[key] = finding
    return list(merged.values())
