"""Runs a checkpoint in transformers."""

from collections.abc import Sequence
from pathlib import Path

import torch
from accuracy.metrics import Rows, log_softmax
from transformers import AutoModelForCausalLM, PreTrainedModel


def load(
    source: Path | str, dtype: torch.dtype = torch.float32, **overrides: object
) -> PreTrainedModel:
    """The text model of a folder, Hub id or GGUF file. Fills no missing tensor at random."""
    file = Path(source).name if Path(source).suffix == ".gguf" else None
    model, report = AutoModelForCausalLM.from_pretrained(
        Path(source).parent if file else source,
        gguf_file=file,
        dtype=dtype,
        output_loading_info=True,
        **overrides,
    )
    assert not report["missing_keys"], report
    return model


@torch.no_grad()
def logprobs(model: PreTrainedModel, tokens: Sequence[int]) -> Rows:
    """[token, vocabulary]: row t is the distribution after token t."""
    logits = model(torch.tensor([tokens]), use_cache=False).logits[0]
    return log_softmax(logits.float().numpy())
