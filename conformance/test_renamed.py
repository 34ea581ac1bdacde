"""Names switch no check off: with every inner class and attribute renamed, each plant gets the same verdict."""

import ast
from pathlib import Path

import pytest
from torch import Tensor

from spec_transformer.data.request import Options, Target
from spec_transformer.runner.target import check_target

from .planting import FAULTS, PACKAGE, VARIANTS, planted

# A library's classes cannot be renamed, and a function has no inner names.
OF_MODULES = ("model:", "layers:", "attention:Multi", "modern:", "caches:", "fused:", "torch_modules:")
PLANTS = {name: plant for name, plant in (VARIANTS | FAULTS).items() if plant.target.startswith(OF_MODULES)}
SHARED_WITH_TORCH = {*dir(Tensor), "weight", "bias", "dropout", "heads"}  # only `self.NAME` is surely the specimen's


def meaningless(number):
    """Letters only, since a name's digits are not read."""
    return "Zq" + "".join("bcdfghjklm"[int(digit)] for digit in str(number))


def own_names(trees, kept):
    """The classes that the files define, and the attributes that those assign to themselves."""
    classes, attributes = [], []
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.ClassDef) and node.name != kept and node.bases:
            classes.append(node.name)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_named(node.value, "self"):
            attributes.append(node.attr)
        elif is_buffer_registration(node):
            attributes.append(node.args[0].value)
    class_names = {name: meaningless(number) for number, name in enumerate(dict.fromkeys(classes))}
    return class_names, {name: meaningless(number).lower() for number, name in enumerate(dict.fromkeys(attributes))}


def is_named(node, *names):
    return isinstance(node, ast.Name) and node.id in names


def is_buffer_registration(node):
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "register_buffer"


def rename(folder, kept):
    """Rewrite the folder's files. The class `kept` is the target, whose name may state its intent."""
    trees = {file: ast.parse(file.read_text()) for file in sorted(folder.glob("*.py"))}
    classes, attributes = own_names(trees.values(), kept)
    for file, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef | ast.alias):
                node.name = classes.get(node.name, node.name)
            elif isinstance(node, ast.Name):
                node.id = classes.get(node.id, node.id)
            elif is_buffer_registration(node):
                node.args[0].value = attributes[node.args[0].value]
            elif isinstance(node, ast.Call) and is_named(node.func, "getattr", "hasattr"):
                node.args[1].value = attributes.get(node.args[1].value, node.args[1].value)
            elif isinstance(node, ast.Attribute) and not is_named(node.value, "torch", "nn", "functional", "config"):
                is_own = is_named(node.value, "self") or node.attr not in SHARED_WITH_TORCH
                node.attr = attributes.get(node.attr, node.attr) if is_own else node.attr
        file.write_text(ast.unparse(tree))


def examined(plant, renamed):
    module, name = plant.target.split(":")
    with planted(plant):
        if renamed:
            rename(Path(PACKAGE), kept=name)
        return check_target(
            Target(f"{PACKAGE}/{module}.py:{name}"), Options(effort="standard" if plant.rare else "quick")
        )


def passed(report):
    return {result.id for result in report.results if result.status == "pass"}


@pytest.mark.parametrize("name", PLANTS)
def test_the_verdict_does_not_depend_on_inner_names(name):
    plant = PLANTS[name]
    renamed = examined(plant, renamed=True)
    assert renamed.verdict == ("fail" if plant.check else "pass"), renamed.error
    if not plant.check:
        assert passed(renamed) == passed(examined(plant, renamed=False))


def test_no_inner_name_is_left():
    with planted(VARIANTS["rotary alone"]):
        rename(Path(PACKAGE), kept="LanguageModel")
        text = Path(PACKAGE, "modern.py").read_text()
    assert "class LanguageModel" in text
    assert not any(word in text for word in ("class RMSNorm", "Block(", "self.attention", "self.norm", "'freqs'"))
