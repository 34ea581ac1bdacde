"""Recipes for faults in gradients, parameters and the loss."""

from collections.abc import Iterator
from functools import partial

from torch import nn

from ...data.names import says
from ..shows import training as show
from .scene import Scene, Show


def gradients(scene: Scene) -> Iterator[Show]:
    yield partial(show.gradients_match, given=scene.given("x", "keys", "values"))


def parameters(scene: Scene) -> Iterator[Show]:
    yield partial(show.weights_are_registered)
    if scene.culprit:
        yield _trains(scene, scene.culprit)
    yield from gradients(scene)


def _trains(scene: Scene, name: str) -> Show:
    """`name` is a stack of layers, a parameter, or a tensor that should be one."""
    stack = scene.subject.modules.get(name)
    if isinstance(stack, nn.ModuleList | nn.Sequential):
        return partial(show.layers_are_distinct, stack=name, name=_shared_weight(stack[0], stack[-1]))
    if name in dict(scene.subject.obj.named_parameters()):
        return partial(show.gets_gradient, name=name)
    return partial(show.is_a_parameter, name=name)


def _shared_weight(first: nn.Module, last: nn.Module) -> str:
    """The name of a weight that both layers hold. Position tables are passed over, since layers may share those."""
    of_first = set(first.parameters())
    shared = [name for name, weight in last.named_parameters() if weight in of_first and not says("table", name)]
    return shared[0]


def loss(scene: Scene) -> Iterator[Show]:
    """Where nothing states the shift, the fault has hidden it, and the fixed code may follow either convention."""
    profile = scene.subject.profile
    shifts = (profile.value("loss_shift"),) if profile.stated("loss_shift") else (0, 1)
    for labels in scene.given("labels").values():
        yield partial(show.loss_is_shifted, labels=labels, shifts=shifts)
