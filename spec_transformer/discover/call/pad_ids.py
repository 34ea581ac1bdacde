"""Finding the token that a target masks by itself."""

from ...primitives.probing import traced
from ...subject import Port, Subject


def pad_ports(subject: Subject, ports: list[Port]) -> list[Port]:
    """A target that compares its tokens with one id, and takes no padding mask for them, means to mask that id."""
    stated = subject.profile.value("pad_id")
    if stated is False:
        return []
    found = []
    for memory, stream in ((False, subject.stream), (True, subject.memory)):
        if not (stream and stream.tokens) or any(port.memory == memory and port.per_sample for port in ports):
            continue
        pad = _compared_id(subject, "keys" if memory else "x")
        # A causal decoder may rightly leave its own padding unmasked, so a declaration alone does not bind it.
        decoder = subject.needs_memory and not memory
        if type(stated) is int and (pad is not None or not decoder):
            pad = stated
        if pad is not None:
            subject.profile.note("pad_id", pad, "probed")
            found.append(Port((), memory, pad))
    return found


def _compared_id(subject: Subject, sequence: str) -> int | None:
    """The id that a sequence's tokens are compared with, on the way to the output or to a mask that is then lost."""
    trace = traced(subject)
    if trace is None:
        return None
    outputs = [node for node in trace.returned if node.value.ndim]  # not the loss, which may ignore an id
    for node in trace.nodes:
        if not node.does("comparison") or len(node.args) < 2:
            continue
        tokens, token = node.parents[0], node.args[1]
        are_tokens = tokens.sources == {sequence} and not (tokens.value.is_floating_point() or tokens.learned)
        if are_tokens and type(token) is int and token >= 0:
            is_pad = token == subject.facts.get("pad") and not subject.takes("labels")
            if is_pad or any(map(node.feeds, outputs)):
                return token
    return None
