"""What `--explain` and `--verify` print when the script has ended."""

import sys
from dataclasses import dataclass
from pathlib import Path

from stepfuse import report

Place = tuple[str | None, int | None]


@dataclass(eq=False)
class Compiled:
    """One program."""

    key: str  # TensorFlow's name for the function that it is, or is a region of.
    name: str
    place: Place
    op_count: int
    source_path: Path | None


@dataclass(eq=False)
class Verdict:
    """What has been found of one traced function, over all of its programs."""

    name: str
    place: Place
    unchecked_because: str = "no native call of it succeeded"
    checks: int = 0
    largest: float = 0.0  # The difference, relative to the largest element of its tensor.
    mismatch: str = ""


compiled: list[Compiled] = []
placements: dict[tuple[str, Place], str] = {}  # By function: its device, and why.
verdicts: list[Verdict] = []
covered: set[str] = set()  # The keys of the programs that some verdict speaks for.


def print_explanation() -> None:
    entries = [(each.place, _describe(each)) for each in compiled]
    entries += [(place, f"placed {name} {words}") for (name, place), words in placements.items()]
    for each in report.declined:
        what = ": ".join(filter(None, (each.reason, each.op, each.detail)))
        entries.append(((each.file, each.line), f"declined ({what})"))
    calls, seconds = report.counters.native_calls, report.counters.compile_s
    _print(f"{calls:,} native calls; programs: {len(compiled)}, made in {seconds:.2f} s", entries)
    if not entries:
        report.warn("nothing ran often enough to pay for compiling; --always compiles regardless")


def print_verdicts() -> None:
    unseen = {each.key: each for each in compiled if each.key not in covered}.values()
    because = "it runs inside TensorFlow, where its inputs cannot be seen"
    every = verdicts + [Verdict(each.name, each.place, because) for each in unseen]
    checks, mismatches = (
        sum(each.checks for each in every),
        sum(bool(each.mismatch) for each in every),
    )
    heading = f"verified {checks:,} calls against TensorFlow; mismatches: {mismatches}"
    _print(heading, [(each.place, f"{each.name}: {_outcome(each)}") for each in every])


def words_for(place: Place) -> str:
    return f"{place[0]}:{place[1]}" if place[0] else "(no line)"


def _describe(program: Compiled) -> str:
    where = (
        f"C in {program.source_path}" if program.source_path else "the cache has no copy of its C"
    )
    return f"compiled {program.name} ({program.op_count:,} ops); {where}"


def _outcome(verdict: Verdict) -> str:
    if verdict.mismatch:
        return f"MISMATCH: {verdict.mismatch}"
    if verdict.checks:
        return f"{verdict.checks:,} calls agree; the largest difference is {verdict.largest:.1e}"
    return f"not checked: {verdict.unchecked_because}"


def _print(heading: str, entries: list[tuple[Place, str]]) -> None:
    print(f"stepfuse: {heading}", file=sys.stderr)
    for place, words in sorted(entries, key=lambda entry: (entry[0][0] or "", entry[0][1] or 0)):
        print(f"  {words_for(place)}: {words}", file=sys.stderr)
