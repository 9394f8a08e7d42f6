"""What the reports show."""

import json
import re
from dataclasses import dataclass
from typing import Any

from stepfuse.diagnostics.lines import Line
from stepfuse.diagnostics.why import findings
from stepfuse.diagnostics.why.costs import Costs, Home, Use
from stepfuse.diagnostics.why.findings.finding import Finding, duration, largest, own_line
from stepfuse.diagnostics.why.forecast import Forecast
from stepfuse.diagnostics.why.record import Record

_LARGE_SHARE = 0.1


@dataclass(frozen=True)
class Diagnosis:
    command: str
    uses: dict[Use, float]
    findings: list[Finding]
    lines: dict[Line, float]
    saving_s: float  # By `stepfuse run`, in all.
    note: str

    @classmethod
    def of(cls, command: str, record: Record) -> "Diagnosis":
        costs = Costs(record)
        if not record.used_tensorflow:
            note = "The script never used TensorFlow, so there is nothing to find."
            return cls(command, costs.uses, [], costs.by_line(), 0.0, note)
        forecast = Forecast(costs)
        found = findings.find(costs, forecast)
        note = _note(costs, forecast, bool(found))
        return cls(command, costs.uses, found, costs.by_line(), forecast.total_s, note)

    @property
    def total_s(self) -> float:
        return sum(self.uses.values())

    def share(self, seconds: float) -> float:
        return seconds / self.total_s if seconds else 0.0

    def as_json(self) -> str:
        content = {
            "findings": [*map(_entry, self.findings)],
            "seconds": {use.name.lower(): round(each, 4) for use, each in self.uses.items()},
            "stepfuse_run_seconds": round(self.saving_s, 4),
        }
        return json.dumps(content, indent=2) + "\n"


def _note(costs: Costs, forecast: Forecast, has_findings: bool) -> str:
    sentences = [] if has_findings else ["No one cost stands out."]
    imports = [sample for sample in costs.by_home[Home.IMPORT] if sample.stack]
    if (seconds := costs.seconds(imports)) > _LARGE_SHARE * costs.total_s:
        sentences += [
            f"Imports took {duration(seconds)}, most at {largest(costs, imports, own_line)}."
        ]
    if forecast.total_s:
        sentences += [f"`stepfuse run` would save about {duration(forecast.total_s)} in all."]
    else:
        sentences += ["`stepfuse run` would not make this noticeably faster."]
    return " ".join(sentences)


def _entry(finding: Finding) -> dict[str, Any]:
    in_notebook = re.fullmatch(r"(.*\.ipynb) cell (\d+)", finding.line.file)
    place = {"file": in_notebook[1], "cell": int(in_notebook[2])} if in_notebook else {}
    return {
        "kind": finding.kind,
        "file": finding.line.file,
        "line": finding.line.number,
        "seconds": round(finding.seconds, 4),
        "measured": finding.is_measured,
        "evidence": finding.evidence,
        "advice": finding.advice,
        "stepfuse_run": finding.with_stepfuse,
        "stepfuse_run_seconds": round(finding.promised_s, 4),
    } | place
