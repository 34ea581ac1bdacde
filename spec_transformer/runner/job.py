"""The two things that a worker is asked to do. Importing this module imports torch."""

from ..data.request import Options, Target
from ..data.results import TargetReport
from ..discover.load import import_definitions, split
from ..discover.survey import transformer_names
from .ambient import leaving_no_trace
from .serve import emit
from .target import check_target


def members(file: str) -> list[str]:
    """The targets that a bare file or module stands for."""
    source, _ = split(file)
    with leaving_no_trace():
        module, undefined = import_definitions(source)  # checking one of the latter says what it lacks
        return [f"{source}:{name}" for name in dict.fromkeys([*transformer_names(module), *undefined])]


def check(target: Target, options: Options) -> TargetReport:
    return check_target(target, options, emit)
