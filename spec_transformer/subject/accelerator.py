"""Keeping an accelerator alive, and exact, while inputs are tried on it.

Discovery learns a target's limits from the exceptions that it raises. On the CPU an index that is out of range is one
more exception. On CUDA it is a device-side assert, after which every call in the process fails, and on MPS it reads
whatever lies in memory. So each indexing operator is tried on the CPU before its kernel is launched.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..data.text import first_line

# The operators whose kernels assert on their integer or boolean operands. `embedding` and `one_hot` call these.
INDEXING = (
    "index", "_index_put_impl_", "index_select", "index_add", "index_add_", "index_copy", "index_copy_", "index_fill_",
    "gather", "scatter", "scatter_", "scatter_add", "scatter_add_", "scatter_reduce", "scatter_reduce_", "take", "put_",
    "masked_scatter_", "_embedding_bag", "_embedding_bag_forward_only", "nll_loss_forward", "nll_loss2d_forward",
    "_assert_async",
)  # fmt: skip
# The dispatcher's last stop before a device's kernel. Only factory functions use it. A dispatch or function mode would
# see every operator, and turn off torch's fast paths and its compiler, which are among the things to be checked.
BEFORE_KERNEL = "BackendSelect"
FIRST_WITH_TF32 = (8, 0)  # a CUDA compute capability


class DeviceLost(Exception):
    """A kernel has left the device unusable for the rest of this process. It is no limit of the target's."""


@contextmanager
def true_float32() -> Iterator[None]:
    """Turn TF32 off. torch 2.9 added a switch for each operator, and once one is used the older getters raise."""
    backends: Any = torch.backends
    operators = []
    if hasattr(backends, "fp32_precision"):
        operators = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul]
    precisions = [operator.fp32_precision for operator in operators]
    matmul, convolution = "highest", True  # torch's defaults
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        convolution = backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        backends.cudnn.allow_tf32 = convolution
        for operator, precision in zip(operators, precisions, strict=True):
            operator.fp32_precision = precision


def has_tf32(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= FIRST_WITH_TF32


@contextmanager
def guarded(device: torch.device) -> Iterator[None]:
    """Make the device behave as the CPU does: a bad index raises an exception, and float32 is not rounded to TF32.

    The second holds even if the target's file has turned TF32 on. A kernel outside torch can still end the device.
    Whatever the block found is then void, and DeviceLost is raised.
    """
    with true_float32(), nullcontext() if device.type == "cpu" else _indices_checked(device):
        yield


@contextmanager
def _indices_checked(device: torch.device) -> Iterator[None]:
    library = torch.library.Library("aten", "IMPL")
    try:
        for operator in _indexing_operators():
            library.impl(operator, partial(_launch, operator, device), BEFORE_KERNEL, with_keyset=True)
        yield
    finally:
        library._destroy()
        _require_alive(device)


def _indexing_operators() -> Iterator[Any]:
    """Each overload that has a kernel of its own. The others are made of these."""
    for name in INDEXING:
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}"):
            full_name = f"{schema.name}.{schema.overload_name}".rstrip(".")
            dispatched = torch._C._dispatch_has_kernel(full_name)
            if dispatched and torch._C._dispatch_has_kernel_for_dispatch_key(full_name, "CPU"):
                yield getattr(getattr(torch.ops.aten, name), schema.overload_name or "default")


def _launch(operator: Any, device: torch.device, keys: torch.DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
    """Run the operator's kernel, unless the CPU refuses the same indices into tensors of the same shapes."""
    with torch._C.DisableTorchFunction():
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        capturing = device.type == "cuda" and torch.cuda.is_current_stream_capturing()  # which forbids a copy
        if not capturing and any(tensor.device == device for tensor in tensors) and all(map(_is_dense, tensors)):
            on_cpu, keywords = tree_map_only(Tensor, _stand_in, (args, kwargs))
            with suppress(NotImplementedError):  # the CPU lacks this dtype, which says nothing about the indices
                operator(*on_cpu, **keywords)
        return operator.redispatch(keys.remove(getattr(torch.DispatchKey, BEFORE_KERNEL)), *args, **kwargs)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _stand_in(tensor: Tensor) -> Tensor:
    """A CPU tensor of this shape. Only what can be an index is copied, so a large embedding table costs nothing."""
    if tensor.is_floating_point() and tensor.numel() > 1:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return tensor.detach().to("cpu", copy=True)


def _require_alive(device: torch.device) -> None:
    try:
        torch.ones(1, device=device).cpu()
    except torch.OutOfMemoryError:
        return
    except RuntimeError as error:
        raise DeviceLost(
            f"a kernel left the device {device} unusable ({first_line(error)}). Most often it read or wrote out of "
            "bounds; `compute-sanitizer` shows where. This process cannot use the device again."
        ) from None
