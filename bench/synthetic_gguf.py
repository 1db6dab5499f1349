"""Writes a GGUF file with the geometry of Qwen3.5-35B-A3B and random weights, for speed tests.

Tessera and llama.cpp's server can both serve it. Its vocabulary is made up, its output means
nothing, and routing over random weights is not the real model's routing.
"""

import argparse
import itertools
import math
import string
from pathlib import Path

import gguf
import numpy as np
import numpy.typing as npt
from gguf import GGMLQuantizationType as Type

HIDDEN, VOCAB, EXPERTS, WIDTH = 2048, 248320, 256, 512
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

Shape = tuple[int, ...]
Tensor = tuple[str, Shape, Type | float]  # its block type, or the constant that fills it

# Per block type: offset of each F16 scale and its value for weights of about unit variance.
SCALES = {
    Type.Q8_0: {0: 1 / 74},
    Type.Q4_0: {0: 1 / 4.6},
    Type.Q4_K: {0: 1 / 260, 2: 7.5 / 260},
    Type.Q5_K: {0: 1 / 530, 2: 15.5 / 530},
    Type.Q6_K: {208: 1 / 1370},
}


def random_tensor(rng: np.random.Generator, shape: Shape, kind: Type) -> npt.NDArray[np.generic]:
    deviation = shape[-1] ** -0.5
    if kind in (Type.F32, Type.BF16):
        values = rng.standard_normal(shape, dtype=np.float32) * np.float32(deviation)
        return values if kind == Type.F32 else (values.view(np.uint32) >> 16).astype(np.uint16)
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (math.prod(shape) // elements, size), dtype=np.uint8)
    # Random signs keep the mean at zero; a bias would send every token to the same experts.
    signs = rng.integers(0, 2, len(blocks)) * 2 - 1
    for offset, scale in SCALES[kind].items():
        scales = (signs * scale * deviation).astype(np.float16)
        blocks[:, offset : offset + 2] = scales.view(np.uint8).reshape(-1, 2)
    return blocks


def tensors(layers: int, experts: Type, dense: Type) -> list[Tensor]:
    rows: list[Tensor] = [
        ("token_embd.weight", (VOCAB, HIDDEN), dense),
        ("output.weight", (VOCAB, HIDDEN), dense),
        ("output_norm.weight", (HIDDEN,), 1.0),
    ]
    attention: list[Tensor] = [
        ("attn_q.weight", (8192, HIDDEN), dense),
        ("attn_k.weight", (512, HIDDEN), dense),
        ("attn_v.weight", (512, HIDDEN), dense),
        ("attn_output.weight", (HIDDEN, 4096), dense),
        ("attn_q_norm.weight", (256,), 2.0),
        ("attn_k_norm.weight", (256,), 2.0),
    ]
    delta: list[Tensor] = [
        ("attn_qkv.weight", (8192, HIDDEN), dense),
        ("attn_gate.weight", (4096, HIDDEN), dense),
        ("ssm_alpha.weight", (32, HIDDEN), Type.F32),
        ("ssm_beta.weight", (32, HIDDEN), Type.F32),
        ("ssm_a", (32,), -1.0),
        ("ssm_dt.bias", (32,), 0.0),
        ("ssm_conv1d.weight", (8192, 4), Type.F32),
        ("ssm_norm.weight", (128,), 1.0),
        ("ssm_out.weight", (HIDDEN, 4096), dense),
    ]
    every_layer: list[Tensor] = [
        ("attn_norm.weight", (HIDDEN,), 1.0),
        ("post_attention_norm.weight", (HIDDEN,), 1.0),
        ("ffn_gate_inp.weight", (EXPERTS, HIDDEN), Type.F32),
        ("ffn_gate_inp_shexp.weight", (HIDDEN,), Type.F32),
        ("ffn_gate_exps.weight", (EXPERTS, WIDTH, HIDDEN), experts),
        ("ffn_up_exps.weight", (EXPERTS, WIDTH, HIDDEN), experts),
        ("ffn_down_exps.weight", (EXPERTS, HIDDEN, WIDTH), experts),
        ("ffn_gate_shexp.weight", (WIDTH, HIDDEN), dense),
        ("ffn_up_shexp.weight", (WIDTH, HIDDEN), dense),
        ("ffn_down_shexp.weight", (HIDDEN, WIDTH), dense),
    ]
    for layer in range(layers):
        mixer = attention if layer % 4 == 3 else delta
        rows += [(f"blk.{layer}.{name}", shape, kind) for name, shape, kind in mixer + every_layer]
    return rows


def write_geometry(writer: gguf.GGUFWriter, layers: int) -> None:
    integers = {
        "block_count": layers,
        "context_length": 262144,
        "embedding_length": HIDDEN,
        "vocab_size": VOCAB,
        "attention.head_count": 16,
        "attention.head_count_kv": 2,
        "attention.key_length": 256,
        "attention.value_length": 256,
        "full_attention_interval": 4,
        "rope.dimension_count": 64,
        "expert_count": EXPERTS,
        "expert_used_count": 8,
        "expert_feed_forward_length": WIDTH,
        "expert_shared_feed_forward_length": WIDTH,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": 32,
        "ssm.inner_size": 4096,
    }
    for key, value in integers.items():
        writer.add_uint32(f"qwen35moe.{key}", value)
    writer.add_float32("qwen35moe.attention.layer_norm_rms_epsilon", 1e-6)
    writer.add_float32("qwen35moe.rope.freq_base", 1e7)
    writer.add_array("qwen35moe.rope.dimension_sections", [11, 11, 10, 0])


def byte_tokens() -> list[str]:
    """GPT-2's spelling of each byte: itself if it is visible, and else a character past 255."""
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    spare = itertools.count(256)
    return [chr(byte if byte in visible else next(spare)) for byte in range(256)]


def write_vocabulary(writer: gguf.GGUFWriter) -> None:
    """The bytes, then the words " a" to " z", " aa" and so on, then the special tokens."""
    tokens = byte_tokens()
    space = tokens[ord(" ")]
    every_word = (
        space + "".join(letters)
        for length in itertools.count(1)
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    words = list(itertools.islice(every_word, VOCAB - len(tokens) - len(SPECIAL_TOKENS)))
    tokens += words
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen35")
    writer.add_token_list(tokens + SPECIAL_TOKENS)
    writer.add_token_types(
        [gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL] * len(SPECIAL_TOKENS)
    )
    writer.add_token_merges([f"{word[:-1]} {word[-1]}" for word in words])
    writer.add_bos_token_id(len(tokens) + SPECIAL_TOKENS.index("<|endoftext|>"))
    writer.add_eos_token_id(len(tokens) + SPECIAL_TOKENS.index("<|im_end|>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHAT_TEMPLATE)


def write_file(path: Path, layers: int, experts: Type, dense: Type) -> None:
    """Holds one tensor in memory at a time."""
    rows = tensors(layers, experts, dense)
    writer = gguf.GGUFWriter(path, "qwen35moe")
    write_geometry(writer, layers)
    write_vocabulary(writer)
    for name, shape, kind in rows:
        stored = Type.F32 if isinstance(kind, float) else kind
        elements, size = gguf.GGML_QUANT_SIZES[stored]
        total = math.prod(shape) // elements * size
        writer.add_tensor_info(name, shape, np.dtype(np.float32), total, stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    for _, shape, kind in rows:
        if isinstance(kind, float):
            writer.write_tensor_data(np.full(shape, kind, np.float32))
        else:
            writer.write_tensor_data(random_tensor(rng, shape, kind))
    writer.close()


def main() -> None:
    names = [kind.name for kind in (*SCALES, Type.BF16)]
    parser = argparse.ArgumentParser(prog="./run synthetic", description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT.gguf", help="must not exist yet")
    parser.add_argument("--layers", type=int, default=40, help="every fourth has attention")
    parser.add_argument("--experts", choices=names, default="Q4_0")
    parser.add_argument("--dense", choices=names, default="Q8_0")
    args = parser.parse_args()
    if args.layers < 1:
        parser.error("--layers must be at least 1")
    if args.out.exists():
        parser.error(f"{args.out} exists; delete it, or give another name")
    partial = args.out.with_name(args.out.name + ".partial")
    try:
        write_file(partial, args.layers, Type[args.experts], Type[args.dense])
        partial.rename(args.out)
    except OSError as error:
        parser.exit(1, f"{args.out} cannot be written: {error}\n")
    finally:
        partial.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
