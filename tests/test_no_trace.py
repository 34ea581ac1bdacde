"""`check` changes neither the user's object, nor global state, nor their folder."""

import gc
import random
import sys
from pathlib import Path

import numpy
import pytest
import torch
from command import FAULTY
from hypothesis import given, settings, strategies
from torch import nn

from spec_transformer import check


class Meddling(nn.Module):
    """A faulty layer whose every call changes its own state and the interpreter's."""

    def __init__(self):
        super().__init__()
        self.attention, self.norm = nn.MultiheadAttention(16, 2, dropout=0.1, batch_first=True), nn.BatchNorm1d(16)
        self.calls = []

    def forward(self, x):
        self.calls.append(random.random() + numpy.random.rand())
        torch.set_default_dtype(torch.float64)
        return self.norm((x + self.attention(x, x, x)[0]).mT).mT


def global_state():
    return {
        "torch": torch.get_rng_state().tolist(),
        "random": random.getstate(),
        "numpy": [numpy.asarray(part).tolist() for part in numpy.random.get_state()],
        "dtype": torch.get_default_dtype(),
        "threads": torch.get_num_threads(),
        "grad": torch.is_grad_enabled(),
        "matmul": torch.get_float32_matmul_precision(),
    }


def state_of(model):
    return {
        "tensors": {name: (tensor.tolist(), tensor.dtype) for name, tensor in model.state_dict().items()},
        "weights": [(id(weight), weight.grad, weight.requires_grad) for weight in model.parameters()],
        "modules": [(m.training, set(vars(m)), len(m._forward_hooks | m._forward_pre_hooks)) for m in model.modules()],
        "calls": list(model.calls),
    }


@pytest.mark.parametrize("keywords", [{}, {"pretrained": True}, {"dtype": "float64"}], ids=str)
def test_a_live_object_and_global_state_stay_as_they_were(keywords):
    model = Meddling()
    before = state_of(model), global_state()
    assert check(model, effort="quick", **keywords).verdict == "fail"
    assert (state_of(model), global_state()) == before


def test_what_a_factory_hands_out_is_not_changed():
    model = Meddling()
    before = state_of(model)
    assert check(lambda: model, effort="quick").verdict == "fail"
    assert state_of(model) == before


def test_the_callers_own_settings_neither_matter_nor_change():
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            before = global_state()
            report = check(nn.MultiheadAttention, effort="quick")
            assert global_state() == before
    finally:
        torch.set_default_dtype(torch.float32)
    assert report, report


def test_nothing_is_left_in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    files = {"faulty_kernel.py": FAULTY, "front.py": "from faulty_kernel import attention\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    assert check("front.py:attention").verdict == "fail"
    assert {path.name for path in tmp_path.rglob("*")} == set(files)


@pytest.mark.parametrize(
    "context", [lambda: torch.autocast("cpu"), lambda: torch.device("meta")], ids=["autocast", "meta"]
)
def test_the_callers_context_does_not_reach_the_checks(context):
    with context():
        before = torch.is_autocast_enabled("cpu"), torch.get_default_device()
        report = check(nn.TransformerEncoderLayer, effort="quick")
        assert (torch.is_autocast_enabled("cpu"), torch.get_default_device()) == before
    assert report, report


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
def test_a_switch_for_tf32_is_put_back():
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        assert check(nn.LayerNorm, effort="quick")
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before


def test_the_garbage_collector_is_left_as_it_was():
    collected = []

    def layer_norm(x):
        collected.append(any(obj is nn.Module for obj in gc.get_objects()))
        return nn.functional.layer_norm(x, x.shape[-1:])

    assert check(layer_norm, only="norm.per-sample", effort="quick")
    assert not any(collected)  # old objects were set aside during the run
    assert gc.isenabled()
    assert any(obj is nn.Module for obj in gc.get_objects())


@settings(max_examples=1, database=None, deadline=None, derandomize=True)
@given(strategies.just(77))
def test_it_can_run_in_a_property_test(seed):
    assert check(nn.LayerNorm, seed=seed)


def test_a_lambda_in_a_copy_calls_the_copy():
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
            self.attend = lambda x: self.attention(x, x, x)[0]

        def forward(self, x):
            return x + self.attend(x)

    layer = Layer()
    report = check(layer, effort="quick")
    assert report, report
    assert [weight.grad for weight in layer.parameters()] == [None] * 4
