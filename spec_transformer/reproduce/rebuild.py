"""The part of a script that imports the target and builds it with the weights that the checks used."""

import re
import textwrap
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from ..data.request import Options, Target
from ..discover import load
from ..discover.caches import Sizer, methods
from ..discover.prepare import Prepared
from ..discover.sizes import Sizes
from ..discover.weights import redraw
from ..subject import arrays
from ..subject.modules import walk, weights
from .listing import Step, listing
from .rerun import Spy
from .source import Preamble
from .tape import Tape


class Config(dict):
    """Fields that can be read by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def rebuild(prepared: Prepared, target: Target, options: Options, preamble: Preamble) -> tuple[str, str]:
    """The lines that import the target, and a function `build`."""
    subject, built = prepared.subject, prepared.built
    lines = [f"return {built.text}"]
    if getattr(built.obj, "__globals__", None) is vars(arrays):  # a function of NumPy or JAX, inside its codec
        codec = preamble.copy(arrays.__name__, built.obj.__code__.co_qualname.partition(".")[0])
        lines = [f"return {codec}({built.text})"]
    elif subject.modules:
        made = built.text if built.text.endswith(")") else f"{preamble.refer(deepcopy)}({built.text})"
        lines = [f"torch.manual_seed({options.seed})", f"model = {made}", *_readying(prepared, options, preamble)]
        lines.append("return model" + ".eval()" * isinstance(subject.obj, nn.Module))
    return _imports(prepared, target.name, preamble), "def build():\n" + textwrap.indent("\n".join(lines), "    ")


def _readying(prepared: Prepared, options: Options, preamble: Preamble) -> Iterator[str]:
    subject, obj = prepared.subject, prepared.subject.fresh().obj
    if weights(obj) and not options.pretrained:
        plain = isinstance(obj, nn.Module) and list(obj.modules()) == list(walk(obj).values())
        modules = "model.modules()" if plain else f"{preamble.refer(walk)}(model).values()"
        yield f"{preamble.refer(redraw)}(list({modules}), seed={options.seed})"
    calls: list[tuple[str, dict[str, Any]]] = []
    sizer = Sizer.of(obj, subject.facts, Sizes(), subject.dtype, subject.device)
    for name in methods(obj, "setup") if "batch" in subject.fixed else ():
        sizer.method(name, Spy(obj, lambda name, args, kwargs, _: calls.append((name, kwargs))), subject.fixed["batch"])
    for name, kwargs in calls:
        yield listing([Step([f"model.{name}", *Tape(preamble).arguments((), kwargs)], void=True)])
    if isinstance(obj, nn.Module) and (subject.dtype != torch.float32 or subject.device.type != "cpu"):
        yield f"model.to({str(subject.device)!r}, {subject.dtype})"


def _imports(prepared: Prepared, name: str, preamble: Preamble) -> str:
    built, (source, attribute) = prepared.built, load.split(name)
    if re.search(r"\bConfig\(", built.text) and "Config" not in built.imports:
        preamble.refer(Config)
    if attribute is None or name.startswith("hf:"):
        home = getattr(built.obj, "__module__", "")
        return "\n".join(f"from {module or home} import {known}" for known, module in built.imports.items())
    module = load.import_source(source)
    own = [known for known in built.imports if hasattr(module, known)]
    others = [f"from {home} import {known}" for known, home in built.imports.items() if known not in own]
    return "\n".join([*_from_module(module, own, load.is_file(source)), *others])


def _from_module(module: ModuleType, names: list[str], is_file: bool) -> list[str]:
    """A file that cannot be imported by its own name is run by its path."""
    if not is_file:
        return ['sys.path.insert(0, ".")', f"from {module.__name__} import {', '.join(names)}"]
    file, words = Path(module.__file__ or ""), module.__name__.split(".")
    root = file.parents[len(words) - (file.stem != "__init__")]
    search = f"sys.path[:0] = {list(dict.fromkeys([_relative(root), '.']))!r}"
    if all(word.isidentifier() for word in words) and not words[0].startswith("_target_"):
        return [search, f"from {module.__name__} import {', '.join(names)}"]
    found = [f"{name} = defined[{name!r}]" for name in names]
    return [search, "import runpy", f"defined = runpy.run_path({_relative(file)!r})", *found]


def _relative(path: Path) -> str:
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
