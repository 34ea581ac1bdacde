"""The manual's examples, run as written."""

import re
import shlex
from pathlib import Path

from command import run

from spec_transformer.data.config import read_config

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def test_the_guide_goes_from_green_to_red_and_back(tmp_path):
    source, statuses = tmp_path / "attention.py", []
    for language, text in blocks("ci.md"):
        if language == "python":
            source.write_text(text)
        elif language == "diff":
            old, new = (line[1:] for line in text.splitlines())
            source.write_text(source.read_text().replace(old, new))
        elif language == "sh":
            statuses += [run(tmp_path, *shlex.split(line, comments=True)[1:]).returncode for line in text.splitlines()]
    assert statuses == [0, 0, 1, 0, 0]


def test_the_configuration_examples_are_valid(tmp_path):
    counts = []
    for language, text in blocks("configuration.md"):
        if language == "toml":
            (tmp_path / "pyproject.toml").write_text(text)
            counts.append(len(read_config(tmp_path / "pyproject.toml").targets))
    assert counts == [2, 2]
