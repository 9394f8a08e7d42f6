"""Run whole programs on stock TensorFlow, under stepfuse and on JAX; print Markdown tables.

Exits with 1 if a program fails or a value differs.
"""

import argparse
import sys
from pathlib import Path

import program_tables
from measure import FAILURES, Measurement
from rows import PROGRAM_TOLERANCE, WORKLOADS, Program

FOLDERS = [WORKLOADS / "patterns", WORKLOADS / "libraries"]


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    if missing := [folder for folder in options.folder or () if not folder.is_dir()]:
        parser.error(f"{missing[0]} is not a folder")
    programs = find(options.folder or FOLDERS, tuple(options.names), options.tolerance)
    if not programs or options.pairs < 1:
        parser.error("nothing to run: see --list")
    if options.list:
        print(*(program.name for program in programs), sep="\n")
        return 0
    forms = ["run", *["warm"] * options.warm, *["jax"] * options.jax, *["promise"] * options.why]
    measurements, problems = measure(programs, options.pairs, forms)
    program_tables.print_all(measurements)
    if options.why:
        program_tables.print_promises(measurements)
    print("\n- ".join(["Wrong:", *problems]) if problems else "All values agree.")
    return int(bool(problems))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="run the programs whose name holds one of these")
    add("--folder", type=Path, action="append", help="run its scripts instead; may be repeated")
    add("--pairs", type=int, default=1, help="alternating runs; the median counts")
    add("--warm", action="store_true", help="run again from the cache that the first run left")
    add("--why", action="store_true", help="hold what `stepfuse why` promises against the saving")
    add("--no-jax", dest="jax", action="store_false", help="leave out Keras on JAX")
    add("--tolerance", type=float, default=PROGRAM_TOLERANCE, help="relative, on the values")
    add("--list", action="store_true", help="print the programs' names, and stop")
    return parser


def find(folders: list[Path], words: tuple[str, ...], tolerance: float) -> list[Program]:
    programs = [
        Program(f"{script.parent.name}/{script.stem}", script=script, tolerance=tolerance)
        for folder in folders
        for script in sorted(folder.resolve().glob("[!_]*.py"))
    ]
    return [each for each in programs if not words or any(word in each.name for word in words)]


def measure(
    programs: list[Program], pairs: int, forms: list[str]
) -> tuple[list[Measurement], list[str]]:
    """The measurements of the programs that ran, and what went wrong."""
    measurements, problems = [], []
    for number, program in enumerate(programs, 1):
        print(f"{number}/{len(programs)} {program.name}", file=sys.stderr, flush=True)
        measurement = Measurement(program)
        try:
            for _ in range(pairs):
                measurement.add_pair(forms)
        except FAILURES as error:
            problems.append(f"`{program.name}` failed: {error}")
        else:
            measurements.append(measurement)
            problems += [f"`{program.name}`: {each}" for each in measurement.disagreements()]
    return measurements, problems


if __name__ == "__main__":
    sys.exit(main())
