"""What the sweep checks."""

import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from spec_transformer.data.request import Target
from spec_transformer.discover.hf.tasks import registered

from .results import Label

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
LIBRARIES = tomllib.loads((HERE / "libraries.toml").read_text(encoding="utf-8"))
PACKAGES = ("spec-transformer", "torch", "transformers", *LIBRARIES)
SUBSET = (  # what runs without --sweep
    "causal/mixtral/eager",
    "causal/mistral/sdpa",
    "causal/rwkv/eager",
    "masked/roberta/sdpa",
    "seq2seq/t5/eager",
    "other/vit/sdpa",
    "other/whisper/eager",
)


@dataclass(frozen=True)
class Entry(Label):
    target: Target


@cache
def versions() -> dict[str, str]:
    """Of the packages that are installed."""
    installed = {}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            installed[package] = version(package)
    return installed


def model_types() -> set[str]:
    """Every model type that some Auto class of transformers can build, for any task."""
    tables = vars(import_module("transformers.models.auto.modeling_auto"))
    return set().union(*(table for name, table in tables.items() if fnmatchcase(name, "MODEL_*MAPPING_NAMES")))


def entries() -> list[Entry]:
    """Those of a library that is not installed are left out."""
    found = []
    for task in ("causal", "masked", "seq2seq"):
        for model_type in registered(task):
            found += _model_entries(task, model_type, task)
    found += _model_entries("other", "vit", "base")
    found += _model_entries("other", "whisper", "speech")
    for library in LIBRARIES:
        if library in versions():
            found += _library_entries(library)
    return found


def _model_entries(group: str, model_type: str, task: str) -> Iterator[Entry]:
    for path in ("eager", "sdpa"):
        target = Target(f"hf:{model_type}", {"task": task, "attn_implementation": path})
        yield Entry(group, model_type, path, target)


def _library_entries(library: str) -> Iterator[Entry]:
    for name, spec in LIBRARIES[library].items():
        source = spec["target"] if ":" in spec["target"] else f"{HERE / 'factories.py'}:{spec['target']}"
        target = Target(source, spec.get("arguments", {}), spec.get("declare", {}))
        for path in spec.get("paths", [""]):
            yield Entry(library, name, path, target)
