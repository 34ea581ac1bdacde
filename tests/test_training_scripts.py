"""A file that trains when it is run is read for its definitions, and trains nothing."""

from pathlib import Path

import pytest

from spec_transformer import check
from spec_transformer.discover.scripts import LEFT_OFF, definitions

MODEL = """\
import torch
from torch import nn

class Norm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x) * GAIN

model = Norm(8)
"""
TRAINING = {
    "a loop": "for _ in range(10**9):\n    model(torch.ones(8)).sum().backward()\n",
    "a function": "def step():\n    model(torch.ones(8)).sum().backward()\ndef main():\n    step()\nmain()\n",
    "a trainer": "class Trainer:\n    def run(self):\n        loss.backward()\nhistory = Trainer().run()\n",
}
AFTERWARDS = "torch.save(model.state_dict(), 'model.pt')\nGAIN = 1.0\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize("training", TRAINING)
def test_it_gets_a_verdict_and_the_checkpoint_is_kept(training):
    Path("homework.py").write_text(MODEL + TRAINING[training] + AFTERWARDS)
    Path("model.pt").write_text("a week of training")
    (report,) = check("homework.py:Norm", effort="quick").targets
    assert (report.verdict, Path("model.pt").read_text()) == ("pass", "a week of training")
    assert "starts to train at line" in report.notes[0]


@pytest.mark.parametrize("line", ["!pip install torch", "%matplotlib inline", "get_ipython().system('pip list')"])
def test_the_lines_of_a_notebook_are_passed_over(line):
    Path("untitled.py").write_text(f"{line}\nGAIN = 1.0\n{MODEL}")
    assert check("untitled.py:Norm", effort="quick")


@pytest.mark.parametrize(
    "source",
    [
        "if __name__ == '__main__':\n    loss.backward()\nlast = len('ab')",
        "def train():\n    loss.backward()\nlast = len('ab')",
        "last = (5\n% 3)",
    ],
)
def test_a_file_that_does_not_train_runs_to_its_end(source):
    names = {"__name__": "module"}
    exec(compile(definitions(source, "module.py"), "module.py", "exec"), names)
    assert (names["last"], LEFT_OFF in names) == (2, False)
