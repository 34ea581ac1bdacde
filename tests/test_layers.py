"""The shape of the package: imports run one way, and the tables agree with the code."""

import ast
import re
from pathlib import Path

import pytest

import spec_transformer
from spec_transformer.checks import REGISTRY
from spec_transformer.data.catalogue import CATALOGUE, read_table
from spec_transformer.data.profile import MASK_MEANINGS, parse_declaration
from spec_transformer.diagnose.causes import EXPLAINERS
from spec_transformer.diagnose.headline import CLEAREST, EXPLAINS
from spec_transformer.subject.masks import MEANINGS

PACKAGE = Path(spec_transformer.__file__).parent
LAYERS = [
    {"data"},
    {"reference"},
    {"subject"},
    {"primitives"},
    {"discover"},
    {"checks"},
    {"diagnose"},
    {"bench", "comparison", "reproduce"},
    {"runner"},
    {"report"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imported_layers(path):
    package = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level > len(package):
            yield from [node.module.split(".")[0]] if node.module else (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", sorted(HEIGHT))
def test_imports_run_down(layer):
    files = list((PACKAGE / layer).rglob("*.py"))
    upward = {
        (path.name, name)
        for path in files
        for name in imported_layers(path)
        if name != "__version__" and HEIGHT.get(name, len(LAYERS)) > HEIGHT[layer]
    }
    assert files
    assert not upward


def test_every_invariant_has_a_check():
    assert [id for id in CATALOGUE if not REGISTRY[id]] == []


def test_the_diagnosis_names_only_real_checks():
    assert {*EXPLAINS, *CLEAREST, *EXPLAINERS} <= set(CATALOGUE)


def test_every_mask_meaning_can_be_declared():
    assert set(MEANINGS) == set(MASK_MEANINGS)


def test_known_variants_are_valid_declarations_with_reasons():
    for variant in read_table("known.toml")["variant"]:
        assert len(variant["reason"].split()) > 3
        for key, value in variant["declare"].items():
            assert parse_declaration(key, value) == value


def test_every_name_pattern_compiles_and_needs_a_word():
    for table in read_table("names.toml").values():
        for pattern in table.values():
            assert not re.search(pattern, "")
