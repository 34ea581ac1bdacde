"""A Subject that accepts only some head sizes."""

from dataclasses import dataclass, replace

from ..data.case import Case
from .subject import Subject


@dataclass(frozen=True, eq=False)
class Kernel(Subject):
    widths: tuple[int, ...] = ()  # in ascending order

    def fit(self, case: Case) -> Case:
        """A head size that it refuses becomes the next larger one that it accepts."""
        width = next((width for width in self.widths if width >= case.width), self.widths[-1])
        return replace(super().fit(case), width=width)
