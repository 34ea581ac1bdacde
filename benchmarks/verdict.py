"""How long does a verdict take? Each figure is a ratio of two things that are measured in turn, in one run.

The peer is pytest-torch, which must be installed. The Hugging Face models are read from the hub or its cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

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
LARGE_TARGET = """\
from sound import GPT

model = GPT(vocab_size=1000, width=384, heads=6, layers=6, max_length=256)
"""
LEAST_CHECKS = 25  # that must apply to SMALL_LM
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
PYTEST = ["-q", "-p", "no:cacheprovider"]
PEER = [*PYTEST, "-p", "no:spec_transformer", f"--torch-model=hf-tiny:{SMALL_LM}"]
AFTER_IMPORTS = """
import time, pytest, torch, transformers.models.llama.modeling_llama, transformers.models.gpt2.modeling_gpt2
import transformers.models.auto.modeling_auto, pytest_torch.zero_code, spec_transformer.runner.target
from resource import RUSAGE_SELF, getrusage
from spec_transformer import check
start, imported = time.perf_counter(), getrusage(RUSAGE_SELF).ru_maxrss
{statement}
print(time.perf_counter() - start, 1024 * (getrusage(RUSAGE_SELF).ru_maxrss - imported))
"""


class Figure(NamedTuple):
    name: str
    ours: float
    against: float
    limit: float | None = None  # on their ratio


class Cost(NamedTuple):
    seconds: float
    peak_bytes: float


@dataclass(frozen=True)
class Launcher:
    """Runs Python in a folder that holds the targets, on one thread."""

    folder: Path

    def output(self, *arguments: str, status: int = 0) -> str:
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        if done.returncode != status:
            raise SystemExit(f"{arguments} exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def seconds(self, *arguments: str, status: int = 0) -> float:
        """Of the whole process."""
        start = time.perf_counter()
        self.output(*arguments, status=status)
        return time.perf_counter() - start

    def command(self, *arguments: str, status: int = 0) -> float:
        return self.seconds("-m", "spec_transformer", *arguments, status=status)

    def after_imports(self, statement: str) -> Cost:
        return Cost(*map(float, self.output("-c", AFTER_IMPORTS.format(statement=statement)).split()[-2:]))

    def checking(self, target: str, **options: object) -> Cost:
        return self.after_imports(f"assert check({target!r}, **{options})")


def start_up(launcher: Launcher) -> Iterator[Figure]:
    torch = launcher.seconds("-c", "import torch")
    yield Figure("help", launcher.command("--help"), torch, 1 / 3)
    yield Figure("explain", launcher.command("explain", "causal.no-leak"), torch, 1 / 3)
    yield Figure("median small target", median(launcher.command("check", name) for name in SMALL_TARGETS), torch, 2.5)


def against_the_peer(launcher: Launcher) -> Iterator[Figure]:
    ours = launcher.command("check", f"hf:{SMALL_LM}", "--json", "report.json")
    results = json.loads((launcher.folder / "report.json").read_bytes())["targets"][0]["results"]
    if sum(result["status"] == "pass" for result in results) < LEAST_CHECKS:
        raise SystemExit(f"fewer than {LEAST_CHECKS} checks ran on {SMALL_LM}")
    yield Figure("all checks against the peer", ours, launcher.seconds("-m", "pytest", *PEER), 1.25)
    ours = launcher.checking(f"hf:{SMALL_LM}", only=SHARED).seconds
    peer = launcher.after_imports(f"assert pytest.main({[*PEER, '-k', 'contract or invariance or gradients']}) == 0")
    yield Figure("shared checks against the peer", ours, peer.seconds, 0.5)


def scaling(launcher: Launcher) -> Iterator[Figure]:
    failing = launcher.command("check", "faulty.py:GPT", status=1)
    yield Figure("failing against passing", failing, launcher.command("check", "sound.py:GPT"), 2)
    deep, shallow = (launcher.checking("sound.py:GPT", arguments={"layers": count}) for count in (20, 2))
    yield Figure("ten times the layers", deep.seconds, shallow.seconds, 10)
    many, few = (launcher.after_imports(f"[check('sound.py:GPT') for _ in range({count})]") for count in (20, 2))
    yield Figure("ten times the targets", many.seconds, few.seconds, 10)
    yield Figure("memory of ten times the targets", many.peak_bytes, few.peak_bytes, 1.5)


def real_weights(launcher: Launcher) -> Iterator[Figure]:
    model = f"transformers.AutoModelForCausalLM.from_pretrained({PRETRAINED!r})"
    size = float(launcher.output("-c", f"import transformers; print(sum(w.nbytes for w in {model}.parameters()))"))
    cost = launcher.checking(f"hf:{PRETRAINED}", pretrained=True)
    yield Figure("pretrained memory against the weights", cost.peak_bytes, size, 4)


def interfaces(launcher: Launcher) -> Iterator[Figure]:
    for size, target in {"small": "sound.py:GPT", "large": "large.py:model"}.items():
        python = launcher.seconds("-c", f"import spec_transformer; assert spec_transformer.check({target!r})")
        yield Figure(f"the command against Python, {size}", launcher.command("check", target), python)
        pytest = launcher.seconds("-m", "pytest", *PYTEST, "--spec-target", target)
        yield Figure(f"pytest against Python, {size}", pytest, python)


def one_round() -> list[Figure]:
    faulty = (ROOT / "examples" / "gpt.py").read_text(encoding="utf-8")
    files = {"faulty.py": faulty, "sound.py": faulty.replace("triu(2)", "triu(1)"), "large.py": LARGE_TARGET}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        parts = (start_up, against_the_peer, scaling, real_weights, interfaces)
        return [figure for part in parts for figure in part(Launcher(Path(folder)))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=ROOT / "reports" / "verdict-speed.json")
    options = parser.parse_args()
    rounds = [one_round() for _ in range(options.repeats)]
    summary, met = {}, True
    for repeats in zip(*rounds, strict=True):
        ours, against = median(figure.ours for figure in repeats), median(figure.against for figure in repeats)
        name, _, _, limit = repeats[0]
        numbers = {"ours": ours, "against": against, "ratio": ours / against, "limit": limit}
        summary[name] = {key: round(value, 2) for key, value in numbers.items() if value is not None}
        met &= limit is None or ours / against <= limit
    raw = [{figure.name: [figure.ours, figure.against] for figure in figures} for figures in rounds]
    return record(options.out, summary, raw, BenchPlan(device="cpu"), met)


if __name__ == "__main__":
    sys.exit(main())
