"""What `--explain` and `--verify` print when the script has ended."""

import sys
from dataclasses import dataclass
from pathlib import Path

from stepfuse.diagnostics import report
from stepfuse.diagnostics.reasons import Reason
from stepfuse.diagnostics.report import Location


@dataclass(eq=False)
class Compiled:
    """One program."""

    key: str  # TensorFlow's name for the function that it is, or is a region of.
    name: str
    location: Location
    op_count: int
    paths: dict[str, Path]  # Of its IR, its plan and its C, if the cache has them.


@dataclass(eq=False)
class Verdict:
    """What has been found of one traced function, over all of its programs."""

    name: str
    location: Location
    unchecked_because: str = "no native call of it succeeded"
    checks: int = 0
    largest: float = 0.0  # The difference, relative to the largest element of its tensor.
    mismatch: str = ""


compiled: list[Compiled] = []
placements: dict[tuple[str, Location], str] = {}  # By function: its device, and why.
verdicts: list[Verdict] = []
covered: set[str] = set()  # The keys of the programs that some verdict speaks for.


def print_explanation(times: report.Times) -> None:
    entries = [(each.location, _describe(each)) for each in compiled]
    entries += [(at, f"placed {name} {words}") for (name, at), words in placements.items()]
    for each in report.declined:
        what = ": ".join(filter(None, (each.reason, each.op, each.detail)))
        sentence = Reason[each.reason.upper()].value
        entries.append(((each.file, each.line), f"declined ({what}): {sentence}"))
    calls, seconds = report.counters.native_calls, report.counters.compile_s
    _print(f"{calls:,} native calls; programs: {len(compiled)}, made in {seconds:.2f} s", entries)
    if not entries:
        report.warn("nothing ran often enough to pay for compiling; --always compiles regardless")
    shares = ", ".join(f"{kind} {seconds:.2f}" for kind, seconds in times.seconds.items())
    _print(f"{sum(times.seconds.values()):.2f} s: {shares}", [])
    for cost in times.costs:
        _print_entry((cost.file, cost.line), f"{cost.seconds:.2f} s {cost.kind}: {cost.reason}")


def print_verdicts() -> None:
    unseen = {each.key: each for each in compiled if each.key not in covered}.values()
    because = "it runs inside TensorFlow, where its inputs cannot be seen"
    every = verdicts + [Verdict(each.name, each.location, because) for each in unseen]
    checks, mismatches = (
        sum(each.checks for each in every),
        sum(bool(each.mismatch) for each in every),
    )
    heading = f"verified {checks:,} calls against TensorFlow; mismatches: {mismatches}"
    _print(heading, [(each.location, f"{each.name}: {_outcome(each)}") for each in every])


def words_for(location: Location) -> str:
    return f"{location[0]}:{location[1]}" if location[0] else "the script"


def _describe(program: Compiled) -> str:
    files = "".join(f"\n    {kind} in {path}" for kind, path in program.paths.items())
    return f"compiled {program.name} ({program.op_count:,} ops){files or '; it is not cached'}"


def _outcome(verdict: Verdict) -> str:
    if verdict.mismatch:
        return f"MISMATCH: {verdict.mismatch}"
    if verdict.checks:
        return f"{verdict.checks:,} calls agree; the largest difference is {verdict.largest:.1e}"
    return f"not checked: {verdict.unchecked_because}"


def _print(heading: str, entries: list[tuple[Location, str]]) -> None:
    print(f"stepfuse: {heading}", file=sys.stderr)
    for location, words in sorted(entries, key=lambda entry: (entry[0][0] or "", entry[0][1] or 0)):
        _print_entry(location, words)


def _print_entry(location: Location, words: str) -> None:
    print(f"  {report.printable(words_for(location))}:", end="", file=sys.stderr)
    print("", "\n".join(map(report.printable, words.split("\n"))), file=sys.stderr)
