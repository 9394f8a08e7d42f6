"""The findings: one module for each family of causes."""

import dataclasses
from collections.abc import Callable

from stepfuse.diagnostics.why.costs import Costs
from stepfuse.diagnostics.why.findings import in_graph, in_python, one_off, pipeline, rest, steps
from stepfuse.diagnostics.why.findings.finding import Finding
from stepfuse.diagnostics.why.forecast import Forecast

# A cost below either of these is not worth a person's time. A penalty is listed from a lower share,
# since people ask what theirs costs.
_LEAST_SHARE, _LEAST_PENALTY_SHARE, _LEAST_S = 0.1, 0.002, 0.2
_LEAST_CALLBACK_SHARE = 0.05  # It is easily made to run less often.
_FAMILIES = in_graph, in_python, pipeline, steps, rest, one_off


def find(costs: Costs, forecast: Forecast) -> list[Finding]:
    """Largest first."""
    every = [finding for family in _FAMILIES for finding in family.find(costs, forecast)]
    by_line = _merged(every, lambda finding: (finding.kind, finding.line))
    found = [finding for finding in by_line if _matters(finding, costs)]
    scattered = _merged([it for it in by_line if it not in found], lambda finding: finding.kind)
    for finding in (finding for finding in scattered if _matters(finding, costs)):
        evidence = f"{finding.evidence} The seconds include other lines of this kind."
        found.append(dataclasses.replace(finding, evidence=evidence))
    return sorted(found, key=lambda finding: -finding.seconds)


def _matters(finding: Finding, costs: Costs) -> bool:
    if finding.kind == "short_loop":
        return True
    if finding.kind == "regularizer":
        return finding.seconds >= _LEAST_PENALTY_SHARE * costs.running_s
    whole_s = costs.work_s if costs.is_whole else costs.running_s
    share = _LEAST_CALLBACK_SHARE if finding.kind == "callback" else _LEAST_SHARE
    return finding.seconds >= max(_LEAST_S, share * whole_s)


def _merged(findings: list[Finding], key: Callable[[Finding], object]) -> list[Finding]:
    """One finding for each key, in the words of the largest."""
    merged: dict[object, Finding] = {}
    for finding in sorted(findings, key=lambda finding: -finding.seconds):
        if first := merged.get(key(finding)):
            seconds, saving = first.seconds + finding.seconds, first.saving + finding.saving
            finding = dataclasses.replace(first, seconds=seconds, saving=saving)
        merged[key(finding)] = finding
    return list(merged.values())
