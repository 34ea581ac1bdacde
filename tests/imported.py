"""For tests that change a target's file, and then load it again in the same process."""

import sys
from pathlib import Path


def forget_project_modules():
    """Have the files in the current folder imported anew, as a new process would."""
    for name, module in list(sys.modules.items()):
        if Path(vars(module).get("__file__") or "/").absolute().is_relative_to(Path.cwd()):
            del sys.modules[name]
