"""The words that run one failure again."""

import ast
import json
import shlex
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..data.request import Options, Target
from ..data.results import Result

REPEATED = ("case", "dtype", "device", "seed", "effort", "pretrained", "trust_remote_code")


def parse_value(text: str) -> Any:
    """The VALUE of `--arg NAME=VALUE`: JSON or a Python literal, and otherwise the text itself."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text


def replay_command(target: Target, result: Result, options: Options, baseline: Path | None) -> str:
    words = ["spec-transformer", "check", target.name, "--only", result.id]
    for name, value in _changed(options, result).items():
        words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    for key, value in target.declared.items():
        words += ["--declare", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    for key, value in (target.arguments | result.arguments).items():
        words += ["--arg", f"{key}={value if isinstance(value, str) and parse_value(value) == value else repr(value)}"]
    return shlex.join([*words, *(["--baseline", str(baseline)] if baseline else [])])


def replay_call(target: Target, result: Result, options: Options, baseline: Path | None) -> str:
    """For a live object, which no command line can name."""
    stated = {"declare": target.declared, "arguments": target.arguments | result.arguments}
    keywords = {"only": result.id, **_changed(options, result), **stated, "baseline": baseline and str(baseline)}
    return f"spec_transformer.check(target, {', '.join(f'{k}={v!r}' for k, v in keywords.items() if v)})"


def _changed(options: Options, result: Result) -> dict[str, Any]:
    given, default = asdict(replace(options, case=result.case or options.case)), asdict(Options())
    return {name: given[name] for name in REPEATED if given[name] != default[name]}
