"""Every format of the bench report."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from samples import HOSTILE

from spec_transformer.bench.growth import crossovers, growths
from spec_transformer.data.bench import BenchReport, Ceilings, Curve, GateResult, Measured, Point
from spec_transformer.data.errors import NoVerdict
from spec_transformer.report.bench.files import RENDERERS, write_reports
from spec_transformer.report.bench.json_file import read_report, to_json
from spec_transformer.report.bench.terminal import to_terminal
from spec_transformer.report.terminal import Terminal

FORMATS = RENDERERS | {"terminal": lambda report: to_terminal(report, Terminal())}
FIRST_RELEASE = Path(__file__).parent / "fixtures" / "bench-format-1.json"  # never regenerate it


def curve(lengths=(256, 512, 1024)):
    points = [Point(n, 1e-8 * n * n, 4 * n * n, 100 * (n * n + 512 * n), 20 * n * n) for n in lengths]
    return Curve(points, growths(points), crossovers(points, "forward"), "out of memory", "out of memory at 2048")


def report(*targets):
    machine = {"hardware": "Some CPU", "dtype": "float32", "torch": "2.13"}
    return BenchReport(list(targets), machine, Ceilings(1e11, 1e10), "spec-transformer bench", ["A note."])


def gated(name="new.py:f", conformance="pass"):
    gate = [GateResult("forward", "time", "regression", "1.20x the time", 512, 1.2)]
    new = Measured(name, "model", name, conformance, [name], {"forward": curve(), "decode": curve()}, "", name, gate)
    return report(new, Measured("old.py:f", curves={"forward": curve()}, baseline=True))


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        ({}, "pass"),
        ({"conformance": "fail"}, "fail"),
        ({"conformance": "fail", "baseline": True}, "pass"),
        ({"conformance": "error"}, "error"),
        ({"curves": {"forward": Curve()}}, "error"),
        ({"gate": [GateResult("forward", "time", "unclear", "")]}, "error"),
        ({"gate": [GateResult("forward", "memory", "regression", "")], "error": "it crashed"}, "fail"),
    ],
)
def test_verdicts(fields, verdict):
    assert report(Measured("f", **{"curves": {"forward": curve()}} | fields)).verdict == verdict


def test_json_holds_the_public_fields_and_reads_back(tmp_path):
    write_reports(gated(), {"json": tmp_path / "r.json"})
    data = json.loads((tmp_path / "r.json").read_text())
    target = data["targets"][0]
    assert (data["format"], data["verdict"], target["target"]) == (1, "fail", "new.py:f")
    assert {"length", "seconds", "peak_bytes", "flops"} <= set(target["points"][0])
    for quantity in ("time", "memory"):
        assert target["growth"][quantity]["class"] == "quadratic"
        assert target["growth"][quantity]["exponent"] == pytest.approx(2)
    assert read_report(tmp_path / "r.json") == gated()


@pytest.mark.parametrize("render", FORMATS.values(), ids=FORMATS)
def test_a_report_of_the_first_release_still_opens(render):
    assert "new.py:f" in render(read_report(FIRST_RELEASE))


def test_no_field_of_the_first_release_is_dropped_or_changed():
    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], value) for key, value in old.items())
        return all(holds(*pair) for pair in zip(new, old, strict=True)) if isinstance(old, list) else new == old

    assert holds(to_json(read_report(FIRST_RELEASE)), json.loads(FIRST_RELEASE.read_text()))


@pytest.mark.parametrize("render", FORMATS.values(), ids=FORMATS)
def test_the_public_fields_suffice_and_unknown_ones_are_passed_over(tmp_path, render):
    points = [{"length": 8, "seconds": 1, "peak_bytes": 0, "flops": None, "joules": 1}]
    growth = {"time": {"exponent": 2.0, "class": "quadratic"}, "memory": {"exponent": None, "class": "unclear"}}
    data = {"format": 1, "later": [], "targets": [{"target": "lone", "points": points, "growth": growth}]}
    (tmp_path / "r.json").write_text(json.dumps(data))
    assert "lone" in render(read_report(tmp_path / "r.json"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not JSON"),
        ("[]", "not a report"),
        ('{"format": 2}', "has format 2"),
        ('{"format": 1, "targets": [{"target": "f", "results": []}]}', "'points' is missing"),
        ('{"format": 1, "targets": [{"target": 3, "points": [], "growth": {}}]}', "target cannot be 3"),
    ],
)
def test_a_bad_report_is_refused_with_its_flaw(tmp_path, content, message):
    (tmp_path / "r.json").write_text(content)
    with pytest.raises(NoVerdict, match=message):
        read_report(tmp_path / "r.json")


@pytest.mark.parametrize("render", FORMATS.values(), ids=FORMATS)
def test_fast_and_wrong_is_marked_in_every_format(render):
    assert "FAILS CONFORMANCE" in render(gated(conformance="fail"))
    assert "CONFORMANCE" not in render(gated())


@pytest.mark.parametrize("kind", ["html", "markdown", "terminal"])
def test_the_figures_reach_the_reader(kind):
    shown = FORMATS[kind](gated())
    expected = ["quadratic, n^2.00", "10.5 ms", "4.19 MB", "15 GFLOP/s (15%)", "2 GB/s (20%)", "512 in FLOPs"]
    assert [words for words in [*expected, "REGRESSION", "1.20x the time", "Some CPU"] if words not in shown] == []


@pytest.mark.parametrize("kind", ["html", "markdown", "terminal"])
def test_a_report_says_what_ran_and_that_it_conforms(kind):
    target = Measured("f", built="f, with batch 1, causal", conformance="pass", curves={"forward": curve()})
    assert "f, with batch 1, causal; conforms" in FORMATS[kind](report(target))


@pytest.mark.parametrize("width", [60, 80, 110])
def test_tables_fit_the_terminal_and_lose_no_cell(width):
    narrow, wide = (to_terminal(gated(), Terminal(columns, verbose=True)) for columns in (width, 1000))
    assert max(map(len, narrow.splitlines())) <= width
    assert set(narrow.split()) == set(wide.split())


@pytest.mark.parametrize(("lengths", "warned"), [((64, 128, 256), True), ((512, 1024, 2048), False)])
def test_lengths_that_end_before_attention_dominates_get_a_warning(lengths, warned):
    shown = FORMATS["terminal"](report(Measured("f", curves={"forward": curve(lengths)})))
    assert ("before attention dominates" in shown) == warned


@pytest.mark.parametrize("render", FORMATS.values(), ids=FORMATS)
def test_a_user_s_text_stays_text(render):
    shown = render(gated(HOSTILE, "fail"))
    assert not {"\x1b", "\x00", "\r", "\u202e", "\udc80"} & set(shown)
    assert render is FORMATS["terminal"] or "<script>" not in shown


def test_the_plot_is_valid_svg_whose_fit_runs_through_a_power_law_s_points():
    svg = ElementTree.fromstring(RENDERERS["svg"](gated(HOSTILE)))
    band = svg.find(".//{*}line[@class='fit']")
    first, _, last = svg.find(".//{*}polyline").get("points").split()
    assert (first, last) == tuple(f"{band.get('x' + end)},{band.get('y' + end)}" for end in "12")
    assert "slope 2.00" in "".join(svg.itertext())


@pytest.mark.parametrize("kind", ["html", "markdown", "terminal"])
def test_a_target_without_points_shows_why(kind):
    assert "There is no file" in FORMATS[kind](report(Measured("gone.py", error="There is no file")))
