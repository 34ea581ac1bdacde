"""Reading a training script or an exported notebook for its definitions, without training or installing anything."""

import ast
import re

LEFT_OFF = "__left_off_at__"  # in a module that was not run to its end: the line at which training starts
TRAINING_CALLS = frozenset(["backward", "fit"])
DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
MAGIC = re.compile(r"(\s*)[!%]")


def definitions(source: str, file: str) -> ast.Module:
    """The file, less what only a notebook can run. From where it starts to train, only definitions are kept.

    What follows training would otherwise save an untrained model over the user's checkpoint.
    """
    tree = _parse(source.split("\n"), file)
    body = [statement for statement in tree.body if not _calls_notebook(statement)]
    training = _training_names(tree)
    for index, statement in enumerate(body):
        if not (isinstance(statement, DEFINITIONS) or _is_guarded(statement)) and _calls(statement) & training:
            marker = ast.parse(f"{LEFT_OFF} = {statement.lineno}").body
            body[index:] = [*marker, *filter(_only_defines, body[index:])]
            break
    return ast.Module(body, tree.type_ignores)


def _parse(lines: list[str], file: str) -> ast.Module:
    """Colab leaves `!pip install` and `%matplotlib` in the files that it exports."""
    while True:
        try:
            return ast.parse("\n".join(lines), file)
        except SyntaxError as error:
            row = (error.lineno or 1) - 1
            magic = MAGIC.match(lines[row]) if row < len(lines) else None
            if magic is None:
                raise
            lines[row] = f"{magic[1]}pass"


def _calls(node: ast.AST) -> set[str]:
    """The names of the functions and methods that are called in it."""
    called = (inner.func for inner in ast.walk(node) if isinstance(inner, ast.Call))
    return {getattr(function, "attr", None) or getattr(function, "id", "") for function in called}


def _calls_notebook(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and "get_ipython" in _calls(statement)


def _training_names(tree: ast.Module) -> set[str]:
    """Those of the calls that train, and of the file's functions that lead to one."""
    calls = [(node.name, _calls(node)) for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    found = set(TRAINING_CALLS)
    while more := {name for name, called in calls if called & found and not name.startswith("__")} - found:
        found |= more
    return found


def _is_guarded(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)


def _only_defines(statement: ast.stmt) -> bool:
    """An import, a function, a class, or a constant that is spelt out."""
    if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        return not any(isinstance(node, ast.Name) for node in ast.walk(statement.value))
    return isinstance(statement, DEFINITIONS)
