"""Reading [tool.spec-transformer], and adding targets to it."""

from dataclasses import replace

import pytest

from spec_transformer.data.config import Config, read_config
from spec_transformer.data.config_edit import with_targets
from spec_transformer.data.errors import NoVerdict
from spec_transformer.data.request import Options, Target

FULL = """\
[tool.spec-transformer]
effort = "quick"
declare = { causal = "yes" }

[tool.spec-transformer.targets."model.py:GPT"]
arguments = { n_layer = 2, rope = { base = 500 } }
waivers = { "attention.scale" = "by design", mask.window = "unquoted" }
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "pyproject.toml").write_bytes(text.encode())
        return read_config(tmp_path / "pyproject.toml")

    return read


@pytest.mark.parametrize("text", [FULL, "\ufeff" + FULL.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_every_key_is_read(read, text):
    waivers = {"attention.scale": "by design", "mask.window": "unquoted"}
    target = Target("model.py:GPT", {"n_layer": 2, "rope": {"base": 500}}, waivers=waivers)
    assert read(text) == Config((target,), Target("", declared={"causal": True}), {"effort": "quick"})


def test_the_caller_outranks_the_defaults_of_the_config(read):
    config = read('[tool.spec-transformer]\nseed = 3\neffort = "quick"\ntimeout = 5')
    assert config.options(seed=0, effort=None) == Options(seed=0, effort="quick")
    assert config.timeout == 5


def test_a_project_without_the_table_states_nothing(read):
    assert read("[tool.ruff]\nline-length = 100") == Config()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('target = ["m.py"]', "Did you mean 'targets'"),
        ('targets = "m.py"', "takes a list"),
        ('targets."m.py".waiver = {}', "target 'm.py': unknown key 'waiver'. Did you mean 'waivers'"),
        ('waivers."causal.noleak" = "why"', "Did you mean 'causal.no-leak'"),
        ('waivers."causal.no-leak" = " "', "needs its reason"),
        ('waivers = ["causal.no-leak"]', "must be a table"),
        ("declare.casual = true", "Did you mean 'causal'"),
        ("declare.causal = 3", "causal cannot be 3"),
        ("declare.causal = [true]", "causal cannot be"),
        ('baseline = "b.json"', "Choose from: arguments, declare"),
        ("seed = true", "whole number"),
        ("timeout = 0", "above 0"),
        ('effort = "max"', "quick, standard, deep"),
        ("seed = ", "line 2"),
        ("[tool.spec_transformer]", "Did you mean 'tool.spec-transformer'"),
    ],
)
def test_mistakes_are_named(read, line, message):
    with pytest.raises(NoVerdict, match=message):
        read(f"[tool.spec-transformer]\n{line}\n")


EXISTING = {
    "empty": "",
    "other tables": "# ours\n[project]\nname   =   'x'  # odd spacing\n\n[tool.ruff]\nx = 1",
    "windows": "\ufeff[project]\r\nname = 'x'\r\n",
    "mixed line ends": "[project]\r\nname = 'x'\nversion = '1'\r\n",
    "tables": FULL + "\n[tool.ruff]\nx = 1\n",
    "list": '[tool.spec-transformer]\ntargets = [\n  "model.py:GPT",  # main\n]\n\n[tool.ruff]\nx = 1\n',
    "list that ends in a comment": '[tool.spec-transformer]\ntargets = [\n  "model.py:GPT"\n  # "old.py:GPT"\n]\n',
    "inline table": '[tool.spec-transformer]\ntargets = { "model.py:GPT" = {} }\n',
    "dotted keys": "[tool]\nspec-transformer.seed = 1\n",
}


@pytest.mark.parametrize("text", EXISTING.values(), ids=EXISTING)
def test_adding_targets_disturbs_nothing(read, text):
    names = ['my "net".py:A', "b.py:B"]
    before, edited = read(text), with_targets(text, names)
    assert read(edited) == replace(before, targets=(*before.targets, *map(Target, names)))
    remaining = iter(edited)
    assert all(char in remaining for char in text), "something was removed or moved"


def test_an_inline_table_that_cannot_be_added_to_is_named():
    with pytest.raises(NoVerdict, match="inline table"):
        with_targets("[tool]\nspec-transformer = { seed = 1 }\n", ["m.py:A"])
