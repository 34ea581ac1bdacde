"""A failure and the call on which it shows, with the names that a script has for the steps of that call."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, partial

from torch import Tensor

from ...primitives.graph import Node, Trace
from ...primitives.probing import precise
from ...primitives.sites import Site, sites
from ...primitives.trace import record
from ...primitives.violation import Violation
from ...subject import Subject
from ...subject.modules import inside
from ...subject.subject import Call
from ..shows.attention import AttentionSteps
from ..shows.watch import OUTPUT

Show = partial[str | None]  # a function of `shows`, with all its arguments but `model` and `run`


def module_of(trace: Trace, node: Node) -> str:
    """The path of the innermost module that runs the operation."""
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
        """The attentions in the faulty part."""
        return [site for site in sites(self.trace) if inside(site.softmax.module, self.violation.part or "")]

    @property
    def culprit(self) -> str:
        """The weight, table or module that the failure's sentence names first, if any."""
        quoted = re.search(r"`([^`]+)`", self.violation.seen)
        return quoted[1] if quoted else ""

    def given(self, *roles: str) -> dict[str, Tensor]:
        """The call's arguments that have these roles, by the target's names for them."""
        names = [self.subject.convention.roles.get(role) for role in roles]
        return {name: value for name, value in self.call.arguments.items() if name in names}

    def step(self, node: Node) -> str:
        """The name that `watch` has for the operation. A module's is preferred, as a fix may renumber operations."""
        return self._leaf_module_returning(node) or self._numbered(node)

    def reader(self, node: Node) -> tuple[str, int]:
        """The product that takes this tensor and as which operand, or else the output."""
        product = next((other for other in self.trace.nodes if other.product and node in other.parents), None)
        if product is None:
            return OUTPUT, 0
        if module := self._leaf_module_returning(product):
            return module, 0
        return self._numbered(product), product.parents.index(node)

    def attention_steps(self, site: Site) -> AttentionSteps:
        mix, operand = self.reader(site.weights)
        return AttentionSteps(self.step(site.scores.node), mix, operand, (site.weighting.own, site.key_axis))

    def projections(self, site: Site, *operands: Node) -> list[str]:
        """The steps whose results become these operands of the attention, each once."""
        return list(dict.fromkeys(self.step(node) for node in site.origin(*operands)))

    def _leaf_module_returning(self, node: Node) -> str:
        if node.product and len(node.live) > 1:  # a product of two activations is wanted with its own operands
            return ""
        for span in self.trace.spans:
            if span.path and span.returned[:1] == [node] and not span.module._modules:
                return span.path
        return ""

    def _numbered(self, node: Node) -> str:
        module = module_of(self.trace, node)
        earlier = [other for other in self.trace.nodes[: node.index] if other.name == node.name]
        count = sum(module_of(self.trace, other) == module for other in earlier)
        return f"{module} {node.name} {count}".lstrip()
