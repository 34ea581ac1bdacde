"""The device that is measured: choosing it, steadying it and describing it."""

import ctypes
import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import psutil
import torch

from .. import __version__
from ..data.bench import BenchPlan
from ..data.errors import NoVerdict

M_TRIM_THRESHOLD = -1  # this and the next are from glibc's malloc.h
M_MMAP_MAX = -4
FIRST_WITH_BFLOAT16 = (8, 0)  # a CUDA compute capability
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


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
    """Unless the plan says otherwise, CUDA when present, in the dtype that attention is usually run in there."""
    name = plan.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        return Setting(torch.device("cpu"), getattr(torch, plan.dtype or "float32"))
    device = _cuda_device(name)
    usual = "bfloat16" if torch.cuda.get_device_capability(device) >= FIRST_WITH_BFLOAT16 else "float16"
    return Setting(device, getattr(torch, plan.dtype or usual))


def _cuda_device(name: str) -> torch.device:
    match = re.fullmatch(r"cuda(?::(\d{1,2}))?", name)
    if not match:
        raise NoVerdict(f"bench cannot measure on device {name!r}. Use --device cpu, cuda or cuda:N.")
    index = int(match[1] or 0)
    if index >= torch.cuda.device_count():
        seen = f"torch {torch.__version__} sees {torch.cuda.device_count()} CUDA devices"
        raise NoVerdict(f"there is no device {name}: {seen}. Use --device cpu, or install a CUDA build of torch.")
    return torch.device("cuda", index)


def steady(setting: Setting) -> None:
    """Make timings in this process repeatable. It changes global state, so it is for worker processes."""
    if setting.cuda and torch.cuda.get_allocator_backend() != "native":  # others count 0 bytes, which passes any gate
        raise NoVerdict("bench needs torch's native CUDA allocator. Take `backend:` out of PYTORCH_ALLOC_CONF.")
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
    limits = [int(limit) for path in CONTAINER_LIMITS if (limit := _search_file(path, r"(\d+)"))]
    return min([psutil.virtual_memory().available, *limits])


def describe(setting: Setting) -> dict[str, str]:
    """The hardware and the versions behind a measurement."""
    processor = _search_file("/proc/cpuinfo", r"model name\s*: (.+)") or platform.processor() or platform.machine()
    if setting.cuda:
        card = torch.cuda.get_device_properties(setting.device)
        hardware = {
            "hardware": f"{card.name}, {card.total_memory / 2**30:.0f} GiB",
            "host": processor,
            "CUDA": str(torch.version.cuda),
            "cuDNN": str(torch.backends.cudnn.version()),
        }
        with suppress(metadata.PackageNotFoundError):
            hardware["Triton"] = metadata.version("triton")
    else:
        hardware = {"hardware": f"{processor}, 1 thread of {os.cpu_count()}"}
    return {
        "device": setting.device.type,
        **hardware,
        "dtype": setting.dtype_name,
        "system": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
        "torch": str(torch.__version__),
        "spec-transformer": __version__,
    }


def _search_file(path: str, pattern: str) -> str:
    """The pattern's first group, or nothing where the system has no such file."""
    with suppress(OSError):
        if match := re.search(pattern, Path(path).read_text(encoding="utf-8")):
            return match[1]
    return ""
