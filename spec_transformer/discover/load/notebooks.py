"""Reading a notebook, or a file that was exported from one, without the commands that only a notebook can run."""

import ast
import json
import re

# `!ls`, `%time`, `files = !ls`, `Model?`, and the commands that IPython takes without their `%`.
COMMAND = re.compile(r"(\s*)(([\w.]+(, *\w+)* *= *)?[!%]|[\w.]+\?+\s*$|(pip|conda|cd|ls|mkdir|rm|cp|mv|cat)\s)")
TRANSLATIONS = {  # of the commands that bind names or set variables
    r"(\s*)%time +(.*)": r"\1\2",
    r"(\s*)%env +(\w+)[= ] *([\w./,:-]*)\s*": r"\1import os; os.environ['\2'] = '\3'",
    r"%run +(?:\./)?(\w+)\.py\s*": r"from \1 import *",
}
PYTHON_CELLS = ("%%time", "%%capture", "%%prun")  # any other cell magic has a body in another language, or is not run


def code_of_notebook(data: bytes) -> tuple[str, list[int]]:
    """The code cells one after the other, and the numbers of those that are left out because they are no Python."""
    cells = ["".join(cell["source"]) for cell in json.loads(data)["cells"] if cell["cell_type"] == "code"]
    code, unfinished = "", []
    for number, cell in enumerate(cells, start=1):
        if not cell.lstrip().startswith("%%") or cell.lstrip().startswith(PYTHON_CELLS):
            try:
                parse_without_commands(cell, "cell")
                code += f"{cell.rstrip()}\n"
            except SyntaxError:
                unfinished.append(number)
    return code, unfinished


def parse_without_commands(source: str, file: str) -> tuple[ast.Module, bool]:
    """The syntax tree, and whether any command was passed over."""
    lines, passed_over = source.split("\n"), False
    while True:
        try:
            return ast.parse("\n".join(lines), file), passed_over
        except SyntaxError as error:
            if not _pass_over(lines, min(error.lineno or 1, len(lines)) - 1):
                raise
            passed_over = True


def _pass_over(lines: list[str], row: int) -> bool:
    """Replace the command on this row, if there is one, and blank the rows that continue it."""
    for pattern, python in TRANSLATIONS.items():
        if re.fullmatch(pattern, lines[row]):
            lines[row] = re.sub(pattern, python, lines[row])
            return True
    command = COMMAND.match(lines[row])
    if command is None:
        return False
    last = next((index for index in range(row, len(lines)) if not lines[index].endswith("\\")), row)
    lines[row : last + 1] = [f"{command[1]}pass", *[""] * (last - row)]
    return True
