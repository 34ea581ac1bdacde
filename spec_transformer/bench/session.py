"""What a worker process offers its parent: one meter at a time, and facts about the device."""

import os
import sys
from pathlib import Path
from types import ModuleType

import torch

from ..data.bench import BenchPlan, Ceilings, Mode, Point
from ..discover.load import LOADED_FILES
from .ceilings import measure_ceilings
from .device import Setting, choose, describe, steady
from .meter import Meter
from .protocol import Ended, Outline, Recipe, TargetRecipe
from .standard import STANDARD, standard_workload, usable
from .target import target_workload

_meter: Meter | None = None


def machine(plan: BenchPlan) -> dict[str, str]:
    return describe(choose(plan))


def ceilings(plan: BenchPlan) -> Ceilings:
    return measure_ceilings(_steady_setting(plan))


def usable_entries(plan: BenchPlan) -> dict[str, bool]:
    """Each entry of the standard comparison, and whether this device has it."""
    setting = _steady_setting(plan)
    return {name: usable(name, setting) for name in STANDARD}


def build_meter(recipe: Recipe, plan: BenchPlan, core: int | None = None) -> Meter:
    """Build a workload to be measured in this process, on one given core if it runs on the CPU."""
    setting = _steady_setting(plan)
    if core is not None and not setting.cuda:
        os.sched_setaffinity(0, {core})
    if isinstance(recipe, TargetRecipe):
        return Meter(target_workload(setting, recipe.target, recipe.options), setting)
    return Meter(standard_workload(setting, recipe.name, recipe.heads), setting)


def load(recipe: Recipe, plan: BenchPlan, core: int | None) -> Outline:
    """Replace this worker's meter, freeing the last one's memory first."""
    global _meter
    _meter = None
    torch.cuda.empty_cache()
    _meter = build_meter(recipe, plan, core)
    return _meter.outline()


def measure(method: str, mode: Mode, length: int) -> Point | float | Ended:
    """The meter's `point` or `seconds`. The end of a curve is returned, since an exception would end the worker."""
    try:
        return getattr(_meter, method)(mode, length)
    except Ended as end:
        return end


def imported_files() -> list[Path]:
    """The files of all imported modules but the harness's own. Lazy modules are passed over: a look would load them."""
    harness = Path(__file__).parents[1]
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    files = [Path(file) for module in modules if (file := vars(module).get("__file__"))]
    return [file for file in (*files, *LOADED_FILES) if file.is_absolute() and not file.is_relative_to(harness)]


def _steady_setting(plan: BenchPlan) -> Setting:
    setting = choose(plan)
    steady(setting)
    return setting
