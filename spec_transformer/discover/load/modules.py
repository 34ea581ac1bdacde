"""The user's own modules, whose top-level statements run only when something that depends on them is asked for.

Reading an attribute of such a module runs the statements that it depends on, in the order of the file.
"""

import __future__

import ast
import importlib
import importlib.util
import sys
import traceback
from contextlib import suppress
from types import ModuleType
from typing import Any

from ...data.names import says
from ...data.text import first_line
from .advice import location, not_installed
from .packages import Imports, is_installed_package, is_project_package
from .patches import REMEMBER, Remembering, remember
from .record import RECORD
from .slicing import Program, Slice
from .statements import Statement, imported_names
from .training import Training, stopping_training
from .variables import path_of
from .writes import diverting_writes

EXECUTION = "__spec_transformer_execution__"  # the attribute of a module that holds its Execution
UNBOUND = object()


class ProjectModule(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        execution = super().__getattribute__("__dict__").get(EXECUTION)
        if execution is not None:
            execution.provide(name)
        return super().__getattribute__(name)


def execution_of(module: object) -> "Execution | None":
    return vars(module).get(EXECUTION) if isinstance(module, ProjectModule) else None


def complete(obj: object) -> None:
    """Before one of the user's classes or functions is called, run the statements that its code reads."""
    execution = execution_of(sys.modules.get(getattr(obj, "__module__", None) or ""))
    if execution:
        execution.provide(getattr(obj, "__qualname__", "").partition(".")[0])


def provide_missing(error: NameError) -> bool:
    """Give a value to the global that the user's code did not find, as when it was reached through a registry.

    Returns whether there is one now, so that the call can be made again.
    """
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    execution, name = frame.f_globals.get(EXECUTION), error.name
    if execution is None or name is None or name in execution.scope:
        return False
    execution.provided.discard(name)
    execution.provide(name)
    return name in execution.scope


class Unavailable(ImportError):
    """Another module's name has no value yet, and nothing needs one."""


class Execution:
    """The statements of one module, and which of them have run."""

    def __init__(self, module: ModuleType, program: Program, file: str) -> None:
        self.scope, self.program, self.file = vars(module), program, file
        self.scope.update({REMEMBER: remember, EXECUTION: self})
        self.nodes = [statement.node for statement in program.statements]
        futures = [node for node in self.nodes if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
        self.flags = sum({getattr(__future__, node.names[0].name).compiler_flag for node in futures})
        self.imported = imported_names(self.nodes)
        self.imports = Imports(self.scope["__package__"])
        self.done: dict[ast.stmt, dict[str, Any]] = {}  # with the values that each statement left in its names
        self.completed: set[ast.stmt] = set()  # those whose functions can be called
        self.failed: set[ast.stmt] = set()
        self.provided: set[str] = set()
        self.absent: ModuleNotFoundError | None = None  # the last import that failed and was passed over
        self.running: set[ast.stmt] = set()

    def provide(self, name: str, called: bool = True) -> None:
        """Run the statements that give the name its final value. With `called`, also those that its code reads."""
        if name in self.provided or (name.startswith("__") and not self.program.binders.get(name)):
            return
        if not self.program.binders.get(name) and name != "__getattr__":
            self.provide("__getattr__")
        if called:
            self.provided.add(name)
        try:
            self._run(self.program.slice_for(name, called))
        except BaseException:
            self.provided.discard(name)
            raise

    def run_spare_statements(self) -> None:
        """Run the definitions and constants that cost nothing. A target's config and parts are looked for in them."""
        for statement in self.program.statements:
            if statement.node in self.done or statement.node in self.failed or statement.effects.trains:
                continue
            is_class = isinstance(statement.node, ast.ClassDef)
            if not (statement.defines or (statement.binds and not statement.calls)):
                continue
            wanted = self.program.slice_from(statement, called=False)
            waiting = [other for other in wanted.required | wanted.guessed if other.node not in self.done]
            is_plain = not any(other.effects.changes or (other.calls and not other.defines) for other in waiting)
            if (is_class or is_plain) and not self.imports.load_a_library(waiting):
                with suppress(Exception, SystemExit), RECORD.passing_over_missing_modules():
                    self._run(wanted)

    @property
    def is_whole(self) -> bool:
        """Whether a plain import would call nothing that has not run here, and import nothing that is missing."""
        left = [statement for statement in self.program.statements if statement.node not in self.done]
        if any(statement.calls and not statement.defines for statement in left):
            return False
        unloaded = {name for statement in left for name in self.imports.modules_by(statement)} - sys.modules.keys()
        return all(is_installed_package(name) for name in unloaded)

    def attempt(self, wanted: Slice, statement: Statement) -> None:
        """Run a statement that the target may not depend on. If it raises, the reader is told."""
        if statement.node in self.failed:
            return
        try:
            with RECORD.passing_over_missing_modules():
                self._run(wanted)
        except (Exception, SystemExit) as error:
            self._note_failure(statement, error)

    def _note_failure(self, statement: Statement, error: BaseException, matters: bool = False) -> None:
        """A missing module is worth a note only where the statement is known to matter."""
        self.failed.add(statement.node)
        if matters or not isinstance(error, ModuleNotFoundError):
            where = location(self.file, statement.node.lineno)
            note = f"{where} may change the target, and could not be run: {type(error).__name__}: {first_line(error)}."
            RECORD.note(note)
            RECORD.failures.append(note)

    def _run(self, wanted: Slice) -> None:
        """Run a slice in the order of the file, with the statements that may change what it requires."""
        guesses = self._guesses(wanted)
        called = wanted.called.union(*(guess.called for guess in guesses.values()))
        chosen = wanted.required.union(*(guess.required for guess in guesses.values()))
        for statement in sorted(wanted.training, key=lambda statement: statement.index):
            RECORD.note(f"The training at {location(self.file, statement.node.lineno)} was not run.")
        for statement in sorted(chosen, key=lambda statement: statement.index):
            served = [guess for guess, its in guesses.items() if statement in its.required]
            if statement in wanted.required:
                self._execute_required(statement, statement in called, statement in wanted.essential)
            elif any(guess.node not in self.failed for guess in served):
                try:
                    self._execute(statement, statement in called)
                except (Exception, SystemExit) as error:
                    for guess in served:
                        self._note_failure(guess, error, self._may_change_an_instance(guess, wanted))
        for statement in called:
            if statement.node in self.done and statement.node not in self.completed:
                self.completed.add(statement.node)
                self._provide_attributes(statement)

    def _execute_required(self, statement: Statement, called: bool, essential: bool) -> None:
        """A module that is not installed stops only what needs it. A function that names it may never be called."""
        try:
            self._execute(statement, called)
        except ModuleNotFoundError as error:
            if essential:
                raise
            self.absent = error
            RECORD.missing.append(not_installed(error, "Some of its code"))
            if not RECORD.quiet:
                RECORD.note(RECORD.missing[-1])
        except NameError:
            if self.absent is None:
                raise
            if essential:
                raise self.absent from None

    def _guesses(self, wanted: Slice) -> dict[Statement, Slice]:
        """The statements that may change what is required, unless they need a library that nothing else does.

        That spares a tracker which is only handed the settings. Any library is imported for a statement that is given a
        model, and for a definition, which is here because its decorator may put it in a registry.
        """
        guesses: dict[Statement, Slice] = {}
        pending = list(wanted.guessed - wanted.required)
        while pending:
            statement = pending.pop()
            if statement in guesses or statement.node in self.done or statement.node in self.failed:
                continue
            its = self.program.slice_from(statement, called=True)
            matters = statement.defines or self._may_change_an_instance(statement, wanted)
            if matters or not self.imports.load_a_library(its.required - wanted.required, besides=wanted.required):
                guesses[statement] = its
                pending += its.guessed
        return guesses

    def _may_change_an_instance(self, statement: Statement, wanted: Slice) -> bool:
        made = [other for other in wanted.required if isinstance(other.node, ast.Assign) and other.calls]
        names = {name for other in made for name in other.binds} & statement.effects.may_change
        return not all(says("settings", name) for name in names)

    def _execute(self, statement: Statement, called: bool) -> None:
        node = statement.node
        is_settled = node in self.completed or (node in self.done and not called)
        if is_settled or node in self.running:  # the latter where two modules import each other
            return
        self.running.add(node)
        try:
            for part in statement.imports:
                if isinstance(part, ast.ImportFrom) and part is node:
                    self._prepare_import(part, called)
            if node not in self.done:
                self._show_values_before(statement.index)
                try:
                    self._evaluate(statement, called)
                    self.done[node] = {}
                    self._keep_values(statement)
                finally:
                    self._show_values_before(self.program.end)
        finally:
            self.running.discard(node)

    def _prepare_import(self, node: ast.ImportFrom, called: bool) -> None:
        """Have the project's module that is imported from give the name its value."""
        other, name = self.project_module(node), node.names[0].name
        if other is None or other is self:  # the latter is a package that imports one of its modules
            return
        if called:
            other.provide(name)
        elif not all(writer.node in other.done for writer in other.program.writers(name, other.program.end)):
            if not other.program.binders.get(name) or not all(one.defines for one in other.program.binders[name]):
                raise Unavailable(name)
            other.provide(name, called=False)

    def _evaluate(self, statement: Statement, called: bool) -> None:
        node = statement.node
        if isinstance(node, ast.ImportFrom) and not called:
            other, alias = self.project_module(node), node.names[0]
            if other and alias.name in other.scope:  # reading the attribute would run all that its code reads
                self.scope[alias.asname or alias.name] = other.scope[alias.name]
                return
        if statement.code is None:
            tree = ast.Module([node], [])
            Remembering(self.imported).generic_visit(tree)
            statement.code = compile(tree, self.file, "exec", self.flags, dont_inherit=True)
        code = statement.code
        if not statement.calls:
            exec(code, self.scope)
            return
        try:
            with diverting_writes(top_level=True), stopping_training():
                exec(code, self.scope)
        except Training:
            where = location(self.file, node.lineno)
            if not statement.binds <= self.scope.keys() and statement.always_binds:
                raise RuntimeError(f"{where} trains a model, which is not done here") from None
            RECORD.note(f"The training at {where} was not run.")

    def _keep_values(self, statement: Statement) -> None:
        """Note what each name that several statements bind now holds, as the work of the last of them that has run."""
        for name in self.program.rebound:
            ran = [one for one in self.program.binders[name] if one.node in self.done and one.index <= statement.index]
            if ran:
                self.done[ran[-1].node][name] = self.scope.get(name, UNBOUND)

    def _show_values_before(self, index: int) -> None:
        """Statements may run out of order. Give each name that several bind the value that it has at this place."""
        for name in self.program.rebound:
            ran = [binder for binder in self.program.binders[name] if binder.node in self.done]
            earlier = [binder for binder in ran if binder.index < index]
            value = self.done[earlier[-1].node].get(name, self.scope.get(name, UNBOUND)) if earlier else UNBOUND
            if value is not UNBOUND:
                self.scope[name] = value
            elif ran:
                self.scope.pop(name, None)

    def _provide_attributes(self, statement: Statement) -> None:
        """Read each `module.name` in its functions now. A compiler may look it up without running any code."""
        modules = {name for name in statement.reads_later if isinstance(self.scope.get(name), ProjectModule)}
        for node in ast.walk(statement.node) if modules else ():
            if isinstance(node, ast.Attribute) and (path := path_of(node)) and path[0] in modules:
                owner = self.scope[path[0]]
                for name in path[1:]:
                    if execution := execution_of(owner):
                        execution.provide(name)
                        owner = execution.scope.get(name)

    def project_module(self, node: ast.AST) -> "Execution | None":
        """The project's module that this import statement names, if it names one."""
        for name in filter(is_project_package, self.imports.modules_of(node)):
            with suppress(ModuleNotFoundError):  # the statement raises it again, if it is needed
                return execution_of(importlib.import_module(name))
        return None
