"""Prints what a trained model loses on each tier, as docs/accuracy.md has it.

In tests/: python -m oracle.tier_table ../build MODEL [FILE.gguf]... [--tiers TIER...]
"""

import argparse
import heapq
import inspect
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

import torch
from accuracy import engine
from accuracy.metrics import mean_kl, worst_error
from transformers import AutoTokenizer

from oracle import reference

OPTIONS = [
    {},
    engine.all_weights("int8"),
    {"quantization": "int4"},
    {"quantization": "int4", "dense-quantization": "int8"},
    engine.all_weights("int4"),
]


def real_text(model: str) -> list[int]:
    """4,096 tokens that come with Python: an essay, two chapters of its reference, and a class."""
    essay, code = vars(heapq)["__about__"], inspect.getsource(textwrap.TextWrapper)
    tokenizer = AutoTokenizer.from_pretrained(model)
    texts = essay, topics["objects"], topics["execmodel"], code
    return [token for text in texts for token in tokenizer.encode(text)[:1024]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("model", help="a folder or a Hub id")
    parser.add_argument("files", type=Path, nargs="*", help="GGUF files of the same model")
    parser.add_argument("--tiers", nargs="+", default=["avx2", "avx512"], choices=engine.TIERS)
    arguments = parser.parse_args()
    build, model, tokens = arguments.build, arguments.model, real_text(arguments.model)
    exact = reference.logprobs(reference.load(model), tokens)
    theirs = mean_kl(exact, reference.logprobs(reference.load(model, torch.bfloat16), tokens))
    error = worst_error(exact, engine.logprobs(build, model, tokens, dtype="float32"))
    print(f"{len(tokens)} tokens; transformers in BF16: {theirs:.3g}; float32 error: {error:.1e}")

    runs = {tier: {"isa": tier} for tier in arguments.tiers}
    runs[f"{arguments.tiers[-1]}, decode"] = {"isa": arguments.tiers[-1]} | engine.FEW_TOKENS
    print("Weights", *runs, sep=" | ")
    for source, flags in [(model, each) for each in OPTIONS] + [(f, {}) for f in arguments.files]:
        name = " ".join(engine.as_arguments(flags)) or Path(source).name
        rows = (engine.logprobs(build, source, tokens, **flags, **run) for run in runs.values())
        print(name, *(f"{mean_kl(exact, each):.3g}" for each in rows), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
