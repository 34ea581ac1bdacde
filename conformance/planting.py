"""Plants are edits to a copy of correct code. variants.toml and faults.toml list them, with what must be reported."""

import runpy
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

from spec_transformer import reference
from spec_transformer.data.request import Effort, Options, Target
from spec_transformer.data.results import Result, TargetReport
from spec_transformer.runner.target import check_target

HERE = Path(__file__).parent
PACKAGE = "planted"  # the copy: the reference's files and the specimens, side by side


@dataclass(frozen=True)
class Plant:
    name: str
    target: str  # module:Name
    edits: list[list[str]] = field(default_factory=list)  # [old, new], or [module, old, new] for another file
    on: str = ""  # the variant whose edits go first
    shows: dict[str, str] = field(default_factory=dict)  # a variant's profile entries, each by a phrase
    check: str = ""  # a fault's headline,
    part: str = ""  # its part,
    cause: str = ""  # and a phrase of its cause,
    seen: str = ""  # or of what was seen, where no measurement shows a cause
    rare: bool = False  # it shows only at sizes that quick effort does not try
    also: list[str] = field(default_factory=list)  # checks that must fail under the headline

    @property
    def effort(self) -> Effort:
        """The harder test for each: few cases to find a fault, and many to raise a false alarm."""
        return "quick" if self.check and not self.rare else "standard"


def _read(name: str) -> dict[str, Plant]:
    entries = tomllib.loads((HERE / name).read_text())
    return {name: Plant(name, **entry) for name, entry in entries.items()}


VARIANTS, FAULTS = _read("variants.toml"), _read("faults.toml")


@contextmanager
def planted(plant: Plant, fixed: bool = False) -> Iterator[None]:
    """Work in a new folder that holds the edited copy. `fixed` leaves the plant's own edits out."""
    path = list(sys.path)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), torch.random.fork_rng([]):
        for source in (HERE / "specimens", Path(reference.__file__).parent):
            shutil.copytree(source, PACKAGE, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        for *module, old, new in (VARIANTS[plant.on].edits if plant.on else []) + ([] if fixed else plant.edits):
            file = Path(PACKAGE, f"{module[0] if module else plant.target.partition(':')[0]}.py")
            if (text := file.read_text()).count(old) != 1:
                raise ValueError(f"{plant.name}: {old!r} must occur once in {file.name}, not {text.count(old)} times")
            file.write_text(text.replace(old, new))
        try:
            yield
        finally:
            sys.path[:] = path
            sys.path_importer_cache.pop(".", None)
            for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
                del sys.modules[name]


def examine(plant: Plant) -> TargetReport:
    """Run every check on the plant."""
    target = Target(f"{PACKAGE}/{plant.target.replace(':', '.py:')}")
    with planted(plant):
        return check_target(target, Options(effort=plant.effort, scripts=True))


def headlines(report: TargetReport) -> list[Result]:
    return [result for result in report.results if result.status == "fail" and not result.follows]


def run_script(script: str, plant: Plant, fixed: bool) -> object:
    """What the script exits with: None, a message, or the exception that the target raised."""
    with planted(plant, fixed):
        Path("script.py").write_text(script)
        main = runpy.run_path("script.py")["main"]
        try:
            return main()
        except Exception as error:
            return error


def misses(fault: Plant, report: TargetReport) -> list[str]:
    """Each way in which the report of a fault is not what it should be."""
    found = headlines(report)
    if [result.id for result in found] != [fault.check]:
        return [f"the headlines are {[result.id for result in found]}, not {fault.check}. {report.error}"]
    (headline,) = found
    shown, left = (headline.script and run_script(headline.script, fault, fixed) for fixed in (False, True))
    wrong = {
        f"the part is {headline.part!r}, not {fault.part!r}": headline.part != fault.part,
        f"the cause is {headline.cause!r}": fault.cause not in headline.cause,
        f"what was seen is {headline.reason!r}": fault.seen not in headline.reason,
        f"not all of {fault.also} fail": not set(fault.also) <= {r.id for r in report.results if r.status == "fail"},
        "no script shows the fault": not shown,
        f"the script fails on the correct code too: {left!r}": bool(left),
        "the script imports this package": "spec_transformer" in headline.script,
    }
    return [message for message, applies in wrong.items() if applies]


def false_alarms(variant: Plant, report: TargetReport) -> list[str]:
    """Each way in which the report of correct code is not what it should be."""
    wrong = [f"{r.id}: {r.reason} {r.cause}" for r in report.results if r.status in ("fail", "error")]
    unseen = [key for key, phrase in variant.shows.items() if phrase not in str(report.profile.value(key))]
    wrong += [f"the profile's {key} is {report.profile.value(key)!r}" for key in unseen]
    if not wrong and report.verdict != "pass":
        return [report.error or "no check ran"]
    return wrong
