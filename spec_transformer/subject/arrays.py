"""The codec between tensors and the arrays of NumPy and JAX."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .modules import dtype_name

Function = Callable[..., Any]


def from_numpy(function: Function) -> Function:
    """Arrays share the tensors' memory and strides, so that the checks see what it does to either."""

    def tensor(array: numpy.ndarray) -> Tensor:
        shareable = array.flags.writeable and min(array.strides, default=0) >= 0
        return torch.from_numpy(array if shareable else array.copy())

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        floats = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor) and t.is_floating_point()]
        dtype = floats[0].dtype if floats else torch.float32
        args, kwargs = tree_map_only(Tensor, lambda t: t.detach().numpy(), _dtypes_of(numpy, (args, kwargs)))
        result = tree_map_only(numpy.ndarray, tensor, function(*args, **kwargs))
        # NumPy promotes to float64 at the slightest cause, which does not make the result more exact than its inputs.
        return tree_map_only(Tensor, lambda t: t.to(dtype) if t.dtype == torch.float64 else t, result)

    return call


def from_jax(function: Function) -> Function:
    """Its backward pass is JAX's own."""
    import jax

    from .jax_calls import Differentiated, Program

    program = Program(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten(_dtypes_of(jax.numpy, (args, kwargs)))
        rest = tuple(None if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        *outs, structure = Differentiated.apply(program, (tree, rest), *(t for t in leaves if isinstance(t, Tensor)))
        return jax.tree.unflatten(structure, outs)

    return call


def _dtypes_of(library: Any, given: Any) -> Any:
    return tree_map_only(torch.dtype, lambda dtype: getattr(library, dtype_name(dtype)), given)
