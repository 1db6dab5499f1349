"""The tiny fixtures are what their generator writes, and a wrong engine cannot match them."""

import importlib
import json
import math
from pathlib import Path

import families
import pytest
import torch
from accuracy.metrics import TOLERANCE, log_softmax, worst_error
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from load.edited import Checkpoint
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM, DynamicCache

from oracle import reference, tiny, tiny_vision
from oracle.mistakes import MISTAKES
from oracle.quantized import write as quantized
from oracle.quantized.recipes import RECIPES
from oracle.tiny_configs import CONFIGS

FIXTURES = Path(__file__).parent.parent / "fixtures"

# Two prefill chunks, then decode, so that the edits meet both forms of the delta rule.
STEPS = [45, 104] + [1] * 24


def source_of(name):
    """transformers' module for a fixture, and the prefix of its classes' names."""
    family = CONFIGS[name]["model_type"].removesuffix("_text")
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    return module, CONFIGS[name]["architectures"][0].partition("For")[0]


def error_in_steps(name, edit=None):
    """Runs transformers' plain Python paths, which are the ones that the edits change."""
    plain = {"attn_implementation": "eager", "experts_implementation": "eager"}
    expected = load_file(FIXTURES / name / "expected.safetensors")
    tokens = torch.from_numpy(expected["tokens"]).long()[None]
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        if edit:
            edit.apply(patch, *source_of(name))
        model = AutoModelForCausalLM.from_pretrained(FIXTURES / name, dtype=torch.float32, **plain)
        cache, logits = DynamicCache(config=model.config), []
        for step in tokens.split(STEPS, 1):
            logits.append(model(step, cache=cache).logits[0])
    return worst_error(expected["logprobs"], log_softmax(torch.cat(logits).numpy()))


def assert_same_fixture(fresh, committed):
    assert {p.name for p in fresh.iterdir()} == {p.name for p in committed.iterdir()}
    for path in [*fresh.glob("config.json"), *fresh.glob("model.*")]:
        assert path.read_bytes() == (committed / path.name).read_bytes(), path.name
    old, new = (load_file(folder / "expected.safetensors") for folder in (committed, fresh))
    assert old.keys() == new.keys()
    for name in old:
        assert worst_error(old[name], new[name]) < TOLERANCE / 5, name
    old, new = (json.loads((folder / "expected.json").read_text()) for folder in (committed, fresh))
    assert new == pytest.approx(old, rel=0.5)  # rounding noise differs between CPUs


@pytest.mark.parametrize("name", CONFIGS)
def test_generator_reproduces_the_fixture(name, tmp_path):
    tiny.write_fixture(tmp_path / name)
    assert_same_fixture(tmp_path / name, FIXTURES / name)


@pytest.mark.parametrize("name", tiny_vision.RECIPES)
def test_generator_reproduces_the_vision_fixture(name, tmp_path):
    tiny_vision.write_fixture(tmp_path / name)
    assert_same_fixture(tmp_path / name, FIXTURES / name)


@pytest.mark.parametrize("name", RECIPES)
def test_generator_reproduces_the_quantized_fixture(name, tmp_path):
    quantized.write_fixture(tmp_path / name)
    assert_same_fixture(tmp_path / name, FIXTURES / "quantized" / name)


def test_compressed_tensors_packs_a_stack_as_it_does_each_expert():
    """tests/load/test_stacks.py stacks the fixtures' experts in this way."""
    codes = torch.randint(-8, 8, (3, 16, 32), generator=torch.manual_seed(0), dtype=torch.int8)
    for dimension in (1, 0):  # of codes, and of zero points
        each = [pack_to_int32(expert, 4, packed_dim=dimension) for expert in codes]
        assert torch.equal(pack_to_int32(codes, 4, packed_dim=dimension), torch.stack(each))


@pytest.mark.parametrize("original_format", [True, False])
@pytest.mark.parametrize("name", families.FAMILIES)
def test_the_derived_layout_is_what_transformers_saves(name, original_format, tmp_path):
    model = reference.load(FIXTURES / name, torch.bfloat16)
    model.save_pretrained(tmp_path, save_original_format=original_format)
    saved, derived = Checkpoint(tmp_path), families.as_saved(name, original_format)
    assert saved.tensors == derived.tensors
    defaults = type(model.config)().to_dict()
    added = {key: defaults[key] for key in saved.config.keys() - derived.config.keys()}
    assert saved.config == derived.config | added


@pytest.mark.parametrize("name", MISTAKES)
def test_a_run_with_no_mistake_matches(name):
    error = error_in_steps(name)
    print(f"{name}, no mistake: {error:.2g}")
    assert error < TOLERANCE / 5


@pytest.mark.parametrize(("name", "mistake"), [(n, m) for n in MISTAKES for m in MISTAKES[n]])
def test_a_mistake_shows(name, mistake):
    error = error_in_steps(name, MISTAKES[name][mistake])
    print(f"{name}, {mistake}: {error:.2g}")
    assert math.isnan(error) or error > 20 * TOLERANCE
