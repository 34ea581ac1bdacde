"""What a run saw in a target and did not exercise: its parameters, methods, flags, parts and lines."""

import ast
from collections.abc import Iterator
from types import CodeType

from torch import nn

from ..data.names import role, says
from ..data.results import LineCoverage, Result, Unchecked, in_any_layer
from ..discover.signatures import entry_point, parameters
from ..primitives.probing import fullest_trace, sites_in
from ..subject import Subject
from ..subject.code import code_objects, methods_of, names_used, own_classes, syntax_of, with_inner_code
from ..subject.coverage import Coverage, lines_of
from ..subject.modules import inside, paths_to, type_name, uncompiled, weights
from .naming import portable

NOT_PASSED = "no check passes this parameter"
NOT_CALLED = "no check calls this method"
NOT_RUN = "this part never ran"
NOT_FLIPPED = "only this value of the flag was built; --effort deep tries the other"


def unchecked(subject: Subject, coverage: Coverage, flags: dict[str, bool], results: list[Result]) -> list[Unchecked]:
    """`flags` are the constructor's boolean arguments that were not flipped, with their values."""
    called = entry_point(subject.obj, subject.convention.method)
    found = [Unchecked(p.name, NOT_PASSED) for p in parameters(called) if p.name not in coverage.arguments]
    found += [Unchecked(name, NOT_CALLED) for name, codes in _methods(subject, coverage) if _never_ran(codes, coverage)]
    found += [Unchecked(f"{name}={value}", NOT_FLIPPED) for name, value in flags.items()]
    found += [Unchecked(path, NOT_RUN) for path in _idle_parts(subject)]
    if gap := _hidden_softmax(subject):
        found.append(gap)
    return found + [Unchecked(result.id, result.reason) for result in results if result.unearned]


def line_coverage(subject: Subject, coverage: Coverage) -> LineCoverage:
    """Over the methods of its own classes, and the functions that ran. Constructors and `raise` lines do not count."""
    codes = [code for function in coverage.entered.values() for code in with_inner_code(function)]
    codes += [code for _, method in _methods(subject, coverage) for code in method]
    codes = [code for code in codes if role("method", code.co_name) != "setup"]  # it may have run before the checks
    due: dict[str, set[int]] = {}
    for code in codes:
        due.setdefault(code.co_filename, set()).update(lines_of(code))

    total = LineCoverage()
    for file, lines in sorted(due.items()):
        lines -= _lines_that_do_not_count(file)
        missed = sorted(lines - coverage.lines.get(file, set()))
        total.lines += len(lines)
        total.run += len(lines) - len(missed)
        if missed:
            total.missed[portable(file)] = missed
    return total


def _lines_that_do_not_count(file: str) -> set[int]:
    """Those that refuse an input, and the headers of functions, which have an instruction and never run."""
    lines: set[int] = set()
    for node in ast.walk(syntax_of(file)):
        refusal = node.msg if isinstance(node, ast.Assert) else node if isinstance(node, ast.Raise) else None
        if refusal:
            lines.update(range(refusal.lineno, (refusal.end_lineno or 0) + 1))
        if isinstance(node, ast.FunctionDef):
            lines.update(range(node.lineno, node.body[0].lineno))
    return lines


def _methods(subject: Subject, coverage: Coverage) -> Iterator[tuple[str, list[CodeType]]]:
    """The methods of its own classes, each with its code. Those that build, describe or store a module are left out."""
    for cls in own_classes([uncompiled(subject.obj), *subject.modules.values()]):
        methods = methods_of(cls)
        building = names_used(method for name, method in methods.items() if says("initialiser", name))
        for name, method in methods.items():
            codes = list(code_objects(method))
            plumbing = name not in ("forward", "__call__") and (name.startswith("__") or hasattr(nn.Module, name))
            getter = isinstance(vars(cls)[name], property)
            builds = name in building or says("initialiser", name)
            if codes and coverage.is_own(codes[0].co_filename) and not (plumbing or getter or builds):
                yield f"{type_name(cls)}.{name}", codes


def _never_ran(codes: list[CodeType], coverage: Coverage) -> bool:
    return (codes[0].co_filename, codes[0].co_firstlineno, codes[0].co_name) not in coverage.entered


def _idle_parts(subject: Subject) -> list[str]:
    """The outermost parts none of whose weights a call reads, in any layer of their stack."""
    held = weights(subject.obj)
    trace = fullest_trace(subject) if held else None
    if trace is None or trace.opaque:  # a kernel outside torch reads weights unseen
        return []
    read = {in_any_layer(node.name) for node in trace.nodes if node.redo is None}
    read |= {in_any_layer(span.path) for span in trace.spans}
    idle: dict[str, str] = {}
    for name in held:
        for path in paths_to(name):
            if not any(inside(other, in_any_layer(path)) for other in read):
                idle.setdefault(in_any_layer(path), path)
                break
    return list(idle.values())


def _hidden_softmax(subject: Subject) -> Unchecked | None:
    if not (subject.layered or subject.bare):
        return None
    sites = sites_in(subject, fullest_trace(subject))
    advice = "point at the function that takes queries, keys and values"
    if any(site.stand_in for site in sites):
        return Unchecked("the softmax", f"it runs in a kernel outside torch; {advice}")
    if sites or (subject.headed and subject.profile.value("weights") == "softmax"):
        return None
    if subject.profile.stated("weights"):
        return Unchecked("the attention's formula", "it has no softmax, and no other formula is known")
    return Unchecked("the softmax, scale and heads", f"no softmax could be followed; if it has one, {advice}")
