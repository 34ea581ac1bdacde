"""The device that is measured: choosing it, steadying it and describing it."""

import ctypes
import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from .. import __version__
from ..data.bench import BenchPlan
from ..data.errors import NoVerdict

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@dataclass(frozen=True)
class Setting:
    """Where and in what precision a workload runs."""

    device: torch.device
    dtype: torch.dtype

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def randn(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=self.dtype)


def choose(plan: BenchPlan) -> Setting:
    """CUDA when present and else the CPU, in the dtype that attention is usually run in there."""
    name = plan.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise NoVerdict(f"bench cannot measure on device {name!r}. Use --device cpu, cuda or cuda:N.")
    device = torch.device(name)
    usual = "float32"
    if device.type == "cuda":
        device = torch.device("cuda", device.index or 0)
        if device.index >= torch.cuda.device_count():
            seen = f"torch {torch.__version__} sees {torch.cuda.device_count()} CUDA devices"
            raise NoVerdict(f"there is no device {name}: {seen}. Use --device cpu, or install a CUDA build of torch.")
        usual = "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16"
    return Setting(device, getattr(torch, plan.dtype or usual))


def steady(setting: Setting) -> None:
    """Make timings in this process repeatable. It changes global state, so it is for worker processes."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    if setting.cuda:
        torch.cuda.set_device(setting.device)
    elif platform.libc_ver()[0] == "glibc":
        # By default large blocks go back to the kernel, and their page faults add about 0.5 to the exponent.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def free_bytes(setting: Setting) -> int:
    """How much memory a call may take before the device, or this process's container, runs out."""
    if setting.cuda:
        return torch.cuda.mem_get_info(setting.device)[0]
    limits = []
    if available := _found("/proc/meminfo", r"MemAvailable:\s*(\d+) kB"):
        limits.append(int(available) * 1024)
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        if limit := _found(path, r"(\d+)"):
            limits.append(int(limit))
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits, default=4 << 30)


def describe(setting: Setting) -> dict[str, str]:
    """The hardware and the versions behind a measurement."""
    processor = _found("/proc/cpuinfo", r"model name\s*: (.+)") or platform.processor() or platform.machine()
    machine = {"device": setting.device.type, "hardware": f"{processor}, 1 thread of {os.cpu_count()}"}
    if setting.cuda:
        card = torch.cuda.get_device_properties(setting.device)
        machine["hardware"] = f"{card.name}, {card.total_memory / 2**30:.0f} GiB"
        machine |= {"host": processor, "CUDA": str(torch.version.cuda)}
    machine |= {
        "dtype": setting.dtype_name,
        "system": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
        "torch": str(torch.__version__),
        "spec-transformer": __version__,
    }
    return machine


def _found(path: str, pattern: str) -> str:
    with suppress(OSError):
        if match := re.search(pattern, Path(path).read_text(encoding="utf-8")):
            return match[1]
    return ""
