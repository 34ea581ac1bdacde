"""How long does a verdict take? Each figure is a ratio of two things measured in turn, in one run.

The peer is pytest-torch, which must be installed. The Hugging Face models are read from the hub or its cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from spec_transformer.data.bench import BenchPlan

from .record import record

ROOT = Path(__file__).parents[1]
SMALL_LM, PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
SMALL_TARGETS = [
    "spec_transformer.reference:attention",
    "spec_transformer.reference:MultiHeadAttention",
    "spec_transformer.reference:LayerNorm",
    "spec_transformer.reference:PositionalEncoding",
    "spec_transformer.reference:DecoderLayer",
    "spec_transformer.reference:Transformer",
    "torch.nn:TransformerEncoderLayer",
]
# What the peer's tests of inference, invariance and gradients look at.
SHARED = [
    "mode.deterministic",
    "mode.inputs-untouched",
    "batch.independent",
    "mask.zero-weight",
    "mask.padding-neutral",
    "numerics.layout",
    "grad.reaches-parameters",
]
IMPORTS = """
import time, pytest, torch, transformers.models.llama.modeling_llama, transformers.models.gpt2.modeling_gpt2
import transformers.models.auto.modeling_auto, pytest_torch.zero_code, spec_transformer.runner.target
from resource import RUSAGE_SELF, getrusage
from spec_transformer import check
start, imported = time.perf_counter(), getrusage(RUSAGE_SELF).ru_maxrss
"""
REPORT = "print(time.perf_counter() - start, 1024 * (getrusage(RUSAGE_SELF).ru_maxrss - imported))"
CLI = ["-m", "spec_transformer"]


def run(arguments: list[str], folder: Path, status: int = 0) -> tuple[float, str]:
    start = time.perf_counter()
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode != status:
        raise SystemExit(f"{arguments} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start, done.stdout


def after_imports(statement: str, folder: Path) -> tuple[float, float]:
    """Seconds and peak bytes."""
    seconds, peak = run(["-c", f"{IMPORTS}{statement}\n{REPORT}"], folder)[1].split()[-2:]
    return float(seconds), float(peak)


def one_round(folder: Path) -> dict[str, tuple[float, float]]:
    """Each figure as (ours, what it is held against)."""

    def whole(*arguments: str, status: int = 0) -> float:
        return run(list(arguments), folder, status)[0]

    def checking(target: str, options: str = "") -> tuple[float, float]:
        return after_imports(f"assert check({target}, {options}).verdict == 'pass'", folder)

    torch = whole("-c", "import torch")
    peer = ["-q", "-p", "no:cacheprovider", "-p", "no:spec_transformer", f"--torch-model=hf-tiny:{SMALL_LM}"]
    shared = [*peer, "-k", "contract or invariance or gradients"]
    many = [after_imports(f"[check('sound.py:GPT') for _ in range({count})]", folder) for count in (20, 2)]
    weights = "sum(w.nbytes for w in transformers.AutoModelForCausalLM.from_pretrained({!r}).parameters())"
    size = float(run(["-c", f"import transformers; print({weights.format(PRETRAINED)})"], folder)[1])
    return {
        "help": (whole(*CLI, "--help"), torch),
        "explain": (whole(*CLI, "explain", "causal.no-leak"), torch),
        "median small target": (median(whole(*CLI, "check", target) for target in SMALL_TARGETS), torch),
        "all checks against the peer": (whole(*CLI, "check", f"hf:{SMALL_LM}"), whole("-m", "pytest", *peer)),
        "shared checks against the peer": (
            checking(f"'hf:{SMALL_LM}'", f"only={SHARED}")[0],
            after_imports(f"assert pytest.main({shared}) == 0", folder)[0],
        ),
        "failing against passing": (
            whole(*CLI, "check", "faulty.py:GPT", status=1),
            whole(*CLI, "check", "sound.py:GPT"),
        ),
        "ten times the layers": tuple(checking("'sound.py:GPT'", f"arguments=dict(layers={n})")[0] for n in (20, 2)),
        "ten times the targets": (many[0][0], many[1][0]),
        "memory of ten times the targets": (many[0][1], many[1][1]),
        "pretrained memory against the weights": (checking(f"'hf:{PRETRAINED}'", "pretrained=True")[1], size),
    }


LIMITS = {
    "help": 1 / 3,
    "explain": 1 / 3,
    "median small target": 2.5,
    "all checks against the peer": 1.25,
    "shared checks against the peer": 0.5,
    "failing against passing": 2,
    "ten times the layers": 10,
    "ten times the targets": 10,
    "memory of ten times the targets": 1.5,
    "pretrained memory against the weights": 4,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=ROOT / "reports" / "verdict-speed.json")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, faulty = Path(name), (ROOT / "examples" / "gpt.py").read_text(encoding="utf-8")
        (folder / "faulty.py").write_text(faulty, encoding="utf-8")
        (folder / "sound.py").write_text(faulty.replace("triu(2)", "triu(1)"), encoding="utf-8")
        rounds = [one_round(folder) for _ in range(options.repeats)]
    summary = {}
    for figure, limit in LIMITS.items():
        ours, other = (median(each[figure][side] for each in rounds) for side in (0, 1))
        summary[figure] = {
            "ours": round(ours, 2),
            "against": round(other, 2),
            "ratio": round(ours / other, 2),
            "limit": round(limit, 2),
        }
    met = all(entry["ratio"] <= entry["limit"] for entry in summary.values())
    return record(options.out, summary, rounds, BenchPlan(device="cpu"), met)


if __name__ == "__main__":
    sys.exit(main())
