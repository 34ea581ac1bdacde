"""Dependence on padding: whether what a mask hides can move a real output."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..data.names import says
from ..subject import Call, Inputs, Port, Subject
from .agreement import expect_same
from .dependence import influence
from .draws import real_rows


def expect_hidden(subject: Subject, inputs: Inputs, port: Port, keep: Tensor, when: str = "") -> Tensor:
    """The content of what `keep` hides moves no real output. Returns the output."""
    rows, what = real_rows(subject, inputs, port, keep), f"{when}changing what {port} hides"
    if port.pad_id is None:
        moved = influence(subject, inputs, ~keep, what, port.memory)
        moved.expect_still(rows)
        return moved.before
    out = subject(inputs)
    if not subject.pooled:  # a sum over positions may rely on the padding's embedding being zero
        expect_same(subject, inputs, _other_padding(subject, port.pad_id)(inputs), out, f"{what} moved {{place}}", rows)
    return out


def _other_padding(subject: Subject, pad_id: int) -> Subject:
    """The subject with another embedding for its pad token. Another token in that place would be no padding."""
    top_token = min(stream.tokens[-1] for stream in (subject.stream, subject.memory) if stream and stream.tokens)

    def embeds_tokens(path: str, module: nn.Module) -> bool:
        return isinstance(module, nn.Embedding) and module.num_embeddings > top_token and not says("table", path)

    def other_embedding(module: nn.Module, args: Any, out: Tensor) -> Tensor:
        return out + (args[0] == pad_id)[..., None] * torch.linspace(-1, 1, out.size(-1)).to(out)

    @contextmanager
    def changing(call: Call) -> Iterator[None]:
        with ExitStack() as stack:
            for path, module in call.subject.modules.items():
                if embeds_tokens(path, module):
                    stack.enter_context(module.register_forward_hook(other_embedding))
            yield

    return subject.under(changing)
