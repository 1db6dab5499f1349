"""Quantized checkpoints, edited: what is refused by name, and what changes nothing."""

import re
from pathlib import Path

import numpy as np
import pytest
from accuracy import engine
from accuracy.metrics import TOLERANCE, worst_error
from edited import Checkpoint, Stored
from safetensors.numpy import load_file

QUANTIZED = Path(__file__).parents[1] / "fixtures/quantized"
ALL = sorted(path.parent for path in QUANTIZED.glob("*/model.safetensors"))
NAMES = [
    folder.name
    for folder in ALL
    if "Qwen3_5" in (folder / "config.json").read_text()
    and not folder.name.startswith(("ordered-", "stacked-"))
]

# Each of those quantizes these. The first is joined with its gate when it is packed.
LAYER = "model.language_model.layers.1"
UP, OUT = f"{LAYER}.mlp.experts.2.up_proj", f"{LAYER}.self_attn.o_proj"

# Tensors that the weights do not depend on.
OPTIONAL = r"\.(input_scale|input_global_scale|weight_shape|g_idx)$"

AUTO_ROUND = {"quant_method": "auto-round"}
FOLDED = {"r1": True, "r2": True, "r3": False, "r4": False, "online_r1_rotation": False}


@pytest.fixture
def checkpoint(name):
    return Checkpoint(QUANTIZED / name)


@pytest.fixture
def assert_refused(build_dir, tmp_path, checkpoint):
    def check(words):
        with pytest.raises(engine.RefusedError, match=re.escape(words) + r"\b"):
            engine.logprobs(build_dir, checkpoint.write(tmp_path), [1])

    return check


@pytest.fixture
def assert_matches(build_dir, tmp_path, name, checkpoint):
    def check(shards=1):
        expected = load_file(QUANTIZED / name / "expected.safetensors")
        folder = checkpoint.write(tmp_path, shards)
        rows = engine.logprobs(build_dir, folder, expected["tokens"], dtype="float32")
        assert worst_error(expected["logprobs"], rows) <= TOLERANCE

    return check


def needed(checkpoint, module):
    tensors = checkpoint.matching(re.escape(module))
    return {name: x for name, x in tensors.items() if not re.search(OPTIONAL, name)}


# Refused


@pytest.mark.parametrize("name", NAMES)
def test_a_missing_scale_or_zero_point(checkpoint, assert_refused):
    companions = checkpoint.matching(rf"{UP}\.(?!input).*(scale|zero)")
    for name, tensor in companions.items():
        del checkpoint.tensors[name]
        assert_refused(name)
        checkpoint.tensors[name] = tensor


@pytest.mark.parametrize("name", NAMES)
def test_missing_codes(checkpoint, assert_refused):
    (codes,) = checkpoint.matching(rf"{UP}\.(weight|weight_packed|qweight)$")
    del checkpoint.tensors[codes]
    assert_refused(UP)


def wrong_shapes(shape):
    """No factor is 2, because that would turn 4-bit codes into valid 8-bit ones."""
    if len(shape) < 2:
        return [[2], [3]]
    rows, columns = shape
    shapes = [[rows + 1, columns], [3 * rows, columns], [rows // 3, columns]]
    return [*shapes, [rows, columns + 1], [rows, 3 * columns], [rows, columns // 3]]


@pytest.mark.parametrize("module", [UP, OUT], ids=["up", "out"])
@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_shape(checkpoint, assert_refused, module):
    for name, tensor in needed(checkpoint, module).items():
        for shape in wrong_shapes(tensor.shape):
            checkpoint.tensors[name] = tensor.resized(shape)
            print(name, tensor.shape, "as", shape)
            assert_refused(module)
        checkpoint.tensors[name] = tensor


# Types of the same size that no format has in the place of these.
WRONG_TYPES = {
    "F8_E4M3": ["F8_E5M2", "F8_E4M3FNUZ"],
    "I8": ["BOOL"],
    "U8": ["BOOL", "F8_E5M2"],
    "BF16": ["I16"],
    "F16": ["U16"],
    "F32": ["I32"],
    "I32": ["F32"],
}


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_type(checkpoint, assert_refused):
    for name, tensor in needed(checkpoint, UP).items():
        for dtype in WRONG_TYPES[tensor.dtype]:
            checkpoint.tensors[name] = Stored(dtype, tensor.shape, tensor.data)
            assert_refused(f"{name} is stored as {dtype}")
        checkpoint.tensors[name] = tensor


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("modelopt-nvfp4", "pre_quant_scale"),
        ("modelopt-nvfp4", "svdquant_lora_a"),
        ("ct-nvfp4", "weight.absmax"),  # bitsandbytes
        ("ct-w4a16", "bitmask"),  # sparse storage
        ("ct-w4a16", "lora_A.weight"),  # an adapter that was not merged
        # Those of other formats.
        ("ct-w4a16", "weight_global_scale"),
        ("ct-nvfp4", "weight_scale_2"),
        ("ct-mxfp4", "weight_zero_point"),
        ("ct-fp8", "weight_scale_inv"),
        ("modelopt-nvfp4", "weight_global_scale"),
        ("awq", "weight"),
    ],
)
def test_a_companion_that_the_format_lacks(checkpoint, assert_refused, suffix):
    checkpoint.tensors[f"{UP}.{suffix}"] = Stored.of("F32", [1])
    assert_refused(f"{UP}.{suffix}")


@pytest.mark.parametrize("name", ["gptq-symmetric"])
def test_a_bias_unless_it_is_zero(checkpoint, assert_refused, assert_matches):
    bias = np.zeros(checkpoint.tensors[f"{UP}.scales"].shape[1])
    checkpoint.tensors[f"{UP}.bias"] = Stored.of("F16", bias)
    assert_matches()
    bias[-1] = 1
    checkpoint.tensors[f"{UP}.bias"] = Stored.of("F16", bias)
    assert_refused(f"{UP}.bias")


@pytest.mark.parametrize("name", ["ct-nvfp4"])
def test_a_global_scale_of_zero_outside_the_routed_experts(checkpoint, assert_refused):
    checkpoint.tensors[f"{OUT}.weight_global_scale"] = Stored.of("F16", [0])
    assert_refused(f"{OUT}.weight_global_scale makes the weights infinite")


@pytest.mark.parametrize("bits", [2, 3])
@pytest.mark.parametrize(
    ("name", "suffix", "axis"),
    [("gptq-symmetric", "qweight", 0), ("awq", "qweight", 1), ("ct-w4a16", "weight_packed", 1)],
)
def test_another_width_is_named_as_the_cause(checkpoint, assert_refused, suffix, axis, bits):
    """AutoRound may give single modules another width."""
    checkpoint.quantization |= AUTO_ROUND | {"extra_config": {UP: {"bits": bits}}}
    codes = checkpoint.tensors[f"{UP}.{suffix}"]
    shape = [size * bits // 4 if i == axis else size for i, size in enumerate(codes.shape)]
    checkpoint.tensors[f"{UP}.{suffix}"] = codes.resized(shape)
    assert_refused(f".safetensors: the tensor {UP}.{suffix} holds {bits}-bit weights")


@pytest.mark.parametrize("name", ["ct-w8a8"])
def test_a_head_under_a_root_loads_but_an_mlx_export_does_not(
    checkpoint, assert_refused, assert_matches
):
    checkpoint.tensors["language_model.lm_head.weight"] = checkpoint.tensors.pop("lm_head.weight")
    assert_matches()
    ((name, conv),) = checkpoint.matching("conv1d").items()
    checkpoint.tensors[name] = Stored(conv.dtype, [conv.shape[0], conv.shape[2], 1], conv.data)
    assert_refused(f"{name} is laid out as MLX")


@pytest.mark.parametrize("name", ["ct-w8a8", "ct-fp8", "fp8-block"])
def test_a_fake_quantized_export(checkpoint, assert_refused):
    """Its weights are floats, but it has kept their scales."""
    shape = checkpoint.tensors[f"{UP}.weight"].shape
    checkpoint.tensors[f"{UP}.weight"] = Stored.of("F16", np.ones(shape))
    (scales,) = checkpoint.matching(f"{UP}.weight_scale")
    assert_refused(scales)


@pytest.mark.parametrize(
    "order",
    [[*range(63), 64, 63, *range(65, 128)], [*range(127), 10**6], [*range(127), -1]],
    ids=["two columns swapped", "out of range", "partly unset"],
)
@pytest.mark.parametrize(
    ("name", "suffix"), [("gptq-v2", "g_idx"), ("ct-w4a16-zeros", "weight_g_idx")]
)
def test_an_activation_order_that_the_config_denies(checkpoint, assert_refused, suffix, order):
    checkpoint.tensors[f"{UP}.{suffix}"] = Stored.of("I32", np.array(order) // 64)
    assert_refused(f".safetensors: the tensor {UP}.{suffix} reorders the columns")


@pytest.mark.parametrize("name", ["gptq-symmetric"])
def test_symmetric_gptq_with_other_zero_points(checkpoint, assert_refused):
    zeros = checkpoint.tensors[f"{UP}.qzeros"].values().copy()
    zeros[-1, -1] = 0x77777737
    checkpoint.tensors[f"{UP}.qzeros"] = Stored.of("I32", zeros)
    assert_refused(f"{UP}.qzeros")


@pytest.mark.parametrize(
    ("name", "members", "words"),
    [
        ("ct-w4a16", {"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ("ct-w4a16", {"transform_config": {"config_groups": {"v": {}}}}, "transform_config"),
        ("ct-w4a16", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config"),
        ("gptq-symmetric", AUTO_ROUND | {"rotation_config": {"block_size": 32}}, "rotation_config"),
        ("gptq-symmetric", AUTO_ROUND | {"spinquant_config": {"r2": True}}, "spinquant_config"),
        ("awq", {"spinquant_config": FOLDED | {"r4": True}}, "spinquant_config"),
        ("ct-mxfp4", {"rotation_config": {"block_size": 32}}, "rotation_config"),
        ("ct-mxfp4", AUTO_ROUND | {"hadamard_config": {"block_size": 32}}, "hadamard_config"),
        ("ct-mxfp4", AUTO_ROUND | {"data_type": "mx_int"}, "mx_int"),
        ("gptq-v1", {"rotation": "hadamard"}, "rotation"),
        ("gptq-v1", {"adapter": {"name": "lora", "rank": 32}}, "adapter"),
        ("quark-mxfp4", {"algo_config": [{"name": "rotation", "r4": True}]}, "algo_config"),
        (
            "quark-mxfp4",
            {"algo_config": [{"name": "awq"}, {"name": "rotation", "online_r1_rotation": True}]},
            "algo_config",
        ),
        ("gptq-v1", {"checkpoint_format": "marlin"}, "marlin"),
        ("gptq-v1", {"format": "bitblas"}, "bitblas"),
        ("gptq-v1", {"group_size": 64}, ".scales"),
        ("awq", {"version": "gemv"}, "gemv"),
        ("fp8-block", {"weight_block_size": [64, 64]}, ".weight_scale_inv"),
        ("quark-mxfp4", {"global_quant_config": {"weight": {"dtype": "mx"}}}, "mx"),
        ("quark-mxfp4", {"global_quant_config": {"weight": {"scale_format": "e5m3"}}}, "e5m3"),
    ],
)
def test_a_config(checkpoint, assert_refused, members, words):
    checkpoint.quantization |= members
    assert_refused(words)


@pytest.mark.parametrize("name", ["gptq-v1"])
def test_a_rotation_outside_the_quantization_config(checkpoint, assert_refused):
    checkpoint.files["quantize_config.json"] = {"rotation": "random"}
    assert_refused("quantize_config.json: its rotation")
    checkpoint.config["spinquant_config"] = {"r1": True}
    assert_refused("spinquant_config")


@pytest.mark.parametrize("name", ["ct-w4a16"])
@pytest.mark.parametrize(
    "stray",
    [
        f"{LAYER}.pre_feedforward_layernorm.weight",
        f"{LAYER}.self_attn.g_proj.weight",
        f"{LAYER}.mlp.act.scales",
        "model.language_model.norm.bias",
    ],
)
def test_a_tensor_that_nothing_reads(checkpoint, assert_refused, stray):
    checkpoint.tensors[stray] = Stored.of("F32", [1])
    assert_refused(stray)


# The same weights, as other writers store them


@pytest.mark.parametrize(
    ("name", "members"),
    [
        ("gptq-symmetric", AUTO_ROUND | {"spinquant_config": FOLDED, "rotation_config": None}),
        ("gptq-v1", {"rotation": None, "adapter": {}}),
        ("quark-mxfp4", {"algo_config": [{"name": "rotation"} | FOLDED, {"name": "awq"}]}),
    ],
)
def test_a_config_whose_work_is_already_in_the_weights(checkpoint, assert_matches, members):
    checkpoint.quantization |= members
    assert_matches()


@pytest.mark.parametrize("name", ["ct-w4a16"])
def test_tensors_that_transformers_passes_over(checkpoint, assert_matches):
    others = ["v_head.summary.weight", "model.language_model.layers.40.input_layernorm.weight"]
    checkpoint.tensors |= dict.fromkeys(others, Stored.of("F32", [1]))
    assert_matches()


@pytest.mark.parametrize("name", ["ct-w8a8"])
def test_a_head_of_its_own_that_the_config_calls_tied(checkpoint, assert_matches):
    assert "lm_head.weight" in checkpoint.tensors
    checkpoint.config["tie_word_embeddings"] = True
    assert_matches()


@pytest.mark.parametrize("name", NAMES)
def test_shards_that_lack_the_optional_tensors(checkpoint, assert_matches):
    tensors = checkpoint.tensors
    checkpoint.tensors = {name: x for name, x in tensors.items() if not re.search(OPTIONAL, name)}
    assert_matches(shards=3)


@pytest.mark.parametrize("name", ["fp8-block", "ct-w4a16-zeros", "ct-w8a8", "gptq-v1", "awq"])
def test_scales_in_f32_on_one_side_of_a_pair(checkpoint, assert_matches):
    for name, scales in checkpoint.matching(r"up_proj\.(weight_scale|scales)").items():
        checkpoint.tensors[name] = Stored.of("F32", scales.values())
    assert_matches()


@pytest.mark.parametrize("name", ["quark-mxfp4", "ct-mxfp4"])
def test_exponents_with_a_type_of_their_own(checkpoint, assert_matches):
    for scales in checkpoint.matching("weight_scale").values():
        scales.dtype = "F8_E8M0"
    assert_matches()


@pytest.mark.parametrize("name", ["ct-fp8", "ct-nvfp4", "modelopt-nvfp4"])
def test_scalars_of_the_other_rank(checkpoint, assert_matches):
    for scales in checkpoint.matching("scale").values():
        scales.shape = {(): [1], (1,): []}.get(tuple(scales.shape), scales.shape)
    assert_matches()


@pytest.mark.parametrize("name", ["ct-w4a16"])
@pytest.mark.parametrize("groups", [np.arange(256) // 128, [-1] * 256], ids=["in order", "unset"])
def test_a_group_index_that_moves_nothing(checkpoint, assert_matches, groups):
    checkpoint.tensors[f"{UP}.weight_g_idx"] = Stored.of("I32", groups)
    assert_matches()


@pytest.mark.parametrize("name", ["gptq-v2"])
def test_desc_act_whose_groups_stayed_in_order(checkpoint, assert_matches):
    checkpoint.quantization["desc_act"] = True
    assert_matches()
    checkpoint.quantization["static_groups"] = True
    del checkpoint.tensors[f"{UP}.g_idx"]
    assert_matches()


@pytest.mark.parametrize("name", ["gptq-v2"])
def test_negative_scales(checkpoint, assert_matches):
    """Complementing a code and its zero point negates their difference."""
    for name, words in checkpoint.matching(r"\.(qweight|qzeros)$").items():
        checkpoint.tensors[name] = Stored.of("I32", ~words.values())
    for name, scales in checkpoint.matching(r"\.scales$").items():
        checkpoint.tensors[name] = Stored.of("F16", -scales.values())
    assert_matches()


@pytest.mark.parametrize("name", ["ct-w8a8"])
def test_zero_points_that_are_not_packed(checkpoint, assert_matches):
    """Moves each row's codes down to -128, with its zero point."""
    for name, codes in checkpoint.matching(r"_proj\.weight$").items():
        shift = np.maximum(-128 - codes.values().min(1, keepdims=True).astype(int), -128)
        checkpoint.tensors[name] = Stored.of("I8", codes.values() + shift)
        checkpoint.tensors[f"{name}_zero_point"] = Stored.of("I8", shift)
    assert_matches()


@pytest.mark.parametrize("name", ["ct-fp8"])
def test_scales_for_an_fp8_kv_cache(checkpoint, assert_matches):
    for suffix in ["k_scale", "v_scale", "q_scale", "k_proj.k_scale", "v_proj.output_scale"]:
        checkpoint.tensors[f"{LAYER}.self_attn.{suffix}"] = Stored.of("F32", [0.1])
    assert_matches()


@pytest.mark.parametrize("name", ["ct-nvfp4"])
@pytest.mark.parametrize("root", ["model.", "model." + "language_model." * 3])
def test_other_roots_beside_vision_and_mtp_in_unknown_formats(checkpoint, assert_matches, root):
    renamed = {n.replace("model.language_model.", root): x for n, x in checkpoint.tensors.items()}
    others = [f"{root}visual.blocks.0.attn.qkv.absmax", "mtp.layers.0.mlp.gate.absmax"]
    checkpoint.tensors = renamed | dict.fromkeys(others, Stored.of("U8", [1]))
    assert_matches()


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("gptq-v2", "text_config"),
        ("gptq-v2", "quantize_config.json"),
        ("gptq-v1", "quantize_config.json"),
        ("awq", "quant_config.json"),
        ("modelopt-nvfp4", "hf_quant_config.json"),
    ],
)
def test_a_quantization_config_in_another_place(checkpoint, assert_matches, place):
    members = checkpoint.config.pop("quantization_config")
    if place == "text_config":
        checkpoint.config[place]["quantization_config"] = members
    else:
        del members["quant_method"]
        checkpoint.files[place] = {"quantization": members} if "hf_" in place else members
    assert_matches()
