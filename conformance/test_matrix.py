"""The kill matrix: each planted fault is caught, named and reproduced, and each correct variant passes."""

import json

import pytest

from spec_transformer.data.catalogue import CATALOGUE

from . import matrix
from .planting import FAULTS, VARIANTS, examine, false_alarms, misses


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name):
    assert misses(FAULTS[name], examine(FAULTS[name])) == []


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name):
    assert false_alarms(VARIANTS[name], examine(VARIANTS[name])) == []


def test_every_check_is_due_to_catch_a_fault():
    assert {id for fault in FAULTS.values() for id in (fault.check, *fault.also)} == set(CATALOGUE)


def test_a_wrong_expectation_is_a_miss():
    fault, other = FAULTS["the unbiased variance"], FAULTS["eps outside the root"]
    assert any("the cause is" in miss for miss in misses(other, examine(fault)))
    assert false_alarms(fault, examine(fault))


def test_the_report_counts_what_was_measured(tmp_path):
    plants = [FAULTS["the unbiased variance"], VARIANTS["rotary alone"]]
    assert not matrix.publish([matrix.row(plant) for plant in plants], tmp_path)  # most checks caught nothing
    summary = json.loads((tmp_path / "kill-matrix.json").read_text())["summary"]
    assert (summary["faults"], summary["caught"], summary["variants"], summary["passed"]) == (1, 1, 1, 1)
    assert (
        "| the unbiased variance | `layers:LayerNorm` | norm.statistics |" in (tmp_path / "kill-matrix.md").read_text()
    )
