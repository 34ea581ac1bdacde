"""What a worker process offers its parent: one meter at a time, and facts about the device."""

import os
import pkgutil
import sys
from pathlib import Path

import torch

from ..data.bench import BenchPlan, Ceilings, Mode, Point
from .ceilings import measure_ceilings
from .device import Setting, choose, describe, steady
from .meter import Meter
from .protocol import Ended, Outline, Recipe
from .standard import STANDARD, usable

_meters: list[Meter] = []


def _ready(plan: BenchPlan) -> Setting:
    setting = choose(plan)
    steady(setting)
    return setting


def machine(plan: BenchPlan) -> dict[str, str]:
    return describe(choose(plan))


def ceilings(plan: BenchPlan) -> Ceilings:
    return measure_ceilings(_ready(plan))


def standard_names(plan: BenchPlan) -> dict[str, bool]:
    """Each entry of the standard comparison, and whether this device has it."""
    setting = _ready(plan)
    return {name: usable(name, setting) for name in STANDARD}


def load(recipe: Recipe, plan: BenchPlan, core: int | None = None) -> Meter:
    """Build a workload to be measured in this process, on one given core if it runs on the CPU."""
    setting = _ready(plan)
    if core is not None and not setting.cuda:
        os.sched_setaffinity(0, {core})
    return Meter(pkgutil.resolve_name(recipe.function)(setting, **recipe.arguments), setting)


def start(recipe: Recipe, plan: BenchPlan, core: int | None) -> Outline:
    _meters.clear()
    torch.cuda.empty_cache()
    _meters.append(load(recipe, plan, core))
    return _meters[0].outline()


def ask(question: str, mode: Mode, length: int) -> Point | float | Ended:
    """The meter's `point` or `seconds`. The end of a curve is an answer, which the worker outlives."""
    try:
        return getattr(_meters[0], question)(mode, length)
    except Ended as end:
        return end


def imported_files() -> list[Path]:
    """The files of all imported modules but the harness's own."""
    harness = Path(__file__).parents[1]
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is type(sys))
    return [Path(file) for file in files if file and Path(file).is_absolute() and harness not in Path(file).parents]
