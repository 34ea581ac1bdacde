"""Users' targets as workloads, by what is counted."""

import pytest
import torch

from spec_transformer.bench.device import Setting
from spec_transformer.bench.growth import crossovers
from spec_transformer.bench.meter import Meter
from spec_transformer.bench.protocol import Ended
from spec_transformer.bench.target import CPU_SIZES, target_workload
from spec_transformer.data.request import Options, Target

CPU = Setting(torch.device("cpu"), torch.float32)
WIDTH = CPU_SIZES.width
SOURCE = """
import torch

def scaling_attention(q, k, v):
    q *= q.size(-1) ** -0.5
    assert q.std() > 0.05, "scaled twice"
    return (q @ k.mT).softmax(-1) @ v

class LearnedPositions(torch.nn.Module):
    def __init__(self, d_model, max_len):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(max_len, d_model))

    def forward(self, x):
        return x + self.table[: x.size(1)]
"""


def meter(name, **stated):
    with torch.random.fork_rng():
        return Meter(target_workload(CPU, Target(name, **stated), Options(effort="quick")), CPU)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("targets") / "measured.py"
    path.write_text(SOURCE)
    return path


def test_a_module_with_a_cache_has_four_modes_with_the_flops_of_each():
    module = meter("spec_transformer.reference:MultiHeadAttention")
    token = 8 * WIDTH**2 + 4 * 100 * WIDTH
    flops = {mode: module.point(mode, 100).flops for mode in module.outline().modes}
    assert flops == {"forward": 100 * token, "backward": 300 * token, "prefill": 100 * token, "decode": token}
    assert module.point("decode", 100).flops == token  # the cache has not grown


def test_attention_overtakes_the_projections_at_twice_the_width():
    module = meter("torch.nn:MultiheadAttention")
    assert crossovers([module.point("forward", n) for n in (32, 64, 128)], "forward")["flops"] == 2 * WIDTH


def test_a_decoding_step_s_memory_does_not_depend_on_what_was_measured_before():
    module = meter("spec_transformer.reference:MultiHeadAttention")
    peaks = [module.point("decode", length).peak_bytes for length in (64, 128, 32, 64, 128, 32)]
    assert peaks[:3] == peaks[3:]


def test_a_causal_target_is_called_causally():
    name = "torch.nn.functional:scaled_dot_product_attention"
    full, causal = meter(name), meter(name, declared={"causal": True})
    assert causal.point("forward", 99).flops / full.point("forward", 99).flops == 50 / 99
    assert full.outline().built.endswith(", not causal")
    assert causal.outline().built.endswith(", causal")


@pytest.mark.parametrize("mode", ["forward", "backward"])
def test_a_target_may_write_to_its_arguments(file, mode):
    assert meter(f"{file}:scaling_attention").point(mode, 16).flops > 0


def test_a_context_that_we_chose_grows_and_one_that_the_user_chose_ends_the_curve(file):
    assert meter(f"{file}:LearnedPositions").point("forward", 8192).peak_bytes == 8192 * WIDTH * 4
    short = meter(f"{file}:LearnedPositions", arguments={"max_len": 200})
    assert short.outline().lengths[-1] == 200
    with pytest.raises(Ended, match="maximum length is 200"):
        short.point("forward", 256)
