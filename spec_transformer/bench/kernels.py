"""Ways to mix positions, for the standard comparison. All take (batch, heads, length, head width)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..reference import attention, look_ahead_mask

Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]
WINDOW = 128
MOST_COMPILATIONS = 128  # torch allows 8 by default, and a sweep has more lengths and modes than that


def plain(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attention(q, k, v)[0]


def sdpa(backend: SDPBackend) -> Kernel:
    """`scaled_dot_product_attention` held to one backend. It raises where that backend is unusable."""

    def kernel(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v)

    return kernel


def flex() -> Kernel:
    """FlexAttention, which is fused only when compiled. Each length and mode is compiled once."""
    from torch._dynamo import config
    from torch.nn.attention.flex_attention import flex_attention

    config.cache_size_limit = MOST_COMPILATIONS
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


def sliding_window(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Each query sees itself and the keys just before it. A block of queries needs two blocks of keys."""
    length = q.size(-2)
    q, k, v = (F.pad(x, (0, 0, 0, -length % WINDOW)).unflatten(-2, (-1, WINDOW)) for x in (q, k, v))
    k, v = (torch.cat([x.roll(1, dims=-3), x], dim=-2) for x in (k, v))  # (..., blocks, 2 windows, head width)
    mask = _band(WINDOW, 2 * WINDOW, q.device).repeat(q.size(-3), 1, 1)
    mask[0, :, :WINDOW] = False  # nothing comes before the first block
    return attention(q, k, v, mask)[0].flatten(-3, -2)[..., :length, :]


def sliding_window_by_definition(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attention(q, k, v, _band(q.size(-2), k.size(-2), q.device))[0]


def _band(queries: int, keys: int, device: torch.device) -> Tensor:
    """True for the last WINDOW keys up to each query, where the last query stands at the last key."""
    return look_ahead_mask(queries, keys, device).triu(keys - queries - WINDOW + 1)


def linear(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """With similarity f(q).f(k) in place of softmax, keys and values are summed before any query meets them."""
    q = _feature(q)
    k = _feature(k) / k.size(-2)  # the length cancels out, and keeps the sums within the range of float16
    return q @ (k.mT @ v) / (q @ k.sum(-2).unsqueeze(-1))


def linear_by_definition(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    similarity = _feature(q) @ _feature(k).mT
    return similarity / similarity.sum(-1, keepdim=True) @ v


def _feature(x: Tensor) -> Tensor:
    return F.elu(x) + 1
