"""Re-drawing weights. Small initial weights hide faults, and zeroed projections hide whole sublayers."""

import torch
from torch import Tensor, nn

VECTOR_NOISE = 0.2


@torch.no_grad()
def redraw(modules: list[nn.Module], seed: int) -> None:
    """Draw each trainable matrix with variance 1 / fan-in, and move each vector off its initial value.

    Frozen weights may be fixed tables, and stay. Where all are frozen, the linear layers are drawn all the same.
    """
    generator = torch.Generator().manual_seed(seed)
    owners = {weight: module for module in modules for weight in module.parameters(recurse=False)}
    all_frozen = not any(weight.requires_grad for weight in owners)
    for weight, module in owners.items():
        if weight.is_floating_point() and (weight.requires_grad or (all_frozen and type(module) is nn.Linear)):
            noise = torch.randn(weight.shape, generator=generator, dtype=torch.float32).to(weight)
            if sum(size > 1 for size in weight.shape) < 2 or bool((weight == 1).all()):  # a gain, such as one per head
                weight.add_(VECTOR_NOISE * noise)
            else:
                weight.copy_(noise * _fan_in(weight, module) ** -0.5)
    for module in modules:
        if isinstance(module, nn.Embedding) and module.padding_idx is not None:
            module.weight[module.padding_idx] = 0


def _fan_in(weight: Tensor, module: nn.Module) -> int:
    return weight[0].numel() if isinstance(module, nn.modules.conv._ConvNd) else weight.size(-1)
