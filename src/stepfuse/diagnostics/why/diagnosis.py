"""What the reports show."""

import json
from dataclasses import dataclass

from stepfuse.diagnostics.why import findings
from stepfuse.diagnostics.why.costs import Costs, Use
from stepfuse.diagnostics.why.findings.finding import Finding
from stepfuse.diagnostics.why.lines import Line
from stepfuse.diagnostics.why.record import Activity, Record


@dataclass(frozen=True)
class Diagnosis:
    command: str
    uses: dict[Use, float]
    findings: list[Finding]
    lines: dict[Line, float]
    note: str  # What to say when there is no finding.

    @classmethod
    def of(cls, command: str, record: Record) -> "Diagnosis":
        costs = Costs(record)
        lines, found = costs.by_line(), findings.find(costs)
        if not record.used_tensorflow:
            note = "The script never used TensorFlow, so there is nothing to find."
        elif found:
            note = ""
        else:
            note = "No cost of TensorFlow's stands out."
            if own := [each for each in record.samples if each.activity is Activity.SCRIPT]:
                line = max(own, key=record.samples.__getitem__).stack[0]
                note += f" The costliest line of the script's own Python is {line}."
        return cls(command, costs.uses, found, lines, note)

    @property
    def total_s(self) -> float:
        return sum(self.uses.values())

    def share(self, seconds: float) -> float:
        return seconds / self.total_s if seconds else 0.0

    def as_json(self) -> str:
        content = {
            "findings": [
                {
                    "kind": finding.kind,
                    "file": finding.line.file,
                    "line": finding.line.number,
                    "seconds": round(finding.seconds, 4),
                    "measured": finding.is_measured,
                    "evidence": finding.evidence,
                    "advice": finding.advice,
                    "stepfuse_run": finding.with_stepfuse,
                }
                for finding in self.findings
            ],
            "seconds": {use.name.lower(): round(each, 4) for use, each in self.uses.items()},
        }
        return json.dumps(content, indent=2) + "\n"
