"""argparse, made helpful to someone who has mistyped."""

import argparse
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from ..data.errors import NO_VERDICT, did_you_mean
from ..report.text import visible


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, where argparse would print ten lines of usage above it."""
        self.exit(NO_VERDICT, f"{self.prog}: error: {visible(message)}\nSee `{self.prog} --help`.\n")


def parse(
    parser: argparse.ArgumentParser, commands: Mapping[str, argparse.ArgumentParser], words: Sequence[str]
) -> argparse.Namespace:
    """Parse a command line in which targets may stand before, between and after the options.

    argparse allows that only to a parser without subcommands, so a command's words go straight to its own parser.
    """
    if not words:
        parser.print_help(sys.stderr)
        parser.exit(NO_VERDICT)
    first, *rest = words
    if first.startswith("-"):
        return parser.parse_args(words)  # --help, --version or an error
    if first not in commands:
        parser.error(f"unknown command {first!r}. {_hint_for_command(words, commands)}")
    command = commands[first]
    arguments, unknown = command.parse_known_intermixed_args(rest)
    if unknown:
        command.error(f"unknown argument {unknown[0]!r}. {_hint_for_option(unknown[0], command)}".rstrip())
    return arguments


def _hint_for_command(words: Sequence[str], commands: Mapping[str, object]) -> str:
    if re.search(r"\.py|:", words[0]):
        return f"Did you mean `spec-transformer check {shlex.join(words)}`?"
    return did_you_mean(words[0], commands) or f"Choose from: {', '.join(commands)}."


def _hint_for_option(word: str, command: argparse.ArgumentParser) -> str:
    options = re.findall(r"--[\w-]+", command.format_usage())
    return did_you_mean(word.partition("=")[0], options, likeness=0.75)  # the dashes alone make options alike
