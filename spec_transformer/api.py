"""`check`, `assert_conforms` and `compare`: the commands, in this process, on live objects or targets' names."""

import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from .data.comparison import Comparison, parse_aspects
from .data.config import Config, parse_only, parse_target, read_config
from .data.errors import NoVerdict, unknown
from .data.request import Effort, Options
from .data.results import Report, TargetReport
from .discover.load import import_plainly_again, import_target, split
from .report import check_terminal, comparison, json_file
from .report.describe import all_notes
from .report.terminal import Terminal
from .report.text import visible
from .runner.baseline import Baseline
from .runner.naming import Selection, is_bare
from .runner.plan import Plan


class RunKeywords(TypedDict, total=False):
    """The keywords that `check` and `compare` share. Each is the command's option of the same name."""

    effort: Effort | None
    seed: int | None
    case: str | None
    device: object  # a name or a torch.device
    dtype: object  # a name or a torch.dtype
    pretrained: bool
    trust_remote_code: bool


class CheckReport(Report):
    """A report that prints as the command prints it, and is true only if its verdict is a pass."""

    def __repr__(self) -> str:
        return check_terminal.to_text(self, Terminal())

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def to_json(self) -> dict[str, Any]:
        """What --json writes."""
        return json_file.to_json(self)


class CompareReport(Comparison):
    """A comparison that prints as the command prints it, and is true only if the two agree."""

    def __repr__(self) -> str:
        return comparison.to_text(self, Terminal())

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def to_json(self) -> dict[str, Any]:
        """What --json writes."""
        return comparison.to_json(self)


def check(
    target: object,
    *,
    causal: bool | None = None,
    declare: Mapping[str, Any] | None = None,
    arguments: Mapping[str, Any] | None = None,
    waivers: Mapping[str, str] | None = None,
    baseline: str | os.PathLike[str] | None = None,
    name: str | None = None,
    only: str | Iterable[str] | None = None,
    **run: Unpack[RunKeywords],
) -> CheckReport:
    """Check a function, class, instance or factory, or a name such as "model.py:GPT". The object is not changed.

    The keywords are the command's options, and `run` takes effort, seed, case, device, dtype, pretrained and
    trust_remote_code. `waivers` maps check ids to reasons, and `name` is what a live object is called in the report
    and the baseline. A target given by name also gets what ./pyproject.toml states.

    A bad keyword raises NoVerdict. A target that cannot be checked gets a report with the verdict "error".
    """
    start = time.monotonic()
    live = _live_object(target)
    label = label_of(target, name)
    config = read_config() if live is None else Config()
    options = replace(_options(check, config, run), only=parse_only(only))
    stated = parse_target(arguments=arguments, declare=declare, waivers=waivers)
    if causal is not None:
        stated.declared.update(parse_target(declare={"causal": causal}).declared)
    earlier = None if baseline is None else _baseline_of(label, Path(baseline))
    plan = Plan([label], options, stated, config, earlier, live=live is not None)
    reports = [plan.judge(report) for report in _check_here(plan, label, live)]
    return CheckReport(**vars(plan.conclude(reports, time.monotonic() - start)))


def assert_conforms(target: object, **keywords: Any) -> CheckReport:
    """Raise AssertionError, with the report as its message, unless `check(target, **keywords)` gives a pass."""
    __tracebackhide__ = True
    report = check(target, **keywords)
    if not report:
        summary = "does not conform" if report.verdict == "fail" else "no verdict"
        raise AssertionError(f"{summary}\n\n{report}")
    warn_of_notes(report)
    return report


def compare(
    a: object,
    b: object,
    *,
    mapping: Mapping[str, str] | None = None,
    arguments_a: Mapping[str, Any] | None = None,
    arguments_b: Mapping[str, Any] | None = None,
    declare_a: Mapping[str, Any] | None = None,
    declare_b: Mapping[str, Any] | None = None,
    only: str | Iterable[str] = (),
    **run: Unpack[RunKeywords],
) -> CompareReport:
    """Give a copy of `b` the weights of a copy of `a`, and find whether and where they diverge.

    Each is what `check` takes, and so is `run`. `mapping` pairs names of weights in `a` with names in `b`.

    A bad keyword raises NoVerdict. Targets that cannot be compared get the verdict "error".
    """
    from .runner.compare import compare_targets  # imports torch

    live = [_live_object(a), _live_object(b)]
    config = read_config() if any(obj is None for obj in live) else Config()
    options = parse_aspects(_options(compare, config, run), only)
    targets = []
    for side, arguments, declare in ((a, arguments_a, declare_a), (b, arguments_b, declare_b)):
        label = label_of(side)
        stated = parse_target(arguments=arguments, declare=declare)
        targets.append(Plan([label], options, stated, config).target(label))
    return CompareReport(**vars(compare_targets(targets, options, mapping or {}, live)))


def load(target: str) -> Any:
    """The object that a name such as "train.py:GPT" stands for, with only the statements run that it depends on.

    It is imported as `check` imports it, so nothing is trained and no file is changed. Raises NoVerdict on failure.
    """
    source, attribute = split(target)
    if attribute is None:
        raise NoVerdict(f"{target} names a whole file. Name one thing in it, as in {source}:Name.")
    try:
        return import_target(source, attribute)[1]
    finally:
        import_plainly_again()


def warn_of_notes(report: Report) -> None:
    """A passing test prints nothing, so what the reader must know beside the verdict becomes a warning."""
    for note in all_notes(report):
        warnings.warn(visible(note, lines=True), stacklevel=3)  # at the line that called our caller


def label_of(target: object, name: str | None = None) -> str:
    """What reports and baselines call the target. `name` renames only a live object."""
    if isinstance(target, str | Path):
        return str(target)
    return name or getattr(target, "__name__", type(target).__name__)


def _live_object(target: object) -> object:
    """The target itself, or None if it is a name that has yet to be loaded."""
    if target is None:
        raise NoVerdict("The target is None. Pass a function, a class, an instance or a name such as 'model.py:GPT'.")
    return None if isinstance(target, str | Path) else target


def _options(function: Callable[..., object], config: Config, run: RunKeywords) -> Options:
    """The options that the keywords in `run` state. `function` took them, and lends its own to a typo's hint."""
    for keyword in run:
        if keyword not in RunKeywords.__annotations__:
            raise unknown("keyword", keyword, [*RunKeywords.__annotations__, *(function.__kwdefaults__ or ())])
    given: dict[str, Any] = dict(run)
    for key in ("dtype", "device"):
        if given.get(key) is not None:
            given[key] = str(given[key]).removeprefix("torch.")
    return config.options(**given)


def _baseline_of(label: str, path: Path) -> Baseline:
    baseline = Baseline(path, json_file.read_report(path, wanted=Selection([label])).targets)
    if not baseline.targets:
        raise NoVerdict(
            f"The baseline {path} has no target {label!r}. "
            "Write it again with this target, or give a live object the name that it has there, with name=."
        )
    return baseline


def _check_here(plan: Plan, label: str, live: object) -> list[TargetReport]:
    """The unjudged reports of the target, or of each target in a bare file."""
    from .runner.job import contents  # these import torch
    from .runner.target import check_target

    tasks: list[str | TargetReport] = [label]
    if live is None and is_bare(label):
        try:
            tasks = plan.expand(label, contents(label))
        except NoVerdict as error:
            return [TargetReport(label, error=str(error))]
    return [
        check_target(plan.target(task), plan.options, live=live) if isinstance(task, str) else task for task in tasks
    ]
