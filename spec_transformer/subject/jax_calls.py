"""Running a JAX function forward and backward on tensors. Importing this module imports JAX."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy
import torch
from torch import Tensor

Frame = tuple[Any, tuple[Any, ...]]  # a call's structure and its leaves, with None where an array belongs

# Checks call at hundreds of shapes. Compiling each whole and unoptimised takes a tenth of the time of eager mode,
# which compiles operation by operation.
QUICK = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


@cache
def _jit() -> Callable[..., Any]:
    try:
        jax.jit(abs, compiler_options=QUICK)(1.0)
    except jax.errors.JaxRuntimeError:  # this release of XLA knows other options
        return partial(jax.jit, static_argnums=0)
    return partial(jax.jit, static_argnums=0, compiler_options=QUICK)


class Program:
    """Compiled, unless the function cannot be, or keeps state that compiling would freeze."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.vetted = function, False
        self.forward, self.backward = _jit()(self._forward), _jit()(self._backward)

    def __call__(self, frame: Frame, arrays: list[Any]) -> Any:
        try:
            result = self.forward(frame, arrays)
            if self.vetted or _same(result, _jit()(partial(self._forward))(frame, arrays)):
                self.vetted = True
                return result
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # it reads the values of its arrays
            pass
        self.forward, self.backward, self.vetted = self._forward, self._backward, True
        return self.forward(frame, arrays)

    def _forward(self, frame: Frame, arrays: list[Any]) -> Any:
        (tree, leaves), left = frame, iter(arrays)
        args, kwargs = jax.tree.unflatten(tree, [next(left) if leaf is None else leaf for leaf in leaves])
        return jax.tree.map(jax.numpy.asarray, self.function(*args, **kwargs))

    def _backward(self, frame: Frame, arrays: list[Any], upstream: list[Any]) -> list[Any]:
        _, pull_back = jax.vjp(lambda given: jax.tree.leaves(self._forward(frame, given)), arrays)
        return pull_back(upstream)[0]


class Differentiated(torch.autograd.Function):
    """Returns the leaves of the result, and then its structure."""

    @staticmethod
    def forward(context: Any, program: Program, frame: Frame, *tensors: Tensor) -> tuple[Any, ...]:
        context.call = program, frame, list(map(_array, tensors))
        outs, structure = jax.tree.flatten(program(*context.call[1:]))
        return *map(_tensor, outs), structure

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        program, frame, arrays = context.call
        try:
            grads = program.backward(frame, arrays, list(map(_array, upstream[:-1])))
        except (TypeError, ValueError) as error:
            raise NotImplementedError(f"JAX cannot differentiate it: {error}") from error
        wanted = context.needs_input_grad[2:]
        return None, None, *(_tensor(grad) if needed else None for grad, needed in zip(grads, wanted, strict=True))


def _array(tensor: Tensor) -> Any:
    if tensor.dtype == torch.float64 and not jax.config.read("jax_enable_x64"):
        raise TypeError("JAX computes in float64 only with jax_enable_x64")
    array = jax.numpy.from_dlpack(tensor.detach().clone(memory_format=torch.contiguous_format))
    # The stride of an axis of size 1 is arbitrary, and JAX 0.5 refuses to compile for one that is not its own choice.
    return jax.device_put(numpy.asarray(array), array.device) if 1 in array.shape else array


def _tensor(array: Any) -> Tensor:
    return torch.from_dlpack(array).clone()


def _same(one: Any, other: Any) -> bool:
    pairs = zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
    return all(torch.equal(_tensor(a).nan_to_num(), _tensor(b).nan_to_num()) for a, b in pairs)
