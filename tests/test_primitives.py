"""The helpers that every verdict rests on."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from spec_transformer.data.case import Case
from spec_transformer.data.errors import NoVerdict
from spec_transformer.data.request import Options, Target
from spec_transformer.discover.prepare import prepare
from spec_transformer.primitives.agreement import compare
from spec_transformer.primitives.cases import cases_for, shrink
from spec_transformer.primitives.draws import noise
from spec_transformer.primitives.probing import sites_in, traced
from spec_transformer.primitives.scores import measure_scale
from spec_transformer.primitives.tolerance import gap, response
from spec_transformer.primitives.violation import Violation
from spec_transformer.subject.layouts import FUNCTION_LAYOUTS, Layout

sizes = st.integers(1, 40)


def subject_of(name, **arguments):
    return prepare(Target(name, arguments), Options()).subject


@settings(max_examples=30, derandomize=True, database=None, deadline=None)
@given(st.builds(Case, batch=sizes, length=sizes, memory=st.integers(0, 9), split=sizes, seed=st.integers(0, 999)))
def test_a_case_survives_its_text(case):
    assert Case.parse(str(case)) == case


@pytest.mark.parametrize("text", ["length=0", "length=x", "lenght=3", "batch=100000", ""])
def test_a_bad_case_is_refused(text):
    with pytest.raises(NoVerdict):
        Case.parse(text)


@pytest.mark.parametrize("axes", [*FUNCTION_LAYOUTS, "(BH)TD", "BT(HD)"])
def test_a_layout_decodes_what_it_encodes(axes):
    x = torch.randn(2 if "B" in axes else 1, 5, 3 if "H" in axes else 1, 4)
    assert torch.equal(Layout(axes).decode(Layout(axes).encode(x), x), x)


def test_a_layout_refuses_another_order():
    x = torch.randn(2, 5, 3, 4)
    assert Layout("BHTD").decode(x, x) is None


def test_nan_is_far_from_everything_and_equal_infinities_agree():
    a, b = torch.tensor([torch.nan, torch.inf, torch.inf, 1.0]), torch.tensor([torch.nan, torch.inf, 0.0, 3.0])
    assert gap(a, b).tolist() == [torch.inf, 0.0, torch.inf, 2.0]


def test_the_limit_is_a_multiple_of_the_measured_error():
    want = torch.ones(1, 2, 3)
    compare(want + 1e-3, want, "{place} moved", torch.float32, lambda: 2e-4)
    with pytest.raises(Violation, match=r"moved by 0\.001"):
        compare(want + 1e-3, want, "{place} moved", torch.float32, lambda: 1e-4)


def test_noise_for_different_purposes_is_unrelated_to_each_other_and_to_the_inputs():
    subject, case = subject_of("torch.nn:LayerNorm"), Case(2, 9, seed=3)
    x = subject.draw(case).x
    for a, b in itertools.combinations([x, *(noise(x, case, purpose) for purpose in range(1, 5))], 2):
        assert torch.cosine_similarity(a.flatten(), b.flatten(), dim=0).abs() < 0.15


def test_a_seed_fixes_the_cases_and_another_changes_them():
    subject = subject_of("torch.nn:LayerNorm")
    first, again, other = ([(c.batch, c.length) for c in cases_for(subject, "deep", seed)] for seed in (1, 1, 2))
    assert first == again != other


def test_shrinking_stops_at_the_boundary():
    smallest = shrink(Case(4, 70, split=40), lambda case: case, lambda case: case.length > 16 and case.batch > 1)
    assert (smallest.batch, smallest.length) == (2, 17)


@pytest.mark.parametrize("heads", [2, 6])
def test_the_scale_is_read_inside_torchs_fused_module(heads):
    subject = subject_of("torch.nn:MultiheadAttention", num_heads=heads)
    (site,) = sites_in(subject, traced(subject))
    assert measure_scale(site).factor == pytest.approx((96 // heads) ** -0.5, rel=1e-4)


def test_a_replay_gives_what_a_call_on_the_new_input_gives():
    subject = subject_of("spec_transformer.reference:EncoderLayer")
    trace, other = traced(subject), subject.draw(Case(subject.probe.batch, subject.probe.length, seed=7))
    replayed = trace.replay(trace.returned[0], {trace.nodes[0]: other.x})
    torch.testing.assert_close(replayed, subject(other))


def test_a_wide_projection_is_allowed_the_rounding_that_it_has():
    class Norm(nn.Module):
        def __init__(self):
            super().__init__()
            self.projection = nn.Linear(4096, 4096 // 64)

        def forward(self, x):
            return self.projection(x).repeat(1, 1, 64)

    subject = prepare(Target("wide", declared={"kind": "norm"}), Options(), Norm()).subject
    inputs = subject.draw(subject.probe)
    out, wide = subject(inputs), subject.cast(torch.float64)
    error = (out - wide(inputs.map(wide.place))).square().mean().sqrt()
    assert error < 2 * response(subject, inputs).square().mean().sqrt() < 20 * error


def test_rounding_is_measured_through_nested_tensors():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)
    subject = prepare(Target("encoder"), Options(), encoder).subject
    port = next(port for port in subject.ports if not port.per_query)
    inputs = subject.draw(subject.probe)
    assert response(subject, inputs.masked(port, torch.arange(inputs.length)[None] < 5)).any()
