"""Run the command as a user does."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-P", "-m", "spec_transformer"]

ATTENTION = """\
import torch

def attention(q, k, v, mask=None):
    scores = q @ k.transpose(-2, -1) / q.size(-1) ** 0.5
    if mask is not None:
        scores = scores.masked_fill(~mask, torch.finfo(scores.dtype).min)
    return scores.softmax(-1) @ v
"""
FAULTY = ATTENTION.replace("softmax(-1)", "softmax(-2)")


def run(folder, *words, command=COMMAND, **variables):
    """Outside GitHub Actions unless the variables say otherwise, so that a planted fault annotates no real job."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("GITHUB_")} | variables
    return subprocess.run([*command, *words], cwd=folder, env=env, capture_output=True, text=True, timeout=300)
