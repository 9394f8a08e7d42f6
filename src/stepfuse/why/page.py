"""The report as one self-contained HTML page."""

import linecache
from collections import defaultdict

import jinja2

from stepfuse.why.diagnosis import Diagnosis
from stepfuse.why.lines import Line


def render(diagnosis: Diagnosis) -> str:
    files = defaultdict[str, float](float)
    for line, seconds in diagnosis.lines.items():
        files[line.file] += seconds
    for finding in diagnosis.findings:
        files[finding.line.file] += finding.seconds
    names = sorted(files, key=lambda file: -files[file])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stepfuse.why", "."),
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
