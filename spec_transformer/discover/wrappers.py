"""The message for a target that no probe could call, with a wrapper to start from."""

import textwrap

from ..data.names import says
from ..subject.modules import type_name, walk, weights
from .construct import Built
from .signatures import entry_point, parameters

FUNCTION = """\
def wrapped_{name}({signature}):  # {legend}
    return {made}({arguments})
"""
MODULE = """\
class Wrapped{name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = {made}

    def forward(self, {signature}):  # {legend}
        return self.inner({arguments})
"""


def asking_for_wrapper(built: Built, error: str) -> str:
    return (
        f"no way was found to call {built.name}. The likeliest call gave: {error}\n"
        + "".join(f"{note}\n" for note in built.notes)
        + "If that is no fault of its own, check a wrapper with the usual names (docs/wrappers.md). To start from:\n\n"
        + textwrap.indent(starting_point(built), "    ")
    )


def starting_point(built: Built) -> str:
    """The wrapper keeps the target's name in its own, since the name states the kind and the intent."""
    name, home = type_name(built.obj).strip("<>"), getattr(built.obj, "__module__", "")
    required = [p.name for p in parameters(entry_point(built.obj)) if p.required]
    if says("attention", name) and not weights(built.obj):
        signature, legend = "q, k, v, mask=None", "(batch, heads, length, width); True = may attend"
    elif says("norm", name) or says("position", name):
        signature, legend = "x", "(batch, length, width)"
    else:
        signature, legend = "x, padding_mask=None", "(batch, length, width) or token ids; True = keep"
    template = MODULE if walk(built.obj) else FUNCTION
    imports = ["import torch", *(f"from {module or home} import {known}" for known, module in built.imports.items())]
    arguments = ", ".join(f"{parameter}=..." for parameter in required)
    code = template.format(name=name, made=built.text, signature=signature, legend=legend, arguments=arguments)
    return "\n".join([*imports, "", code])
