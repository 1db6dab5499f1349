"""A GGUF model's vision tower and MTP head: in files beside it, or in Ollama's layout."""

import json
import re
import shutil
from pathlib import Path

import gguf_files
import numpy as np
import pytest
from accuracy.metrics import TOLERANCE
from caching import CHAT, EXACTLY, NO_DRAFTS
from families import FIXTURES, converted_name, converted_values, stacked_experts
from files.mock_hub import REPO, Sparse
from gguf import GGMLQuantizationType as Type
from gguf import TokenType, dequantize
from huggingface_hub import scan_cache_dir
from load.edited import read_tensors
from media.pictures import asking, halves, noise, save
from serving import HELLO, Server, failure_line, run

# By llama.cpp's converter. Their general.name is Miniature.
MMPROJ = FIXTURES / "converted/mmproj-Miniature-BF16.gguf"
MMPROJ_Q8_0 = FIXTURES / "converted/mmproj-Miniature-Q8_0.gguf"

SMALL = ["--max-model-len", "1K", "--threads", 1]
ONE_TOKEN = ["--prompt", "x", "--max-tokens", 1, *SMALL]
# The converter drops the miniature's limits on pixels.
PIXELS = ["--mm-processor-kwargs", '{"min_pixels": 4096, "max_pixels": 16384}']
DRAFTS = ["--speculative-config", json.dumps({"method": "mtp", "adaptive": False})]
DIRECT = {"chat_template_kwargs": {"enable_thinking": False}, "temperature": 0}
MODEL, HEAD = "Miniature-Q8_0.gguf", "mtp-Miniature-Q8_0.gguf"
SNAPSHOT = "models--o--n/snapshots/0123"


def write(path, architecture, keys, tensors, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    return gguf_files.write(path, architecture, keys, tensors, **options)


def write_mmproj(path, keys=None, tensors=None):
    """A tensor of None is left out."""
    own_keys, own_tensors = gguf_files.read(MMPROJ)
    kept = {name: x for name, x in (own_tensors | (tensors or {})).items() if x}
    return write(path, "clip", own_keys | (keys or {}), kept)


@pytest.fixture(scope="module")
def whole(miniature_gguf):
    keys, tensors = gguf_files.read(miniature_gguf)
    return keys | {"general.name": "Miniature"}, tensors


@pytest.fixture
def model(whole, tmp_path):
    """As the converter's --no-mtp writes it."""
    keys, tensors = whole
    keys = keys | {"qwen35moe.block_count": 4, "qwen35moe.nextn_predict_layers": None}
    kept = {name: x for name, x in tensors.items() if not name.startswith("blk.4.")}
    return write(tmp_path / MODEL, "qwen35moe", keys, kept)


def write_head(path, whole, changes=None):
    """As the converter's --mtp writes it."""
    keys, tensors = whole
    kept = {n: x for n, x in tensors.items() if not re.match(r"blk\.[0-3]\.", n)} | (changes or {})
    return write(path, "qwen35moe", keys, {name: x for name, x in kept.items() if x})


def top_logprobs(server, messages):
    fields = {"max_tokens": 12, "logprobs": True, "top_logprobs": 5}
    choice = server.post(CHAT, messages=messages, **fields, **DIRECT)["choices"][0]
    rows = [[top["logprob"] for top in t["top_logprobs"]] for t in choice["logprobs"]["content"]]
    return choice["message"]["content"], np.array(rows)


@pytest.fixture
def look(tessera, tmp_path):
    picture = tmp_path / "picture.png"
    picture.write_bytes(save(halves("yellow", "black")))
    words = ["--prompt", "What do you see?", "--image", picture, "--temperature", 0, *PIXELS]
    return lambda model, *flags: run(tessera, "generate", model, *words, *SMALL, *flags)


def assert_sees(result, mmproj):
    assert result.stdout.endswith("Left yellow, right black.\n"), result.stderr
    assert f"the vision tower is from {mmproj}\n" in result.stderr


# mmproj


def test_images_give_the_logprobs_of_the_safetensors(tessera, miniature, whole, tmp_path):
    """The text model is written unquantized, so that a difference is the tower's."""
    tensors = {}
    for name, stored in stacked_experts(read_tensors(miniature)).items():
        if ".visual." not in name:
            values = converted_values(name, stored.values(), {"model_type": "qwen3_next"})
            name = converted_name(name.replace("language_model.", ""), "qwen35moe", 4)
            tensors[name] = Type.F32, np.ascontiguousarray(values)
    path = write(tmp_path / "Miniature-F32.gguf", "qwen35moe", whole[0], tensors)
    shutil.copy(MMPROJ, tmp_path)
    prompts = [asking(halves("red", "blue", (333, 217))), asking(noise(70, 300), noise(90, 50))]
    results = []
    for each in (miniature, path):
        with Server(tessera, "serve", each, *EXACTLY, *PIXELS) as server:
            results.append([top_logprobs(server, messages) for messages in prompts])
    assert results[1][0][0] == "Left red, right blue."
    for (text, expected), (our_text, ours) in zip(*results, strict=True):
        assert our_text == text
        assert np.abs(ours - expected).max() <= TOLERANCE


def test_a_q8_0_mmproj(look, model):
    assert_sees(look(model, "--mmproj", MMPROJ_Q8_0), MMPROJ_Q8_0)


@pytest.mark.parametrize("kind", [Type.F16, Type.F32])
def test_other_floats(look, model, kind):
    floats = {
        name: (kind, dequantize(data, stored).astype(f"<f{2 if kind == Type.F16 else 4}"))
        for name, (stored, data) in gguf_files.read(MMPROJ)[1].items()
        if data.ndim > 1
    }
    mmproj = write_mmproj(model.with_name(f"mmproj-{kind.name}.gguf"), {}, floats)
    assert_sees(look(model), mmproj)


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        # The file's name, and its general.name.
        ({f"mmproj-{kind}.gguf": "Miniature" for kind in ("F32", "F16", "BF16", "Q8_0")}, 2),
        ({"mmproj-BF16.gguf": "Other", "mmproj-model-f32.gguf": "miniature"}, 1),
        ({"mmproj-Other-BF16.gguf": None, "Miniature.mmproj-Q8_0.gguf": "Hf"}, 1),
        ({"mmproj-Miniature-235K-BF16.gguf": "Miniature"}, 0),
        ({"mmproj.gguf": None}, 0),
    ],
)
def test_which_file_is_taken(look, model, files, chosen):
    paths = [write_mmproj(model.with_name(n), {"general.name": own}) for n, own in files.items()]
    assert_sees(look(model), paths[chosen])


def test_a_damaged_file_gives_way_to_the_next(look, model):
    model.with_name("mmproj-BF16.gguf").write_bytes(MMPROJ.read_bytes()[:-1000])
    mmproj = write_mmproj(model.with_name("mmproj-F32.gguf"))
    assert_sees(look(model), mmproj)


def test_the_folder_above_counts_only_for_a_split_model(look, whole, tmp_path):
    mmproj = shutil.copy(MMPROJ, tmp_path)
    split = write(tmp_path / "Q8_0" / MODEL, "qwen35moe", *whole, split_max_tensors=40)
    assert_sees(look(split), mmproj)
    single = write(tmp_path / "single" / MODEL, "qwen35moe", *whole)
    assert "no mmproj file is beside the model" in failure_line(look(single))


def test_the_hub_gives_the_sidecars_that_are_wanted(tessera, hub, model, whole):
    head = write_head(model.with_name(HEAD), whole)
    shutil.copy(MMPROJ, model.parent)
    paths = {f"Q8_0/{MODEL}": model, MMPROJ.name: MMPROJ, MMPROJ_Q8_0.name: MMPROJ_Q8_0, HEAD: head}
    hub.files = {name: path.read_bytes() for name, path in paths.items()}

    def least_bytes(name):
        result = run(tessera, "plan", name, "--json", *SMALL, *DRAFTS, env=hub.env)
        return json.loads(result.stdout)["memory"]["least_bytes"]

    def start(*flags, **env):
        hub.requests.clear()
        ask = ["generate", f"{REPO}:Q8_0", *ONE_TOKEN, *flags]
        result = run(tessera, *ask, env=hub.env | env)
        assert result.returncode == 0
        assert "warning" not in result.stderr
        return hub.downloads(), "vision tower" in result.stderr

    planned = least_bytes(f"{REPO}:Q8_0")
    assert planned == least_bytes(model)
    assert planned["vision_tower"] > 0
    assert hub.downloads() == []
    assert start("--language-model-only") == ([f"Q8_0/{MODEL}"], False)
    assert start(HF_HUB_OFFLINE="1") == ([], False)
    assert start("--mmproj", MMPROJ) == ([], True)
    assert start(*DRAFTS) == ([HEAD, MMPROJ.name], True)
    assert start(*DRAFTS, HF_HUB_OFFLINE="1") == ([], True)
    hub.files["README.md"] = b"A new commit"
    assert start("--language-model-only") == ([], False)
    assert start(*DRAFTS, HF_HUB_OFFLINE="1") == ([], True)


def test_a_first_download_says_each_thing_once(tessera, hub, model, whole):
    head = write_head(model.with_name(HEAD), whole)
    mmproj = write_mmproj(model.with_name(MMPROJ.name), {"clip.use_gelu": None})
    hub.files = {path.name: path.read_bytes() for path in (model, head, mmproj)}
    log = run(tessera, "generate", REPO, *ONE_TOKEN, *DRAFTS, env=hub.env).stderr
    assert log.count("the MTP head is from") == log.count("images will be refused") == 1
    assert ".headers" not in log


def test_an_mmproj_that_the_disk_cannot_hold(tessera, hub, model, tmp_path):
    too_large = Sparse(MMPROJ.read_bytes(), shutil.disk_usage(tmp_path).total + 2**30)
    hub.files = {MODEL: model.read_bytes(), MMPROJ.name: too_large}
    result = run(tessera, "generate", REPO, *ONE_TOKEN, env=hub.env)
    assert result.returncode == 0, result.stderr
    assert re.search("going on without the vision projector .* GiB free", result.stderr)


def test_a_plan_from_a_cache_that_lacks_the_mmproj_and_cannot_be_written(tessera, hub, model):
    hub.files = {MODEL: model.read_bytes(), MMPROJ.name: MMPROJ.read_bytes()}
    assert run(tessera, "generate", REPO, *ONE_TOKEN, "--no-mmproj", env=hub.env).returncode == 0
    assert hub.downloads() == [MODEL]
    (headers,) = Path(hub.env["HF_HUB_CACHE"]).rglob(".headers")
    shutil.rmtree(headers)
    headers.touch()  # which stops root too
    result = run(tessera, "plan", REPO, "--json", env=hub.env)
    assert json.loads(result.stdout)["memory"]["weight_formats"] == "files"
    assert "the vision tower's memory is not counted" in result.stderr


def test_the_official_client_accepts_what_a_plan_leaves(tessera, hub, model):
    hub.files = {MODEL: model.read_bytes()}
    assert run(tessera, "plan", REPO, env=hub.env).returncode == 0
    cache = scan_cache_dir(hub.env["HF_HUB_CACHE"])
    assert (cache.warnings, [repo.repo_id for repo in cache.repos]) == ([], [REPO])


def test_a_tower_that_was_found_gives_way_if_memory_is_short(tessera, model):
    def flags(memory):
        return ["--max-model-len", 64, "--topology", f"numa:1(memory={memory}) core:1 pu:1"]

    def least_bytes(memory, *more):
        result = run(tessera, "plan", model, "--json", *flags(memory), *more)
        return json.loads(result.stdout)["memory"]["least_bytes"]

    mmproj = shutil.copy(MMPROJ, model.parent)
    least = least_bytes(2**30, *NO_DRAFTS)
    uses = ("weights", "workspaces", "recurrent_state", "vision_tower")
    short = sum(least[use] for use in uses) - least["vision_tower"] // 4
    assert least_bytes(short)["vision_tower"] == 0
    command = [tessera, "generate", model, "--prompt", "x", "--max-tokens", 1, *flags(short)]
    result = run(*command)
    assert result.returncode == 0, result.stderr
    assert f"the vision tower cannot be used: with {mmproj}, the model does not" in result.stderr
    assert "the model does not fit" in failure_line(run(*command, "--mmproj", mmproj))


def test_in_the_hubs_cache_it_is_the_repositorys_whatever_its_name(look, model, tmp_path):
    blob = write_mmproj(tmp_path / "blobs/0", {"general.name": "Base"})
    link, mmproj = tmp_path / SNAPSHOT / "Q8_0" / MODEL, tmp_path / SNAPSHOT / "mmproj-Base.gguf"
    link.parent.mkdir(parents=True)
    link.symlink_to(model)
    mmproj.symlink_to(blob)
    assert_sees(look(link), mmproj)


@pytest.mark.parametrize(("name", "own"), [("mmproj-F16", "Other"), ("mmproj-Other-F16", None)])
def test_another_models_tower_of_the_same_shape_must_be_asked_for(look, model, name, own):
    mmproj = write_mmproj(model.with_name(f"{name}.gguf"), {"general.name": own})
    result = look(model)
    assert f"{mmproj} seems to be another model's" in result.stderr
    assert "takes no images" in failure_line(result)
    assert mmproj.name not in failure_line(result), "a client would read this"
    assert_sees(look(model, "--mmproj", mmproj), mmproj)


def floats(*shape, value=0.0):
    return Type.F32, np.full(shape, value, np.float32)


FAULTS = [
    ({"clip.projector_type": "gemma3"}, {}, 'its projector_type is "gemma3"'),
    ({"clip.vision.is_deepstack_layers": [True]}, {}, "it has deepstack layers"),
    ({"clip.use_gelu": None}, {}, "its activation is not GELU"),
    ({"clip.vision.block_count": None}, {}, "it holds no vision tower"),
    ({"clip.vision.block_count": 2}, {}, "lacks the tensor v.blk.1.ln1.weight"),
    ({"clip.vision.attention.head_count": "1"}, {}, "num_heads"),
    ({"clip.vision.patch_size": 8}, {}, "v.patch_embd.weight has the shape"),
    ({"clip.vision.image_std": [0.0] * 3}, {}, "image_std must be"),
    ({}, {"mm.2.weight": floats(64, 256)}, "out_hidden_size is not the text model's"),
    ({}, {"mm.2.weight": None}, "lacks the tensor mm.2.weight"),
    ({}, {"v.patch_embd.weight.1": None}, "lacks the tensor v.patch_embd.weight.1"),
    ({}, {"v.blk.0.ls1.weight": floats(64)}, "v.blk.0.ls1.weight has no place"),
    ({}, {"mm.0.bias": floats(256, value=np.inf)}, "mm.0.bias makes the weights infinite"),
    (1000, {}, "the file ends inside its header"),
    (-1000, {}, "the file is truncated"),
    (0, {}, "it is not a GGUF file"),
]


@pytest.mark.parametrize(("keys", "tensors", "words"), FAULTS, ids=[row[2] for row in FAULTS])
def test_a_bad_mmproj_stops_the_start_only_if_it_was_named(tessera, model, keys, tensors, words):
    mmproj = model.with_name("mmproj-BF16.gguf")
    if isinstance(keys, int):
        mmproj.write_bytes(MMPROJ.read_bytes()[:keys])
    else:
        write_mmproj(mmproj, keys, tensors)
    command = [tessera, "generate", model, "--prompt", "Hello", "--temperature", 0, *SMALL]
    result = run(*command)
    assert result.stdout.endswith("! I am a miniature.\n")
    (warning,) = (line for line in result.stderr.splitlines() if "images will be refused" in line)
    for line in (warning, failure_line(run(*command, "--mmproj", mmproj))):
        assert words in line
        assert line.count(str(mmproj)) == 1


def test_a_file_of_the_wrong_kind_is_named(look, model, miniature, whole):
    assert f"{model}: it holds no vision tower" in failure_line(look(model, "--mmproj", model))
    assert "there is no file absent.gguf" in failure_line(look(model, "--mmproj", "absent.gguf"))
    assert f"{miniature} is not a GGUF file" in failure_line(look(miniature, "--mmproj", MMPROJ))
    assert f"{MMPROJ}: it is a vision projector" in failure_line(look(MMPROJ))
    head = write_head(model.with_name(HEAD), whole)
    assert f"{head}: it is only an MTP head" in failure_line(look(head))


# The MTP head


def drafts_of(tessera, model):
    """Far past the reply's end, drafts are often wrong, so that a small change in them shows."""
    with Server(tessera, "serve", model, *EXACTLY, *DRAFTS) as server:
        reply = server.post(CHAT, messages=HELLO, max_tokens=300, ignore_eos=True, **DIRECT)
        counts = {name: n for name, n in server.metrics().items() if "spec_decode_num" in name}
    accepted = counts["spec_decode_num_accepted_tokens_total"]
    assert 0 < accepted < counts["spec_decode_num_draft_tokens_total"]
    return reply["choices"][0]["message"], counts


@pytest.fixture(scope="module")
def in_file_drafts(tessera, miniature_gguf):
    return drafts_of(tessera, miniature_gguf)


@pytest.mark.parametrize("name", [HEAD, f"MTP/{HEAD}"])
def test_a_sidecar_drafts_as_the_head_in_the_file(tessera, model, whole, in_file_drafts, name):
    write_head(model.parent / name, whole)
    write_head(model.with_name("mtp-Another-Q8_0.gguf"), whole, {"blk.4.attn_q.weight": None})
    assert drafts_of(tessera, model) == in_file_drafts


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"blk.4.nextn.eh_proj.weight": floats(64, 128)}, "is not the MTP head of a qwen35moe"),
        ({"blk.4.nextn.eh_proj.weight": None}, "is not the MTP head"),
        ({"blk.4.attn_k.weight": None}, "lacks the tensor blk.4.attn_k.weight"),
        ({"blk.4.attn_k.weight": floats(128, 128)}, "blk.4.attn_k.weight has the shape"),
        ({"blk.4.attn_k.scale": floats(1)}, "blk.4.attn_k.scale belongs to no format"),
        ({"blk.4.attn_k.weight": floats(256, 128, value=np.nan)}, "infinite or NaN"),
        (None, "the file is truncated"),
    ],
)
def test_a_bad_head_matters_only_to_drafts(tessera, model, whole, change, words):
    head = write_head(model.with_name(HEAD), whole, change)
    if not change:
        head.write_bytes(head.read_bytes()[:-1000])
    command = [tessera, "generate", model, "--prompt", "Hello", *SMALL]
    assert run(*command).returncode == 0
    message = failure_line(run(*command, *DRAFTS))
    assert str(head) in message
    assert words in message


# Ollama. test_vision.c runs a file that its converter wrote, which has no head and no vocabulary.


@pytest.fixture
def blob(whole, miniature, tmp_path):
    """The miniature in Q8_0, with the names and keys that Ollama 0.20 gives it, less its tower."""
    keys, tensors = whole[0].copy(), {}
    source = read_tensors(miniature)
    for name, (kind, data) in whole[1].items():
        if experts := re.fullmatch(r"blk\.4\.ffn_(\w+)_exps\.weight", name):
            for e, expert in enumerate(data):
                tensors[f"mtp.layers.0.mlp.experts.{e}.{experts[1]}_proj.weight"] = kind, expert
        elif name == "blk.4.nextn.eh_proj.weight":
            tensors["mtp.fc.weight"] = kind, data
        elif ".nextn." not in name:
            name = name.replace("blk.4.", "mtp.layers.0.").replace("ssm_dt.bias", "ssm_dt")
            tensors[name] = kind, data
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):  # these get no 1
        tensors[f"mtp.{norm}.weight"] = Type.F32, source[f"mtp.{norm}.weight"].values()

    tokens, types = keys["tokenizer.ggml.tokens"][0], keys["tokenizer.ggml.token_type"][0]
    real = types.index(TokenType.UNUSED)
    padding = range(len(tokens) - real)
    keys |= {
        "qwen35moe.block_count": 4,
        "qwen35moe.nextn_predict_layers": None,
        "qwen35moe.attention.recurrent_layers": None,
        "qwen35moe.attention.head_count_kv": [0, 0, 0, 1],
        "qwen35moe.rope.dimension_sections": [11, 11, 10],
        "qwen35moe.ssm.v_head_reordered": True,
        "tokenizer.ggml.tokens": tokens[:real] + [f"[PAD{i}]" for i in padding],
        "tokenizer.ggml.token_type": types[:real] + [int(TokenType.USER_DEFINED)] * len(padding),
        "tokenizer.ggml.scores": [*map(float, range(real)), *(-1.0 for _ in padding)],
    }
    return write(tmp_path / f"sha256-{'0' * 64}", "qwen35moe", keys, tensors)


def test_ollamas_head_drafts_as_llama_cpps(tessera, blob, in_file_drafts):
    assert drafts_of(tessera, blob) == in_file_drafts


def test_ollamas_padding_cannot_be_typed(tessera, blob, tokenizer):
    with Server(tessera, "serve", blob, *SMALL) as server:
        tokens = server.post("/tokenize", prompt="[PAD0]<think>")["tokens"]
    assert tokens == tokenizer.encode("[PAD0]<think>").ids


def test_a_truncated_blob_is_named(tessera, blob):
    blob.write_bytes(blob.read_bytes()[:-1000])
    assert f"{blob}: the file is truncated" in failure_line(run(tessera, "serve", blob))
