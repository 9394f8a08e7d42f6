"""`stepfuse cache`."""

import argparse

from stepfuse.backend import cache
from stepfuse.diagnostics import report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("info", "clear"))


def summary() -> str:
    entries = cache.entries()
    size = sum(entry.size for entry in entries) / 2**20
    return f"{cache.folder()}: {len(entries)} programs, {size:.1f} of {cache.SIZE_LIMIT >> 20} MiB"


def main(options: argparse.Namespace) -> int:
    if options.action == "clear":
        cache.clear()
        if cache.entries():
            report.warn(f"could not remove every program from {cache.folder()}")
            return 1
    print(summary())
    return 0
