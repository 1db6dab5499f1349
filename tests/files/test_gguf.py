"""The GGUF reader, through the describe_model program, on files that the `gguf` package writes."""

import json
import struct
import subprocess
from pathlib import Path

import gguf
import gguf_files
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType
from gguf_files import geometry_keys, random_tensor, stubs

INVALID, NOT_FOUND, UNSUPPORTED = 1, 2, 3  # engine/base/status.h

FIXTURES = Path(__file__).parents[1] / "fixtures"
HEAD = stubs("output.weight")
SEVEN = {f"t{i}": random_tensor(Type.Q4_0, i + 1, 32) for i in range(7)}


class Reader:
    def __init__(self, program):
        self.program = program

    def run(self, status, *arguments):
        done = subprocess.run([self.program, *arguments], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, ""), done.stdout[:1000]
        return done.stdout

    def tensors(self, model):
        rows = (line.split("\t") for line in self.run(0, model, "data").splitlines())
        return {
            name: (kind, tuple(map(int, shape.split())), bytes.fromhex(data))
            for name, kind, shape, data in rows
        }

    def config(self, model, *overrides):
        return json.loads(self.run(0, model, "config", *overrides))

    def refusal(self, status, model, what="data"):
        (message,) = self.run(status, model, what).splitlines()
        assert str(model.parent) in message
        assert "; " in message, "a remedy follows the cause"
        return message


@pytest.fixture
def reader(build_dir):
    return Reader(build_dir / "tests/files/describe_model")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def as_written(tensors):
    return {
        name: (kind.name, gguf.quant_shape_from_byte_shape(data.shape, kind), data.tobytes())
        for name, (kind, data) in tensors.items()
    }


def keys_of(folder):
    return geometry_keys(json.loads((folder / "config.json").read_text()))


def replace_once(path, old, new):
    contents = path.read_bytes()
    assert contents.count(old) == 1
    path.write_bytes(contents.replace(old, new))


# Tensors


def test_the_miniatures_tensors_are_those_that_the_package_reads(reader, miniature_gguf):
    expected = {
        each.name: (each.tensor_type.name, tuple(each.shape[::-1]), each.data.tobytes())
        for each in gguf.GGUFReader(miniature_gguf).tensors
    }
    assert len(expected) == 96
    assert reader.tensors(miniature_gguf) == expected


@pytest.mark.parametrize("alignment", [None, 1, 4096])
def test_every_type_at_every_rank(reader, path, alignment):
    # The package's size for Q8_1 is not ggml's. No model is stored in that type.
    kinds = [kind for kind in Type if kind != Type.Q8_1]
    shapes = [(256,), (3, 512), (2, 3, 256), (2, 1, 3, 256)]
    tensors = {f"{k.name}.{len(s)}": random_tensor(k, *s) for k in kinds for s in shapes}
    gguf_files.write(path, "llama", {"general.alignment": alignment}, tensors)
    assert reader.tensors(path) == as_written(tensors)


def test_keys_of_every_type_are_stepped_over(reader, path):
    kinds = set(GGUFValueType) - {GGUFValueType.STRING, GGUFValueType.ARRAY}
    keys = {f"one.{kind.name}": (1, kind) for kind in kinds}
    keys |= {f"many.{kind.name}": ([1, 0, 1], GGUFValueType.ARRAY, kind) for kind in kinds}
    keys |= {"empty": ("", GGUFValueType.STRING), "longer than a read": ["x" * 999] * 999}
    assert reader.tensors(gguf_files.write(path, "llama", keys, SEVEN)) == as_written(SEVEN)


def test_version_2(reader, path):
    replace_once(gguf_files.write(path, "llama", {}, SEVEN), b"GGUF\3", b"GGUF\2")
    assert reader.tensors(path) == as_written(SEVEN)


def test_a_file_cut_anywhere_is_refused(reader, path):
    tensors = {"t": random_tensor(Type.F32, 8)}
    whole = gguf_files.write(path, "llama", {"list": ["a", "b"]}, tensors).read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        message = reader.refusal(INVALID, path)
        assert any(words in message for words in ("not a GGUF", "ends inside", "truncated"))
    assert f"truncated, with {len(whole) - 1} of its {len(whole)} bytes" in message


def record(shape=(32, 2), kind=Type.Q4_0, offset=32):
    """That of the tensor t1 in SEVEN."""
    return b"t1" + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def counts(tensors=7, keys=3):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        (b"GGUF", b"<!DO", INVALID, "not a GGUF file"),
        (b"GGUF", b"version https://git-lfs.github.com/spec/v1\n", INVALID, "LFS"),
        (b"GGUF\3", b"GGUF\1", UNSUPPORTED, "GGUF version 1 is"),
        (b"GGUF\3", b"GGUF\4", UNSUPPORTED, "GGUF version 4 is"),
        (counts(), counts(tensors=2**40), INVALID, f"claims {2**40} tensors"),
        (counts(), counts(keys=2**63), INVALID, f"and {2**63} keys"),
        (b"key.b", b"key.a", INVALID, "key key.a: it appears twice"),
        (b"key.a\5", b"key.a\15", INVALID, "key key.a: its type 13 is unknown"),
        (b"key.b\t\0\0\0\5", b"key.b\t\0\0\0\t", UNSUPPORTED, "key key.b: it is an array of"),
        (b"\5\0\0\0\2\0\0\0\0\0\0\0", b"\5\0\0\0" + b"\xff" * 8, INVALID, "key.b: the file ends"),
        (b"t1\2", b"t0\2", INVALID, "tensor t0 appears twice"),
        (b"t1\2", b"t\0\2", INVALID, "its name holds a NUL"),
        (record(), record(kind=4), UNSUPPORTED, "tensor t1: its ggml type 4 is unknown"),
        (record(), record(kind=999), UNSUPPORTED, "tensor t1: its ggml type 999 is unknown"),
        (record(), record(shape=(16, 4)), INVALID, "tensor t1: its rows of 16 are not whole Q4_0"),
        (record(), record(shape=(32, 2, 1, 1, 1)), INVALID, "t1: it has more than 4 dimensions"),
        (record(), record(shape=(32, 2**63)), INVALID, "tensor t1: its shape is not"),
        (record(), record(shape=(2**32, 2**32)), INVALID, "tensor t1: its size overflows"),
        (record(), record(offset=0), INVALID, "tensor t1 is at offset 0, and belongs at 32"),
    ],
)
def test_a_damaged_header(reader, path, old, new, status, words):
    replace_once(gguf_files.write(path, "llama", {"key.a": 1, "key.b": [1, 2]}, SEVEN), old, new)
    assert words in reader.refusal(status, path)


@pytest.mark.parametrize("alignment", [0, 48, -32, "32"])
def test_a_bad_alignment(reader, path, alignment):
    gguf_files.write(path, "llama", {"general.alignmenT": alignment}, SEVEN)
    replace_once(path, b"alignmenT", b"alignment")  # the writer would refuse it
    assert "general.alignment is not a power of two" in reader.refusal(INVALID, path)


def test_a_big_endian_file(reader, path):
    gguf_files.write(path, "llama", {}, endianess=gguf.GGUFEndian.BIG)
    assert "big-endian" in reader.refusal(UNSUPPORTED, path)


# Split files


@pytest.fixture
def parts(path):
    gguf_files.write(path, "llama", {}, SEVEN, split_max_tensors=3)
    return [path.with_name(f"model-0000{number}-of-00003.gguf") for number in (1, 2, 3)]


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_a_split_model(reader, path, small_first_shard):
    llama = FIXTURES / "tiny-llama"
    tensors = SEVEN | HEAD  # the last part shows that the head is not tied
    options = {"split_max_tensors": 3, "small_first_shard": small_first_shard}
    first = gguf_files.write(path, "llama", keys_of(llama), tensors, **options)
    assert first.name == f"model-00001-of-0000{3 + small_first_shard}.gguf"
    assert reader.tensors(first) == as_written(tensors)
    assert reader.config(first)["geometry"] == reader.config(llama)["geometry"]


def test_a_missing_part(reader, parts):
    parts[1].unlink()
    assert parts[1].name in reader.refusal(NOT_FOUND, parts[0])


def test_parts_that_were_renamed(reader, parts, path):
    parts[2].replace(parts[1])
    assert f"{parts[1]} says that it is part 3 of 3" in reader.refusal(INVALID, parts[0])
    parts[0].rename(path)
    assert f"{path} says that it is part 1 of 3" in reader.refusal(INVALID, path)


def test_parts_of_two_revisions(reader, parts, path):
    first = parts[0].read_bytes()
    gguf_files.write(path, "llama", {}, SEVEN | HEAD, split_max_tensors=3)
    parts[0].write_bytes(first)
    assert "hold 8 tensors, and should hold 7" in reader.refusal(INVALID, parts[0])


# Keys that stand for config.json and generation_config.json


def test_the_converters_miniature_has_the_config_of_its_source(reader, miniature, miniature_gguf):
    assert reader.config(miniature_gguf) == reader.config(miniature)


def test_smollm2_has_the_config_of_its_source(reader, smollm2, smollm2_gguf):
    ours, source = reader.config(smollm2_gguf), reader.config(smollm2)
    assert ours.pop("eos") == [2, 0]  # as in llama.cpp, <|endoftext|> ends a reply too
    assert source.pop("eos") == [2]
    assert ours == source


@pytest.mark.parametrize(
    ("name", "architecture", "tensors"),
    [("tiny-moe", "qwen35moe", HEAD), ("tiny-dense", "qwen35", {}), ("tiny-llama", "llama", HEAD)],
)
def test_geometry_without_a_vocabulary(reader, path, name, architecture, tensors):
    keys = keys_of(FIXTURES / name) | {"tokenizer.ggml.model": "no_vocab"}
    config = reader.config(gguf_files.write(path, architecture, keys, tensors))
    assert config["geometry"] == reader.config(FIXTURES / name)["geometry"]
    assert config["eos"] == []


def test_the_35b_geometry_takes_the_overrides_of_its_source(reader, path):
    source = FIXTURES.parents[1] / "bench/35b-geometry"
    gguf_files.write(path, "qwen35moe", keys_of(source), HEAD)
    geometry = reader.config(path)["geometry"]
    assert geometry == reader.config(source)["geometry"]
    assert geometry["layers"] == "DDDA" * 10

    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 262144}
    overrides = json.dumps({"num_hidden_layers": 8, "rope_parameters": yarn})
    geometry = reader.config(path, overrides)["geometry"]
    assert geometry == reader.config(source, overrides)["geometry"]
    assert (geometry["layers"], geometry["max_positions"]) == ("DDDADDDA", 4 * 262144)


def test_the_list_of_recurrent_layers_beats_the_interval(reader, path):
    keys = keys_of(FIXTURES / "tiny-dense") | {"*.attention.recurrent_layers": [False, True] * 3}
    assert reader.config(gguf_files.write(path, "qwen35", keys))["geometry"]["layers"] == "ADADAD"


def test_ollamas_keys(reader, path):
    keys = keys_of(FIXTURES / "tiny-dense") | {"tokenizer.ggml.eos_token_ids": [5, 9]}
    expected = reader.config(gguf_files.write(path, "qwen35", keys))["geometry"]
    keys["*.attention.head_count_kv"] = [keys["*.attention.head_count_kv"], 0] * 3
    config = reader.config(gguf_files.write(path, "qwen35", keys))
    assert config["geometry"] == expected | {"layers": "ADADAD"}
    assert config["eos"] == [5, 9]


def test_sampling_and_end_ids(reader, path):
    sampling = {"temp": 0.5, "top_k": 7, "top_p": 0.75, "min_p": 0.125, "penalty_repeat": 1.25}
    keys = keys_of(FIXTURES / "tiny-llama")
    keys |= {f"general.sampling.{name}": value for name, value in sampling.items()}
    keys |= {"tokenizer.ggml.eos_token_id": 5, "tokenizer.ggml.eot_token_id": 9}
    config = reader.config(gguf_files.write(path, "llama", keys))
    names = ["temperature", "top_k", "top_p", "min_p", "repetition_penalty"]
    assert [config[name] for name in names] == list(sampling.values())
    assert config["eos"] == [5, 9]


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"*.block_count": None}, INVALID, "qwen35moe.block_count is missing"),
        ({"*.block_count": "4"}, INVALID, "qwen35moe.block_count is missing or malformed"),
        ({"*.vocab_size": None}, INVALID, "qwen35moe.vocab_size is missing"),
        ({"*.expert_count": [8]}, INVALID, "qwen35moe.expert_count is missing or malformed"),
        ({"*.embedding_length": 100}, INVALID, "hidden_size is 100;"),
        ({"*.rope.freq_base": np.nan}, INVALID, 'rope_theta is "nan";'),
        ({"*.ssm.time_step_rank": 0}, INVALID, "not a multiple of ssm.time_step_rank"),
        ({"*.attention.value_length": 16}, UNSUPPORTED, "a value_length of 16"),
        ({"*.rope.scaling.factor": 2.0}, UNSUPPORTED, 'RoPE type "linear"'),
        ({"*.rope.scaling.attn_factor": 2.0}, UNSUPPORTED, "rope.scaling.attn_factor is not"),
        ({"*.expert_weights_scale": 2.5}, UNSUPPORTED, "expert_weights_scale is not"),
        ({"*.expert_gating_func": 2}, UNSUPPORTED, "expert_gating_func is not"),
        ({"*.attention.head_count_kv": [0, 1, 0, 2]}, UNSUPPORTED, "layers that differ in"),
        ({"*.attention.head_count_kv": [0, 0, 0, 0]}, INVALID, "head_count_kv is missing or"),
        ({"*.attention.head_count_kv": ["2"]}, INVALID, "head_count_kv is missing or"),
        ({"*.attention.head_count_kv": [0, 2]}, INVALID, "no valid entry for layer 2"),
        ({"*.rope.dimension_sections": [11, 11]}, INVALID, "dimension_sections is missing or"),
        ({"*.rope.dimension_sections": [8, 8, 8, 8]}, INVALID, "dimension_sections is missing or"),
        ({"*.ssm.v_head_reordered": False}, UNSUPPORTED, "ssm.v_head_reordered = false is not"),
        ({"general.type": "adapter"}, UNSUPPORTED, "general.type is adapter"),
    ],
)
def test_keys_that_are_refused(reader, path, change, status, words):
    gguf_files.write(path, "qwen35moe", keys_of(FIXTURES / "tiny-moe") | change)
    assert words in reader.refusal(status, path, "config")


@pytest.mark.parametrize(
    ("source", "architecture", "tensor", "words"),
    [
        ("tiny-llama", "gemma3", "t", "the architecture gemma3 is not supported"),
        ("tiny-llama", "clip", "t", "vision projector"),
        ("tiny-llama", "llama", "rope_freqs.weight", 'RoPE type "llama3"'),
        ("tiny-llama", "llama", "blk.0.attn_q.bias", "attention_bias is not implemented"),
        ("tiny-llama", "llama", "blk.0.ffn_up.bias", "mlp_bias is not implemented"),
        ("tiny-moe", "llama", "t", "llama with experts is not implemented"),
    ],
)
def test_models_that_are_refused(reader, path, source, architecture, tensor, words):
    gguf_files.write(path, architecture, keys_of(FIXTURES / source), stubs(tensor))
    assert words in reader.refusal(UNSUPPORTED, path, "config")
