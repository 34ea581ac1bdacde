"""The two things that a worker is asked to do. Importing this module imports torch."""

from ..data.request import Contents, Options, Target
from ..data.results import TargetReport
from ..discover.load import import_definitions, split
from ..discover.survey import survey
from .ambient import leaving_no_trace
from .serve import emit
from .target import check_target


def contents(file: str) -> Contents:
    """The targets that a bare file or module stands for, and the attentions in it that are none."""
    source, _ = split(file)
    with leaving_no_trace():
        module, undefined = import_definitions(source)  # checking one of the latter says what it lacks
        found = survey(module)
    targets = dict.fromkeys([*found.targets, *undefined])
    return Contents([f"{source}:{name}" for name in targets], [f"{source}:{name}" for name in found.left_out])


def check(target: Target, options: Options) -> TargetReport:
    return check_target(target, options, emit)
