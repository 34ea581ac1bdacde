"""The `spec-transformer` command.

Each module of COMMANDS offers `register(subparsers)`, whose parser sets `run`: a function from the parsed arguments
to the exit status. What a command does stands in a second module (check.py, checking.py) that `run` imports, so that
--help stays quick.
"""

import io
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from .. import __version__
from ..data.errors import NO_VERDICT, NoVerdict
from . import bench, check, compare, explain, init
from .console import complain
from .parser import Parser, parse

COMMANDS = (check, bench, compare, explain, init)
DESCRIPTION = "Check and benchmark Transformer code, with no adapter to write."
EPILOG = "Exit status: 0 conforms, 1 a violation or a regression, 2 no verdict."
INTERRUPTED = 128 + signal.SIGINT  # the exit status, as a shell gives it


def main(argv: Sequence[str] | None = None) -> int:
    parser: ArgumentParser = Parser("spec-transformer", description=DESCRIPTION, epilog=EPILOG)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.register(subparsers)
    arguments = parse(parser, subparsers.choices, sys.argv[1:] if argv is None else argv)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the console cannot encode is no crash
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI job cleans up as Ctrl-C does
    try:
        return arguments.run(arguments)
    except NoVerdict as error:
        complain(f"error: {error}")
        return NO_VERDICT
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous)
