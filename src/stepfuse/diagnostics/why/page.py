"""The report as one self-contained HTML page."""

import linecache

import jinja2

from stepfuse.diagnostics.lines import Line, name_of
from stepfuse.diagnostics.report import printable
from stepfuse.diagnostics.why.diagnosis import Diagnosis


def render(diagnosis: Diagnosis) -> str:
    costliest = sorted(diagnosis.lines, key=lambda line: -diagnosis.lines[line])
    lines = [*(finding.line for finding in diagnosis.findings), *costliest]
    names = list(dict.fromkeys(line.file for line in lines))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: printable(str(value)),
    )
    return environment.get_template("page.html").render(
        diagnosis=diagnosis,
        files=names,
        sources={name: linecache.getlines(name) for name in names},
        hottest_s=max(diagnosis.lines.values(), default=0) or 1,
        Line=Line,
        name_of=name_of,
    )
