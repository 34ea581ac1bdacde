"""The message for a target that no probe could call, with a wrapper to start from."""

import inspect

from ..subject.modules import type_name
from .build import Built
from .signatures import entry_point, parameters


def asking_for_wrapper(built: Built, error: str) -> str:
    given = [p.name for p in parameters(entry_point(built.obj)) if p.required]
    home = getattr(built.obj, "__module__", "")
    imports = "".join(f"    from {module or home} import {name}\n" for name, module in built.imports.items())
    if inspect.isroutine(built.obj):
        start = (
            "    def attention(q, k, v, mask=None):  # (batch, heads, length, width); True = may attend\n"
            f"        return {type_name(built.obj)}({', '.join(f'{name}=...' for name in given)})\n"
        )
    else:
        imports = f"    import torch\n{imports}"
        start = (
            f"    class {type_name(built.obj)}Wrapper(torch.nn.Module):\n"
            "        def __init__(self):\n"
            "            super().__init__()\n"
            f"            self.inner = {built.text}\n\n"
            "        def forward(self, x, mask=None):  # (batch, length, width) or token ids; True = keep\n"
            f"            return self.inner({', '.join(f'{name}={chr(120) if not i else ...}' for i, name in enumerate(given))})\n"
        ).replace("Ellipsis", "...")
    return (
        f"no way was found to call {built.name}. The likeliest call gave: {error}\n"
        "If that is no fault of its own, check a wrapper with the usual names (docs/wrappers.md). To start from:\n\n"
        f"{imports}\n{start}"
    )
