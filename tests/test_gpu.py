"""What only a CUDA device can show. `python -m benchmarks.gpu` runs these with the GPU measurements."""

import json
import subprocess
import sys

import pytest
import torch

from spec_transformer.bench.device import choose
from spec_transformer.bench.meter import Meter
from spec_transformer.bench.standard import BACKENDS, HEAD_WIDTH, STANDARD, head_count, usable
from spec_transformer.bench.sweep import sweep
from spec_transformer.bench.trace import trace
from spec_transformer.bench.workload import Step, Workload, inference
from spec_transformer.data.bench import BenchPlan

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
DTYPES = ["float32", "bfloat16", "float16"]
REFERENCE = [f"spec_transformer.reference:{name}" for name in ("attention", "MultiHeadAttention", "Transformer")]
FORCED = """
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

def attention(q, k, v{mask}, is_causal=False):
    with sdpa_kernel(SDPBackend.{backend}):
        return F.scaled_dot_product_attention(q, k, v{mask_given}, is_causal=is_causal)
"""


def setting_for(name, dtype=None):
    setting = choose(BenchPlan(dtype=dtype))
    if not usable(name, setting):
        pytest.skip(f"this card has no {name} in {setting.dtype_name}")
    return setting


def command(*words, cwd=None):
    done = subprocess.run([sys.executable, "-m", "spec_transformer", *words], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_reference_conforms(dtype):
    command("check", *REFERENCE, "--device", "cuda", "--dtype", dtype)


def test_tf32_raises_no_false_alarm(monkeypatch):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    command("check", *REFERENCE, "--device", "cuda", "--dtype", "float32")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BACKENDS)
def test_each_backend_conforms(name, dtype, tmp_path):
    setting_for(name, dtype)
    mask, mask_given = ("", "") if name == "sdpa-flash" else (", attn_mask=None", ", attn_mask")
    (tmp_path / "forced.py").write_text(FORCED.format(backend=BACKENDS[name].name, mask=mask, mask_given=mask_given))
    command("check", f"{tmp_path / 'forced.py'}:attention", "--device", "cuda", "--dtype", dtype)


@pytest.mark.parametrize("name", STANDARD)
def test_each_entry_computes_its_definition_and_only_stored_scores_take_quadratic_memory(name):
    setting = setting_for(name)
    workload = STANDARD[name](setting)
    assert workload.findings == []
    short, long = (Meter(workload, setting).point("forward", length).peak_bytes for length in (4096, 8192))
    assert (long / short > 3) == (name in ("plain", "sdpa-math"))


@pytest.mark.parametrize("name", ["plain", *BACKENDS])
def test_flops_are_counted_in_every_backend(name):
    setting = setting_for(name)
    meter, products = Meter(STANDARD[name](setting), setting), 2 * head_count(setting) * 512**2 * HEAD_WIDTH
    assert meter.point("forward", 512).flops == 2 * products
    assert meter.point("backward", 512).flops == (6 if name in ("plain", "sdpa-math") else 7) * products


def test_peak_memory_leaves_out_what_was_held_before():
    x = torch.ones(1 << 16, device="cuda")
    assert trace(inference(lambda: x.neg().neg().neg(), [x]), x.device).peak_bytes == 2 * x.nbytes


def test_running_out_of_memory_keeps_the_points_and_frees_the_card():
    def step(length):
        return Step(lambda: [torch.empty(n, n, dtype=torch.uint8, device="cuda") for n in (1024, length)])

    meter = Meter(Workload("", {"forward": step}), choose(BenchPlan()))
    meter.point("forward", 256)  # the timer keeps a buffer
    before = torch.cuda.memory_allocated()
    curve = sweep(meter, "forward", BenchPlan(lengths=(256, 512, 1024, 1 << 22)))
    assert (curve.limit, len(curve.points)) == ("out of memory", 3)
    assert torch.cuda.memory_allocated() <= before


def test_bench_picks_the_gpu(tmp_path):
    command("bench", REFERENCE[1], "--lengths", "2048,4096,8192", "--json", str(tmp_path / "r.json"))
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["machine"]["device"] == "cuda"
    assert report["targets"][0]["growth"]["memory"]["class"] == "quadratic"
