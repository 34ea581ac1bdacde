"""Which of a module's top-level statements a name depends on."""

import builtins
from bisect import insort
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from .statements import ANY_NAME, Statement


@dataclass
class Slice:
    required: set[Statement] = field(default_factory=set)  # by the name's value, or by its code
    essential: set[Statement] = field(default_factory=set)  # those of them that no function's body alone asks for
    called: set[Statement] = field(default_factory=set)  # whose functions may be called, and so must be complete
    guessed: set[Statement] = field(default_factory=set)  # which may change something that is required
    training: set[Statement] = field(default_factory=set)  # which would change it by training, and are left out


class Program:
    """A module's statements, with those that bind or change each name."""

    def __init__(self, statements: list[Statement]) -> None:
        self.statements = statements
        self.end = len(statements)
        self.binders: dict[str, list[Statement]] = defaultdict(list)
        self._writers: dict[str, list[Statement]] = defaultdict(list)
        for statement in statements:
            for name in statement.binds | statement.effects.changes | statement.effects.may_change:
                self._writers[name].append(statement)
            for name in statement.binds:
                self.binders[name].append(statement)
        self.rebound = [name for name, binders in self.binders.items() if len(binders) > 1 and name != ANY_NAME]

    def writers(self, name: str, before: int) -> list[Statement]:
        """The statements that the name's value depends on, when that with the index `before` starts."""
        found = []
        for statement in reversed(self._writers.get(name, [])):
            if statement.index < before:
                found.append(statement)
                if name in statement.binds and statement.always_binds:
                    break
        for statement in self.binders.get(ANY_NAME, []):
            if statement.index < before and self._may_bind(statement, name, found):
                found.append(statement)
        return found

    def _may_bind(self, statement: Statement, name: str, others: list[Statement]) -> bool:
        """Whether a statement that binds names unseen may bind this one. A star import binds only unknown ones."""
        if not others:
            return not (self.binders.get(name) or hasattr(builtins, name) or name.startswith("__"))
        first = min(others, key=lambda other: other.index)
        return statement.effects.binds_any and first.index < statement.index and not (first.imports or first.defines)

    def add_guess(self, statement: Statement, names: set[str]) -> None:
        """Note that the statement may change these objects too."""
        for name in names - statement.effects.may_change:
            statement.effects.may_change.add(name)
            insort(self._writers[name], statement, key=lambda writer: writer.index)

    def slice_for(self, name: str, called: bool) -> Slice:
        """What gives the name its final value. With `called`, also what its functions read when they are called."""
        found = Slice()
        self._close(self._sources(name, self.end, found), called, found)
        return found

    def slice_from(self, statement: Statement, called: bool) -> Slice:
        """The statement, and what it depends on."""
        found = Slice()
        self._close([statement], called, found)
        return found

    def _close(self, seeds: Iterable[Statement], called: bool, found: Slice) -> None:
        pending = [(statement, called) for statement in seeds]
        essential = [statement for statement, _ in pending]
        while essential:
            if (statement := essential.pop()) not in found.essential:
                found.essential.add(statement)
                for name in statement.reads:
                    essential += self._sources(name, statement.index, found)
        while pending:
            statement, is_called = pending.pop()
            if statement in (found.called if is_called else found.required):
                continue
            found.required.add(statement)
            for name in statement.reads:
                sources = self._sources(name, statement.index, found)
                pending += [(source, is_called or statement.calls) for source in sources]
            if is_called:
                found.called.add(statement)
                for name in self._read_later(statement):
                    pending += [(source, True) for source in self._sources_at_any_time(name, statement, found)]

    def _read_later(self, statement: Statement) -> set[str]:
        """A function that looks names up as strings may read any class or function."""
        if not statement.reads_later & {"globals", "eval"}:
            return statement.reads_later
        return statement.reads_later.union(*(other.binds for other in self.statements if other.defines))

    def _sources_at_any_time(self, name: str, reader: Statement, found: Slice) -> list[Statement]:
        """A function may be called between any two bindings of a name that it reads."""
        times = [binder.index for binder in self.binders.get(name, []) if binder.index > reader.index]
        return [source for time in (*times, self.end) for source in self._sources(name, time, found)]

    def _sources(self, name: str, before: int, found: Slice) -> list[Statement]:
        """The name's writers that are required. The others are added to `found`."""
        required = []
        for statement in self.writers(name, before):
            creates = name in statement.binds and statement.always_binds
            only_unseen = ANY_NAME in statement.binds and not self.binders.get(name)
            if statement.effects.trains and not creates:
                found.training.add(statement)
            elif name in statement.binds | statement.effects.changes or only_unseen:
                required.append(statement)
            else:
                found.guessed.add(statement)
        return required
