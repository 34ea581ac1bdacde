"""Does SDPA's cuDNN backend give wrong gradients once the incoming gradient changes its strides?

A script in plain torch, for a CUDA device. It exits with 0 if it sees that fault.
"""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention


def query_gradient(backend, q, k, v, incoming):
    q = q.clone().requires_grad_()
    with sdpa_kernel(backend):
        return torch.autograd.grad(scaled_dot_product_attention(q, k, v), q, incoming)[0]


torch.manual_seed(0)
second_errors = []
for length, order in ((128, ("contiguous", "transposed")), (256, ("transposed", "contiguous"))):
    q, k, v, incoming = (torch.randn(2, 4, length, 64, device="cuda", dtype=torch.float16) for _ in range(4))
    layouts = {"contiguous": incoming, "transposed": incoming.transpose(1, 2).contiguous().transpose(1, 2)}
    exact = query_gradient(SDPBackend.MATH, q.double(), k.double(), v.double(), incoming.double())
    for name in order:
        error = (query_gradient(SDPBackend.CUDNN_ATTENTION, q, k, v, layouts[name]) - exact).norm() / exact.norm()
        print(f"Length {length}, {name} incoming gradient: relative error {error:.2g}")
    second_errors.append(error)
assert max(second_errors) > 0.1
