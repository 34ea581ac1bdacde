"""batch: samples do not know of each other."""

from ..data.case import Case
from ..primitives.agreement import expect_same
from ..primitives.dependence import first_sample, influence
from ..primitives.draws import usual_inputs
from ..primitives.violation import require
from ..subject import Port, Subject
from .needs import padding_ports
from .registry import Need, check

BATCHED = Need(lambda subject: subject.fixed.get("batch") != 1, "it takes one sample at a time")


@check("batch.independent", BATCHED, over=lambda subject: [None, *padding_ports(subject)])
def independent(subject: Subject, case: Case, port: Port | None) -> None:
    """Changing one sample moves no other, and a sample alone gives what it gives in the batch."""
    require(case.batch > 1, "one sample has no neighbour")
    inputs, rows = usual_inputs(subject, case, port, flag=True)
    out, first = subject(inputs), first_sample(inputs)[:, :1]
    returns = subject.profile.value("returns")
    ignores_x = returns == "bias" or (returns == "table" and subject.stream.tokens) or (inputs.cross and subject.bare)
    for memory in inputs.sides:
        moved = influence(subject, inputs, first_sample(inputs, memory), "changing sample 0", memory, out)
        moved.expect_still(~first & rows)
        if not (ignores_x or memory):
            moved.expect_moved(first & rows)
    for sample in (0, case.batch - 1):
        what = f"running sample {sample} alone{f' with {port}' if port else ''} moved {{place}}"
        alone = subject(subject.alone(inputs, sample))[:1]
        expect_same(subject, inputs, alone, out[[sample]], what, rows[[sample]])
