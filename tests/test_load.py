"""Importing files as users have them. Each test has a process of its own, since imports last."""

import pytest

from spec_transformer.data.errors import NoVerdict
from spec_transformer.discover.load import split
from spec_transformer.runner.process import Worker

FETCH = """\
from spec_transformer.discover.load import import_target, split

def fetch(name):
    _, found = import_target(*split(name))
    return found() if callable(found) else found
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    return folder


@pytest.fixture
def fetch(tmp_path, project):
    (tmp_path / "fetching.py").write_text(FETCH)
    with Worker(env={"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}, cwd=project) as worker:

        def fetch(name, files):
            for path, text in files.items():
                (project / path).parent.mkdir(parents=True, exist_ok=True)
                (project / path).write_text(text)
            return worker.call("fetching:fetch", name)

        yield fetch


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("model.py:GPT", ("model.py", "GPT")),
        ("model.py::GPT", ("model.py", "GPT")),
        ("model.py", ("model.py", None)),
        ("a.b:C.d", ("a.b", "C.d")),
        (r"C:\my code\model.py", (r"C:\my code\model.py", None)),
        (r"C:\my code\model.py:GPT", (r"C:\my code\model.py", "GPT")),
    ],
)
def test_split(name, parts):
    assert split(name) == parts


LAYOUTS = {
    "sibling": ("a b/m.py:X", {"a b/m.py": "from util import X", "a b/util.py": "X = 1"}),
    "late sibling": ("m.py:f", {"m.py": "def f():\n import util\n return util.X", "util.py": "X = 1"}),
    "relative": ("p/q/m.py:X", {"p/__init__.py": "", "p/q/m.py": "from ..u import X", "p/u.py": "X = 1"}),
    "relative, no __init__": ("a/p/m.py:X", {"a/p/m.py": "from .u import X", "a/p/u.py": "X = 1"}),
    "relative, in the root": ("m.py:X", {"m.py": "from . import u\nX = u.X", "u.py": "X = 1"}),
    "sibling in a package": ("p/m.py:X", {"p/__init__.py": "", "p/m.py": "from u import X", "p/u.py": "X = 1"}),
    "from the project's root": ("p/m.py:X", {"p/m.py": "from q.u import X", "q/u.py": "X = 1"}),
    "src, by file": ("src/p/m.py:X", {"src/p/m.py": "from p.u import X", "src/p/u.py": "X = 1"}),
    "src, by module": ("p.m:X", {"src/p/__init__.py": "", "src/p/m.py": "X = 1"}),
    "package folder": ("./p:X", {"p/__init__.py": "from .u import X", "p/u.py": "X = 1"}),
    "a standard name": ("types.py:X", {"types.py": "X = 1"}),
    "a dot in the name": ("model-v1.2.py:X", {"model-v1.2.py": "X = 1"}),
    "a dot in a package's file": ("p/m.v2.py:X", {"p/m.v2.py": "from .u import X", "p/u.py": "X = 1"}),
    "arguments": ("m.py:X", {"m.py": "import argparse\nargparse.ArgumentParser().parse_args()\nX = 1"}),
    "main guard": ("m.py:X", {"m.py": "X = 1\nif __name__ == '__main__':\n X = 2"}),
    "dotted attribute": ("m.py:A.B.x", {"m.py": "class A:\n class B:\n  x = 1"}),
}  # fmt: skip


@pytest.mark.parametrize(("name", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_layout_loads_and_leaves_nothing(fetch, project, name, files):
    assert fetch(name, files) == 1
    assert not list(project.parent.glob("my project*/**/__pycache__"))


def test_two_projects_keep_their_own_modules(fetch):
    files = {f"{n}/{file}": text for n in "ab" for file, text in [("m.py", "from u import X"), ("u.py", f"X = {n!r}")]}
    assert [fetch(f"{folder}/m.py:X", files) for folder in "aba"] == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("modle.py:X", "", "no file modle.py. Did you mean 'model.py'"),
        ("nothing.at.all:X", "", "no module 'nothing'"),
        ("./:X", "", "is a folder"),
        ("model.py:Gpt2", "class GPT2: ...", "Did you mean 'GPT2'"),
        ("model.py:Zzz", "from os import getcwd\nclass GPT: ...", "Choose from: GPT.$"),
        ("model.py:X", "\nimport not_installed as X", r"needs the module 'not_installed'.*model.py:2"),
        ("model.py:X", "def f(:", "model.py:1"),
        ("model.py:X", "import sys\nX = sys.exit(0)", "called exit.*depends on this statement"),
        ("model.py:X", "X = open('input.txt')", r"FileNotFoundError.*model.py:1.*depends on this statement"),
    ],
)
def test_errors_name_cause_and_fix(fetch, name, source, message):
    with pytest.raises(NoVerdict, match=message):
        fetch(name, {"model.py": source})
