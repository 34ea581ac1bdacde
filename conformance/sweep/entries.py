"""What the sweep checks."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from spec_transformer.data.request import Target
from spec_transformer.discover.hf.tasks import registered

HERE = Path(__file__).parent
LIBRARIES = tomllib.loads((HERE / "libraries.toml").read_text(encoding="utf-8"))
PACKAGES = ("spec-transformer", "torch", "transformers", *LIBRARIES)
SUBSET = (
    "causal/mixtral/eager",
    "causal/mistral/sdpa",
    "causal/rwkv/eager",
    "masked/roberta/sdpa",
    "seq2seq/t5/eager",
    "other/whisper/eager",
)


@dataclass(frozen=True)
class Entry:
    group: str
    name: str
    path: str
    target: Target

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.group, self.name, self.path)))


@cache
def versions() -> dict[str, str]:
    found = {}
    for package in PACKAGES:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    return found


def entries() -> list[Entry]:
    """Those of a library that is not installed are left out."""
    models = [(task, task, kind) for task in ("causal", "masked", "seq2seq") for kind in registered(task)]
    found = [
        Entry(group, kind, path, Target(f"hf:{kind}", {"task": task, "attn_implementation": path}))
        for group, task, kind in [*models, ("other", "base", "vit"), ("other", "speech", "whisper")]
        for path in ("eager", "sdpa")
    ]
    for library in filter(LIBRARIES.__contains__, versions()):
        for name, spec in LIBRARIES[library].items():
            source = spec["target"] if ":" in spec["target"] else f"{HERE / 'factories.py'}:{spec['target']}"
            target = Target(source, spec.get("arguments", {}), spec.get("declare", {}))
            found += [Entry(library, name, path, target) for path in spec.get("paths", [""])]
    return found
