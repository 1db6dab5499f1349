"""Writes GGUF files with the `gguf` package, as llama.cpp's converter would."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType, GGUFValueType, TokenType
from numpy.typing import NDArray

Keys = dict[str, Any]
Tensors = dict[str, tuple[GGMLQuantizationType, NDArray[np.uint8]]]


def random_tensor(kind: GGMLQuantizationType, *shape: int) -> Any:
    """An entry of Tensors."""
    stored_shape = gguf.quant_shape_to_byte_shape(shape, kind)
    return kind, np.random.default_rng([kind, *shape]).integers(0, 256, stored_shape, np.uint8)


def stubs(*names: str) -> Tensors:
    return {name: random_tensor(GGMLQuantizationType.F32, 2) for name in names}


def write(
    path: Path, architecture: str, keys: Keys, tensors: Tensors | None = None, **options: Any
) -> Path:
    """Gives the first part. "*" in a key is the architecture, and a value of None is left out.

    A tuple is a value and its GGUFValueTypes. `options` are GGUFWriter's.
    """
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in keys.items():
        if value is None:
            continue
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        else:
            typed = value if isinstance(value, tuple) else (value, GGUFValueType.get_type(value))
            writer.add_key_value(key.replace("*", architecture), *typed)
    for name, (kind, data) in (tensors or {}).items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def read(path: Path) -> tuple[Keys, Tensors]:
    """What write() takes, less the architecture."""
    reader = gguf.GGUFReader(path)
    keys = {
        name: (field.contents(), *field.types)
        for name, field in reader.fields.items()
        if not name.startswith("GGUF.") and name != "general.architecture"
    }
    return keys, {t.name: (t.tensor_type, t.data.view(np.uint8)) for t in reader.tensors}


def geometry_keys(config: Keys) -> Keys:
    """From a config.json."""
    text = config.get("text_config", config)
    rope = text | text.get("rope_parameters", {})
    head_size = text.get("head_dim", text["hidden_size"] // text["num_attention_heads"])
    keys = {
        "vocab_size": text["vocab_size"],
        "block_count": text["num_hidden_layers"] + text.get("mtp_num_hidden_layers", 0),
        "nextn_predict_layers": text.get("mtp_num_hidden_layers"),
        "context_length": text["max_position_embeddings"],
        "embedding_length": text["hidden_size"],
        "feed_forward_length": text.get("intermediate_size"),
        "attention.head_count": text["num_attention_heads"],
        "attention.head_count_kv": text["num_key_value_heads"],
        "attention.key_length": text.get("head_dim"),
        "attention.value_length": text.get("head_dim"),
        "attention.layer_norm_rms_epsilon": text.get("rms_norm_eps", 1e-6),
        "rope.freq_base": float(rope["rope_theta"]),
        "rope.dimension_count": int(head_size * rope.get("partial_rotary_factor", 1)),
        "expert_count": text.get("num_experts", text.get("num_local_experts")),
        "expert_used_count": text.get("num_experts_per_tok"),
        "expert_feed_forward_length": text.get("moe_intermediate_size"),
        "expert_shared_feed_forward_length": text.get("shared_expert_intermediate_size"),
        "attention.scale": text.get("attention_multiplier"),
        "embedding_scale": text.get("embedding_multiplier"),
        "residual_scale": text.get("residual_multiplier"),
        "logit_scale": text.get("logits_scaling"),
    }
    if text.get("model_type") in ("qwen3", "qwen3_moe"):
        del keys["rope.dimension_count"]
    if rope.get("rope_type") == "yarn":
        keys |= {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": rope["factor"],
            "rope.scaling.original_context_length": rope["original_max_position_embeddings"],
        }
    if "linear_num_key_heads" in text:
        is_next = text.get("model_type") == "qwen3_next"
        keys |= {
            "full_attention_interval": text.get("full_attention_interval"),
            "rope.dimension_sections": None if is_next else [11, 11, 10, 0],
            "ssm.conv_kernel": text["linear_conv_kernel_dim"],
            "ssm.state_size": text["linear_key_head_dim"],
            "ssm.group_count": text["linear_num_key_heads"],
            "ssm.time_step_rank": text["linear_num_value_heads"],
            "ssm.inner_size": text["linear_value_head_dim"] * text["linear_num_value_heads"],
        }
    return {f"*.{key}": value for key, value in keys.items()}


def vocabulary_keys(tokenizer_json: str, pre: str, size: int = 0) -> Keys:
    """From a tokenizer.json, padded to `size` tokens."""
    saved = json.loads(tokenizer_json)
    known = {id_: (text, TokenType.NORMAL) for text, id_ in saved["model"]["vocab"].items()}
    for token in saved["added_tokens"]:
        kind = TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED
        known[token["id"]] = token["content"], kind
    ids = range(max(size, max(known) + 1))
    tokens = [known.get(id_, (f"[PAD{id_}]", TokenType.UNUSED)) for id_ in ids]
    merges = saved["model"]["merges"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": [text for text, _ in tokens],
        "tokenizer.ggml.token_type": [int(kind) for _, kind in tokens],
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in merges],
    }


def write_metadata(path: Path, folder: Path, architecture: str, pre: str) -> Path:
    """Writes the keys of a checkpoint, and no tensors."""
    config = json.loads((folder / "config.json").read_text())
    keys = geometry_keys(config)
    tokenizer = (folder / "tokenizer.json").read_text(encoding="utf-8")
    keys |= vocabulary_keys(tokenizer, pre, keys["*.vocab_size"])
    special = gguf.SpecialVocab(folder)
    for role, id_ in special.special_token_ids.items():
        keys[getattr(gguf.Keys.Tokenizer, f"{role.upper()}_ID")] = id_
    return write(path, architecture, keys | {"tokenizer.chat_template": special.chat_template})
