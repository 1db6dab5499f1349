"""In float32, Qwen3.5-0.8B's exact file layout and geometry compute what transformers does."""

import tempfile
from pathlib import Path

import pytest
import torch
from accuracy import engine
from accuracy.metrics import TOLERANCE, worst_error
from transformers import AutoTokenizer

from oracle import reference, twin, vision_speed

# With the template's markers, this passes one KV page and has ids from both ends of the vocabulary.
QUESTION = (
    "A train leaves at 9:15 and travels at 80 km/h. Another follows at 9:45, at 100 km/h. "
    "When do they meet? 请用中文回答, and end with a 🚂."
)


@pytest.fixture(scope="module")
def folder(qwen_data):
    # pytest would keep the last three copies of a tmp_path.
    with tempfile.TemporaryDirectory() as name:
        twin.write(qwen_data, Path(name))
        yield Path(name)


@pytest.fixture(scope="module")
def tokens(folder):
    messages = [{"role": "user", "content": QUESTION}]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    assert len(ids) > 64
    return ids


@pytest.fixture(scope="module")
def expected(folder, tokens):
    return reference.logprobs(reference.load(folder), tokens)


@pytest.mark.parametrize("chunk", [128, 37, 1], ids=["prefill", "chunks", "decode"])
def test_float32_matches(build_dir, folder, tokens, expected, chunk):
    rows = engine.logprobs(build_dir, folder, tokens, dtype="float32", chunk=chunk)
    error = worst_error(expected, rows)
    print(f"{len(tokens)} tokens: worst error {error:.1e}")
    assert error < TOLERANCE


def test_the_tower_matches(build_dir, folder):
    ours = vision_speed.in_tessera(build_dir, folder, (320, 256), threads=2)
    theirs = vision_speed.in_transformers(folder, (320, 256), 2, torch.float32)
    bound = 1e-5
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():  # there the tower runs in BF16
        rounded = vision_speed.in_transformers(folder, (320, 256), 2, torch.bfloat16)
        bound = 2 * vision_speed.relative_error(rounded, theirs)
    assert vision_speed.relative_error(ours, theirs) < bound
