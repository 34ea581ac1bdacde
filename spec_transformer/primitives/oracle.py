"""What the reference says that a bare attention function must return."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .. import reference
from ..subject import Inputs, Subject
from ..subject.routes import always_causal, full_pattern
from .formula import expect_formula, holds
from .recover import recovered_weights
from .tolerance import largest, widened

EXTREME = 1e3  # the largest score that must still work


def is_plain_function(subject: Subject) -> bool:
    """Whether the reference can compute its output from its arguments."""
    profile = subject.profile
    exact = profile.value("position") in (None, "none", "bias") and profile.value("scale") != "free"
    return subject.kind == "attention-function" and profile.value("weights") == "softmax" and exact


def expected_scale(subject: Subject, head_width: int, part: str | None = None) -> float:
    """The factor that is due on q.k, in the attention at the path `part` if one is given."""
    stated = subject.stated_of(part, "scale", "sqrt")
    if stated == "1/d":
        return 1 / head_width
    return head_width**-0.5 if stated in ("sqrt", "free") else float(stated)


@dataclass(frozen=True)
class Oracle:
    """The formula for one call. Called with a dtype, it gives the canonical output, computed on the CPU."""

    inputs: Inputs
    allowed: Tensor  # (B, 1, queries, keys)
    rows: Tensor  # (B, queries): those that are real and have a key to read
    scale: float
    bias: Tensor | None
    cap: float | None

    def operands(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        """As (B, H, T, D), with a key and a value head for each query head."""
        q, k, v = (t.transpose(1, 2).cpu().to(dtype) for t in self.inputs.tensors().values())
        group = q.size(1) // k.size(1)
        return q, k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)

    def attend(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The output and the weights."""
        q, k, v = self.operands(dtype)
        bias = None if self.bias is None else self.bias.to(dtype)
        if self.cap:
            scores = q * self.scale @ k.mT
            squeeze = self.cap * torch.tanh(scores / self.cap) - scores
            bias = squeeze if bias is None else squeeze + bias
        return reference.attention(q, k, v, self.allowed, self.scale, bias)

    def __call__(self, dtype: torch.dtype) -> Tensor:
        return self.attend(dtype)[0].transpose(1, 2)

    def magnitude(self, subject: Subject) -> float:
        """A score's rounding error passes on to the values. In 16 bits the plain code's own error covers that."""
        if subject.half:
            return 0.0
        q, k, v = self.operands(torch.float32)
        return largest(v) * max(1.0, largest(q * self.scale @ k.mT) / 4)

    def agrees(self, subject: Subject, out: Tensor) -> bool:
        return holds(out, self, subject.precision, self.rows, self.magnitude(subject))

    def expect(self, subject: Subject, out: Tensor, when: str = "") -> None:
        what = f"{when}{{place}} differs from the reference"
        expect_formula(out, self, what, subject.precision, self.rows, self.magnitude(subject))


def oracle(subject: Subject, inputs: Inputs, bottom_right: bool = False) -> Oracle:
    """With fewer queries than keys, a causal mask may be aligned to either corner."""
    queries, keys = inputs.length, inputs.length_of(True)
    allowed = torch.ones(inputs.batch, queries, keys, dtype=torch.bool)
    real = allowed[..., 0]
    for port, mask in inputs.masks.items():
        allowed = allowed & mask.cpu()
        if not port.memory:
            real = real & mask.diagonal(dim1=1, dim2=2).cpu()
    if inputs.causal or always_causal(subject):
        allowed = allowed.tril(keys - queries if bottom_right else 0)
    bias, biased = None, subject.profile.value("position") == "bias"
    if biased or not full_pattern(subject):  # both are read off the weights that zero queries get
        silent = replace(inputs, x=torch.zeros_like(inputs.x), masks={}, weights=False)
        level = widened(recovered_weights(subject, silent))
        allowed = allowed & (level > 0).any(1)
        bias = level.clamp(min=1e-300).log() if biased else None
    scale = expected_scale(subject, inputs.x.size(-1))
    return Oracle(inputs, allowed[:, None], real & allowed.any(-1), scale, bias, subject.profile.value("soft_cap"))


def extremes(subject: Subject, inputs: Inputs) -> dict[str, Inputs]:
    """The inputs, changed so that their scores are as large as must work, by a description of those scores."""
    assert inputs.keys is not None
    scale = expected_scale(subject, inputs.x.size(-1))
    top = largest(torch.einsum("bqhd,bkhd->bhqk", inputs.x.float(), inputs.keys.float())) * scale
    gain, root = math.sqrt(EXTREME / top), math.sqrt(EXTREME / scale)

    def with_first_feature(t: Tensor, value: float) -> Tensor:
        return torch.cat([torch.full_like(t[..., :1], value), t[..., 1:]], dim=-1)

    keys = with_first_feature(inputs.keys, root)
    return {
        "spread between -1000 and 1000": replace(inputs, x=inputs.x * gain, keys=inputs.keys * gain),
        "near -1000": replace(inputs, x=with_first_feature(inputs.x, -root), keys=keys),
        "near 1000": replace(inputs, x=with_first_feature(inputs.x, root), keys=keys),
    }
