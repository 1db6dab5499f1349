"""Runs a sequence through the engine, with tests/model/dump-logits."""

import json
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pytest

from accuracy.metrics import Rows, log_softmax

TIERS = ["reference", "avx2", "avx512", "amx"]
SMOLLM2_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE_ID = "ibm-granite/granite-3.1-1b-a400m-instruct"
TIER_MISSING = 77
FEW_TOKENS = {"chunk": "4"}  # in a step, so that the kernels are those of decode


class RefusedError(AssertionError):
    """The engine reported an error and exited, without crashing."""


def all_weights(kind: str) -> dict[str, str]:
    """The flags that quantize every matrix."""
    return {"quantization": kind, "dense-quantization": kind}


def as_arguments(flags: Mapping[str, object]) -> list[str]:
    return [word for name, value in flags.items() for word in (f"--{name}", str(value))]


def plan_total(build_dir: Path, model: Path | str, key: str, flags: Mapping[str, object]) -> int:
    command = [str(build_dir / "tessera"), "plan", str(model), "--json", *as_arguments(flags)]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return sum(node[key] for node in plan["nodes"])


def bytes_per_token(build_dir: Path, model: Path | str, **flags: object) -> int:
    """The bytes of packed weights that decoding a token reads, as `tessera plan` counts them."""
    return plan_total(build_dir, model, "bytes_per_token", flags)


def weight_bytes(build_dir: Path, model: Path | str, **flags: object) -> int:
    """Likewise, all the weights."""
    return plan_total(build_dir, model, "weight_bytes", flags)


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
        command += as_arguments(flags)
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == TIER_MISSING:
            pytest.skip(f"this CPU lacks {flags['isa']}")
        if result.returncode == 1 and "Sanitizer" not in result.stderr:
            raise RefusedError(result.stderr)
        assert result.returncode == 0, result.stderr
        return log_softmax(np.fromfile(out, "<f4").reshape(len(tokens), -1))
