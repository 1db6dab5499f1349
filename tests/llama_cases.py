"""The models and requests for which fixtures/llama-cpp.json holds the answers of llama.cpp."""

import hashlib
from pathlib import Path
from typing import Any

import gguf
import gguf_files

CONTEXT = 4096
FIRST_UNUSED_ID = 914
QWEN_FIM = ["<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>"]
QWEN_FIM += ["<|repo_name|>", "<|file_sep|>"]
FIM_TOKENS = {"qwen": QWEN_FIM, "starcoder": ["<fim_prefix>", "<fim_middle>", "<fim_suffix>"]}


def write_model(miniature_gguf: Path, folder: Path, style: str) -> Path:
    """The miniature, with some unused ids as the FIM tokens of that style."""
    keys, tensors = gguf_files.read(miniature_gguf)
    for id_, spelling in enumerate(FIM_TOKENS[style], FIRST_UNUSED_ID):
        keys["tokenizer.ggml.tokens"][0][id_] = spelling
        keys["tokenizer.ggml.token_type"][0][id_] = int(gguf.TokenType.CONTROL)
    if style == "starcoder":
        keys["tokenizer.ggml.add_bos_token"] = True
        keys["tokenizer.ggml.bos_token_id"] = 900, gguf.GGUFValueType.UINT32
    return gguf_files.write(folder / f"{style}.gguf", "qwen35moe", keys, tensors)


def chat(text: str) -> str:
    return f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n<think>\n"


def code(name: str, lines: int) -> str:
    return "".join(f"    {name}{i} = {i * i}\n" for i in range(lines))


HELLO = {"prompt": chat("Hello!"), "temperature": 0, "return_tokens": True}
STORY = HELLO | {"prompt": "Once there", "n_predict": 24}
INDENTED = STORY | {"n_predict": 3, "repeat_penalty": 9}  # "\n A"
INDENTED |= {"logit_bias": [["\n", 99], [" ", 75], ["A", 50]]}
FILES = [{"filename": "a.py", "text": "import os\n"}, {"text": "é = 1\r\n"}]
CURSOR = {"input_prefix": "def f():\n", "prompt": "    re", "input_suffix": "\nf()\n"}
CURSOR_ONLY = {"n_predict": 1, "response_fields": ["prompt", "tokens_evaluated"], **CURSOR}
CURSOR_ONLY |= {"temperature": 0, "logit_bias": [[32, 99]]}  # it is the prompt that counts
COMPLETIONS: dict[str, dict[str, Any]] = {
    "eos": HELLO,
    "limit": HELLO | {"n_predict": 3},
    "max_tokens": HELLO | {"max_tokens": 2, "return_tokens": False},
    "word": HELLO | {"stop": ["I am", "never"]},
    "mixed": STORY | {"prompt": [901, "user\nHello!", 902, "\n<|im_start|>assistant\n<think>\n"]},
    "several": STORY | {"prompt": ["Once", [32, 394], {"prompt_string": "1, 2,"}], "n_predict": 2},
    "n_cmpl": HELLO | {"n_cmpl": 2},
    "n_indent": HELLO | {"n_indent": 2, "response_fields": ["content", "stop_type"]},
    "indented": INDENTED | {"n_indent": 1},
    "too_little_indented": INDENTED | {"n_indent": 2},
    "fields": HELLO | {"response_fields": ["", "stop", "timings/predicted_n", "stop/x", "stop"]},
    "ignore_eos": HELLO | {"ignore_eos": True, "n_predict": 16},
    "ban": STORY | {"logit_bias": [[613, False]], "n_predict": 1},
    "bias_text": STORY | {"logit_bias": {" fox": 50}, "n_predict": 2},
    "fim_pad_ends": STORY | {"logit_bias": [[917, 99]]},
    "repo_name_ends": STORY | {"logit_bias": [[918, 99]]},
    "file_sep_ends": STORY | {"logit_bias": {"919": 99}},
}
INFILLS: dict[str, dict[str, Any]] = {
    "short": CURSOR_ONLY,
    "files": CURSOR_ONLY | {"input_extra": FILES},
    "ids": CURSOR_ONLY | {"input_prefix": [32, "a"], "input_suffix": ""},
    "spellings": CURSOR_ONLY | {"input_suffix": "<|im_end|><|fim_middle|><fim_middle>"},
    "long_file": CURSOR_ONLY | {"input_prefix": code("a", 300), "input_suffix": code("b", 99)},
    "long_files": CURSOR_ONLY | {"input_extra": [{"text": code(x, 99)} for x in "abc"]},
}
OTHERS: dict[str, tuple[str, dict[str, Any]]] = {
    "tokenize": ("/tokenize", {"content": "a<|im_end|>"}),
    "plain": ("/tokenize", {"content": "a<|im_end|>", "parse_special": False}),
    "pieces": ("/tokenize", {"content": ["Hello 🦊", 902], "with_pieces": True}),
    "special": ("/tokenize", {"content": ["a", "b"], "add_special": True}),
    "template": ("/apply-template", {"messages": [{"role": "user", "content": "Hello!"}]}),
}

# The model and the request of each case. They are answered exactly alike.
EXACT = {name: ("qwen", "/completion", body) for name, body in COMPLETIONS.items()}
for model in FIM_TOKENS:
    EXACT |= {f"{model}_{name}": (model, "/infill", body) for name, body in INFILLS.items()}
    EXACT |= {f"{model}_{name}": (model, *request) for name, request in OTHERS.items()}

STREAM = HELLO | {"stream": True, "n_probs": 2, "stop": ["\n\nHello?", "miniature"]}

# For each, the fixture has the odds of the next token, after sampling.
OPEN = {"prompt": "Once there was a", "n_predict": 1, "temperature": 1, "top_k": 0, "top_p": 1}
OPEN |= {"min_p": 0}
SKEWED = OPEN | {"logit_bias": [[363, 2], [360, 1.2], [365, 0.6]]}
REPEATS = OPEN | {"prompt": [363, 363, 360, 900, "Once there was a"], "top_k": 4}
REPEATS |= {"logit_bias": [[363, 50], [360, 50], [365, 50], [378, 50]]}
INFILL = OPEN | {"top_k": 40, "top_p": 0.99, "samplers": ["top_k", "top_p", "infill"]}
ODDS: dict[str, dict[str, Any]] = {
    "temperature_last": SKEWED | {"temperature": 5, "top_p": 0.8, "min_p": 0.05},
    "min_p_first": SKEWED | {"temperature": 5, "min_p": 0.3},
    "temperature_first": SKEWED
    | {"temperature": 0.5, "top_p": 0.9, "samplers": ["temperature", "top_p"]},
    "letters": SKEWED | {"temperature": 2, "top_p": 0.75, "top_k": 4, "samplers": "ptk"},
    "unnamed": SKEWED | {"temperature": 0, "top_k": 4, "min_p": 1, "samplers": ["top_k", "tfs_z"]},
    "unpenalized": REPEATS,
    "penalties": REPEATS | {"repeat_penalty": 1.01, "frequency_penalty": 0.7},
    "window": REPEATS | {"presence_penalty": 2, "repeat_last_n": 6},
    "infill_sure": INFILL | {"prompt": "Once there"},
    "infill_unsure": INFILL | {"top_k": 6, "logit_bias": [[363, -0.2], [360, -0.1]]},
    "infill_drops": INFILL | {"top_k": 3},
    "infill_merges": INFILL,
    "infill_may_end": INFILL | {"prompt": "Once there", "logit_bias": [[902, 17]]},
    "infill_ends": INFILL | {"prompt": "Once there", "logit_bias": [[902, 19]]},
}


def comparable(answer: Any) -> Any:
    """An answer without what differs between servers or runs, and with a long prompt's digest."""
    if isinstance(answer, list):
        return [comparable(each) for each in answer]
    own = {"id_slot", "model", "generation_settings", "timings"}
    kept = {name: value for name, value in answer.items() if name not in own}
    if len(kept.get("prompt", "")) > 500:
        kept["prompt"] = hashlib.sha256(kept["prompt"].encode()).hexdigest()
    return kept
