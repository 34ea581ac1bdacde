"""`check`, `assert_conforms` and `compare`: the commands, in this process, on live objects or targets' names."""

import os
import time
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .data.comparison import Comparison, parse_aspects
from .data.config import Config, parse_options, parse_settings, parse_target, read_config
from .data.errors import NoVerdict
from .data.request import Effort
from .data.results import Report, TargetReport
from .report import comparison
from .report.describe import all_notes
from .report.json_file import read_report, to_json
from .report.terminal import Terminal
from .report.text import visible
from .runner.plan import Baseline, Plan, identity


class CheckReport(Report):
    """A report that prints as the command prints it, and is true only if its verdict is a pass."""

    def __repr__(self) -> str:
        return Terminal().report(self)

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def to_json(self) -> dict[str, Any]:
        """What --json writes."""
        return to_json(self)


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
    only: str | Iterable[str] = (),
    dtype: object = None,
    device: object = None,
    seed: int | None = None,
    case: str | None = None,
    effort: Effort | None = None,
    pretrained: bool = False,
    trust_remote_code: bool = False,
) -> CheckReport:
    """Check a function, class, instance or factory, or a name such as "model.py:GPT". The object is not changed.

    The keywords are the command's options. `waivers` maps check ids to reasons, and `name` is what a live object
    is called in the report and the baseline. A target given by name also gets what ./pyproject.toml states.
    Bad keywords raise NoVerdict; a target that cannot be checked gets a report with the verdict "error".
    """
    if target is None:
        raise NoVerdict("The target is None. Pass a function, a class, an instance or a name such as 'model.py:GPT'.")
    start = time.monotonic()
    named = isinstance(target, str | Path)
    label = str(target) if named else name or label_of(target)
    config = read_config() if named else Config()
    settings = config.settings | _settings(dtype, device, seed, effort)
    options = parse_options(settings, only, case=case, pretrained=pretrained, trust_remote_code=trust_remote_code)
    declared = {**(declare or {}), **({} if causal is None else {"causal": causal})}
    stated = parse_target("", {"declare": declared, "arguments": arguments or {}, "waivers": waivers or {}})
    earlier = (
        None if baseline is None else Baseline(Path(baseline), read_report(Path(baseline)).targets).narrowed([label])
    )
    if earlier and not earlier.targets:
        raise NoVerdict(f"The baseline {baseline} has no target {label!r}. Give the target its name there, with name=.")
    plan = Plan([label], options, stated, config, earlier, live=not named)
    reports = [plan.judge(report) for report in _run(plan, None if named else target)]
    return CheckReport(**vars(plan.conclude(reports, time.monotonic() - start)))


def assert_conforms(target: object, **keywords: Any) -> CheckReport:
    """Raise AssertionError, with the report as its message, unless `check(target, **keywords)` gives a pass."""
    __tracebackhide__ = True
    report = check(target, **keywords)
    if not report:
        raise AssertionError(f"{'does not conform' if report.verdict == 'fail' else 'no verdict'}\n\n{report}")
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
    dtype: object = None,
    device: object = None,
    seed: int | None = None,
    case: str | None = None,
    effort: Effort | None = None,
    pretrained: bool = False,
    trust_remote_code: bool = False,
) -> CompareReport:
    """Give a copy of `b` the weights of a copy of `a`, and find whether and where they diverge.

    Each is what `check` takes. `mapping` pairs names of weights in `a` with names in `b`, and the other keywords are
    the command's options. Bad keywords raise NoVerdict; targets that cannot be compared get the verdict "error".
    """
    if a is None or b is None:
        raise NoVerdict("A target is None. Pass a function, a class, an instance or a name such as 'model.py:GPT'.")
    live = [None if isinstance(target, str | Path) else target for target in (a, b)]
    config = read_config() if any(obj is None for obj in live) else Config()
    settings = config.settings | _settings(dtype, device, seed, effort)
    flags = {"case": case, "pretrained": pretrained, "trust_remote_code": trust_remote_code}
    options = parse_aspects(parse_options(settings, (), **flags), only)
    targets = [
        Plan([], options, parse_target("", {"declare": declared or {}, "arguments": given or {}}), config).target(name)
        for name, given, declared in ((label_of(a), arguments_a, declare_a), (label_of(b), arguments_b, declare_b))
    ]

    from .runner.compare import compare_targets

    return CompareReport(**vars(compare_targets(targets, options, mapping or {}, live)))


def warn_of_notes(report: Report) -> None:
    """A passing test prints nothing, so what the reader must know beside the verdict becomes a warning."""
    for note in all_notes(report):
        warnings.warn(visible(note, lines=True), stacklevel=3)


def label_of(target: object) -> str:
    return str(target) if isinstance(target, str | Path) else getattr(target, "__name__", type(target).__name__)


def _settings(dtype: object, device: object, seed: int | None, effort: Effort | None) -> dict[str, Any]:
    dtype, device = dtype and str(dtype).removeprefix("torch."), device and str(device)
    return parse_settings({"dtype": dtype, "device": device, "seed": seed, "effort": effort})


def _run(plan: Plan, live: object) -> list[TargetReport]:
    from .runner.job import members
    from .runner.target import check_target

    names = plan.names
    if live is None and identity(names[0])[1] is None:
        try:
            names = members(names[0]) or names
        except NoVerdict as error:
            return [TargetReport(names[0], error=str(error))]
    return [report for name in names for report in check_target(plan.target(name), plan.options, live=live)]
