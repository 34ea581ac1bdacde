"""What the meter counts, against formulas."""

import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from spec_transformer.bench import kernels, timer
from spec_transformer.bench.counts import count
from spec_transformer.bench.device import Setting, choose, steady
from spec_transformer.bench.meter import Meter
from spec_transformer.bench.protocol import Ended
from spec_transformer.bench.standard import CUDA_ONLY, STANDARD, attention_workload, standard_workload, usable
from spec_transformer.bench.workload import Step, Workload, inference, training
from spec_transformer.data.bench import BenchPlan
from spec_transformer.data.errors import NoVerdict

CPU = Setting(torch.device("cpu"), torch.float32)


def meter_of(run):
    return Meter(Workload("", {"forward": lambda length: Step(lambda: run(length))}), CPU)


def flops(call):
    return count(inference(call, []), CPU.device).flops


def test_peak_memory_is_the_most_held_at_once_and_traffic_is_all_of_it():
    x = torch.ones(1000)
    counted = count(inference(lambda: x.neg().neg().neg(), [x]), CPU.device)
    assert (counted.peak_bytes, counted.moved_bytes, counted.flops) == (2 * x.nbytes, 4 * x.nbytes, None)


@pytest.mark.parametrize(
    ("name", "forward", "backward"),
    [
        ("plain", 4 * 128 * 128 * 256, 3),
        ("sdpa-math", 4 * 128 * 128 * 256, 3),
        ("sdpa-flash", 4 * 128 * 128 * 256, 3.5),
        ("convolutional", 2 * 3 * 128 * 256 * 256, 3),
    ],
)
def test_flops_are_those_of_the_complexity_table(name, forward, backward):
    meter = Meter(standard_workload(CPU, name), CPU)
    assert [meter.point(mode, 128).flops for mode in ("forward", "backward")] == [forward, backward * forward]


def test_flops_are_seen_inside_the_fast_path_of_torch_s_own_module():
    module, x = nn.MultiheadAttention(32, 4, batch_first=True).eval(), torch.randn(1, 10, 32)
    assert flops(lambda: module(x, x, x)) == 8 * 10 * 32 * 32 + 4 * 10 * 10 * 32


def test_a_causal_kernel_counts_only_what_it_sees():
    q = torch.randn(1, 2, 10, 8)
    assert flops(lambda: F.scaled_dot_product_attention(q, q, q, is_causal=True)) == 4 * 2 * 55 * 8


def test_more_queries_than_keys_all_see_every_key():
    q, k = torch.randn(1, 1, 6, 8), torch.randn(1, 1, 4, 8)
    assert flops(lambda: F.scaled_dot_product_attention(q, k, k, is_causal=True)) == 4 * (10 + 2 * 4) * 8


def test_a_strided_grouped_convolution_counts_its_outputs():
    layer, x = nn.Conv2d(4, 6, 3, stride=(2, 1), padding=1, groups=2), torch.randn(1, 4, 9, 7)
    assert flops(lambda: layer(x)) == 2 * layer(x).numel() * 2 * 9


def test_training_finds_gradients_and_leaves_none_behind():
    layer, x = nn.Linear(3, 3), torch.randn(2, 3)
    gradients = training(lambda: layer(x), [x, *layer.parameters()]).run()
    assert [gradient.shape for gradient in gradients] == [(2, 3), (3, 3), (3,)]
    assert layer.weight.grad is None


@pytest.mark.parametrize(("name", "ratio"), [("plain", 4), ("sliding-window", 2), ("linear", 2)])
def test_doubling_the_length_multiplies_memory_by_its_class(name, ratio):
    meter = Meter(standard_workload(CPU, name), CPU)
    short, long = (meter.point("forward", length).peak_bytes for length in (512, 1024))
    assert long / short == pytest.approx(ratio, rel=0.05)


def test_the_cpu_has_every_entry_but_the_cuda_kernels_and_each_computes_its_definition():
    names = [name for name in STANDARD if usable(name, CPU)]
    assert set(STANDARD) - set(names) == set(CUDA_ONLY)
    conformance = {name: standard_workload(CPU, name).conformance for name in names}
    assert conformance == dict.fromkeys(names, "pass") | {"recurrent": "unchecked", "convolutional": "unchecked"}


@pytest.mark.parametrize("wrong", [lambda q, k, v: kernels.plain(q * 1.01, k, v), lambda q, k, v: v * torch.nan])
def test_a_wrong_kernel_is_marked(wrong):
    workload = attention_workload(wrong, CPU, heads=4)
    assert workload.conformance == "fail"
    assert "differs from its definition" in workload.findings[0]


@pytest.mark.parametrize("length", [1, kernels.WINDOW - 1, 2 * kernels.WINDOW + 1])
def test_the_window_takes_any_length(length):
    q, k, v = torch.randn(3, 1, 2, length, 8)
    torch.testing.assert_close(kernels.sliding_window(q, k, v), kernels.sliding_window_by_definition(q, k, v))


def test_running_out_of_memory_ends_the_curve_and_frees_what_the_call_held():
    held = []

    def greedy(length):
        partial = torch.ones(length)
        held.append(weakref.ref(partial))
        return torch.empty(1 << 60, dtype=torch.uint8)

    with pytest.raises(Ended) as ended:
        meter_of(greedy).point("forward", 8)
    assert (ended.value.limit, held[0]()) == ("out of memory", None)


def test_any_other_exception_ends_the_curve_with_its_message():
    with pytest.raises(Ended) as ended:
        meter_of(lambda length: torch.ones(4)[length]).point("forward", 8)
    assert ended.value.limit == "error"
    assert ended.value.reason.startswith("length 8 raised IndexError: index 8 is out of bounds")
    assert gc.isenabled()


def test_the_cpu_timer_leaves_out_rewinding_and_waiting_for_a_core(monkeypatch):
    clock = SimpleNamespace(wall=0, queued=0)

    def spend(wall, queued=0):
        clock.wall, clock.queued = clock.wall + wall, clock.queued + queued

    monkeypatch.setattr(timer, "time", SimpleNamespace(perf_counter=lambda: clock.wall, thread_time=lambda: 0))
    monkeypatch.setattr(timer, "_seconds_queued", lambda: clock.queued)
    assert timer.time_step(Step(lambda: spend(5, queued=2), rewind=lambda: spend(100)), CPU.device, calls=3) == 3


def test_the_cuda_timer_flushes_then_brackets_each_call_and_reads_after_synchronising(monkeypatch):
    log, milliseconds = [], iter([9, 2, 3])

    def event(enable_timing):
        return SimpleNamespace(record=lambda: log.append("record"), elapsed_time=lambda end: next(milliseconds))

    monkeypatch.setattr(torch.cuda, "Event", event)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: log.append("wait"))
    monkeypatch.setattr(timer, "_flush_buffer", lambda device: SimpleNamespace(zero_=lambda: log.append("flush")))
    step = Step(lambda: log.append("run"), rewind=lambda: log.append("rewind"))
    assert timer.time_step(step, torch.device("cuda"), calls=3) == pytest.approx(0.003)
    assert log == ["wait", *["rewind", "flush", "record", "run", "record"] * 3, "wait"]


def test_cuda_memory_is_what_was_requested_and_not_the_blocks_that_the_allocator_had_cached(monkeypatch):
    before = {"current": 100, "peak": 100, "allocated": 1000}
    after = {"current": 100, "peak": 130, "allocated": 1050}
    readings = iter({"requested_bytes": {"all": reading}} for reading in (before, after))
    monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", lambda device: next(readings))
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda device: None)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    counted = count(Step(lambda: None), torch.device("cuda"))
    assert (counted.peak_bytes, counted.moved_bytes) == (30, 50)


def test_a_cuda_allocator_that_counts_nothing_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync")
    with pytest.raises(NoVerdict, match="native CUDA allocator"):
        steady(Setting(torch.device("cuda", 0), torch.bfloat16))


@pytest.mark.parametrize(("capability", "dtype"), [((9, 0), torch.bfloat16), ((7, 5), torch.float16)])
def test_cuda_is_picked_when_present_in_a_half_precision_that_it_has(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert choose(BenchPlan()) == Setting(torch.device("cuda", 0), dtype)


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta"])
def test_a_device_that_cannot_be_measured_is_refused(device):
    with pytest.raises(NoVerdict, match="--device cpu"):
        choose(BenchPlan(device=device))
