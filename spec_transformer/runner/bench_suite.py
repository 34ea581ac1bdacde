"""asv benchmarks over the harness's own meter. Users' suites import this module, and it imports torch.

asv's fork server imports a suite once and forks for each value, so nothing here touches CUDA before `setup`.
"""

import os
from collections.abc import Callable
from contextlib import chdir
from math import nan
from pathlib import Path
from typing import TypeVar

import torch

from ..bench.device import choose
from ..bench.meter import Meter
from ..bench.protocol import Ended, StandardRecipe, TargetRecipe
from ..bench.session import build_meter
from ..bench.standard import CUDA_ONLY, STANDARD, usable
from ..bench.sweep import sweep
from ..data.bench import BenchPlan, Mode
from ..data.config import read_config
from ..data.request import Options, Target
from .naming import is_bare
from .plan import Plan

Method = TypeVar("Method", bound=Callable[..., float])
MODES = ["forward", "backward"]
LENGTHS = {"cpu": [256, 1024], "cuda": [2048, 16384]}
POINT_BUDGET = 0.1  # seconds


class Standard:
    """The entries of the standard comparison."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.names = [name for name in STANDARD if device == "cuda" or name not in CUDA_ONLY]

    def meter(self, name: str) -> Meter:
        plan = BenchPlan(device=self.device)
        if not usable(name, choose(plan)):
            raise NotImplementedError(f"{name} is not available")  # which asv takes as a skip
        return build_meter(StandardRecipe(name), plan)

    def conforms(self, name: str) -> bool:
        return self.meter(name).outline().conformance != "fail"


class Configured:
    """The targets of [tool.spec-transformer] in the pyproject.toml beside asv's configuration."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.root = Path(os.environ.get("ASV_CONF_DIR", ".")).absolute()
        with chdir(self.root):
            config = read_config()
            self.names = [name for target in config.targets for name in _members(target.name)]
        self.checks = Plan(self.names, Options(effort="quick"), Target(""), config)

    def meter(self, name: str) -> Meter:
        with chdir(self.root):
            recipe = TargetRecipe(self.checks.target(name), self.checks.options)
            return build_meter(recipe, BenchPlan(device=self.device))

    def conforms(self, name: str) -> bool:
        from . import job  # the checks are imported only where there are targets

        dtype = choose(BenchPlan(device=self.device)).dtype_name
        with chdir(self.root):
            report = job.check(self.checks.target(name), Options(effort="quick", device=self.device, dtype=dtype))
            return self.checks.judge(report).verdict == "pass"


def _members(name: str) -> list[str]:
    from . import job

    return job.contents(name).targets if is_bare(name) else [name]


def suite(*sources: type[Standard | Configured]) -> dict[str, type]:
    """asv benchmark classes by name, such as `StandardCostCpu`, to be put in a suite module's globals."""
    classes = {}
    for source_type in sources:
        for device, lengths in LENGTHS.items():
            source = source_type(device)
            if not source.names:
                continue
            for base, params in {Cost: [source.names, MODES, lengths], Growth: [source.names]}.items():
                name = f"{source_type.__name__}{base.__name__}{device.capitalize()}"
                classes[name] = type(name, (base,), {"source": source, "params": params})
    return classes


def unit(name: str) -> Callable[[Method], Method]:
    """asv reads a tracked value's unit from an attribute of its method."""

    def mark(method: Method) -> Method:
        vars(method)["unit"] = name
        return method

    return mark


class Tracked:
    """What the benchmark classes share. A value that a target cannot give is NaN, which asv shows as skipped."""

    source: Standard | Configured
    version = "1"  # asv would otherwise hash the source, and drop the history at any edit
    timeout = 600

    def setup(self, *params: object) -> None:
        if self.source.device == "cuda" and not torch.cuda.is_available():
            raise NotImplementedError("there is no CUDA device")


class Cost(Tracked):
    param_names = ("workload", "mode", "length")

    @unit("seconds")
    def track_seconds(self, name: str, mode: Mode, length: int) -> float:
        curve = sweep(self.source.meter(name), mode, BenchPlan(lengths=(length,), budget=POINT_BUDGET))
        return curve.points[0].seconds if curve.points else nan

    @unit("bytes")
    def track_peak_bytes(self, name: str, mode: Mode, length: int) -> float:
        try:
            return self.source.meter(name).point(mode, length).peak_bytes
        except Ended:
            return nan


class Growth(Tracked):
    param_names = ("workload",)

    @unit("exponent")
    def track_time_exponent(self, name: str) -> float:
        exponent = sweep(self.source.meter(name), "forward", BenchPlan()).growth["time"].exponent
        return nan if exponent is None else exponent

    @unit("failures")
    def track_failures(self, name: str) -> int:
        """1 where the workload does not conform, so that the page shows fast and wrong as a regression."""
        return int(not self.source.conforms(name))
