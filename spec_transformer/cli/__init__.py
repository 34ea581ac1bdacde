"""The `spec-transformer` command. Each module of COMMANDS offers `register(subparsers)`.

A command's parser sets `run`, which takes the parsed arguments and returns the exit status.
"""

import argparse
import io
import signal
import sys
from collections.abc import Sequence

from .. import __version__
from ..data.errors import NoVerdict
from ..report.text import visible
from . import bench, check, compare, explain, init

COMMANDS = (check, bench, compare, explain, init)
EPILOG = "Exit status: 0 conforms, 1 a violation or a regression, 2 no verdict."


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "spec-transformer", description="Check and benchmark Transformer code, with no adapter to write.", epilog=EPILOG
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.register(subparsers)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI job cleans up as Ctrl-C does
    try:
        return arguments.run(arguments)
    except NoVerdict as error:
        print(f"spec-transformer: error: {visible(error, lines=True)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("spec-transformer: interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
