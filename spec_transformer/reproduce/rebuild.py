"""The part of a script that imports the target and builds it with the weights that the checks used."""

import pprint
import textwrap
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from ..data.request import Options, Target
from ..discover import load
from ..discover.prepare import Prepared
from ..discover.weights import redraw
from ..subject.modules import walk, weights
from .source import Preamble


class Config(dict):
    """Fields that can be read by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def rebuild(prepared: Prepared, target: Target, options: Options, preamble: Preamble) -> tuple[str, str]:
    """The lines that import the target, and a function `build`."""
    subject = prepared.subject
    if target.name.startswith("hf:"):
        imports, steps = "", _from_transformers(subject.obj, target.name[3:], options, preamble)
    else:
        imports, steps = _imports(prepared, target.name, preamble), [f"model = {prepared.built.text}"]
    if not prepared.built.owned and walk(subject.obj):
        preamble.imports.add("import copy")
        steps = [f"model = copy.deepcopy({prepared.built.text})"]
    if weights(subject.obj) and not options.pretrained:
        plain = isinstance(subject.obj, nn.Module) and list(subject.obj.modules()) == list(subject.modules.values())
        modules = "model.modules()" if plain else f"{preamble.refer(walk)}(model).values()"
        steps.append(f"{preamble.refer(redraw)}(list({modules}), seed={options.seed})")
    finish = ""
    if isinstance(subject.obj, nn.Module):
        finish = ".eval()" + f".to({str(subject.device)!r})" * (subject.device.type != "cpu")
        stored = {weight.dtype for weight in weights(prepared.built.obj).values()}
        finish += f".to({subject.dtype})" * bool({subject.dtype, *stored} - {torch.float32})
    body = "\n".join([f"torch.manual_seed({options.seed})", *steps, f"return model{finish}"])
    return imports, f"def build():\n{textwrap.indent(body, '    ')}"


def _from_transformers(model: Any, name: str, options: Options, preamble: Preamble) -> list[str]:
    cls, config = preamble.refer(type(model)), model.config
    attention = f"attn_implementation={config._attn_implementation!r}"
    if options.pretrained:
        return [f"model = {cls}.from_pretrained({name!r}, {attention})"]
    preamble.imports.add("from math import inf")
    settings = pprint.pformat(config.to_diff_dict(), width=100, compact=True)
    return [
        f"settings = {settings}",
        f"model = {cls}._from_config({preamble.refer(type(config))}.from_dict(settings), {attention})",
    ]


def _imports(prepared: Prepared, name: str, preamble: Preamble) -> str:
    built, (source, attribute) = prepared.built, load.split(name)
    if "Config(" in built.text and not any("Config" in known for known in built.imports):
        preamble.refer(Config)
    if attribute is None:  # a live object: its module is all that is known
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
