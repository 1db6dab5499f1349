"""Each family against transformers: as published, as transformers saves it, and from GGUF."""

import re

import gguf
import gguf_files
import numpy as np
import pytest
from accuracy import engine
from accuracy.metrics import TOLERANCE, worst_error
from edited import Checkpoint, Stored
from families import FAMILIES, FIXTURES, as_gguf, as_saved, config_of, write_gguf
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import load_file

NEXT, STACKED = "tiny-qwen3-next", "quantized/granite-ct-fp8"

each_family = pytest.mark.parametrize("name", FAMILIES)
each_gguf = pytest.mark.parametrize(
    ("name", "older"), [*((name, False) for name in FAMILIES), (NEXT, True)]
)


@pytest.fixture
def expected(name):
    return load_file(FIXTURES / name / "expected.safetensors")


@pytest.fixture
def run(build_dir, expected):
    return lambda model: engine.logprobs(build_dir, model, expected["tokens"], dtype="float32")


@pytest.fixture
def checkpoint(name):
    return Checkpoint(FIXTURES / name)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@each_family
@pytest.mark.parametrize("original_format", [True, False], ids=["original", "parameters"])
def test_as_transformers_saves_it(run, expected, tmp_path, name, original_format):
    folder = as_saved(name, original_format).write(tmp_path, shards=2)
    assert worst_error(expected["logprobs"], run(folder)) <= TOLERANCE


@each_family
def test_model_type_names_the_family_too(run, expected, tmp_path, checkpoint):
    del checkpoint.config["architectures"]
    assert worst_error(expected["logprobs"], run(checkpoint.write(tmp_path))) <= TOLERANCE


@pytest.mark.parametrize("name", ["tiny-qwen3"])
def test_a_tied_head_may_be_stored_twice(run, expected, tmp_path, checkpoint):
    checkpoint.tensors["lm_head.weight"] = checkpoint.tensors["model.embed_tokens.weight"]
    assert worst_error(expected["logprobs"], run(checkpoint.write(tmp_path))) <= TOLERANCE


@each_gguf
def test_from_gguf(run, expected, path, name, older):
    """GGUF has no norm_topk_prob, and llama.cpp always normalises."""
    normalises = config_of(name).get("norm_topk_prob", True)
    rows = run(write_gguf(path, name, *as_gguf(name, older)))
    assert (
        worst_error(expected["logprobs" if normalises else "toggled_logprobs"], rows) <= TOLERANCE
    )


@each_gguf
def test_quantized_gguf_equals_its_decoded_weights(run, path, name, older):
    keys, floats = as_gguf(name, older)
    kinds = {
        tensor: Type.Q4_0 if "ffn" in tensor else Type.Q8_0
        for tensor, values in floats.items()
        if values.ndim > 1 and values.shape[-1] % 32 == 0 and "ffn_gate_inp" not in tensor
    }
    blocks = {tensor: (kind, gguf.quantize(floats[tensor], kind)) for tensor, kind in kinds.items()}
    decoded = {tensor: gguf.dequantize(data, kind) for tensor, (kind, data) in blocks.items()}
    exact = run(write_gguf(path, name, keys, floats | decoded))
    keys, tensors = gguf_files.read(path)
    quantized = gguf_files.write(path.with_stem("blocks"), FAMILIES[name], keys, tensors | blocks)
    assert worst_error(exact, run(quantized)) <= TOLERANCE


def one_of_each_kind(names):
    """The last tensor of each kind, which lies in the last layer and the last expert."""
    return {re.sub(r"\d+", "", name): name for name in sorted(names)}.values()


@each_family
def test_a_missing_tensor_is_refused_by_name(run, tmp_path, checkpoint):
    for tensor in one_of_each_kind(n for n in checkpoint.tensors if not n.startswith("mtp.")):
        stored = checkpoint.tensors.pop(tensor)
        with pytest.raises(engine.RefusedError, match=re.escape(f"lacks the tensor {tensor};")):
            run(checkpoint.write(tmp_path))
        checkpoint.tensors[tensor] = stored


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("tiny-granite", "block_sparse_moe.input_linear.weight"),
        ("tiny-granite", "block_sparse_moe.output_linear.weight"),
        ("tiny-granite", "block_sparse_moe.router.layer.weight"),
        ("tiny-qwen3", "self_attn.k_norm.weight"),
        (NEXT, "linear_attn.in_proj_qkvz.weight"),
        (NEXT, "linear_attn.in_proj_ba.weight"),
    ],
)
def test_a_tensor_of_half_the_size_is_refused_by_name(run, tmp_path, checkpoint, tensor):
    ((full_name, stored),) = checkpoint.matching(f"layers.2.{tensor}").items()
    checkpoint.tensors[full_name] = stored.resized([stored.shape[0] // 2, *stored.shape[1:]])
    with pytest.raises(engine.RefusedError, match=f"{full_name} has the shape"):
        run(checkpoint.write(tmp_path))


@pytest.mark.parametrize("name", [STACKED])
@pytest.mark.parametrize("shape", [[2], [3, 2], [3, 2, 2], [2, 128, 1], [128, 3, 1]], ids=str)
def test_stacked_experts_with_scales_of_a_wrong_shape(run, tmp_path, checkpoint, shape):
    (scales,) = checkpoint.matching("layers.1.*input_linear.weight_scale")
    checkpoint.tensors[scales] = checkpoint.tensors[scales].resized(shape)
    with pytest.raises(engine.RefusedError, match=f"{scales} .*; "):
        run(checkpoint.write(tmp_path))


@pytest.mark.parametrize("name", ["tiny-granite"])
@pytest.mark.parametrize("bits", [4, 8])
def test_stacked_experts_in_packed_integers_equal_their_weights(run, tmp_path, checkpoint, bits):
    """compressed-tensors adds half the range to each code, and fills a word from its low end."""
    packed, rng = Checkpoint(FIXTURES / "tiny-granite"), np.random.default_rng(bits)
    for tensor, stored in checkpoint.matching("put_linear").items():
        codes = rng.integers(0, 2**bits, stored.shape)
        scales = rng.uniform(0.1, 0.3, codes[..., ::32].shape) / 2**bits
        words = (codes.reshape(*codes.shape[:2], -1, 32 // bits) << np.arange(0, 32, bits)).sum(-1)
        del packed.tensors[tensor]
        packed.tensors[f"{tensor}_packed"] = Stored.of("I32", words)
        packed.tensors[f"{tensor}_scale"] = Stored.of("F32", scales)
        weights = (codes - 2 ** (bits - 1)) * scales.repeat(32, -1)
        checkpoint.tensors[tensor] = Stored.of("F32", weights)
    assert worst_error(run(checkpoint.write(tmp_path)), run(packed.write(tmp_path))) <= TOLERANCE


@pytest.mark.parametrize(
    ("name", "more_keys", "more_tensors", "words"),
    [
        # GraniteMoeShared has the same architecture in GGUF.
        ("tiny-granite", {"*.expert_shared_feed_forward_length": 64}, [], "shared"),
        ("tiny-granite", {}, ["blk.0.attn_q.bias"], "attention_bias"),
        ("tiny-qwen3", {"*.attention.causal": False}, [], "causal"),
    ],
)
def test_gguf_variants_are_refused(run, path, name, more_keys, more_tensors, words):
    keys, tensors = as_gguf(name)
    tensors |= {tensor: np.ones(128, "f4") for tensor in more_tensors}
    with pytest.raises(engine.RefusedError, match=f"{words}.*; "):
        run(write_gguf(path, name, keys | more_keys, tensors))
