"""Enters programs in what `--explain` and `--verify` print."""

import re

from stepfuse import explain
from stepfuse.graph.model import Function
from stepfuse.native.program import Binary
from stepfuse.settings import settings


def identify(function: Function) -> tuple[str, explain.Place]:
    """The function's name in Python, and the user's first line in it."""
    places = (node.location() for node in function.nodes)
    place = next((place for place in places if place[0]), (None, None))
    return re.sub(r"^__(inference|forward)_|_\d+$", "", function.name), place


def noted(binary: Binary) -> Binary:
    if settings.explain or settings.verify:
        function = binary.function
        count = sum(1 for _ in function.walk())
        entry = explain.Compiled(function.name, *identify(function), count, binary.source_path)
        explain.compiled.append(entry)
    return binary
