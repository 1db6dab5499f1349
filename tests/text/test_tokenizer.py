"""Token ids and their bytes, against the `tokenizers` library."""

import json
import subprocess
import unicodedata

import gguf_files
import pytest
import resaved
from tokenizer_corpus import WRITTEN, random_texts
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.fixture(scope="module")
def corpus():
    return [*WRITTEN, "\n".join(WRITTEN), *random_texts(2000, seed=1)]


@pytest.fixture
def tokenize(build_dir, tmp_path):
    """Gives (ids, decoded text) for each text."""

    def run(folder, texts, add_special_tokens=True):
        request = tmp_path / "request.json"
        request.write_text(json.dumps({"texts": texts, "add_special_tokens": add_special_tokens}))
        command = [build_dir / "tests/text/tokenize", folder, request]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        rows = [line.split(" ") for line in done.stdout.splitlines()]
        return [
            (list(map(int, ids)), bytes.fromhex(data).decode(errors="replace"))
            for data, *ids in rows
        ]

    return run


@pytest.fixture
def compare(tokenize, tmp_path):
    """Checks `oracle` against the tokenizer in `folder`, or else against a saved copy of itself."""

    def run(oracle, texts, folder=None, add_special_tokens=True):
        if folder is None:
            folder = tmp_path
            oracle.save(str(folder / "tokenizer.json"))
        results = tokenize(folder, texts, add_special_tokens)
        for text, (ids, decoded) in zip(texts, results, strict=True):
            expected = oracle.encode(text, add_special_tokens=add_special_tokens).ids
            same = (ids, decoded) == (expected, oracle.decode(expected, skip_special_tokens=False))
            assert same, f"{text[:200]!a} gave {ids[:100]}, not {expected[:100]}"

    return run


def load(folder):
    """tokenizer.json, with the added tokens that only tokenizer_config.json lists."""
    oracle = Tokenizer.from_file(str(folder / "tokenizer.json"))
    config = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
    for key, token in config.get("added_tokens_decoder", {}).items():
        oracle.add_tokens([AddedToken(**token)])
        assert oracle.token_to_id(token["content"]) == int(key)
    return oracle


def split_on(*patterns):
    splits = [Split(Regex(pattern), "isolated") for pattern in patterns]
    return Sequence([*splits, ByteLevel(add_prefix_space=False, use_regex=False)])


def revealing(pre_tokenizer, texts, ignore_merges=True):
    """An NFC tokenizer whose ids show every cut, which a small trained vocabulary would hide.

    Each right piece is one token. Any two bytes merge, so a missed cut shows as well.
    """
    normalizer = normalizers.NFC()
    letters = sorted(ByteLevel.alphabet())
    merges = [(left, right) for left in letters for right in letters]
    spellings = {*letters, *map("".join, merges)}
    for text in map(normalizer.normalize_str, texts):
        spellings.update(piece for piece, _ in pre_tokenizer.pre_tokenize_str(text))
    vocab = {spelling: index for index, spelling in enumerate(sorted(spellings))}
    oracle = Tokenizer(models.BPE(vocab, merges, ignore_merges=ignore_merges))
    oracle.normalizer = normalizer
    oracle.pre_tokenizer = pre_tokenizer
    oracle.decoder = decoders.ByteLevel()
    return oracle


@pytest.mark.parametrize("model", ["miniature", "smollm2"])
def test_checkpoint(model, request, compare, corpus):
    folder = request.getfixturevalue(model)
    compare(load(folder), corpus, folder)
    compare(load(folder), corpus, request.getfixturevalue(f"{model}_gguf"))


def test_qwen(qwen_data, compare, corpus):
    compare(load(qwen_data / "tokenizer"), corpus, qwen_data / "tokenizer")


def test_qwen_as_gguf(qwen_data, compare, corpus, tmp_path):
    oracle = load(qwen_data / "tokenizer")
    keys = gguf_files.vocabulary_keys(oracle.to_str(), "qwen35", 248320)
    compare(oracle, corpus, gguf_files.write(tmp_path / "qwen.gguf", "qwen35moe", keys))


def test_qwen_vectors(qwen_data, tokenize):
    path = qwen_data / "generated/tokenizer_vectors.json"
    vectors = json.loads(path.read_text(encoding="utf-8"))
    results = tokenize(qwen_data / "tokenizer", [vector["text"] for vector in vectors])
    assert vectors
    id_of = load(qwen_data / "tokenizer").token_to_id  # some vectors list only spellings
    for vector, (ids, _) in zip(vectors, results, strict=True):
        assert ids == (vector.get("ids") or list(map(id_of, vector["tokens"]))), vector["text"]


def test_qwen_as_an_older_tool_saves_it(qwen_data, tokenize, tmp_path):
    """The ids are those of transformers."""
    text = resaved.without_marks((qwen_data / "tokenizer/tokenizer.json").read_text("utf-8"))
    config = json.loads((qwen_data / "tokenizer/tokenizer_config.json").read_text())
    folder = resaved.write(tmp_path, text, config, model_type="qwen3_5_moe")
    ids = [34469, 168607, 153295, 171512, 203245, 150816, 148423, 155564, 160107]
    assert tokenize(folder, [resaved.THAI]) == [(ids, resaved.THAI)]


PRE_TOKENIZERS = {
    "qwen": split_on(QWEN_PATTERN),
    "llama3": split_on(LLAMA3_PATTERN),
    "smollm2": Sequence([Digits(individual_digits=True), ByteLevel(add_prefix_space=False)]),
    "whole numbers": Sequence([Digits(), ByteLevel(add_prefix_space=False, use_regex=False)]),
    "gaps and empty matches": split_on(r"^.|.$|\d{1,3}", r"(?=\p{Lu})|[\p{P}\-]*"),
}


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_every_cut(name, compare, corpus):
    compare(revealing(PRE_TOKENIZERS[name], corpus), corpus)


QWEN2_CLASS = {"tokenizer_class": "Qwen2Tokenizer"}


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("qwen3_5_moe", QWEN2_CLASS),
        ("qwen3_5_text", QWEN2_CLASS),
        ("qwen3_next", QWEN2_CLASS | {"pretokenize_regex": QWEN_PATTERN}),
    ],
)
def test_the_class_mends_a_pattern_without_marks(model_type, config, compare, tmp_path):
    texts = [*WRITTEN, resaved.THAI, "नमस्ते दुनिया", "வணக்கம் உலகம்"]
    oracle = revealing(PRE_TOKENIZERS["qwen"], texts, ignore_merges=False)
    text = resaved.without_marks(oracle.to_str())
    compare(oracle, texts, resaved.write(tmp_path, text, config, model_type=model_type))


def test_a_gguf_file_of_qwen35_that_was_converted_from_such_a_file(
    miniature_gguf, tmp_path, compare
):
    oracle = revealing(PRE_TOKENIZERS["qwen"], [resaved.THAI], ignore_merges=False)
    keys = gguf_files.read(miniature_gguf)[0] | gguf_files.vocabulary_keys(oracle.to_str(), "qwen2")
    compare(oracle, [resaved.THAI], gguf_files.write(tmp_path / "model.gguf", "qwen35moe", keys))


def test_nfc_of_whatever_decomposes(miniature, compare):
    old = unicodedata.ucd_3_2_0
    composed = [c for c in map(chr, range(0x30000)) if old.normalize("NFD", c) != c]
    texts = [" ".join(composed), " ".join(old.normalize("NFD", c) for c in composed)]
    compare(load(miniature), texts, miniature)


@pytest.mark.parametrize("add_special_tokens", [False, True])
def test_template_processing(add_special_tokens, miniature, compare):
    oracle = load(miniature)
    names = ["<|im_start|>", "<|im_end|>"]
    template = processors.TemplateProcessing(
        single="<|im_start|> $A <|im_end|> <|im_end|>",
        special_tokens=[(name, oracle.token_to_id(name)) for name in names],
    )
    oracle.post_processor = processors.Sequence([processors.ByteLevel(), template])
    compare(oracle, WRITTEN, add_special_tokens=add_special_tokens)


@pytest.mark.parametrize("nfc", [False, True])
def test_overlapping_and_normalized_added_tokens(nfc, miniature, compare, corpus):
    oracle = load(miniature)
    oracle.normalizer = normalizers.NFC() if nfc else normalizers.Sequence([])
    oracle.add_tokens(
        [AddedToken(text, normalized=False) for text in ["<th", "ink>\n", "he", "船"]]
    )
    oracle.add_tokens([AddedToken(text, normalized=True) for text in ["the", "  ", "   ", "が"]])
    compare(oracle, [*corpus, "the<think>\n     <thin"])


# The time limit in `tokenize` would stop a quadratic step.
@pytest.mark.parametrize("unit", [" ", "\n ", "the", "a\u0301\u0316", "\u0301\u0316"])
def test_a_megabyte_in_one_piece(unit, miniature, compare):
    compare(load(miniature), [unit * (2**20 // len(unit.encode())) + "x"], miniature)


# GGUF files, which name their pre-tokenizer and do not describe it

GGUF_PRE_TOKENIZERS = {
    "qwen35": PRE_TOKENIZERS["qwen"],
    "qwen2": split_on(LLAMA3_PATTERN.replace("{1,3}", "")),
    "llama-bpe": PRE_TOKENIZERS["llama3"],
    "smollm": PRE_TOKENIZERS["smollm2"],
    "gpt-2": ByteLevel(add_prefix_space=False),
}


@pytest.fixture
def miniature_with(miniature_gguf, tmp_path):
    """Writes the miniature's keys, with changes to those under tokenizer.ggml."""
    keys, _ = gguf_files.read(miniature_gguf)

    def write(changes):
        changed = keys | {f"tokenizer.ggml.{key}": value for key, value in changes.items()}
        return gguf_files.write(tmp_path / "model.gguf", "qwen35moe", changed)

    return write


@pytest.mark.parametrize("pre", GGUF_PRE_TOKENIZERS)
def test_the_cuts_that_a_gguf_file_names(pre, compare, corpus, tmp_path):
    oracle = revealing(GGUF_PRE_TOKENIZERS[pre], corpus, ignore_merges=pre == "llama-bpe")
    if not pre.startswith("qwen"):
        oracle.normalizer = normalizers.Sequence([])
    keys = gguf_files.vocabulary_keys(oracle.to_str(), pre)
    compare(oracle, corpus, gguf_files.write(tmp_path / "model.gguf", "llama", keys))


def test_granites_gguf_file_cuts_as_its_source_does(granite, compare, corpus, tmp_path):
    """The converter calls it "refact", which cuts white space before a digit otherwise."""
    path = gguf_files.write_metadata(tmp_path / "model.gguf", granite, "granitemoe", "refact")
    compare(load(granite), [*corpus, "a  1\n\n2", "Steps:\n\n1.", "[\n    1"], path)


def test_a_gguf_file_that_adds_tokens_at_both_ends(miniature, miniature_with, compare):
    oracle = load(miniature)
    ids = {name: oracle.token_to_id(name) for name in ["<|im_start|>", "<|im_end|>"]}
    oracle.post_processor = processors.TemplateProcessing(
        single="<|im_start|> $A <|im_end|>", special_tokens=list(ids.items())
    )
    changes = {"bos_token_id": ids["<|im_start|>"], "add_bos_token": True, "add_eos_token": True}
    compare(oracle, WRITTEN, miniature_with(changes))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": "no_vocab"}, "it has no vocabulary;"),
        ({"model": "llama"}, 'tokenizer.ggml.model "llama" is not implemented;'),
        ({"pre": "tekken"}, 'tokenizer.ggml.pre "tekken" is not implemented;'),
        ({"pre": None}, "it lacks tokenizer.ggml.pre"),
        ({"add_space_prefix": True}, "tokenizer.ggml.add_space_prefix is not implemented;"),
        ({"tokens": [1, 2]}, "tokenizer.ggml.tokens is missing or malformed;"),
        ({"token_type": [1, 1]}, "tokenizer.ggml.token_type is missing or malformed;"),
        ({"merges": None}, "tokenizer.ggml.merges is missing or malformed;"),
        ({"merges": ["no such"]}, "merge"),
        ({"merges": ["a b c"]}, "tokenizer.ggml.merges is missing or malformed;"),
        ({"add_bos_token": True, "bos_token_id": 1 << 22}, "bos_token_id is missing or malformed;"),
    ],
)
def test_a_gguf_vocabulary_that_is_refused(miniature_with, tokenize, changes, words):
    with pytest.raises(AssertionError, match=f"model.gguf: .*{words}"):
        tokenize(miniature_with(changes), ["text"])
