"""However an attention module spells its products and its softmax, its scale is read."""

import pytest
import torch
from torch import nn

from spec_transformer import check

PRODUCTS = {
    "matmul": lambda a, b: a @ b.mT,
    "linalg": lambda a, b: torch.linalg.matmul(a, b.mT),
    "an einsum with no arrow": lambda a, b: torch.einsum("...id,...jd", a, b),
    "a broadcast and a sum": lambda a, b: (a[..., None, :] * b[..., None, :, :]).sum(-1),
}
SOFTMAXES = {
    "special": lambda scores: torch.special.softmax(scores, -1),
    "the exp of a log": lambda scores: scores.log_softmax(-1).exp(),
}
SPELLINGS = {name: (product, lambda scores: scores.softmax(-1)) for name, product in PRODUCTS.items()}
SPELLINGS |= {name: (PRODUCTS["matmul"], softmax) for name, softmax in SOFTMAXES.items()}


class Attention(nn.Module):
    def __init__(self, product, softmax, factor):
        super().__init__()
        self.product, self.softmax, self.factor = product, softmax, factor
        self.qkv, self.out = nn.Linear(48, 144), nn.Linear(48, 48)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, 12)).permute(2, 0, 3, 1, 4)
        weights = self.softmax(self.product(q, k) * self.factor)
        return self.out(self.product(weights, v.mT).transpose(1, 2).flatten(2))


def results(module):
    (report,) = check(module, effort="quick").targets
    return report, {result.id: result for result in report.results}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_right_scale_passes(spelling):
    report, by_id = results(Attention(*SPELLINGS[spelling], 12**-0.5))
    assert (report.verdict, by_id["attention.scale"].status, report.notes) == ("pass", "pass", [])


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_missing_scale_is_the_headline(spelling):
    report, _ = results(Attention(*SPELLINGS[spelling], 1.0))
    assert [result.id for result in report.results if result.status == "fail" and not result.follows] == [
        "attention.scale"
    ]


def test_a_softmax_that_cannot_be_followed_is_pointed_out():
    def by_numpy(a, b):
        return torch.from_numpy(a.detach().numpy() @ b.detach().mT.numpy())

    (report,) = check(Attention(by_numpy, SOFTMAXES["special"], 1.0), only=["attention", "softmax"]).targets
    assert "the softmax, scale and heads" in [entry.what for entry in report.unchecked]
