"""The examples of docs/wrappers.md, and the starting point that an error prints."""

import textwrap
from pathlib import Path

import pytest
from pages import blocks

from spec_transformer import check

EXAMPLES = [block.text for block in blocks("wrappers.md") if block.language == "python"]
MODULE = """\
import torch

class Attention(torch.nn.MultiheadAttention):
    def __init__(self, dim, heads):
        super().__init__(dim, heads, batch_first=True)

    def forward(self, bundle):
        return super().forward(*[bundle["states"]] * 3)[0]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("example", "target", "wrapper", "reached"),
    [
        (0, "attend", "wrapped_attention", "mask.zero-weight"),
        (1, "TapeAttention", "WrappedCausalAttention", "cache.matches-full"),
    ],
)
def test_an_example_needs_its_wrapper_and_passes_with_it(example, target, wrapper, reached):
    Path("example.py").write_text(EXAMPLES[example])
    assert check(f"example.py:{target}", effort="quick").verdict == "error"
    report = check(f"example.py:{wrapper}", effort="quick")
    assert report, report
    assert {result.id: result.status for result in report.targets[0].results}[reached] == "pass"


@pytest.mark.parametrize(
    ("source", "target", "blanks", "wrapper"),
    [
        (
            EXAMPLES[0],
            "attend",
            {"packed": "{'qkv': (q, k, v)}", "hidden": "mask if mask is None else ~mask"},
            "wrapped_attend",
        ),
        (MODULE, "Attention", {"bundle": "{'states': x}", ", padding_mask": ""}, "WrappedAttention"),
    ],
    ids=["function", "module"],
)
def test_the_starting_point_passes_once_it_is_filled_in(source, target, blanks, wrapper):
    Path("unusual.py").write_text(source)
    start = textwrap.dedent(check(f"unusual.py:{target}").targets[0].error.partition("To start from:\n")[2])
    compile(start, "start.py", "exec")
    for name, value in blanks.items():
        start = start.replace(f"{name}=...", f"{name}={value}") if value else start.replace(f"{name}=None", "")
    Path("start.py").write_text(start)
    report = check(f"start.py:{wrapper}", effort="quick")
    assert report, report
