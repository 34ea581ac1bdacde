"""What only a CUDA device can show. `python -m benchmarks.gpu` runs these with the GPU measurements."""

import json
import subprocess
import sys

import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention

from conformance import kernels
from spec_transformer import check
from spec_transformer.bench.counts import count
from spec_transformer.bench.device import choose
from spec_transformer.bench.meter import Meter
from spec_transformer.bench.standard import BACKENDS, HEAD_WIDTH, STANDARD, head_count, standard_workload, usable
from spec_transformer.bench.sweep import sweep
from spec_transformer.bench.workload import Step, Workload, inference
from spec_transformer.data.bench import BenchPlan

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
HALVES = ["bfloat16", "float16"]
DTYPES = ["float32", *HALVES]
STORE_SCORES = ("plain", "sdpa-math")
REFERENCE = [f"spec_transformer.reference:{name}" for name in ("attention", "MultiHeadAttention", "Transformer")]


def setting_for(name, dtype=None):
    setting = choose(BenchPlan(dtype=dtype))
    if not usable(name, setting):
        pytest.skip(f"this card has no {name} in {setting.dtype_name}")
    return setting


def command(*words):
    done = subprocess.run([sys.executable, "-m", "spec_transformer", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def triton_kernel(fault=""):
    return pytest.importorskip("conformance.triton_kernel").kernel(fault)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_reference_conforms(dtype):
    command("check", *REFERENCE, "--device", "cuda", "--dtype", dtype)


def test_tf32_raises_no_false_alarm(monkeypatch):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    command("check", *REFERENCE, "--device", "cuda", "--dtype", "float32")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BACKENDS)
def test_each_backend_conforms(name, dtype):
    setting_for(name, dtype)
    attention = kernels.sdpa(BACKENDS[name])

    def maskless_attention(q, k, v, is_causal=False):
        """On CUDA the flash backend refuses every mask, and a mask parameter that always raises gets no verdict."""
        return attention(q, k, v, is_causal=is_causal)

    report = check(maskless_attention if name == "sdpa-flash" else attention, device="cuda", dtype=dtype)
    assert report, report


def test_compiled_flex_attention_conforms():
    compiled = kernels.flex(torch.compile(flex_attention))

    def attention(q, k, v, is_causal=False):
        if q.size(-1) != HEAD_WIDTH:
            raise ValueError("each head size would be compiled anew")
        return compiled(q, k, v, is_causal)

    with torch._dynamo.config.patch(cache_size_limit=256):
        report = check(attention, device="cuda", dtype="bfloat16", effort="quick")
    assert report, report


@pytest.mark.parametrize("dtype", HALVES)
def test_a_triton_kernel_conforms_and_its_limits_are_discovered(dtype):
    report = check(triton_kernel(), dtype=dtype)
    assert report, report
    profile = report.targets[0].profile
    assert (profile.value("device"), profile.value("head_widths")) == ("cuda", "16, 32, 64, 128")


@pytest.mark.parametrize(
    ("fault", "id"),
    [
        ("mean of V", "attention.matches-reference"),
        ("drops one key in 256", "attention.reaches-all"),
        ("reads past the last key", "softmax.rows-sum-to-one"),
        ("never rescales", "attention.matches-reference"),
        ("ignores strides", "numerics.layout"),
        ("leaves a tile unwritten", "mode.deterministic"),
    ],
)
def test_a_fault_in_a_triton_kernel_fails(fault, id):
    (result,) = check(triton_kernel(fault), only=id).targets[0].results
    assert (result.id, result.status) == (id, "fail")


@pytest.mark.parametrize("name", STANDARD)
def test_each_entry_computes_its_definition_and_only_stored_scores_take_quadratic_memory(name):
    setting = setting_for(name)
    workload = standard_workload(setting, name)
    assert workload.findings == []
    short, long = (Meter(workload, setting).point("forward", length).peak_bytes for length in (4096, 8192))
    assert (long / short > 3) == (name in STORE_SCORES)


@pytest.mark.parametrize("name", ["plain", *BACKENDS])
def test_flops_are_counted_in_every_backend(name):
    setting = setting_for(name)
    meter = Meter(standard_workload(setting, name), setting)
    one_product = 2 * head_count(setting) * 512**2 * HEAD_WIDTH
    products_with_backward = 6 if name in STORE_SCORES else 7  # a fused kernel computes the scores again
    assert meter.point("forward", 512).flops == 2 * one_product
    assert meter.point("backward", 512).flops == products_with_backward * one_product


def test_peak_memory_leaves_out_what_was_held_before_and_the_allocator_s_rounding():
    x = torch.ones(1001, device="cuda")
    assert count(inference(lambda: x.neg().neg().neg(), [x]), x.device).peak_bytes == 2 * x.nbytes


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
