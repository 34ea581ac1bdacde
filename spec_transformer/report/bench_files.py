"""Write a bench report in the formats asked for."""

from collections.abc import Mapping
from pathlib import Path

from ..data.bench import BenchReport
from .bench_json import to_json
from .bench_markdown import to_markdown
from .bench_page import to_html
from .bench_plot import to_svg
from .files import write_atomically, write_json

RENDERERS = {"html": to_html, "markdown": to_markdown, "svg": to_svg}


def write_reports(report: BenchReport, paths: Mapping[str, Path]) -> None:
    """The keys of `paths` are `json`, `html`, `markdown` and `svg`."""
    for kind, path in paths.items():
        if kind == "json":
            write_json(path, to_json(report))
        else:
            write_atomically(path, RENDERERS[kind](report))
