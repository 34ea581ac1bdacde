"""A pass is earned: an attention function that does no attention fails."""

import pytest
import torch

from spec_transformer import check

RESULTS = {
    "zeros": lambda q, k, v: torch.zeros_like(q),
    "a constant": lambda q, k, v: torch.ones_like(q),
    "noise": lambda q, k, v: torch.randn_like(q),
    "NaN": lambda q, k, v: torch.full_like(q, torch.nan),
    "the queries": lambda q, k, v: q,
    "the keys": lambda q, k, v: k,
    "the values": lambda q, k, v: v,
    "the values' mean": lambda q, k, v: v.mean(-2, keepdim=True).expand_as(v),
}


@pytest.mark.parametrize("masked", [False, True], ids=["plain", "with a mask"])
@pytest.mark.parametrize("result", RESULTS)
def test_it_fails(result, masked):
    def attention(q, k, v):
        return RESULTS[result](q, k, v)

    def masked_attention(q, k, v, mask=None):
        return RESULTS[result](q, k, v)

    report = check(masked_attention if masked else attention, effort="quick")
    assert report.verdict == "fail", report
