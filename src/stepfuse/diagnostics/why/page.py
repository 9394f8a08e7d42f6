"""The report as one self-contained HTML page."""

import linecache

import jinja2

from stepfuse.diagnostics.why.diagnosis import Diagnosis
from stepfuse.diagnostics.why.lines import Line


def render(diagnosis: Diagnosis) -> str:
    costliest = sorted(diagnosis.lines, key=lambda line: -diagnosis.lines[line])
    lines = [*(finding.line for finding in diagnosis.findings), *costliest]
    names = list(dict.fromkeys(line.file for line in lines))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("page.html").render(
        diagnosis=diagnosis,
        files=names,
        sources={name: linecache.getlines(name) for name in names},
        hottest_s=max(diagnosis.lines.values(), default=0) or 1,
        Line=Line,
    )
