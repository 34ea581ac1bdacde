"""Each entry conforms, or fails only in ways that triage.toml explains."""

import pytest

from spec_transformer.runner.process import WorkerLost

from . import store
from .results import Run
from .triage import triaged

MOST_SECONDS = 300


def attempt(entry, worker, function=f"{__package__}.job:run"):
    """An entry that crashes or stalls its worker is a run with an error."""
    try:
        return worker().call(function, entry, timeout=MOST_SECONDS)
    except WorkerLost as lost:
        return Run(entry.group, entry.name, entry.path, error=str(lost))


def test_entry(entry, worker, finished, request):
    run = store.decode(finished[entry.id]) if entry.id in finished else attempt(entry, worker)
    request.node.user_properties.append(("sweep", store.encode(run)))  # the controller's Keeper saves it
    run = triaged(run)
    assert not run.untriaged
    if not run.offered:
        pytest.skip(f"it has no {entry.path} path")
    if run.verdict != "pass":
        pytest.xfail(run.excuse or ", ".join(sorted({problem.finding for problem in run.problems} - {""})))
