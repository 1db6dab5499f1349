"""The 35B model's repositories for the mock Hub: headers of their real size, and sparse weights."""

import json
import math
import struct
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import gguf_files
from files.mock_hub import Sparse
from gguf import GGMLQuantizationType as Type

CONFIG = json.loads((Path(__file__).parents[1] / "bench/35b-geometry/config.json").read_text())
HIDDEN, VOCAB, EXPERTS, WIDTH, LAYERS = 2048, 248320, 256, 512, 40
TOKENIZER_BYTES = 12_807_982

Shape = tuple[int, ...]
GgufTensors = dict[str, tuple[int, Shape]]
Tensors = dict[str, tuple[str, Shape]]

# By their names in safetensors and in GGUF.
OUTSIDE = [
    ("embed_tokens.weight", "token_embd.weight", (VOCAB, HIDDEN)),
    ("lm_head.weight", "output.weight", (VOCAB, HIDDEN)),
    ("norm.weight", "output_norm.weight", (HIDDEN,)),
]
ATTENTION = [
    ("self_attn.q_proj.weight", "attn_q.weight", (8192, HIDDEN)),
    ("self_attn.k_proj.weight", "attn_k.weight", (512, HIDDEN)),
    ("self_attn.v_proj.weight", "attn_v.weight", (512, HIDDEN)),
    ("self_attn.o_proj.weight", "attn_output.weight", (HIDDEN, 4096)),
    ("self_attn.q_norm.weight", "attn_q_norm.weight", (256,)),
    ("self_attn.k_norm.weight", "attn_k_norm.weight", (256,)),
]
DELTA = [
    ("linear_attn.in_proj_qkv.weight", "attn_qkv.weight", (8192, HIDDEN)),
    ("linear_attn.in_proj_z.weight", "attn_gate.weight", (4096, HIDDEN)),
    ("linear_attn.in_proj_a.weight", "ssm_alpha.weight", (32, HIDDEN)),
    ("linear_attn.in_proj_b.weight", "ssm_beta.weight", (32, HIDDEN)),
    ("linear_attn.out_proj.weight", "ssm_out.weight", (HIDDEN, 4096)),
    ("linear_attn.conv1d.weight", "ssm_conv1d.weight", (8192, 1, 4)),
    ("linear_attn.norm.weight", "ssm_norm.weight", (128,)),
    ("linear_attn.A_log", "ssm_a", (32,)),
    ("linear_attn.dt_bias", "ssm_dt.bias", (32,)),
]
EVERY_LAYER = [
    ("input_layernorm.weight", "attn_norm.weight", (HIDDEN,)),
    ("post_attention_layernorm.weight", "post_attention_norm.weight", (HIDDEN,)),
    ("mlp.gate.weight", "ffn_gate_inp.weight", (EXPERTS, HIDDEN)),
    ("mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight", (1, HIDDEN)),
    ("mlp.shared_expert.gate_proj.weight", "ffn_gate_shexp.weight", (WIDTH, HIDDEN)),
    ("mlp.shared_expert.up_proj.weight", "ffn_up_shexp.weight", (WIDTH, HIDDEN)),
    ("mlp.shared_expert.down_proj.weight", "ffn_down_shexp.weight", (HIDDEN, WIDTH)),
]
EXPERT = {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}


def layer_rows(layer: int) -> list[tuple[str, str, Shape]]:
    return [*(ATTENTION if layer % 4 == 3 or layer == LAYERS else DELTA), *EVERY_LAYER]


# GGUF


def gguf_layer(layer: int) -> GgufTensors:
    tensors: GgufTensors = {}
    for _, name, stated in layer_rows(layer):
        shape = tuple(size for size in stated if size > 1)
        is_matrix = len(shape) == 2 and min(shape) > EXPERTS
        tensors[f"blk.{layer}.{name}"] = Type.Q8_0 if is_matrix else Type.F32, shape
    for part, shape in EXPERT.items():
        kind = Type.Q5_K if part == "down" else Type.Q4_K
        tensors[f"blk.{layer}.ffn_{part}_exps.weight"] = kind, (EXPERTS, *shape)
    return tensors


def gguf_tensors(*layers: int) -> GgufTensors:
    """In the types of a Q4_K_M. The layer after the last is the MTP head."""
    kinds = [Type.Q8_0, Type.Q6_K, Type.F32]
    tensors: GgufTensors = {r[1]: (kind, r[2]) for r, kind in zip(OUTSIDE, kinds, strict=True)}
    for layer in layers or range(LAYERS):
        tensors |= gguf_layer(layer)
    if LAYERS in layers:
        tensors[f"blk.{LAYERS}.nextn.eh_proj.weight"] = Type.Q8_0, (HIDDEN, 2 * HIDDEN)
        for norm in ("enorm", "hnorm", "shared_head_norm"):
            tensors[f"blk.{LAYERS}.nextn.{norm}.weight"] = Type.F32, (HIDDEN,)
    return tensors


def gguf_bytes(kind: int, shape: Shape) -> int:
    known = {int(key): sizes for key, sizes in gguf.GGML_QUANT_SIZES.items()}
    elements, size = known.get(kind, (256, 144))
    return math.prod(shape) // elements * size


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def pack_key(name: str, value: Any) -> bytes:
    """The `gguf` package would take seconds over the vocabulary."""
    match value:
        case str():
            typed = struct.pack("<I", 8) + string(value)
        case float():
            typed = struct.pack("<If", 6, value)
        case int():
            typed = struct.pack("<II", 4, value)
        case [str(), *_]:
            typed = struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(string, value))
        case _:
            typed = struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)
    return string(name.replace("*", "qwen35moe")) + typed


@cache
def vocabulary() -> list[bytes]:
    """As long as Qwen's, but no tokenizer."""
    keys = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen35",
        "tokenizer.ggml.tokens": [f"{id_:012}" for id_ in range(VOCAB)],
        "tokenizer.ggml.token_type": [1] * VOCAB,
        "tokenizer.ggml.merges": [f"{id_:06} {id_:06}"[:12] for id_ in range(VOCAB)],
        "tokenizer.ggml.eos_token_id": VOCAB - 1,
    }
    return [pack_key(*item) for item in keys.items()]


def gguf_file(tensors: GgufTensors, changes: gguf_files.Keys | None = None) -> Sparse:
    """A later part of a split model has only `changes` for keys."""
    changes = changes or {}
    is_first = not changes.get("split.no")
    keys = {"general.architecture": "qwen35moe"} | gguf_files.geometry_keys(CONFIG) | changes
    items = (keys if is_first else changes).items()
    packed = [pack_key(*item) for item in items if item[1] is not None]
    packed += vocabulary() if is_first else []
    pieces, offset = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(packed)), *packed], 0
    for name, (kind, shape) in tensors.items():
        record = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset)
        pieces += [string(name), record]
        offset += -(-gguf_bytes(kind, shape) // 32) * 32
    head = b"".join(pieces)
    return Sparse(head, -(-len(head) // 32) * 32 + offset)


def gguf_parts(stem: str, tensors: GgufTensors) -> dict[str, Sparse]:
    items, parts = list(tensors.items()), {}
    for number in range(2):
        keys = {"split.no": number, "split.count": 2, "split.tensors.count": len(items)}
        own = items[400:] if number else items[:400]
        parts[f"{stem}-0000{number + 1}-of-00002.gguf"] = gguf_file(dict(own), keys)
    return parts


# Safetensors

ITEM_BYTES = {"U8": 1, "F8_E4M3": 1, "F8_E5M2": 1, "BF16": 2, "F32": 4}


def nvfp4_tensors() -> Tensors:
    """As ModelOpt writes them. Four tensors for each expert's matrix make the longest headers."""
    root = "model.language_model."
    tensors: Tensors = {("" if "head" in r[0] else root) + r[0]: ("BF16", r[2]) for r in OUTSIDE}
    for layer in range(LAYERS):
        tensors |= {f"{root}layers.{layer}.{r[0]}": ("BF16", r[2]) for r in layer_rows(layer)}
        for expert in range(EXPERTS):
            for part, (rows, columns) in EXPERT.items():
                module = f"{root}layers.{layer}.mlp.experts.{expert}.{part}_proj"
                tensors[f"{module}.weight"] = "U8", (rows, columns // 2)
                tensors[f"{module}.weight_scale"] = "F8_E4M3", (rows, columns // 16)
                tensors[f"{module}.weight_scale_2"] = tensors[f"{module}.input_scale"] = "F32", ()
    return tensors


def safetensors_file(tensors: Tensors) -> Sparse:
    header, offset = {}, 0
    for name, (dtype, shape) in tensors.items():
        begin, offset = offset, offset + ITEM_BYTES[dtype] * math.prod(shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, offset]}
    text = json.dumps(header, separators=(",", ":")).encode()
    return Sparse(struct.pack("<Q", len(text)) + text, 8 + len(text) + offset)


def nvfp4_repository(tensors: Tensors, count: int = 14) -> dict[str, bytes | Sparse]:
    scheme = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}
    files: dict[str, bytes | Sparse] = {
        "config.json": json.dumps(CONFIG | {"quantization_config": scheme}).encode(),
        "tokenizer.json": bytes(TOKENIZER_BYTES),
    }
    items = list(tensors.items())
    weight_map: dict[str, str] = {}
    for number in range(count):
        own = dict(items[number * len(items) // count : (number + 1) * len(items) // count])
        shard = f"model-{number + 1:05}-of-{count:05}.safetensors"
        files[shard] = safetensors_file(own)
        weight_map |= dict.fromkeys(own, shard)
    index = json.dumps({"weight_map": weight_map}, separators=(",\n    ", ": "))
    return files | {"model.safetensors.index.json": index.encode()}
