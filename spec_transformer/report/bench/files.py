"""Write a bench report in the formats asked for."""

from collections.abc import Mapping
from pathlib import Path

from ...data.bench import BenchReport
from ..files import write_atomically, write_json
from .json_file import to_json
from .markdown import to_markdown
from .page import to_html
from .plot import to_svg

RENDERERS = {"html": to_html, "markdown": to_markdown, "svg": to_svg}
FORMATS = ("json", *RENDERERS)


def write_reports(report: BenchReport, paths: Mapping[str, Path]) -> None:
    """`paths` names the file for some of the FORMATS."""
    for name, path in paths.items():
        if name == "json":
            write_json(path, to_json(report))
        else:
            write_atomically(path, RENDERERS[name](report))
