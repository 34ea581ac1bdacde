"""A forward-only attention kernel in Triton, with a switch for each planted fault. It needs a CUDA device."""

import torch
import triton
import triton.language as tl

TILE = 64
HEAD_WIDTHS = (16, 32, 64, 128)


@triton.jit
def _addresses(tensor, strides, sample, head, positions, WIDTH: tl.constexpr):
    """(positions, features) of one head. `strides` points to those of batch, head, position and feature."""
    start = tensor + sample * tl.load(strides) + head * tl.load(strides + 1)
    return start + positions[:, None] * tl.load(strides + 2) + tl.arange(0, WIDTH)[None, :] * tl.load(strides + 3)


# Triton compiles again for each integer argument that is 1 or a multiple of 16, and the checks try hundreds of sizes.
# So the sizes are not specialised, and the strides come in a tensor: four each for q, k, v and out.
@triton.jit(do_not_specialize=["heads", "queries", "keys"])
def _attend(
    q, k, v, out, strides, heads, queries, keys, scale,
    WIDTH: tl.constexpr, TILE: tl.constexpr, CAUSAL: tl.constexpr, FAULT: tl.constexpr, PRODUCTS: tl.constexpr,
):  # fmt: skip
    """One tile of queries of one head, with an online softmax over tiles of keys."""
    sample = tl.program_id(1) // heads
    head = tl.program_id(1) % heads
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    real_rows = rows[:, None] < queries
    query = tl.load(_addresses(q, strides, sample, head, rows, WIDTH), mask=real_rows, other=0.0)

    top = tl.full([TILE], float("-inf"), tl.float32)
    total = tl.zeros([TILE], tl.float32)
    mixed = tl.zeros([TILE, WIDTH], tl.float32)
    for start in range(0, keys, TILE):
        columns = start + tl.arange(0, TILE)
        real_keys = columns[:, None] < keys
        key = tl.load(_addresses(k, strides + 4, sample, head, columns, WIDTH), mask=real_keys, other=0.0)
        value = tl.load(_addresses(v, strides + 8, sample, head, columns, WIDTH), mask=real_keys, other=0.0)
        scores = tl.dot(query, tl.trans(key), input_precision=PRODUCTS) * scale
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
        mixed += tl.dot(weights.to(value.dtype), value, input_precision=PRODUCTS)
        top = higher

    result = (mixed / total[:, None]).to(out.dtype.element_ty)
    tl.store(_addresses(out, strides + 12, sample, head, rows, WIDTH), result, mask=real_rows)


def kernel(fault="", dtypes=(torch.bfloat16, torch.float16), products=None):
    """`products` is tl.dot's precision for float32 operands: "ieee", or by default TF32."""

    def attention(q, k, v, is_causal=False):
        if not q.is_cuda or q.dtype not in dtypes or q.size(-1) not in HEAD_WIDTHS:
            raise ValueError(f"this kernel takes CUDA tensors in {dtypes} and the head sizes {HEAD_WIDTHS}")
        batch, heads, queries, width = q.shape
        if k.shape != v.shape or (k.size(0), k.size(1), k.size(3)) != (batch, heads, width):
            raise ValueError("keys and values must have the batch, the heads and the head size of the queries")
        out = torch.empty(q.shape, dtype=q.dtype, device=q.device)
        value_strides = _as_if_contiguous(v) if fault == "ignores strides" else v.stride()
        strides = torch.tensor([q.stride(), k.stride(), value_strides, out.stride()], device=q.device)
        tiles = max(1, queries // TILE) if fault == "leaves a tile unwritten" else triton.cdiv(queries, TILE)
        scale = 0.0 if fault == "mean of V" else width**-0.5
        constants = {"WIDTH": width, "TILE": TILE, "CAUSAL": bool(is_causal), "FAULT": fault, "PRODUCTS": products}
        _attend[tiles, batch * heads](
            q, k, v, out, strides, heads, queries, k.size(2), scale, **constants, num_stages=1
        )
        return out

    return attention


def _as_if_contiguous(tensor):
    """The strides of a contiguous tensor of this shape, unless they would lead out of its memory."""
    room = tensor.untyped_storage().nbytes() // tensor.itemsize - tensor.storage_offset()
    return tensor.contiguous().stride() if room >= tensor.numel() else tensor.stride()
