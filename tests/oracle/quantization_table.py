"""Prints what each way of quantizing SmolLM2 loses and saves, as docs/accuracy.md has it.

In tests/: python -m oracle.quantization_table ../build [FILE.gguf]...
"""

import argparse
from pathlib import Path

from accuracy import engine
from accuracy.engine import SMOLLM2_ID
from accuracy.metrics import mean_kl, top_agreement, worst_error

from oracle import reference, summary

KV = {"kv-cache-dtype": "int8"}
OPTIONS = [
    {},
    KV,
    {"quantization": "int8"},
    {"dense-quantization": "int8"},
    engine.all_weights("int8"),
    engine.all_weights("int8") | KV,
    {"quantization": "int4"},
    {"dense-quantization": "int4"},
    {"quantization": "int4", "dense-quantization": "int8"},
    {"quantization": "int8", "dense-quantization": "int4"},
    engine.all_weights("int4"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="*", help="GGUF files of the same model")
    arguments = parser.parse_args()
    build, tokens = arguments.build, summary.read_tokens(SMOLLM2_ID)
    model = reference.load(SMOLLM2_ID)
    exact = reference.logprobs(model, tokens)
    weight_count = sum(weight.numel() for weight in model.parameters() if weight.ndim == 2)

    def print_row(name: str, source: str | Path, flags: dict[str, str], *more: str) -> None:
        batch = mean_kl(exact, engine.logprobs(build, source, tokens, **flags))
        rows = engine.logprobs(build, source, tokens, **(flags | engine.FEW_TOKENS))
        quality = f"{batch:.3g}", f"{mean_kl(exact, rows):.3g}", f"{top_agreement(exact, rows):.1%}"
        size = engine.bytes_per_token(build, source, **flags)
        cost = f"{size / 1e6:.1f}", f"{8 * size / weight_count:.2f}"
        print("", name, *quality, *cost, *more, "", sep=" | ", flush=True)

    columns = "KL, prefill | KL, decode | Top-1, decode | MB a token | Bits a weight"
    print(f"Flags | {columns}")
    for flags in OPTIONS:
        print_row(" ".join(engine.as_arguments(flags)) or "none", SMOLLM2_ID, flags)

    print(f"File | {columns} | KL in transformers | Float32 error")
    for file in arguments.files:
        theirs = reference.logprobs(reference.load(file), tokens)
        error = worst_error(theirs, engine.logprobs(build, file, tokens, dtype="float32"))
        print_row(file.stem, file, {}, f"{mean_kl(exact, theirs):.3g}", f"{error:.1e}")


if __name__ == "__main__":
    main()
