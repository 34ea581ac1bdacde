"""One attempt at a script's `main`, and the trial that it must pass before it is handed out."""

import sys
import textwrap
from dataclasses import dataclass
from typing import Any

import torch

from ..subject import Subject
from ..subject.copies import duplicate
from .preamble import Preamble


@dataclass
class Candidate:
    preamble: Preamble
    body: str  # of `main`, which returns what is wrong, or None
    message: str = ""  # what it must return, where that is known
    raises: bool = False  # the fault is an exception of the target's

    @property
    def main(self) -> str:
        return "@torch.no_grad()\ndef main():\n" + textwrap.indent(self.body, "    ")

    def shows_fault(self, subject: Subject) -> bool:
        """Run it, with a copy of the loaded target in place of the one that the script will build."""
        scope: dict[str, Any] = {"build": lambda: duplicate(subject.fresh().obj, share_weights=False)}
        for name, module in self.preamble.foreign.items():
            if not hasattr(sys.modules[module], name):
                return False
            scope[name] = getattr(sys.modules[module], name)
        try:
            exec("\n".join([self.preamble.import_lines(), self.main, *self.preamble.definitions.values()]), scope)
            torch.manual_seed(0)
            message = scope["main"]()
        except (NameError, SyntaxError):  # the script's own fault
            return False
        except Exception:
            return self.raises
        return message == self.message if self.message else bool(message)
