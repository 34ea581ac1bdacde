"""Functions of NumPy and JAX arrays go through the same discovery and checks as torch's."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch

from spec_transformer import check, compare, reference
from spec_transformer.discover.frameworks import framework
from spec_transformer.subject.arrays import from_jax

try:
    import jax
except ImportError:
    jax = None
needs_jax = pytest.mark.skipif(jax is None, reason="needs the jax extra")


def softmax(scores, axis=-1, stable=True):
    weights = np.exp(scores - scores.max(axis, keepdims=True) * stable)
    return weights / weights.sum(axis, keepdims=True)


def numpy_attention(fault=""):
    generator = np.random.default_rng(0)

    def attention(q, k, v, mask=None):
        if fault == "scales in place":
            q /= np.sqrt(q.shape[-1])
        scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1] ** (fault not in ("no scale", "scales in place")))
        if fault == "noisy":
            scores += 1e-3 * generator.normal(size=scores.shape)
        if mask is not None:
            scores = np.where(mask, scores, -10 if fault == "weak mask" else -1e30)
        return softmax(scores, -2 if fault == "wrong axis" else -1, fault != "unstable") @ v

    return attention


def numpy_norm(ddof=0):
    def layer_norm(x, gamma, beta, eps=1e-5):
        return gamma * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, ddof=ddof, keepdims=True) + eps) + beta

    return layer_norm


def numpy_table(step=2):
    def positional_encoding(length, d_model):
        angles = np.arange(length)[:, None] / 10000 ** (step * np.arange(d_model // 2) / d_model)
        return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(length, -1)

    return positional_encoding


def jax_attention(fault=""):
    def attention(q, k, v, is_causal=False):
        k = jax.lax.stop_gradient(k) if fault == "stops a gradient" else k
        scores = q @ k.mT * q.shape[-1] ** -0.5
        if is_causal:
            scores = jax.numpy.where(np.tri(*scores.shape[-2:], int(fault == "sees ahead"), bool), scores, -1e30)
        return jax.nn.softmax(scores) @ v

    return attention


def jax_rotary(sign=-1):
    def apply_rotary(x):
        angles = np.arange(x.shape[-2])[:, None] * 10000 ** -(np.arange(0, x.shape[-1], 2) / x.shape[-1])
        (a, b), cos, sin = jax.numpy.split(x, 2, -1), np.cos(angles), np.sin(angles)
        return jax.numpy.concatenate([a * cos + sign * b * sin, a * sin + b * cos], -1)

    return apply_rotary


def having(status, report):
    return {result.id for result in report.targets[0].results if result.status == status}


@pytest.mark.parametrize(
    ("function", "id"),
    [
        (numpy_attention(), "attention.matches-reference"),
        (numpy_norm(), "norm.statistics"),
        (numpy_table(), "position.sinusoid"),
        pytest.param(jax_rotary(), "position.relative", marks=needs_jax),
    ],
)
def test_a_correct_function_passes(function, id):
    report = check(function, effort="quick")
    assert report, report
    assert id in having("pass", report)


@needs_jax
def test_jaxs_own_attention_passes_with_its_gradients():
    only = ["attention.scale", "softmax.stable", "mask.zero-weight", "causal.no-leak", "grad"]
    report = check("jax.nn:dot_product_attention", only=only, case="batch=3,length=7,memory=5,split=3,heads=4,width=24")
    assert report, report
    assert "grad.matches-numeric" in having("pass", report)


@pytest.mark.parametrize(
    ("function", "id"),
    [
        (numpy_attention("no scale"), "attention.scale"),
        (numpy_attention("wrong axis"), "softmax.rows-sum-to-one"),
        (numpy_attention("unstable"), "softmax.stable"),
        (numpy_attention("weak mask"), "mask.zero-weight"),
        (numpy_attention("scales in place"), "mode.inputs-untouched"),
        (numpy_attention("noisy"), "mode.deterministic"),
        (numpy_norm(ddof=1), "norm.statistics"),
        (numpy_table(step=1), "position.sinusoid"),
        pytest.param(jax_attention("sees ahead"), "causal.no-leak", marks=needs_jax),
        pytest.param(jax_attention("stops a gradient"), "grad.matches-numeric", marks=needs_jax),
        pytest.param(jax_rotary(sign=1), "position.relative", marks=needs_jax),
    ],
)
def test_a_faulty_function_fails(function, id):
    assert having("fail", check(function, only=id, case="batch=2,length=3,heads=2")) == {id}


@needs_jax
def test_compiling_neither_freezes_state_nor_refuses_a_branch_on_values():
    counter = itertools.count()
    counting, branching = from_jax(lambda x: x + next(counter)), from_jax(lambda x: x if x > 0 else -x)
    assert counting(torch.zeros(())) < counting(torch.zeros(()))
    assert branching(torch.tensor(-2.0)) == 2


def test_numpy_is_compared_with_torch():
    assert compare(reference.attention, numpy_attention(), effort="quick")
    assert compare(reference.attention, numpy_attention("weak mask"), effort="quick").verdict == "fail"


def test_torch_code_that_borrows_from_numpy_stays_torch():
    def by_method(q, k, v):
        return (q @ k.mT / np.sqrt(q.size(-1))).softmax(-1).contiguous() @ v

    def by_name(q, k, v):
        return torch.softmax(q @ k.mT / np.sqrt(q.shape[-1]), -1) @ v

    assert [framework(f) for f in (by_method, by_name, partial(numpy_attention(), mask=None))] == [
        "torch",
        "torch",
        "numpy",
    ]
