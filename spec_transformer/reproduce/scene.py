"""A failure and the call on which it shows, with the names that a script has for the steps of that call."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from ..primitives.probing import precise
from ..primitives.sites import Site, sites
from ..primitives.trace import Node, Trace, record
from ..primitives.violation import Violation
from ..subject import Subject
from ..subject.modules import inside
from ..subject.subject import Call
from .shows import attention

ROOT = "output"


def innermost(trace: Trace, node: Node) -> str:
    """The path of the module that runs the operation itself."""
    return next((span.path for span in trace.spans if node in span), "")


@dataclass
class Scene:
    """A failure, and one call of the target on which it shows."""

    call: Call
    part: Subject  # what the check ran on
    violation: Violation

    @property
    def subject(self) -> Subject:
        return replace(self.call.subject, contexts=())

    @cached_property
    def trace(self) -> Trace:
        return record(precise(self.subject.fresh()), self.call.inputs)

    @property
    def sites(self) -> list[Site]:
        return [site for site in sites(self.trace) if inside(site.softmax.module, self.violation.part or "")]

    @property
    def named(self) -> list[str]:
        """The names that the failure's sentence quotes."""
        return re.findall(r"`([^`]+)`", self.violation.seen)

    def given(self, *roles: str) -> dict[str, Tensor]:
        names = [self.subject.convention.roles.get(each) for each in roles]
        return {name: value for name, value in self.call.arguments.items() if name in names}

    def step(self, node: Node) -> str:
        """By the innermost module that returns it, since a fix may renumber the operations."""
        spans = [s for s in self.trace.spans if s.path and s.returned[:1] == [node] and not s.module._modules]
        if spans and not (node.product and len(node.live) > 1):
            return spans[0].path
        home = innermost(self.trace, node)
        earlier = (
            n for n in self.trace.nodes[: node.index] if n.name == node.name and innermost(self.trace, n) == home
        )
        return f"{home} {node.name} {sum(1 for _ in earlier)}".lstrip()

    def reader(self, node: Node) -> tuple[str, int]:
        """The product that takes this tensor and as which operand, or else the output."""
        user = next((other for other in self.trace.nodes if other.product and node in other.parents), None)
        if user is None:
            return ROOT, 0
        return self.step(user), user.parents.index(node) if self.step(user).count(" ") else 0

    def at(self, site: Site) -> attention.Attention:
        axes = site.mix.own(site.mix.side(site.weights)), site.key_axis
        return attention.Attention(self.step(site.scores.node), *self.reader(site.weights), axes)

    def projections(self, site: Site, *operands: Node) -> list[str]:
        return list(dict.fromkeys(self.step(node) for operand in operands for node in site.origin(operand)))
