"""batch: samples do not know of each other."""

import torch

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.dependence import everywhere, influence
from ..subject import Port, Subject
from .draws import dressed
from .registry import Need, check, require

BATCHED = Need("it takes one sample at a time", lambda subject: subject.fixed.get("batch") != 1)


def _ways(subject: Subject) -> list[Port | None]:
    return [None, *(port for port in subject.ports if port.per_sample)]


@check("batch.independent", BATCHED, over=_ways)
def independent(subject: Subject, case: Case, port: Port | None) -> None:
    require(case.batch > 1, "one sample has no neighbour")
    inputs, rows = dressed(subject, case, port, flag=True)
    first = (torch.arange(case.batch) == 0)[:, None]
    out = subject(inputs)
    for memory in [False] + [True] * inputs.cross:
        moved = influence(subject, inputs, first & everywhere(inputs, memory), "changing sample 0", memory, out)
        moved.expect_still(~first & rows)
        if not memory and subject.profile.value("returns") != "bias" and not (inputs.cross and subject.bare):
            moved.expect_moved(first & rows)
    for sample in {0, case.batch - 1}:
        alone = subject(inputs.samples([sample] * subject.fixed.get("batch", 1)))[:1]
        what = f"running sample {sample} alone{f' with its `{port.name}`' if port else ''} moved {{place}}"
        expect_same(subject, inputs, alone, out[sample : sample + 1], what, rows[sample : sample + 1])
