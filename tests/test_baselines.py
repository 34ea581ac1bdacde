"""What a baseline accepts, on real runs. test_plan.py has the changes of status."""

import json

import pytest
from devices import GPT, Block, SelfAttention, fused
from torch import nn

from spec_transformer import check


class Layer(nn.Module):
    def __init__(self, first=None, second=None):
        super().__init__()
        self.first = Block(SelfAttention(lambda q, k, v: fused(q, k, v, first)))
        self.second = Block(SelfAttention(lambda q, k, v: fused(q, k, v, second)))

    def forward(self, x):
        return self.second(self.first(x))


class GPTWithoutPositions(GPT):
    def __init__(self):
        super().__init__()
        del self.positions

    def forward(self, ids):
        return self.head(self.blocks(self.tokens(ids)))


def gated(now, before, only, folder):
    path = folder / "base.json"
    path.write_text(json.dumps(check(before, name="model", only=only).to_json()))
    (result,) = check(now, name="model", only=only, baseline=path).targets[0].results
    return result


@pytest.mark.parametrize(
    ("before", "now", "status", "part"),
    [
        ((1.0, None), (1.0, None), "xfail", "first.attention"),
        ((1.0, 2.0), (1.0, 2.0), "xfail", "first.attention"),
        ((1.0, 2.0), (None, 2.0), "xfail", "second.attention"),
        ((1.0, None), (1.0, 2.0), "fail", "second.attention"),
        ((None, 2.0), (1.0, 2.0), "fail", "first.attention"),
    ],
)
def test_a_known_fault_hides_none_in_another_part(before, now, status, part, tmp_path):
    result = gated(Layer(*now), Layer(*before), "attention.scale", tmp_path)
    assert (result.status, result.part) == (status, part)


def test_the_layers_of_a_stack_are_one_part():
    (result,) = check(GPT(lambda q, k, v: fused(q, k, v, 1.0)), only="attention.scale").targets[0].results
    assert (result.part, result.elsewhere) == ("blocks.0.attention", [])


@pytest.mark.parametrize(("now", "status"), [(GPT, "pass"), (GPTWithoutPositions, "fail")])
def test_a_pinned_position_encoding_must_stay(now, status, tmp_path):
    assert gated(now(), GPT(), "position.order-matters", tmp_path).status == status
