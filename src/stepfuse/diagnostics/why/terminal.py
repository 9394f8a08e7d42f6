"""The report on the terminal: one screen. The script's words are printed as `Text`, not markup."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from stepfuse.diagnostics.report import printable
from stepfuse.diagnostics.why.diagnosis import Diagnosis
from stepfuse.diagnostics.why.findings.finding import Finding

_BAR_WIDTH = 30
_HEADING_ROWS = 11


def show(diagnosis: Diagnosis, console: Console) -> None:
    console.print()
    console.print(Text(f"{printable(diagnosis.command)}: {diagnosis.total_s:.1f} s", "bold"))
    console.print(_time_table(diagnosis))
    if diagnosis.note:
        console.print(Text(printable(diagnosis.note)))
    rows_left = console.height - _HEADING_ROWS - len(diagnosis.findings)
    for rank, finding in enumerate(diagnosis.findings, 1):
        console.print(_headline(rank, finding))
        details = _details(finding)
        rows_left -= len(console.render_lines(details))
        if rank == 1 or rows_left > 0 or finding.kind == "short_loop":
            console.print(details)
    if rows_left <= 0 and len(diagnosis.findings) > 1:
        console.print(Text("--html and --json have every finding in full.", "dim"))


def _time_table(diagnosis: Diagnosis) -> Table:
    table = Table.grid(padding=(0, 1))
    for justify in ("left", "right", "right", "left"):
        table.add_column(justify=justify)
    for use, seconds in diagnosis.uses.items():
        share = diagnosis.share(seconds)
        bar = Text("#" * round(share * _BAR_WIDTH), "cyan")
        table.add_row(f"  {use.value}", f"{seconds:.1f} s", f"{share:.0%}", bar)
    return table


def _headline(rank: int, finding: Finding) -> Text:
    basis = "measured" if finding.is_measured else "estimated"
    return Text.assemble(
        (f"{rank}. {finding.kind}", "bold yellow"),
        printable(f" at {finding.line}: "),
        (f"{finding.seconds:.2f} s", "bold"),
        f" ({basis})",
    )


def _details(finding: Finding) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", justify="right", no_wrap=True)
    table.add_column()
    source = printable(finding.line.text)
    table.add_row(
        f"{finding.line.number} |", Text(source, "cyan", overflow="ellipsis", no_wrap=True)
    )
    table.add_row("   Why", Text(printable(finding.evidence)))
    table.add_row("Fix", Text(printable(finding.advice)))
    table.add_row("", Text(printable(f"`stepfuse run` {finding.with_stepfuse}."), "green"))
    return table
