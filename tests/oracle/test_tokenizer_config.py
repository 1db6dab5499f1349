"""What the two configs change of tokenizer.json, against transformers."""

import itertools
import json
import subprocess

import pytest
from tokenizers import Regex, Tokenizer, decoders, models
from tokenizers.pre_tokenizers import ByteLevel, Sequence, Split
from transformers import AutoTokenizer

TEXTS = ["สวัสดีครับ วันนี้", "नमस्ते दुनिया", "வணக்கம்", "cafe\u0301 12345  it's", "a<|endoftext|>b"]
TEXTS += ["<|im_end|>x<think>", "[PAD][A][B] ab [C]"]
NAMED = {"pad_token": "[PAD]", "sep_token": "ab", "image_token": "[A]", "eos_token": "[B]"}


def unusual_tokenizer():
    """Its cuts are those of no class, and any two of the texts' bytes merge, so every cut shows."""
    letters = sorted(ByteLevel.alphabet())
    ((spelled, _),) = ByteLevel(use_regex=False).pre_tokenize_str("".join(TEXTS) + "é")
    merges = list(itertools.product(sorted(set(spelled)), repeat=2))
    vocab = {text: n for n, text in enumerate([*letters, *map("".join, merges)])}
    tokenizer = Tokenizer(models.BPE(vocab, merges))
    bytes_only = ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = Sequence([Split(Regex(".{3}"), "isolated"), bytes_only])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_end|>"])
    return tokenizer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("tokenizer")
    unusual_tokenizer().save(str(path / "tokenizer.json"))
    (path / "request.json").write_text(json.dumps({"texts": TEXTS, "add_special_tokens": True}))
    return path


def compare(build_dir, folder, model_type, config):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, "vocab_size": 70000}))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    command = [build_dir / "tests/text/tokenize", folder, folder / "request.json"]
    lines = subprocess.check_output(command, text=True).splitlines()
    theirs = AutoTokenizer.from_pretrained(folder)(TEXTS).input_ids
    assert [list(map(int, line.split()[1:])) for line in lines] == theirs


@pytest.mark.parametrize(
    "model_type", ["qwen3_5_moe", "qwen3_5", "qwen3_next", "qwen3", "granitemoe", "llama"]
)
@pytest.mark.parametrize(
    "name",
    [None, "Qwen2TokenizerFast", "Qwen3_5Tokenizer", "PreTrainedTokenizerFast", "LlamaTokenizer"],
)
def test_the_class(build_dir, folder, model_type, name):
    compare(build_dir, folder, model_type, {"tokenizer_class": name} if name else {})


@pytest.mark.parametrize("model_type", ["qwen3_5_moe", "qwen3_moe", "granitemoe"])
@pytest.mark.parametrize(
    "config",
    [
        {"add_bos_token": True, "add_eos_token": True, "bos_token": "<|im_end|>"},
        {"split_special_tokens": True},
        NAMED | {"additional_special_tokens": ["[C]"]},
        {"extra_special_tokens": ["[C]", "[A]"], "additional_special_tokens": ["[B]"]},
        {"extra_special_tokens": {"audio_token": "[C]"}, "video_token": "[A]"},
    ],
)
def test_a_setting(build_dir, folder, model_type, config):
    compare(build_dir, folder, model_type, config)
