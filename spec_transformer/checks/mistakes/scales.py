"""Wrong factors on q.k."""

import math

from ...data.case import Case
from ...primitives.scores import Scale
from ...subject import Subject

SPELLINGS = {"1/sqrt({})": -0.5, "1/{}": -1, "sqrt({})": 0.5, "{}": 1, "1/{}^(1/4)": -0.25, "1/{}^2": -2}


def wrong_scale(subject: Subject, case: Case, scale: Scale, head_width: int, due: float) -> tuple[str, str]:
    """What was seen, and the cause."""
    digits = f"{scale.factor:.4g}"
    how = "not scaled" if scale.near(1) else f"scaled by {_spelling(subject, case, scale, head_width) or digits}"
    declaration = "1/d" if scale.near(1 / head_width) else digits
    return (
        f"Scores are {digits} times q.k, and should be {due:.4g} times.",
        f"Scores are {how}; the head width is {head_width}. If that is meant, say --declare scale={declaration}.",
    )


def _spelling(subject: Subject, case: Case, scale: Scale, head_width: int) -> str:
    """The factor as a power of one of the target's sizes, or as the root of a size that is spelt out in its code."""
    sizes = {
        "": head_width,
        ", from the model's width": subject.facts.get("width") or subject.stream.width,
        ", from the number of heads": case.heads if subject.headed else subject.facts.get("heads"),
        ", from the length": case.length,
    }
    for spelling, power in SPELLINGS.items():
        for origin, size in sizes.items():
            if size and scale.near(size**power):
                return spelling.format(size) + origin
    fixed = next((size for size in range(8, 1025, 8) if scale.near(1 / math.sqrt(size))), None)
    return f"1/sqrt({fixed})" if fixed else ""
