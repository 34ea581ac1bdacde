"""What only a CUDA device can show. `python -m benchmarks.gpu` runs these with the GPU measurements."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import devices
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

CUDNN_FAULT = Path(__file__).parents[1] / "conformance/cudnn_strides.py"  # exits with 0 while torch has that fault
ASSERTING = """
import torch, triton
import triton.language as tl

@triton.jit(debug=True)
def limit(largest):
    tl.device_assert(largest < 20, "too large")

def attention(q, k, v):
    limit[(1,)](q.abs().max().item())
    return torch.nn.functional.scaled_dot_product_attention(q, k, v)
"""


def setting_for(name, dtype=None):
    setting = choose(BenchPlan(dtype=dtype))
    if not usable(name, setting):
        pytest.skip(f"this card has no {name} in {setting.dtype_name}")
    return setting


def command(*words):
    done = subprocess.run([sys.executable, "-m", "spec_transformer", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def triton_kernel(fault="", **options):
    return pytest.importorskip("conformance.triton_kernel").kernel(fault, **options)


def having(status, report):
    return {result.id for result in report.targets[0].results if result.status == status}


@pytest.fixture
def failures(record_property):
    """Gives the checks that did not pass or skip on CUDA. The counts go into the JUnit report, which is published."""

    def run(target, **keywords):
        report = check(target, device="cuda", **keywords)
        print(report)
        (found,) = report.targets
        assert found.tested
        record_property("checks", dict(Counter(result.status for result in found.results)))
        return {result.id: result.status for result in found.results if result.status in ("fail", "error")}

    return run


@pytest.mark.parametrize("dtype", DTYPES)
def test_compiled_flex_attention_conforms(dtype, failures):
    torch.compiler.reset()
    compiled = kernels.flex(torch.compile(flex_attention))

    def attention(q, k, v, is_causal=False):
        if q.size(-1) != HEAD_WIDTH:
            raise ValueError("each head size would be compiled anew")
        return compiled(q, k, v, is_causal)

    with torch._dynamo.config.patch(cache_size_limit=256):
        assert failures(attention, dtype=dtype) == {}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("target", REFERENCE)
def test_the_reference_conforms(target, dtype, failures):
    assert failures(target, dtype=dtype) == {}


def test_tf32_raises_no_false_alarm(monkeypatch):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    command("check", *REFERENCE, "--device", "cuda", "--dtype", "float32")


def test_tf32_that_a_target_turns_on_raises_no_false_alarm():
    def build():
        torch.set_float32_matmul_precision("high")
        return devices.GPT()

    report = check(build, device="cuda")
    assert report, report
    assert "products" not in report.targets[0].profile


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_kernel_that_sums_in_no_fixed_order_raises_no_false_alarm(dtype):
    x = torch.randn(2, 4, 256, 64, device="cuda")
    assert any(not torch.equal(kernels.scattered(x, -x, x), kernels.scattered(x, -x, x)) for _ in range(20))

    def attention(q, k, v):
        return kernels.scattered(q, k, v)

    report = check(attention, device="cuda", dtype=dtype)
    assert report, report


@pytest.mark.parametrize("model", [devices.GPT, devices.DeviceKeepingGPT, lambda: torch.compile(devices.GPT())])
def test_a_limit_on_length_is_found_and_the_device_lives(model):
    report = check(model, device="cuda", only=["causal", "batch"], effort="quick")
    assert report, report
    assert report.targets[0].profile.value("lengths") == "up to 32"


def test_masks_are_probed_and_the_device_lives():
    pytest.importorskip("transformers")
    command("check", "hf:vit", "hf:llama", "--device", "cuda", "--jobs", "1")


def test_a_target_that_ends_the_device_costs_only_its_own_verdict(tmp_path):
    pytest.importorskip("triton")
    source, report = tmp_path / "asserting.py", tmp_path / "report.json"
    source.write_text(ASSERTING)
    words = ["check", f"{source}:attention", REFERENCE[0], "--device", "cuda", "--jobs", "1", "--json", report]
    assert subprocess.run([sys.executable, "-m", "spec_transformer", *words]).returncode == 2
    lost, following = json.loads(report.read_text())["targets"]
    assert "left the device cuda:0 unusable" in lost["error"]
    assert "pass" in {result["status"] for result in lost["results"]}
    assert following["verdict"] == "pass"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", BACKENDS)
def test_each_backend_conforms(name, dtype, failures):
    setting_for(name, dtype)
    attention = kernels.sdpa(BACKENDS[name])

    def maskless_attention(q, k, v, is_causal=False):
        """On CUDA the flash backend refuses every mask, and a mask parameter that always raises gets no verdict."""
        return attention(q, k, v, is_causal=is_causal)

    faulty = name == "sdpa-cudnn" and subprocess.run([sys.executable, CUDNN_FAULT]).returncode == 0
    expected = {"numerics.layout": "fail"} if faulty else {}
    assert failures(maskless_attention if name == "sdpa-flash" else attention, dtype=dtype) == expected


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_triton_kernel_conforms(dtype, failures):
    assert failures(triton_kernel(dtypes=[getattr(torch, dtype)]), dtype=dtype) == {}


def test_the_limits_of_a_triton_kernel_are_discovered():
    profile = check(triton_kernel(), only="softmax", effort="quick").targets[0].profile
    assert [profile.value(key) for key in ("device", "dtype", "head_widths")] == ["cuda", "bfloat16", "16, 32, 64, 128"]


@pytest.mark.parametrize(("products", "found"), [(None, "tf32"), ("ieee", None)])
def test_a_triton_kernel_in_float32_is_held_to_the_precision_of_its_products(products, found):
    report = check(triton_kernel(dtypes=[torch.float32], products=products))
    assert report, report
    assert report.targets[0].profile.value("products") == found


def test_tf32_fails_where_float32_is_declared():
    report = check(triton_kernel(dtypes=[torch.float32]), declare={"products": "float32"}, only="numerics.precision")
    assert having("fail", report) == {"numerics.precision"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_cast_to_16_bits_does_not_pass_for_tf32(dtype):
    kernel = triton_kernel()

    def attention(q, k, v):
        return kernel(q.to(dtype), k.to(dtype), v.to(dtype)).float()

    assert having("fail", check(attention, only="numerics.precision")) == {"numerics.precision"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("gain", "failed"), [(1, set()), (4, {"attention.scale"})])
def test_a_model_is_checked_around_its_triton_kernel(dtype, gain, failed):
    kernel = triton_kernel(dtypes=[dtype])

    def attend(q, k, v):
        return kernel(*(t.transpose(1, 2) for t in (gain * q, k, v)), is_causal=True).transpose(1, 2)

    report = check(devices.GPT(devices.with_backward(attend)))
    assert having("fail", report) == failed, report
    assert having("pass", report) >= {"causal.no-leak", "attention.heads", "residual.skip-path"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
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
def test_a_fault_in_a_triton_kernel_fails(fault, id, dtype):
    (result,) = check(triton_kernel(fault, dtypes=[dtype]), only=id).targets[0].results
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
