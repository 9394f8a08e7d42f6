"""Rewrites the generated parts of docs/ops.md. Run it after `make dev`, with PYTHONPATH=src.

The list of ops comes from the op table. With `--keras`, Keras is surveyed too, which takes minutes.
"""

import re
import sys
import textwrap
from pathlib import Path

from stepfuse.backend import core
from stepfuse.graph.complex_numbers import COMPLEX_FORM

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"


def as_paragraph(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in names) + ".", 100)


def op_list():
    return as_paragraph(sorted(name for name in core.lowered_ops() if not name.startswith("_")))


def complex_list():
    forms = (name for name in core.lowered_ops() if name.startswith(COMPLEX_FORM))
    return as_paragraph(sorted(name.removeprefix(COMPLEX_FORM) for name in forms))


def keras_table():
    import keras
    from keras_survey import survey

    found = dict(survey())
    clean = sum(reason == "" for reason in found.values())
    return "\n".join(
        [
            f"With Keras {keras.__version__}, {clean} classes compile whole. These do not:\n",
            "| class | what stays in TensorFlow |\n| --- | --- |",
            *(f"| `{name}` | {reason} |" for name, reason in found.items() if reason),
        ]
    )


def replace(page, part, text):
    pattern = rf"(<!-- {part} -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda match: f"{match[1]}{text}\n{match[2]}", page, flags=re.DOTALL)


if __name__ == "__main__":
    page = replace(replace(PAGE.read_text(), "ops", op_list()), "complex", complex_list())
    PAGE.write_text(replace(page, "keras", keras_table()) if "--keras" in sys.argv else page)
