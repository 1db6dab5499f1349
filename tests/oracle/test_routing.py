"""The benchmark's counts of routing, against the choices of transformers' routers."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from server.mock_engine import MockEngine

from oracle import reference

TEXT = Path(__file__).parents[1] / "fixtures/smollm2/text.txt"
REPEATS = 3


def count_routes(model, prompt):
    """[layer, expert]: how many of the prompt's tokens go there."""
    config = model.config.get_text_config()
    with torch.no_grad():
        layers = model(torch.tensor([prompt]), output_router_logits=True).router_logits
    chosen = [logits.topk(config.num_experts_per_tok).indices.flatten() for logits in layers]
    return np.array([np.bincount(experts, minlength=config.num_experts) for experts in chosen])


@pytest.mark.parametrize("length", [3, 200])
def test_every_placement_counts_what_transformers_routes(build_dir, miniature, length):
    flags = ["--dataset-path", TEXT, "--input-len", length, "--output-len", 1, "--concurrency", 1]
    flags += ["--repeats", REPEATS, "--seed", 0, "--dtype", "float32", "--json"]
    flags += ["--topology", "pack:2 numa:2 core:1 pu:1", "--no-rehearse", "--sweep"]
    with MockEngine() as mock:
        command = [build_dir / "tessera", "bench", miniature, *flags, "--url", mock.url]
        *engines, _ = json.loads(subprocess.check_output(list(map(str, command))))["engines"]
    model = reference.load(miniature)
    steps = np.array([count_routes(model, each["prompt"]) for each in mock.requests[-REPEATS:]])
    loads = steps.sum(0)

    assert len(engines) == 5
    for engine in engines:
        routing = engine["results"][0]["prefill"]["routing"]
        assert routing["imbalance_by_layer"] == pytest.approx(loads.max(1) / loads.mean(1))
        assert routing["experts_per_step"] == pytest.approx((steps > 0).sum(2).mean())
