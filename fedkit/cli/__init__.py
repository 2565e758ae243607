"""The `fedkit` command. Each module here adds its own subcommands, and imports lazily so that `--help` is quick."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version

from fedkit import course
from fedkit.cli import assignments, checkpoints, lab
from fedkit.errors import FedkitError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe or a file would get a code page that lacks most names, and the lines of a tree.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = argparse.ArgumentParser(prog="fedkit", description="Federated learning and TensorFlow checkpoints.")
    parser.add_argument("--version", action="version", version=f"fedkit {version('fedkit')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (lab, checkpoints, assignments):
        module.add_commands(commands)
    options = parser.parse_args(arguments)
    if arguments is None:
        _collect_seldom()
    course.quiet_tensorflow()
    try:
        return options.run(options) or 0
    except (FedkitError, OSError) as error:
        print(f"fedkit: {error}", file=sys.stderr)
        return 2


def _collect_seldom() -> None:
    """The process is the command's own. A third of its time would go into looking for garbage in TensorFlow."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
