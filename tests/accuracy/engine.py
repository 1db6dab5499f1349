"""Runs a sequence through the engine, with tests/model/dump-logits."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest

from accuracy.metrics import Rows, log_softmax

TIERS = ["reference", "avx2", "avx512", "amx"]
SMOLLM2_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
TIER_MISSING = 77


def logprobs(build_dir: Path, model: Path | str, tokens: Sequence[int], **flags: object) -> Rows:
    """[token, vocabulary]: row t is the distribution after token t.

    `flags` are the program's, such as dtype. Skips the test if the CPU lacks the tier.
    """
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "tokens"), Path(folder, "logits")
        np.array(tokens, "<i4").tofile(source)
        command = [
            str(part) for part in (build_dir / "tests/model/dump-logits", model, source, out)
        ]
        for name, value in flags.items():
            command += [f"--{name}", str(value)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == TIER_MISSING:
            pytest.skip(f"this CPU lacks {flags['isa']}")
        assert result.returncode == 0, result.stderr
        return log_softmax(np.fromfile(out, "<f4").reshape(len(tokens), -1))
