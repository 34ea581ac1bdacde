"""What the reference says that a bare attention function must return."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .. import reference
from ..primitives.formula import expect_formula, holds
from ..primitives.recover import recovered_weights
from ..primitives.tolerance import largest
from ..subject import Inputs, Subject
from ..subject.routes import always_causal

EXTREME = 1e3  # the largest score that must still work


def expected_scale(subject: Subject, head_width: int) -> float:
    stated = subject.profile.value("scale", "sqrt")
    return {"sqrt": head_width**-0.5, "free": head_width**-0.5, "1/d": 1 / head_width}.get(stated) or float(stated)


@dataclass(frozen=True)
class Oracle:
    inputs: Inputs
    allowed: Tensor  # (B, 1, queries, keys)
    rows: Tensor  # (B, queries): those that are real and have a key to read
    scale: float
    bias: Tensor | None
    cap: float | None

    def operands(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = (t.transpose(1, 2).to(dtype) for t in self.inputs.tensors().values())
        return q, k.repeat_interleave(q.size(1) // k.size(1), 1), v.repeat_interleave(q.size(1) // k.size(1), 1)

    def attend(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        q, k, v = self.operands(dtype)
        bias = None if self.bias is None else self.bias.to(dtype)
        if self.cap:
            scores = q * self.scale @ k.mT
            bias = self.cap * torch.tanh(scores / self.cap) - scores + (0 if bias is None else bias)
        return reference.attention(q, k, v, self.allowed, self.scale, bias)

    def __call__(self, dtype: torch.dtype) -> Tensor:
        return self.attend(dtype)[0].transpose(1, 2)

    def magnitude(self, dtype: torch.dtype) -> float:
        """A score's rounding error passes on to the values. In 16 bits the plain code's own error covers that."""
        q, k, v = self.operands(torch.float32)
        return largest(v) * (max(1.0, largest(q * self.scale @ k.mT) / 4) if dtype.itemsize >= 4 else 0.0)

    def agrees(self, subject: Subject, out: Tensor) -> bool:
        return holds(out, self, subject.dtype, self.rows, self.magnitude(subject.dtype))

    def expect(self, subject: Subject, out: Tensor, when: str = "") -> None:
        what = f"{when}{{place}} differs from the reference"
        expect_formula(out, self, what, subject.dtype, self.rows, self.magnitude(subject.dtype))


def oracle(subject: Subject, inputs: Inputs, bottom_right: bool = False) -> Oracle:
    """With fewer queries than keys, a causal mask may be aligned to either corner."""
    assert inputs.keys is not None
    queries, keys, profile = inputs.length, inputs.keys.size(1), subject.profile
    allowed = torch.ones(inputs.batch, queries, keys, dtype=torch.bool, device=inputs.x.device)
    real = allowed[..., 0]
    for port, mask in inputs.masks.items():
        allowed = allowed & mask
        real = real if port.memory else real & mask.diagonal(dim1=1, dim2=2)
    if inputs.causal or always_causal(subject):
        allowed = allowed.tril(keys - queries if bottom_right else 0)
    bias = None
    if profile.value("position") == "bias" or profile.value("pattern", "full") != "full":
        flat = recovered_weights(subject, replace(inputs, x=torch.zeros_like(inputs.x), masks={}, weights=False))
        allowed = allowed & (flat > 0).any(1)
        bias = flat.double().clamp(min=1e-300).log() if profile.value("position") == "bias" else None
    scale = expected_scale(subject, inputs.x.size(-1))
    return Oracle(inputs, allowed[:, None], real & allowed.any(-1), scale, bias, profile.value("soft_cap"))


def extremes(subject: Subject, inputs: Inputs) -> dict[str, Inputs]:
    """The inputs, changed so that their scores are as large as must work."""
    assert inputs.keys is not None
    scale = expected_scale(subject, inputs.x.size(-1))
    root = math.sqrt(EXTREME / scale)

    def first_feature(t: Tensor, value: float) -> Tensor:
        return torch.cat([torch.full_like(t[..., :1], value), t[..., 1:]], dim=-1)

    top = largest(torch.einsum("bqhd,bkhd->bhqk", inputs.x.float(), inputs.keys.float())) * scale
    gain = math.sqrt(EXTREME / top)
    keys = first_feature(inputs.keys, root)
    return {
        "spread between -1000 and 1000": replace(inputs, x=inputs.x * gain, keys=inputs.keys * gain),
        "near -1000": replace(inputs, x=first_feature(inputs.x, -root), keys=keys),
        "near 1000": replace(inputs, x=first_feature(inputs.x, root), keys=keys),
    }
