"""The parts of the GPU command that can be shown without a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import gpu

ROOT = Path(__file__).parents[1]
ONE_SMALL_CLASS = """
import sys
from pathlib import Path
from benchmarks import direct
from benchmarks.suite.cost import StandardCostCpu

StandardCostCpu.params = [["plain", "flex"], ["forward"], [16]]
sys.exit(not direct.run([StandardCostCpu], "cpu", "a" * 40, Path(sys.argv[1])))
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would run")
def test_it_refuses_a_machine_without_a_gpu(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", "--out", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "torch sees no CUDA device" in done.stderr


def test_an_output_folder_with_a_space_stays_one_argument():
    assert gpu.arguments_of("timer", Path("my reports"), "")[-2:] == ["--out", "my reports/bench-gpu-timer.json"]


def test_results_stored_without_asv_are_read_by_asv(tmp_path):
    results = pytest.importorskip("asv.results")
    subprocess.run([sys.executable, "-c", ONE_SMALL_CLASS, tmp_path], cwd=ROOT, check=True)
    (stored,) = results.iter_results(str(tmp_path))
    name = "cost.StandardCostCpu.track_peak_bytes"
    known = json.loads((ROOT / "reports/bench-asv/benchmarks.json").read_text())[name]
    (peak,) = stored.get_result_value(name, [known["params"][0][:1], known["params"][1][:1], ["16"]])
    assert (stored.commit_hash, stored.benchmark_version[name]) == ("a" * 40, known["version"])
    assert peak > 0
