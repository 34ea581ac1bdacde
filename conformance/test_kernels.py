"""Correct kernels pass in 16 bits and faulty ones fail. KERNEL_SEEDS=20 runs the first two tests in full."""

import os

import pytest
import torch
from torch.nn.attention import SDPBackend

from spec_transformer import check, compare, reference

from .kernels import flex, sdpa, tiled

HALVES = [torch.bfloat16, torch.float16]
SEEDS = range(int(os.environ.get("KERNEL_SEEDS", "1")))
CORRECT = {"tiled": tiled, "math": lambda _: sdpa(SDPBackend.MATH), "flash": lambda _: sdpa(SDPBackend.FLASH_ATTENTION)}


def having(status, report):
    return {result.id for result in report.targets[0].results if result.status == status}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", HALVES[: len(SEEDS)], ids=str)
@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_passes(name, dtype, seed):
    report = check(CORRECT[name](dtype), dtype=dtype, seed=seed)
    assert report, report
    assert having("pass", report) >= {"attention.matches-reference", "numerics.precision", "grad.matches-numeric"}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(
    ("fault", "id"), [("mean of V", "attention.matches-reference"), ("drops one key in 256", "attention.reaches-all")]
)
def test_a_fault_that_16_bits_could_hide_fails(fault, id, dtype, seed):
    assert having("fail", check(tiled(dtype, fault), seed=seed, only=id)) == {id}


@pytest.mark.parametrize(
    ("fault", "id"),
    [
        ("never rescales", "attention.matches-reference"),
        ("assumes a head size", "attention.scale"),
        ("stops at 2048 keys", "attention.matches-reference"),
        ("ignores strides", "numerics.layout"),
        ("leaves a row unwritten", "mode.deterministic"),
        ("reuses its output", "mode.deterministic"),
    ],
)
def test_a_fault_of_tiles_sizes_or_memory_fails(fault, id):
    assert having("fail", check(tiled(fault=fault), only=id)) == {id}


def test_limits_are_discovered():
    profile = check(tiled(torch.float16), only="softmax", effort="quick").targets[0].profile
    assert (profile.value("dtype"), profile.value("head_widths")) == ("float16", "16, 32, 64, 128")


def test_a_kernel_outside_torch_needs_no_backward_pass_and_torch_code_does():
    def native_attention(q, k, v):
        out = torch.empty(*q.shape[:-1], v.size(-1))
        out.numpy()[:] = reference.attention(q, k, v)[0].detach().numpy()
        return out

    def detached_attention(q, k, v):
        return reference.attention(q, k, v)[0].detach()

    assert "grad.matches-numeric" in having("skip", check(native_attention, only="grad"))
    assert "grad.matches-numeric" in having("fail", check(detached_attention, only="grad"))


def test_compare_holds_a_kernel_to_the_reference_in_its_dtype():
    report = compare(reference.attention, tiled(), effort="quick")
    assert report, report
    assert compare(reference.attention, tiled(fault="drops one key in 256"), only="forward").verdict == "fail"


def test_flex_attention_passes():
    report = check(flex(), dtype="bfloat16", effort="quick", only=["softmax", "attention.matches-reference", "causal"])
    assert report, report
    assert having("pass", report) >= {"attention.matches-reference", "causal.no-leak"}
