"""Writes a model.gguf as llama.cpp's converter lays it out. The gguf package decodes its blocks."""

import re
from pathlib import Path

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from torch import Tensor

from oracle.layout import Json
from oracle.quantized.codec import Encoded, magnitudes, random_bytes
from oracle.quantized.rounding import Kind

# For each F16 field of a block: its offset, and its value for random codes to have a mean near 0.
FIELDS: dict[Type, dict[int, float]] = {
    Type.Q4_1: {0: 1, 2: -7.5},
    Type.Q5_1: {0: 1, 2: -15.5},
    Type.Q4_K: {0: 1, 2: 7.5},
    Type.Q5_K: {0: 1, 2: 15.5},
    Type.Q6_K: {208: 1},
    Type.Q3_K: {108: 1},
    Type.Q2_K: {80: 1, 82: 1.5},
    Type.TQ2_0: {64: 1},
    Type.TQ1_0: {52: 1},
}

# The tensors of a delta layer that are ordered by value head, and along which dimension.
VALUE_DIMENSIONS = {
    "in_proj_qkv": 0,
    "in_proj_z": 0,
    "in_proj_a": 0,
    "in_proj_b": 0,
    "conv1d": 0,
    "A_log": 0,
    "dt_bias": 0,
    "out_proj": 1,
}


def random_blocks(weight: Tensor, kind: Type, rng: np.random.Generator) -> Tensor:
    """Bytes [row, byte]. Each block has about the magnitude of its part of `weight`."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    wanted = magnitudes(weight, elements).flatten()
    blocks = random_bytes(rng, len(wanted), size)
    if kind == Type.MXFP4:
        blocks[:, 0] = (wanted / 3).log2().round() + 127
        return blocks.view(len(weight), -1)

    def set_scales(scales: Tensor) -> None:
        if kind == Type.IQ1_M:  # its scale is in the top nibbles of four words
            nibbles = scales.half().view(torch.int16)[:, None] >> torch.arange(0, 16, 4) & 15
            blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
            return
        for offset, factor in FIELDS.get(kind, {0: 1}).items():
            blocks[:, offset : offset + 2] = (scales * factor).half()[:, None].view(torch.uint8)

    set_scales(torch.ones_like(wanted))
    spread = gguf.dequantize(blocks.numpy(), kind).std()
    set_scales(wanted / spread * torch.from_numpy(rng.choice([-1, 1], len(wanted))))
    return blocks.view(len(weight), -1)


def encode(weight: Tensor, kind: Type, rng: np.random.Generator) -> Encoded:
    is_float = kind in (Type.F32, Type.F16, Type.BF16)
    if is_float:
        stored = torch.from_numpy(gguf.quantize(weight.numpy(), kind))
    else:
        stored = random_blocks(weight, kind, rng)
    decoded = torch.from_numpy(gguf.dequantize(stored.numpy(), kind))
    return Encoded({"weight": stored}, decoded, Kind.FLOAT if is_float else Kind.CODES)


def value_order(name: str, shape: torch.Size, text: Json) -> tuple[int, Tensor]:
    """A dimension, and for each of the file's entries along it, the index in transformers.

    transformers keeps the value heads of a key head together. The file deals them out in turn.
    """
    part = re.search(r"linear_attn\.(\w+)", name)
    if not part or part[1] not in VALUE_DIMENSIONS:
        return 0, torch.arange(shape[0])
    dimension, heads = VALUE_DIMENSIONS[part[1]], text["linear_num_value_heads"]
    order = torch.arange(shape[dimension])
    values = order[-min(len(order), heads * text["linear_value_head_dim"]) :]
    grouped = values.view(text["linear_num_key_heads"], -1, len(values) // heads)
    values.copy_(grouped.transpose(0, 1).flatten())
    return dimension, order


def convert(name: str, weight: Tensor, kind: Type, text: Json, rng: np.random.Generator) -> Encoded:
    """`decoded` is turned back into what transformers holds."""
    dimension, order = value_order(name, weight.shape, text)
    values = weight.float().index_select(dimension, order)
    gains_one = name.endswith("norm.weight") and "linear_attn" not in name
    values = -values.exp() if name.endswith("A_log") else values + gains_one
    encoded = encode(values.squeeze(), kind, rng)
    back = encoded.decoded.reshape(weight.shape).index_select(dimension, order.argsort())
    encoded.decoded = (-back).log() if name.endswith("A_log") else back - float(gains_one)
    return encoded


def file_name(name: str, layers: int) -> str:
    """The experts of a layer share one."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35MOE, layers)
    name = re.sub(r"experts\.\d+", "experts", name).replace("dt_bias", "dt_proj.bias")
    found = names.get_name(name, try_suffixes=(".weight", ".bias"))
    assert found, name
    return found


def add_geometry(writer: gguf.GGUFWriter, text: Json) -> None:
    rope = text["rope_parameters"]
    writer.add_block_count(text["num_hidden_layers"])
    writer.add_context_length(text["max_position_embeddings"])
    writer.add_embedding_length(text["hidden_size"])
    writer.add_vocab_size(text["vocab_size"])
    writer.add_head_count(text["num_attention_heads"])
    writer.add_head_count_kv(text["num_key_value_heads"])
    writer.add_key_length(text["head_dim"])
    writer.add_value_length(text["head_dim"])
    writer.add_layer_norm_rms_eps(text["rms_norm_eps"])
    writer.add_full_attention_interval(text["full_attention_interval"])
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(text["head_dim"] * rope["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
    writer.add_expert_count(text["num_experts"])
    writer.add_expert_used_count(text["num_experts_per_tok"])
    writer.add_expert_feed_forward_length(text["moe_intermediate_size"])
    writer.add_expert_shared_feed_forward_length(text["shared_expert_intermediate_size"])
    writer.add_ssm_conv_kernel(text["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(text["linear_key_head_dim"])
    writer.add_ssm_group_count(text["linear_num_key_heads"])
    writer.add_ssm_time_step_rank(text["linear_num_value_heads"])
    writer.add_ssm_inner_size(text["linear_num_value_heads"] * text["linear_value_head_dim"])
    writer.add_tokenizer_model("no_vocab")


def write(
    path: Path, text: Json, weights: dict[str, Tensor], types: dict[str, str]
) -> dict[str, Encoded]:
    """`types` has the file's names, less ".weight". The other tensors are F32."""
    rng, encoded = np.random.default_rng(2), {}
    stacks: dict[str, tuple[Type, list[Tensor]]] = {}
    for name, weight in weights.items():
        target = file_name(name, text["num_hidden_layers"])
        kind = Type[types.get(target.removesuffix(".weight"), "F32")]
        encoded[name] = convert(name, weight, kind, text, rng)
        stacks.setdefault(target, (kind, []))[1].append(encoded[name].tensors["weight"])
    assert {f"{name}.weight" for name in types} <= stacks.keys()

    writer = gguf.GGUFWriter(path, "qwen35moe")
    add_geometry(writer, text)
    for target, (kind, parts) in stacks.items():
        stored = torch.stack(parts) if len(parts) > 1 else parts[0]
        writer.add_tensor(target, stored.numpy(), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return encoded
