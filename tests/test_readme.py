"""The README's failure is real, and every link in the docs leads somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def without_measurements(text):
    return re.sub(r"by [\d.]+; rounding explains [\de-]+", "", " ".join(text.split())).split()


def test_the_failure_shown_is_what_the_command_prints():
    command, shown = re.search(r"```console\n\$ (.*?)\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL).groups()
    arguments = [sys.executable, "-m", "spec_transformer", *command.split()[1:]]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    expected = without_measurements(shown)
    assert done.returncode == 1
    assert without_measurements(done.stdout)[: len(expected)] == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
