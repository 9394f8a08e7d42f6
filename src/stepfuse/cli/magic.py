"""`%%stepfuse_why`."""

import html
import io
import linecache
from typing import Any

from stepfuse.compat import private
from stepfuse.diagnostics import lines

_FRAME = (
    '<div><iframe sandbox srcdoc="{}" title="stepfuse why" '
    'style="width: 100%; height: 40rem; border: 0"></iframe></div>'
)


def register(shell: Any) -> None:
    def stepfuse_why(_line: str, cell: str) -> None:
        """Runs the cell on stock TensorFlow, and shows which lines make it slow."""
        _why(shell, cell)

    shell.register_magic_function(stepfuse_why, "cell")


def _why(shell: Any, cell: str) -> None:
    from IPython.display import display
    from rich.console import Console

    from stepfuse.diagnostics.why import page, publish, terminal
    from stepfuse.diagnostics.why.watch import Watch

    watch = Watch()
    watch.start()
    try:
        result = shell.run_cell(f"# %%stepfuse_why\n{cell}")  # The lines keep their numbers.
    finally:
        watch.stop()
    for file in list(linecache.cache):
        if name := shell.compile.format_code_name(file):
            lines.cell_names[file] = " ".join(name)
    diagnosis, text = publish.diagnose("this cell", watch.record), io.StringIO()
    terminal.show(diagnosis, Console(file=text, force_jupyter=False, color_system=None))
    framed = _FRAME.format(html.escape(page.render(diagnosis)))
    display({"text/html": framed, "text/plain": text.getvalue()}, raw=True)
    if error := result.error_before_exec or result.error_in_exec:
        vars(error)[private.RENDERS_TRACEBACK] = list  # It has been shown.
        raise error
