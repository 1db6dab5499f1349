"""The tiny checkpoints that are in their families' published layouts, and their other layouts."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import gguf
import gguf_files
import numpy as np
from load.edited import Checkpoint, Stored
from numpy.typing import NDArray

FIXTURES = Path(__file__).parent / "fixtures"

# Each fixture's architecture in GGUF.
FAMILIES = {
    "tiny-llama": "llama",
    "tiny-granite": "granitemoe",
    "tiny-qwen3": "qwen3",
    "tiny-qwen3-moe": "qwen3moe",
    "tiny-qwen3-next": "qwen3next",
}

# Granite's published names, and those of transformers' parameters.
GRANITE_NAMES = {
    "input_linear.weight": "experts.gate_up_proj",
    "output_linear.weight": "experts.down_proj",
    "router.layer.weight": "router.weight",
}

# The gguf package does not know these for Qwen3-Next.
MTP_NAMES = {
    "mtp.fc.weight": "eh_proj",
    "mtp.pre_fc_norm_embedding.weight": "enorm",
    "mtp.pre_fc_norm_hidden.weight": "hnorm",
    "mtp.norm.weight": "shared_head_norm",
}

Arrays = dict[str, NDArray[Any]]


def config_of(name: str) -> Any:
    return json.loads((FIXTURES / name / "config.json").read_text())


def saved_config(published: dict[str, Any]) -> dict[str, Any]:
    """Less the keys that transformers adds with their default values."""
    config, layers = dict(published), range(published["num_hidden_layers"])
    del config["rope_scaling"]
    config["dtype"] = config.pop("torch_dtype")
    rope = {
        key: config.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in config
    }
    config["rope_parameters"] = rope | {"rope_type": "default"}
    if config["model_type"] == "qwen3_moe":
        config["num_local_experts"] = config.pop("num_experts")
    if config["model_type"] in ("qwen3", "qwen3_next"):
        interval = config.pop("full_attention_interval", 1)
        kinds = ("linear" if (layer + 1) % interval else "full" for layer in layers)
        config["layer_types"] = [f"{kind}_attention" for kind in kinds]
    return config


def stacked_experts(tensors: dict[str, Stored]) -> dict[str, Stored]:
    """Each layer's gate_proj, up_proj and down_proj become tensors [expert, row, column]."""
    stacks: defaultdict[str, dict[int, Stored]] = defaultdict(dict)
    result = {}
    for name, tensor in tensors.items():
        if parts := re.fullmatch(r"(.*\.experts)\.(\d+)\.(\w+)\.weight", name):
            stacks[f"{parts[1]}.{parts[3]}"][int(parts[2])] = tensor
        else:
            result[name] = tensor
    for name, experts in stacks.items():
        data = b"".join(experts[index].data for index in range(len(experts)))
        result[name] = Stored(experts[0].dtype, [len(experts), *experts[0].shape], data)
    return result


def as_parameters(published: dict[str, Stored]) -> dict[str, Stored]:
    tensors = stacked_experts(published)
    for name in list(tensors):
        if name.endswith("experts.gate_proj"):
            gate, up = tensors.pop(name), tensors.pop(name.replace("gate_proj", "up_proj"))
            experts, rows, columns = gate.shape
            halves = [np.frombuffer(x.data, "u1").reshape(experts, -1) for x in (gate, up)]
            fused = Stored(gate.dtype, [experts, 2 * rows, columns], np.hstack(halves).tobytes())
            tensors[name.replace("gate_proj", "gate_up_proj")] = fused
        for old, new in GRANITE_NAMES.items():
            if name.endswith(old):
                tensors[name.replace(old, new)] = tensors.pop(name)
    return tensors


def as_saved(name: str, original_format: bool) -> Checkpoint:
    """What transformers' save_pretrained writes. It drops the MTP layer."""
    checkpoint = Checkpoint(FIXTURES / name)
    checkpoint.config = saved_config(checkpoint.config)
    kept = {n: x for n, x in checkpoint.tensors.items() if not n.startswith("mtp.")}
    checkpoint.tensors = kept if original_format else as_parameters(kept)
    return checkpoint


def converted_name(name: str, architecture: str, layers: int) -> str:
    """The MTP layer comes after the others."""
    if own := MTP_NAMES.get(name):
        return f"blk.{layers}.nextn.{own}.weight"
    name = name.replace("mtp.layers.0", f"model.layers.{layers}").replace("dt_bias", "dt_proj.bias")
    (kind,) = (each for each, text in gguf.MODEL_ARCH_NAMES.items() if text == architecture)
    table = gguf.get_tensor_name_map(kind, layers + 1)
    found = table.get_name(f"{name}.weight" if ".experts." in name else name, (".weight", ".bias"))
    assert found, name
    return str(found)


def converted_values(name: str, values: NDArray[Any], config: dict[str, Any]) -> NDArray[Any]:
    is_paired = config["model_type"] in ("llama", "granitemoe")
    if is_paired and re.search("[qk]_proj", name):  # the halves of each head are interleaved
        heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
        return values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    if config["model_type"] == "qwen3_next" and "norm" in name and "linear_attn" not in name:
        return values + 1
    if name.endswith("A_log"):
        return -np.exp(values)
    return values.squeeze() if "conv1d" in name else values


def split_qkvz(values: NDArray[Any], config: dict[str, Any]) -> Arrays:
    heads, key_rows = config["linear_num_key_heads"], config["linear_key_head_dim"]
    by_head = values.reshape(heads, -1, values.shape[1])
    q, k, rest = np.split(by_head, [key_rows, 2 * key_rows], 1)
    q, k, v, z = (np.concatenate(part) for part in (q, k, *np.split(rest, 2, 1)))
    return {"attn_qkv": np.concatenate([q, k, v]), "attn_gate": z}


def as_gguf(name: str, older: bool = False) -> tuple[gguf_files.Keys, Arrays]:
    """What llama.cpp's converter writes in F32, less the vocabulary.

    The older converter left Qwen3-Next's in_proj_qkvz whole, and dropped its MTP layer.
    """
    checkpoint = Checkpoint(FIXTURES / name)
    config, layers = checkpoint.config, checkpoint.config["num_hidden_layers"]
    stored = {n: x for n, x in checkpoint.tensors.items() if not (older and n.startswith("mtp."))}
    tensors: Arrays = {}
    for source, tensor in stacked_experts(stored).items():
        values, parts = converted_values(source, tensor.values(), config), {}
        if "input_linear" in source:
            parts = dict(zip(["ffn_gate_exps", "ffn_up_exps"], np.split(values, 2, 1), strict=True))
        elif "in_proj_qkvz" in source:
            parts = {"ssm_in": values} if older else split_qkvz(values, config)
        else:
            tensors[converted_name(source, FAMILIES[name], layers)] = values
        tensors |= {f"blk.{source.split('.')[2]}.{part}.weight": x for part, x in parts.items()}
    if "mtp.fc.weight" in stored:
        config["mtp_num_hidden_layers"] = 1
    keys = gguf_files.geometry_keys(config)
    if "full_attention_interval" in config and not older:  # then the interval is left at 4
        recurrent = [f"blk.{layer}.ssm_a" in tensors for layer in range(keys["*.block_count"])]
        keys |= {"*.attention.recurrent_layers": recurrent, "*.full_attention_interval": 4}
    return keys, tensors


def write_gguf(path: Path, name: str, keys: gguf_files.Keys, tensors: Arrays) -> Path:
    typed = {
        n: (gguf.GGMLQuantizationType.F32, np.ascontiguousarray(x)) for n, x in tensors.items()
    }
    return gguf_files.write(
        path, FAMILIES[name], keys | {"tokenizer.ggml.model": "no_vocab"}, typed
    )
