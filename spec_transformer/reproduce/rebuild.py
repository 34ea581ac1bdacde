"""A script's function `build`, which makes the target with the weights that the checks used."""

import re
import textwrap
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from ..data.request import Options
from ..discover.call.cache_starts import Sizer
from ..discover.prepare import Prepared
from ..discover.signatures import methods
from ..discover.sizes import Sizes
from ..discover.weights import redraw
from ..subject import Subject, arrays
from ..subject.modules import walk, weights
from .listing import Step, listing
from .preamble import Preamble
from .spy import Spy
from .values import Values

SCRIPT_NAMES = ("build", "main", "model")  # what every script binds, besides the definitions that are copied into it


class Config(dict):
    """Fields that can be read by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def build_function(prepared: Prepared, options: Options, preamble: Preamble) -> str:
    """The source of `build`. Names of the target's that the script uses too are kept for it as defaults."""
    built = prepared.built
    if re.search(r"\bConfig\(", built.text) and "Config" not in built.imports:
        preamble.refer(Config)
    body = "\n".join(_build_lines(prepared, options, preamble))
    clashes = [name for name in built.imports if name in SCRIPT_NAMES or name in preamble.definitions]
    defaults = ", ".join(f"{name}={name}" for name in clashes)
    return f"def build({defaults}):\n" + textwrap.indent(body, "    ")


def _build_lines(prepared: Prepared, options: Options, preamble: Preamble) -> list[str]:
    subject, built = prepared.subject, prepared.built
    if getattr(built.obj, "__globals__", None) is vars(arrays):  # a function of NumPy or JAX, inside its codec
        codec = preamble.copy(arrays.__name__, built.obj.__code__.co_qualname.partition(".")[0])
        return [f"return {codec}({built.text})"]
    if not subject.modules:
        return [f"return {built.text}"]
    is_call = built.text.endswith(")")
    new_model = built.text if is_call else f"{preamble.refer(deepcopy)}({built.text})"
    lines = [f"torch.manual_seed({options.seed})", f"model = {new_model}"]
    if weights(subject.obj) and not options.pretrained:
        lines.append(_redraw_line(subject.fresh().obj, options.seed, preamble))
    lines += _setup_lines(subject, preamble)
    if not isinstance(subject.obj, nn.Module):
        return [*lines, "return model"]
    if subject.dtype != torch.float32 or subject.device.type != "cpu":
        lines.append(f"model.to({str(subject.device)!r}, {subject.dtype})")
    return [*lines, "return model.eval()"]


def _redraw_line(obj: Any, seed: int, preamble: Preamble) -> str:
    all_registered = isinstance(obj, nn.Module) and list(obj.modules()) == list(walk(obj).values())
    modules = "model.modules()" if all_registered else f"{preamble.refer(walk)}(model).values()"
    return f"{preamble.refer(redraw)}(list({modules}), seed={seed})"


def _setup_lines(subject: Subject, preamble: Preamble) -> list[str]:
    """The calls, such as `setup_caches`, that discovery made before the target would run."""
    if "batch" not in subject.fixed:
        return []
    lines = []

    def note(method: str, args: Any, kwargs: Any, result: Any) -> None:
        call = Step([f"model.{method}", *Values().arguments(args, kwargs)], void=True)
        lines.append(listing([call], preamble))

    obj = subject.fresh().obj
    sizer = Sizer.of(obj, subject.facts, Sizes(), subject.dtype, subject.device)
    for method in methods(obj, "setup"):
        sizer.method(method, Spy(obj, note), subject.fixed["batch"])
    return lines
