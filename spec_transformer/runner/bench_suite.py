"""asv benchmarks over the harness's own meter. Importing this module imports torch.

asv's fork server imports a suite once and forks for each value, so nothing here touches CUDA before `setup`.
"""

import os
from contextlib import chdir
from pathlib import Path

import torch

from ..bench.device import choose
from ..bench.meter import Meter
from ..bench.protocol import Ended, Recipe
from ..bench.session import load
from ..bench.standard import CUDA_ONLY, STANDARD, usable
from ..bench.sweep import sweep
from ..data.bench import BenchPlan, Curve, Mode
from ..data.config import read_config
from ..data.request import Options, Target
from .plan import Plan, identity

LENGTHS = {"cpu": [256, 1024], "cuda": [2048, 16384]}
POINT_BUDGET = 0.1  # seconds
VERSION = "1"  # asv would otherwise hash the source, and drop the history at any edit


class Standard:
    """The entries of the standard comparison."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.names = [name for name in STANDARD if device == "cuda" or name not in CUDA_ONLY]

    def meter(self, name: str) -> Meter:
        plan = BenchPlan(device=self.device)
        if not usable(name, choose(plan)):
            raise NotImplementedError(f"{name} is not available")  # which asv takes as a skip
        return load(Recipe.standard(name), plan)

    def conforms(self, name: str) -> bool:
        return self.meter(name).outline().conformance != "fail"


class Configured:
    """The targets of [tool.spec-transformer] in the pyproject.toml beside asv's configuration."""

    def __init__(self, device: str) -> None:
        self.device, self.root = device, Path(os.environ.get("ASV_CONF_DIR", ".")).absolute()
        with chdir(self.root):
            config = read_config()
            self.names = [name for target in config.targets for name in _members(target.name)]
        self.plan = Plan(self.names, Options(effort="quick"), Target(""), config)

    def meter(self, name: str) -> Meter:
        with chdir(self.root):
            return load(Recipe.of(self.plan.target(name), self.plan.options), BenchPlan(device=self.device))

    def conforms(self, name: str) -> bool:
        from . import job  # the checks are imported only where there are targets

        dtype = choose(BenchPlan(device=self.device)).dtype_name
        with chdir(self.root):
            reports = job.check(self.plan.target(name), Options(effort="quick", device=self.device, dtype=dtype))
            return all(self.plan.judge(report).verdict == "pass" for report in reports)


def _members(name: str) -> list[str]:
    from . import job

    return job.members(name) if identity(name)[1] is None else [name]


def suite(*sources: type[Standard | Configured]) -> dict[str, type]:
    """asv benchmark classes by name, such as `StandardCostCpu`, to be put in a suite module's globals."""
    classes = {}
    for source in (kind(device) for kind in sources for device in LENGTHS):
        for base in (Cost, Growth) if source.names else ():
            name = f"{type(source).__name__}{base.__name__}{source.device.capitalize()}"
            params = [source.names, ["forward", "backward"], LENGTHS[source.device]][: len(base.param_names)]
            classes[name] = type(name, (base,), {"source": source, "params": params})
    return classes


class Tracked:
    source: Standard | Configured
    version = VERSION
    timeout = 600

    def setup(self, *params: object) -> None:
        if self.source.device == "cuda" and not torch.cuda.is_available():
            raise NotImplementedError("there is no CUDA device")


class Cost(Tracked):
    """A length that a target cannot reach is NaN, which asv shows as skipped."""

    param_names = ("workload", "mode", "length")

    def track_seconds(self, name: str, mode: Mode, length: int) -> float:
        meter = self.source.meter(name)
        points = sweep(meter, mode, BenchPlan(lengths=(length,), budget=POINT_BUDGET)).points
        return points[0].seconds if points else float("nan")

    def track_peak_bytes(self, name: str, mode: Mode, length: int) -> float:
        try:
            return self.source.meter(name).point(mode, length).peak_bytes
        except Ended:
            return float("nan")


class Growth(Tracked):
    param_names = ("workload",)

    def track_time_exponent(self, name: str) -> float:
        curve: Curve = sweep(self.source.meter(name), "forward", BenchPlan())
        exponent = curve.growth["time"].exponent
        return float("nan") if exponent is None else exponent

    def track_failures(self, name: str) -> int:
        """1 where the workload does not conform, so that the page shows fast and wrong as a regression."""
        return int(not self.source.conforms(name))


UNITS = {
    Cost.track_seconds: "seconds",
    Cost.track_peak_bytes: "bytes",
    Growth.track_time_exponent: "exponent",
    Growth.track_failures: "failures",
}
for _method, _unit in UNITS.items():
    vars(_method)["unit"] = _unit
