"""One causal attention under each of the common ways to keep a cache."""

import torch
from torch import nn


class Projections(nn.Module):
    def __init__(self, dim, heads):
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)

    def project(self, x):
        return self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def attend(self, q, k, v):
        """The queries are the last of the keys' positions."""
        allowed = torch.ones(q.size(2), k.size(2), dtype=torch.bool, device=q.device).tril(k.size(2) - q.size(2))
        weights = (q @ k.mT * q.size(-1) ** -0.5).masked_fill(~allowed, -torch.inf).softmax(-1)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class CausalAttentionReturned(Projections):
    def forward(self, x, past=None):
        q, k, v = self.project(x)
        if past is not None:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        return self.attend(q, k, v), (k, v)


class CausalAttentionHidden(Projections):
    def __init__(self, dim, heads):
        super().__init__(dim, heads)
        self.cached_keys, self.cached_values = [], []

    def reset_cache(self):
        self.cached_keys, self.cached_values = [], []  # forget the last sequence

    def forward(self, x, use_cache=False):
        q, k, v = self.project(x)
        if use_cache:
            self.cached_keys.append(k)
            self.cached_values.append(v)
            k, v = torch.cat(self.cached_keys, 2), torch.cat(self.cached_values, 2)
        return self.attend(q, k, v)


class KVCache:
    def __init__(self):
        self.keys, self.values = [], []

    def extend(self, k, v):
        self.keys.append(k)
        self.values.append(v)
        return torch.cat(self.keys, 2), torch.cat(self.values, 2)


class CausalAttentionObject(Projections):
    def forward(self, x, cache: KVCache | None = None):
        q, k, v = self.project(x)
        return self.attend(q, *((k, v) if cache is None else cache.extend(k, v)))


class CausalAttentionPreallocated(Projections):
    def __init__(self, dim, heads, max_batch_size, max_len):
        super().__init__(dim, heads)
        self.register_buffer("kv_cache", torch.zeros(2, max_batch_size, heads, max_len, dim // heads))

    def forward(self, x, start_pos=0):
        q, k, v = self.project(x)
        stop = start_pos + x.size(1)
        old_k, old_v = self.kv_cache[:, : len(x), :, :start_pos].clone()
        self.kv_cache[:, : len(x), :, start_pos:stop] = torch.stack([k, v]).detach()
        return self.attend(q, torch.cat([old_k, k], 2), torch.cat([old_v, v], 2))


class CausalAttentionWholePrefix(Projections):
    def forward(self, x, cache=None):
        """`x` holds all positions so far, and the result those that the cache does not."""
        known = 0 if cache is None else cache[0].size(2)
        q, k, v = self.project(x[:, known:])
        if known:
            k, v = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
        return self.attend(q, k, v), (k, v)
