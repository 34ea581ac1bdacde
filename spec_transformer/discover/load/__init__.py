"""From a target's name to the object that it names. Importing this package imports no torch.

Of the user's own modules, only the statements that the target depends on are run. `variables`, `effects`, `statements`
and `slicing` find those, `modules` runs them, and `writes` and `landlock` keep them from the user's files.
"""

from .advice import GUARD, not_installed
from .finder import forgetting_imports, import_plainly_again, is_plain_import_safe, is_users
from .importing import attending_names, import_definitions, import_target
from .modules import complete, provide_missing
from .names import is_file, split
from .record import LOADED_FILES, RECORD
from .writes import diverting_writes, diverting_writes_of_calls

__all__ = [
    "GUARD",
    "LOADED_FILES",
    "RECORD",
    "attending_names",
    "complete",
    "diverting_writes",
    "diverting_writes_of_calls",
    "forgetting_imports",
    "import_definitions",
    "import_plainly_again",
    "import_target",
    "is_file",
    "is_plain_import_safe",
    "is_users",
    "not_installed",
    "provide_missing",
    "split",
]
