"""`stepfuse why`."""

import argparse
import os
import shlex
import sys

from stepfuse.cli import script
from stepfuse.diagnostics import report


def configure(parser: argparse.ArgumentParser) -> None:
    # Absolute paths, since the script may change folder.
    for name, summary in (("json", "write the findings as JSON"), ("html", "write a page")):
        parser.add_argument(f"--{name}", type=os.path.abspath, metavar="FILE", help=summary)
    parser.add_argument(
        "--seconds",
        type=_positive_number,
        metavar="N",
        help="stop the script after N seconds, not counting start-up and first traces",
    )
    script.add_arguments(parser)


def main(options: argparse.Namespace) -> int:
    # Here, so that no other command pays for the imports.
    from stepfuse.diagnostics.why.publish import diagnose, publish
    from stepfuse.diagnostics.why.watch import Watch

    watch, process, our_main = Watch(), os.getpid(), sys.modules["__main__"]

    def finish() -> None:
        watch.stop()
        if sys.modules["__main__"] is not our_main:  # The script was found, and began.
            diagnosis = diagnose(shlex.join(options.script), watch.record)
            publish(diagnosis, options.json, options.html)
            if cause := watch.record.run_is_off:
                report.warn(f"`stepfuse run` would speed up nothing here: {cause}")

    def abandon() -> None:
        finish()
        os._exit(0)

    os.environ["STEPFUSE"] = "off"  # Stock TensorFlow, even if the script calls `enable`.
    watch.start()
    if options.seconds:
        watch.limit(options.seconds, abandon)
    try:
        return script.run(options)
    finally:
        if os.getpid() == process:  # Not in a child that the script forked.
            finish()


def _positive_number(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("must be above zero")
    return float(text)
