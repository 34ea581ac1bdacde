"""A model around a kernel that torch cannot see into gets a verdict, in the dtype that the kernel takes."""

import pytest
import torch
from devices import GPT, DeviceKeepingGPT, SelfAttention, fused, with_backward

from spec_transformer import check
from spec_transformer.discover.call import limits
from spec_transformer.discover.construct import builders, construct
from spec_transformer.discover.sizes import Sizes


def unseen(compute, q, k, v):
    """As an extension does: the result is a tensor that torch has not seen made."""
    with torch._C.DisableTorchFunction():
        return compute(q, k, v).contiguous()


def launched(compute, q, k, v):
    """As a Triton kernel does: it fills memory that torch has allocated."""
    out = torch.empty(q.shape, dtype=q.dtype)
    with torch._C.DisableTorchFunction():
        out.data.copy_(compute(q, k, v))
    return out


def registered(compute, q, k, v):
    """As FlashAttention does: it is a custom operator."""
    library = torch.library.Library("device_tests", "FRAGMENT")
    try:
        library.define("attend(Tensor q, Tensor k, Tensor v) -> Tensor")
        library.impl("attend", compute, "CPU")
        return torch.ops.device_tests.attend(q, k, v)
    finally:
        library._destroy()


def kernel(launch=launched, dtype=torch.bfloat16, scale=None):
    def attend(q, k, v):
        if q.dtype != dtype:
            raise RuntimeError(f"only {dtype}")
        return launch(lambda *operands: fused(*operands, scale), q, k, v)

    return with_backward(attend)


def in_tf32(q, k, v):
    q, k, v = ((t.contiguous().view(torch.int32) & -(1 << 13)).view(torch.float32) for t in (q, k, v))
    return fused(q, k, v)


def having(status, report):
    return {result.id for result in report.targets[0].results if result.status == status}


@pytest.mark.parametrize("launch", [unseen, launched, registered])
@pytest.mark.parametrize(("dtype", "asked"), [("bfloat16", None), ("float16", None), ("bfloat16", "bfloat16")])
def test_a_model_is_checked_in_the_dtype_of_its_kernel(launch, dtype, asked):
    report = check(GPT(kernel(launch, getattr(torch, dtype))), dtype=asked, effort="quick")
    assert report, report
    assert report.targets[0].profile.value("dtype") == dtype
    assert having("pass", report) >= {"causal.no-leak", "attention.scale", "attention.heads", "residual.skip-path"}


def test_the_stand_in_earns_no_pass_for_the_kernel():
    report = check(GPT(kernel()), effort="quick")
    assert having("skip", report) >= {"softmax.rows-sum-to-one", "softmax.stable", "attention.matches-reference"}
    assert "kernel outside torch" in str(report)


@pytest.mark.parametrize("launch", [unseen, launched, registered])
@pytest.mark.parametrize("scale", [1.0, 64**-0.5, 1 / 16, 0.28])
def test_a_wrong_scale_that_is_passed_to_a_kernel_fails(launch, scale):
    assert having("fail", check(GPT(kernel(launch, scale=scale)), only="attention.scale")) == {"attention.scale"}


def test_heads_that_are_split_wrongly_for_a_kernel_fail():
    class Scrambling(SelfAttention):
        def split(self, x):
            return x.reshape(x.size(0), 4, -1, 16).transpose(1, 2)

    assert having("fail", check(GPT(kernel(), Scrambling), only="attention.heads")) == {"attention.heads"}


@pytest.mark.parametrize(("compute", "products"), [(in_tf32, "tf32"), (fused, None)])
def test_tf32_is_told_from_float32_where_the_device_has_it(compute, products, monkeypatch):
    monkeypatch.setattr(limits, "has_tf32", lambda device: True)
    report = check(GPT(with_backward(lambda q, k, v: launched(compute, q, k, v))))
    assert report, report
    assert report.targets[0].profile.value("products") == products


def test_rounding_to_ten_bits_fails_on_a_device_without_tf32():
    def attention(q, k, v):
        return launched(in_tf32, q, k, v)

    assert having("fail", check(attention, only="numerics.precision")) == {"numerics.precision"}


@pytest.mark.parametrize(("device", "text"), [(None, "()"), ("cpu", "()"), ("meta", "(device='meta')")])
def test_a_constructor_is_given_the_device_of_the_run(device, text):
    builder = next(builders(DeviceKeepingGPT, Sizes(device=device), {}))
    assert construct(DeviceKeepingGPT, builder).text == f"DeviceKeepingGPT{text}"
