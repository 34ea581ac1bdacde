"""Reading a file that was exported from a notebook, without the commands that only a notebook can run."""

import ast
import re

MAGIC = re.compile(r"(\s*)([!%]|get_ipython\(\))")


def without_commands(source: str, file: str) -> str:
    """Jupyter exports `!pip install` as a call of `get_ipython`, and Colab leaves it as it is."""
    lines = source.split("\n")
    if "get_ipython" in source and "IPython" not in source:
        for row in [row for row, line in enumerate(lines) if line.lstrip().startswith("get_ipython()")]:
            _pass_over(lines, row)
    while True:
        try:
            ast.parse("\n".join(lines), file)
            return "\n".join(lines)
        except SyntaxError as error:
            if not _pass_over(lines, min(error.lineno or 1, len(lines)) - 1):
                raise


def _pass_over(lines: list[str], row: int) -> bool:
    """Replace the command on this row, if there is one, and blank the rows that continue it."""
    command = MAGIC.match(lines[row])
    if command is None:
        return False
    last = next((index for index in range(row, len(lines)) if not lines[index].endswith("\\")), row)
    lines[row : last + 1] = [f"{command[1]}pass", *[""] * (last - row)]
    return True
