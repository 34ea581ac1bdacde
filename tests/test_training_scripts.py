"""Importing a script trains nothing and destroys nothing."""

import sys
from pathlib import Path

import pytest
import torch

from spec_transformer import check

MODEL = """\
import os, shutil, tempfile, torch
from torch import nn

class Norm(nn.LayerNorm):
    pass

model = Norm(8)
"""
OPTIMISER = "optimiser = torch.optim.SGD(model.parameters(), 0.1)\n"
LOOP = "while True:\n    model(torch.ones(8)).sum().backward()\n    optimiser.step()\n"
HARMS = {
    "a loop": (OPTIMISER + LOOP, "train a model (homework.py:8)"),
    "a step before a definition": (OPTIMISER + "optimiser.step()\ndef later(): ...\n", "train a model (homework.py:9)"),
    "a loop that catches errors": (
        OPTIMISER + "while True:\n    try: optimiser.step()\n    except Exception: pass\n",
        "train",
    ),
    "torch.save": ("torch.save({}, 'model.pt')\n", "overwrite model.pt"),
    "open": ("open('model.pt', 'w')\n", "overwrite model.pt"),
    "a rename": ("open('new', 'w').close()\nos.replace('new', 'model.pt')\n", "overwrite model.pt"),
    "a removal": ("os.remove('model.pt')\n", "delete model.pt"),
    "rmtree": ("shutil.rmtree('.')\n", "delete"),
}
HARMLESS = {
    "a smoke test": "model(torch.ones(8)).sum().backward()\n",
    "an optimiser that takes no step": OPTIMISER,
    "its own files": "os.mkdir('out')\nfor _ in 'ab': torch.save({}, 'out/a.pt')\nshutil.rmtree('out')\n",
    "a log that it starts ahead of its definitions": "open('homework.log', 'w').close()\ndef later(): ...\n",
    "a temporary file of the same name": "with tempfile.TemporaryDirectory() as d: torch.save({}, d + '/model.pt')\n",
    "the null device": "open(os.devnull, 'w').close()\n",
    "a log that it adds to": "open('model.pt', 'a').close()\n",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.pt").write_text("a week of training")
    Path("homework.log").write_text("the last run")
    save = torch.save
    yield
    assert (Path("model.pt").read_text(), torch.save) == ("a week of training", save)


def checked(source, name="Norm"):
    Path("homework.py").write_text(source)
    (report,) = check(f"homework.py:{name}", effort="quick").targets
    return report


@pytest.mark.parametrize("harm", HARMS)
def test_the_import_is_stopped_and_the_verdict_given(harm):
    source, words = HARMS[harm]
    report = checked(MODEL + source)
    assert report.verdict == "pass"
    assert words in report.notes[0]


@pytest.mark.parametrize("source", HARMLESS)
def test_a_harmless_file_runs_to_its_end(source):
    report = checked(MODEL + HARMLESS[source] + "LastNorm = Norm\n", "LastNorm")
    assert (report.verdict, report.notes) == ("pass", [])


def test_a_name_behind_the_stop_is_explained():
    report = checked(MODEL + "torch.save({}, 'model.pt')\nLastNorm = Norm\n", "LastNorm")
    assert "stopped where it would overwrite model.pt" in report.error


def test_an_imported_script_is_stopped_too():
    Path("training.py").write_text(MODEL + OPTIMISER + LOOP)
    report = checked("import torch\nfrom training import Norm\ntorch.save({}, 'model.pt')\n")
    assert "stopped where it would train a model" in report.error


def test_the_callers_own_files_are_not_guarded_afterwards():
    checked(MODEL)
    Path("homework.py").write_text("")
    assert Path("homework.py").read_text() == ""


@pytest.mark.parametrize("line", ["!pip install \\\n  torch", "%matplotlib inline", "get_ipython().system('pip list')"])
def test_the_commands_of_a_notebook_are_passed_over(line):
    report = checked(f"{line}\nremainder = (5\n% 3)\n{MODEL}")
    assert (report.verdict, report.notes) == ("pass", ["Its notebook commands were passed over."])
