"""The command line. Each command is a module with `configure(parser)` and `main(options)`."""

import argparse
import importlib

COMMANDS = {
    "run": "run a script, with its hot TensorFlow code compiled",
    "why": "run a script on stock TensorFlow, and say which lines make it slow",
    "doctor": "say what was found on this machine, and try it",
    "cache": "show or clear the cache of compiled programs",
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="stepfuse", description="Runs TensorFlow and Keras scripts as fused native code."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        module = importlib.import_module(f"stepfuse.cli.{name}")
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.configure(command)
        command.set_defaults(main=module.main)
    options = parser.parse_args()
    return options.main(options)
