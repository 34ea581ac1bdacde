"""`check` changes neither the user's object, nor global state, nor their folder."""

import random
import sys
from pathlib import Path

import numpy
import pytest
import torch
from command import FAULTY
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
