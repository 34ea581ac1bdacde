"""A forward-only attention kernel in Triton, with a switch for each planted fault. It needs a CUDA device."""

import torch
import triton
import triton.language as tl

TILE = 64
HEAD_WIDTHS = (16, 32, 64, 128)


@triton.jit
def _attend(
    q, k, v, out, q_strides, k_strides, v_strides, out_strides, heads, queries, keys, scale,
    WIDTH: tl.constexpr, TILE: tl.constexpr, CAUSAL: tl.constexpr, FAULT: tl.constexpr,
):  # fmt: skip
    """One tile of queries of one head. Strides are in the order batch, head, position, feature."""
    sample, head = tl.program_id(1) // heads, tl.program_id(1) % heads
    rows, features = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, WIDTH)
    q += sample * q_strides[0] + head * q_strides[1]
    k += sample * k_strides[0] + head * k_strides[1]
    v += sample * v_strides[0] + head * v_strides[1]
    out += sample * out_strides[0] + head * out_strides[1]

    real = rows[:, None] < queries
    query = tl.load(q + rows[:, None] * q_strides[2] + features[None, :] * q_strides[3], mask=real, other=0.0)
    top = tl.full([TILE], float("-inf"), tl.float32)
    total = tl.zeros([TILE], tl.float32)
    mixed = tl.zeros([TILE, WIDTH], tl.float32)
    for start in range(0, keys, TILE):
        columns = start + tl.arange(0, TILE)
        held = columns[:, None] < keys
        key = tl.load(k + columns[:, None] * k_strides[2] + features[None, :] * k_strides[3], mask=held, other=0.0)
        value = tl.load(v + columns[:, None] * v_strides[2] + features[None, :] * v_strides[3], mask=held, other=0.0)
        scores = tl.dot(query, tl.trans(key)) * scale
        if FAULT != "reads past the last key":
            scores = tl.where(columns[None, :] < keys, scores, float("-inf"))
        if FAULT == "drops one key in 256":
            scores = tl.where(columns[None, :] % 256 != 255, scores, float("-inf"))
        if CAUSAL:
            scores = tl.where(columns[None, :] <= rows[:, None], scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1))  # finite from the first tile on, since every query reads key 0
        weights = tl.exp(scores - higher[:, None])
        decay = tl.exp(top - higher)
        total = total * decay + tl.sum(weights, 1)
        if FAULT != "never rescales":
            mixed = mixed * decay[:, None]
        mixed += tl.dot(weights.to(value.dtype), value)
        top = higher
    result = (mixed / total[:, None]).to(out.dtype.element_ty)
    tl.store(out + rows[:, None] * out_strides[2] + features[None, :] * out_strides[3], result, mask=real)


def kernel(fault=""):
    def attention(q, k, v, is_causal=False):
        if not q.is_cuda or q.dtype not in (torch.bfloat16, torch.float16) or q.size(-1) not in HEAD_WIDTHS:
            raise ValueError(f"this kernel takes CUDA tensors of 16 bits and the head sizes {HEAD_WIDTHS}")
        batch, heads, queries, width = q.shape
        if k.shape != v.shape or (k.size(0), k.size(1), k.size(3)) != (batch, heads, width):
            raise ValueError("keys and values must have the batch, the heads and the head size of the queries")
        out = torch.empty(q.shape, dtype=q.dtype, device=q.device)
        strides = [t.stride() for t in (q, k, v, out)]
        if fault == "ignores strides":
            room = v.untyped_storage().nbytes() // v.itemsize - v.storage_offset()
            strides[2] = v.contiguous().stride() if room >= v.numel() else v.stride()  # wrong, but within bounds
        tiles = max(1, queries // TILE) if fault == "leaves a tile unwritten" else triton.cdiv(queries, TILE)
        scale = 0.0 if fault == "mean of V" else width**-0.5
        _attend[tiles, batch * heads](
            q,
            k,
            v,
            out,
            *strides,
            heads,
            queries,
            k.size(2),
            scale,
            WIDTH=width,
            TILE=TILE,
            CAUSAL=is_causal,
            FAULT=fault,
        )
        return out

    return attention
