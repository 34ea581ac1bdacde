"""The two things that a worker is asked to do. Importing this module imports torch."""

from ..data.request import Options, Target
from ..data.results import TargetReport
from ..discover.load import import_source, split
from ..discover.survey import transformer_names
from .ambient import leaving_no_trace
from .serve import emit
from .target import check_target


def members(file: str) -> list[str]:
    """The targets that a bare file or module stands for."""
    source, _ = split(file)
    with leaving_no_trace():
        return [f"{source}:{name}" for name in transformer_names(import_source(source))]


def check(target: Target, options: Options) -> TargetReport:
    return check_target(target, options, emit)
