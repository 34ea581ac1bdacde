"""How `compare` pairs weights, translates calls and refuses what it cannot judge."""

import json
import shlex

import pytest
import torch
from command import ATTENTION, run
from ports import GPT2
from torch import nn
from torch.nn import functional

from spec_transformer import NoVerdict, reference
from spec_transformer import compare as compare_fully


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def compare(a, b, **keywords):
    return compare_fully(a, b, effort="quick", **keywords)


class InterleavedAttention(nn.Module):
    """Time first, True hides, one matrix stored inputs first, and in it each head's values, queries and keys."""

    def __init__(self, d_model=96, heads=4):
        super().__init__()
        self.heads = heads
        self.packed = nn.Parameter(torch.ones(d_model, 3 * d_model))
        self.offsets = nn.Parameter(torch.ones(3 * d_model))
        self.merge = nn.Parameter(torch.ones(d_model, d_model))
        self.last = nn.Parameter(torch.ones(d_model))

    def forward(self, x, key_padding_mask=None):
        v, q, k = (x @ self.packed + self.offsets).unflatten(-1, (self.heads, 3, -1)).permute(3, 1, 2, 0, 4)
        keep = None if key_padding_mask is None else ~key_padding_mask[:, None, None]
        mixed = functional.scaled_dot_product_attention(q, k, v, keep)
        return mixed.permute(2, 0, 1, 3).flatten(2) @ self.merge + self.last


class DeafAttention(InterleavedAttention):
    def forward(self, x, key_padding_mask=None):
        return super().forward(
            x, None if key_padding_mask is None else key_padding_mask[:1].expand_as(key_padding_mask)
        )


class LinearAttention(nn.Module):
    """No softmax shows which projection is which."""

    def __init__(self, width=32, names="abc", order=(0, 1, 2)):
        super().__init__()
        self.names, self.order = names, order
        self.maps = nn.ModuleDict({name: nn.Linear(width, width) for name in names})

    def forward(self, x):
        made = {index: self.maps[self.names[index]](x) for index in self.order}
        return made[0].sigmoid() @ (made[1].tanh().mT @ made[2])


def test_interleaved_and_transposed_weights_and_other_conventions():
    report = compare(reference.MultiHeadAttention, InterleavedAttention)
    assert report, report
    assert ("w_q.weight[24:48]", "packed.T[96:120]") in {(match.a, match.b) for match in report.weights}


def test_a_pass_says_what_was_compared_and_a_note_what_was_not():
    def attention(q, k, v, is_causal=False):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    report = compare(attention, reference.attention, only="forward")
    assert "made causal" in report.results[0].reason
    assert "under a mask" not in report.results[0].reason
    assert "Not compared, since A takes no such mask: `mask`, `bias` of B." in report.notes


def test_masks_are_compared():
    report = compare(InterleavedAttention, DeafAttention)
    assert "Under a mask" in report.divergence.reason
    assert report.divergence.case.startswith("batch=2")


def test_ambiguity_asks_for_a_mapping_and_takes_one():
    a, b = LinearAttention(), LinearAttention(names="xyz", order=(1, 0, 2))
    report = compare(a, b)
    assert report.verdict == "error"
    assert "ambiguous" in report.error and "--map" in report.error
    assert compare(a, b, mapping={"maps.a": "maps.x", "maps.b.weight": "maps.y.weight"})
    assert compare(a, b, mapping={"maps.a": "maps.y", "maps.b": "maps.x"}).verdict == "fail"


def test_a_mapping_joins_parts_and_counts_layers():
    parts = "+".join(f"blocks.*.attention.{name}" for name in ("query", "key", "value"))
    report = compare("hf:gpt2", GPT2, mapping={"transformer.h.*.attn.c_attn": parts}, only="forward")
    assert report, report
    assert sum(match.by == "mapping" for match in report.weights) == 12


@pytest.mark.parametrize(
    ("mapping", "message"),
    [({"maps.q": "maps.a"}, "Did you mean"), ({"maps.a+maps.b": "maps.a"}, "unlike sizes")],
)
def test_a_bad_mapping_is_explained(mapping, message):
    assert message in compare(LinearAttention(), LinearAttention(), mapping=mapping).error


def test_a_missing_bias_is_a_difference():
    port = GPT2()
    port.blocks[1].feed_forward.down.bias = None
    report = compare(GPT2(), port)
    assert report.divergence.part == "blocks.1.feed_forward"
    assert "Only A has `blocks.1.feed_forward.down.bias`." in report.notes


def test_an_untied_head_is_given_the_embedding():
    class Untied(GPT2):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(96, 101, bias=False)

        def forward(self, ids):
            x = self.places.weight[: ids.size(1)] + self.tokens(ids)
            for block in self.blocks:
                x, _ = block(x, None)
            return self.head(self.last_norm(x))

    report = compare(Untied(), GPT2())
    assert report, report
    assert any("B ties" in note for note in report.notes)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (GPT2(depth=2), GPT2(depth=3), "cannot be paired"),
        (reference.attention, reference.EncoderLayer, "other inputs"),
        (reference.EncoderLayer(32, 4, 48), reference.EncoderLayer(64, 4, 48), "A takes 32 features and B takes 64"),
        (reference.attention, "missing.py:attention", "B: "),
    ],
    ids=["depth", "kind", "width", "file"],
)
def test_unlike_targets_get_no_verdict(a, b, message):
    report = compare(a, b)
    assert report.verdict == "error"
    assert message in report.error


def test_an_unknown_aspect_is_refused():
    with pytest.raises(NoVerdict, match="Did you mean 'forward'"):
        compare(reference.attention, reference.attention, only="forwards")


def test_an_erratic_target_cannot_widen_its_tolerance():
    generator = torch.Generator().manual_seed(0)

    def attention(q, k, v):
        return reference.attention(q, k, v)[0] + 1e-3 * torch.randn(v.size(-1), generator=generator)

    assert compare(attention, reference.attention).verdict == "fail"


def test_compiled_code_is_what_is_compared():
    def backend(graph, inputs):
        return lambda *given: [1.001 * out for out in graph(*given)]

    norm = reference.LayerNorm(32)
    assert compare(norm, torch.compile(norm, backend="eager"))
    assert compare(norm, torch.compile(norm, backend=backend)).verdict == "fail"
    norm.compile(backend="eager")
    assert "compiled in place" in compare(reference.LayerNorm(32), norm).error


def test_the_command_reports_a_divergence_that_replays(tmp_path):
    (tmp_path / "port.py").write_text(ATTENTION.replace("torch.finfo(scores.dtype).min", "-9.0"))
    sdpa = "torch.nn.functional:scaled_dot_product_attention"
    done = run(tmp_path, "compare", sdpa, "port.py:attention", "--effort", "deep", "--seed", "0", "--json", "r")
    assert done.returncode == 1, done.stdout + done.stderr
    report = json.loads((tmp_path / "r").read_text())
    result = report["results"][0]
    assert (report["verdict"], result["id"], result["counterpart"]["file"]) == ("fail", "forward", "port.py")
    assert result["replay"] in done.stdout
    assert result["replay"].endswith("--seed 0 --effort deep")  # deep effort builds a longer context
    (tmp_path / "port.py").write_text(ATTENTION)
    assert run(tmp_path, *shlex.split(result["replay"])[1:]).returncode == 0


def test_with_pretrained_each_instance_keeps_its_own_weights():
    first, second = nn.MultiheadAttention(16, 2), nn.MultiheadAttention(16, 2)
    assert compare(first, second)
    report = compare(first, second, pretrained=True)
    assert report.verdict == "fail"
    assert "Each side kept its own weights. 2 of 4 pairs differ" in report.notes[0]
    second.load_state_dict(first.state_dict())
    assert compare(first, second, pretrained=True)


@pytest.mark.parametrize("order", [1, -1])
def test_with_pretrained_a_class_gets_the_weights_of_the_other_side(order):
    report = compare(*[nn.MultiheadAttention(96, 4), nn.MultiheadAttention][::order], pretrained=True)
    assert report, report
