"""Re-drawing weights. Small initial weights hide faults, and zeroed projections hide whole sublayers."""

import torch
from torch import nn


def redraw(modules: list[nn.Module], seed: int) -> None:
    """Draw each trainable matrix with variance 1 / fan-in, and move each vector off its initial value."""
    generator = torch.Generator().manual_seed(seed)
    owners = {weight: module for module in modules for weight in module.parameters(recurse=False)}
    all_frozen = not any(weight.requires_grad for weight in owners)
    with torch.no_grad():
        for weight, module in owners.items():
            if not weight.is_floating_point() or not (
                weight.requires_grad or (all_frozen and type(module) is nn.Linear)
            ):
                continue
            noise = torch.randn(weight.shape, generator=generator, dtype=torch.float32).to(weight)
            if sum(size > 1 for size in weight.shape) < 2 or "norm" in type(module).__name__.lower():
                weight.add_(0.2 * noise)
            else:
                convolution = isinstance(module, nn.modules.conv._ConvNd)
                weight.copy_(noise * (weight[0].numel() if convolution else weight.size(-1)) ** -0.5)
        for module in modules:
            if isinstance(module, nn.Embedding) and module.padding_idx is not None:
                module.weight[module.padding_idx] = 0
