"""A model on the Hub is planned, or refused, by its headers."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import published
import pytest
from files.mock_hub import REPO, MockHub, answer
from gguf import GGMLQuantizationType as Type
from serving import failure_line, run

BUDGET = 20_000_000
GGUF, INDEX = "Model-Q4_K_M.gguf", "model.safetensors.index.json"
WEIGHTS = "model.safetensors-00001-of-00001.safetensors"
TOP = Path(__file__).parents[3]
MACHINE = ["--topology", "numa:1(memory=256GB) core:8 pu:1"]
ASK = ["--prompt", "x", "--max-tokens", 1, "--threads", 1, "--max-model-len", 64]
NO_MEMORY = ["--gpu-memory-utilization", "0.0001"]
MTP = ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 2}']
DOWN = "blk.39.ffn_down_exps.weight"


def weights_among(paths):
    return [path for path in paths if path.endswith((".gguf", ".safetensors"))]


def refuse(tessera, hub, *flags, model=REPO):
    line = failure_line(run(tessera, "generate", model, *ASK, *flags, env=hub.env))
    assert weights_among(hub.downloads()) == []
    assert hub.traffic() < BUDGET
    return line


def plan(tessera, hub, *flags, model=REPO, **env):
    result = run(tessera, "plan", model, "--json", *MACHINE, *flags, env=hub.env | env)
    assert result.returncode == 0, result.stderr
    assert "warning" not in result.stderr
    report = json.loads(result.stdout)
    assert report["memory"]["weight_formats"] == "files"
    return report


def weight_bytes(report):
    return report["memory"]["least_bytes"]["weights"]


def token_bytes(report):
    return sum(node["bytes_per_token"] for node in report["nodes"])


def expect_bytes(report, sizes):
    """`sizes` are the tensors' in the file. A token also reads and writes 60 MiB of state."""
    shares = {"embed_tokens": 0, "token_embd": 0, "_exps.": 8 / 256, ".experts.": 8 / 256}
    read = sum(
        size * next((v for k, v in shares.items() if k in n), 1) for n, size in sizes.items()
    )
    assert weight_bytes(report) == pytest.approx(sum(sizes.values()), rel=0.05)
    assert token_bytes(report) == pytest.approx(read + 2 * 60 * 2**20, rel=0.05)


# GGUF


def test_a_plan_of_a_gguf_model(tessera, hub):
    tensors = published.gguf_tensors()
    hub.files = {GGUF: published.gguf_file(tensors), "Model-Q8_0.gguf": b"GGUF"}
    assert 10.9e6 < len(hub.files[GGUF].head) < 11.1e6
    report = plan(tessera, hub, model=f"{REPO}:Q4_K_M")
    assert hub.traffic() < BUDGET
    expect_bytes(report, {name: published.gguf_bytes(*each) for name, each in tensors.items()})

    hub.requests.clear()
    assert plan(tessera, hub, model=f"{REPO}:Q4_K_M") == report
    assert plan(tessera, hub, model=f"{REPO}:Q4_K_M", HF_HUB_OFFLINE="1") == report
    assert hub.ranges(GGUF) == []
    assert sum(path.stat().st_size for path in Path(hub.env["HF_HUB_CACHE"]).rglob("*")) < BUDGET


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ((Type.Q8_K, (256, 2048, 512)), "Q8_K"),
        ((139, (256, 2048, 512)), "ggml type 139"),  # ik_llama.cpp's IQ4_K
        ((Type.Q5_K, (256, 512, 2048)), "shape"),
        (None, "lacks the tensor"),
    ],
    ids=["type", "unknown type", "shape", "missing"],
)
def test_a_tensor_in_a_later_part(tessera, hub, change, words):
    tensors = {k: v for k, v in (published.gguf_tensors() | {DOWN: change}).items() if v}
    hub.files = published.gguf_parts("Q4_K_M/Model-Q4_K_M", tensors)
    line = refuse(tessera, hub)
    assert DOWN in line
    assert words in line


@pytest.mark.parametrize("route", ["ranges", "storage", "no ranges"])
def test_a_gguf_model_that_does_not_fit(tessera, hub, route):
    hub.files = {GGUF: published.gguf_file(published.gguf_tensors())}
    if route == "ranges":
        assert "memory" in refuse(tessera, hub, *NO_MEMORY)
    elif route == "storage":
        with MockHub(hub.files) as storage:
            hub.storage_url, hub.env["HF_TOKEN"] = storage.url, "hf_made_up"
            assert "memory" in refuse(tessera, hub, *NO_MEMORY)
            storage.shutdown()
        assert 10e6 < storage.traffic() < BUDGET - hub.traffic()
        assert not any("authorization" in each.headers for each in storage.requests)
    else:  # the answer breaks off at the budget, so one request means that less was read
        hub.heeds_ranges = False
        result = run(tessera, "generate", REPO, *ASK, *NO_MEMORY, env=hub.env)
        assert "memory" in failure_line(result)
        assert len(hub.ranges(GGUF)) == 1


@pytest.mark.parametrize(
    ("path", "damage", "words"),
    [
        (GGUF, lambda data: data[:-100], "the file is truncated"),
        (GGUF, lambda data: b"<html>" + data, "it is not a GGUF file"),
        (WEIGHTS, lambda data: data[:-100], "the file is truncated"),
        (WEIGHTS, lambda data: b"GGUF\3\0\0\0" + data, "it is not a safetensors file"),
    ],
)
def test_a_damaged_file(tessera, hub, miniature_gguf, path, damage, words):
    if path == GGUF:
        hub.files = {GGUF: miniature_gguf.read_bytes()}
    hub.files[path] = damage(hub.files[path])
    assert f"{path}: {words}" in refuse(tessera, hub)


def test_a_truncated_header_is_read_once(tessera, hub):
    whole = published.gguf_file(published.gguf_tensors())
    hub.files = {GGUF: replace(whole, size=whole.size // 2)}
    assert f"{GGUF}: the file is truncated" in refuse(tessera, hub)


@pytest.mark.parametrize("has_own_head", [False, True])
def test_the_header_of_a_draft_head(tessera, hub, has_own_head):
    """It repeats the model's vocabulary."""
    keys, mtp = {"*.block_count": 41, "*.nextn_predict_layers": 1}, "mtp-Model-Q4_0.gguf"
    whole = published.gguf_file(published.gguf_tensors(*range(41)), keys)
    hub.files = {
        GGUF: whole if has_own_head else published.gguf_file(published.gguf_tensors()),
        mtp: published.gguf_file(published.gguf_tensors(40), keys),
    }
    assert "memory" in refuse(tessera, hub, *MTP, *NO_MEMORY)
    kept = [path.read_bytes()[:-24] for path in Path(hub.env["HF_HUB_CACHE"]).rglob(mtp)]
    assert kept == ([] if has_own_head else [hub.files[mtp].head])
    assert hub.traffic() < 13e6


def test_no_model_runs_on_a_header_that_its_hash_does_not_cover(tessera, hub, miniature_gguf):
    def reword(reply):
        assert b"<|im_start|>assistant" in reply.body  # in the template
        return replace(reply, body=reply.body.replace(b"|>assistant", b"|>assassins"))

    hub.files, hub.faults[GGUF] = {GGUF: miniature_gguf.read_bytes()}, [reword]
    line = failure_line(run(tessera, "generate", REPO, *ASK, env=hub.env))
    assert f"{GGUF}: the header that was read first is not" in line
    assert run(tessera, "generate", REPO, *ASK, env=hub.env).returncode == 0
    assert hub.downloads() == [GGUF]


def test_random_weights_need_only_the_header(tessera, hub, miniature_gguf):
    hub.files = {GGUF: miniature_gguf.read_bytes()}
    for env in [hub.env, hub.env | {"HF_HUB_OFFLINE": "1"}]:
        result = run(tessera, "generate", REPO, *ASK, "--load-format", "dummy", env=env)
        assert result.returncode == 0
    assert hub.downloads() == []
    assert "lacks the weights" in failure_line(run(tessera, "generate", REPO, *ASK, env=env))
    (header,) = Path(hub.env["HF_HUB_CACHE"]).rglob(GGUF)
    assert f"{header} is only a header" in failure_line(run(tessera, "generate", header, *ASK))


# Safetensors


@pytest.fixture(scope="module")
def nvfp4():
    tensors = published.nvfp4_tensors()
    return tensors, published.nvfp4_repository(tensors)


def test_a_plan_of_the_longest_headers(tessera, hub, nvfp4):
    tensors, hub.files = nvfp4
    assert len(hub.files[INDEX]) > 13e6
    report = plan(tessera, hub)
    assert 16e6 < hub.traffic() < BUDGET
    sizes = {name: published.ITEM_BYTES[t] * math.prod(s) for name, (t, s) in tensors.items()}
    expect_bytes(report, sizes)


def test_safetensors_that_do_not_fit(tessera, hub, nvfp4):
    hub.files = nvfp4[1]
    assert "memory" in refuse(tessera, hub, *NO_MEMORY)


def test_a_tensor_in_the_last_shard(tessera, hub, nvfp4):
    last = "model-00014-of-00014.safetensors"
    shard = nvfp4[1][last]
    head = shard.head.replace(b'"F8_E4M3"', b'"F8_E5M2"')
    hub.files = nvfp4[1] | {last: replace(shard, head=head)}
    assert "F8_E5M2" in refuse(tessera, hub)


@pytest.mark.parametrize(
    ("other", "reads_index"),
    [("model_mtp.safetensors", False), ("model.safetensors", True), ("amax.safetensors", True)],
)
def test_a_long_index_is_read_first_if_a_file_may_be_no_shard(tessera, hub, other, reads_index):
    name = "model.layers.0.amax" if reads_index else "mtp.unused"
    hub.files[other] = published.safetensors_file({name: ("F32", (1 << 20,))})
    hub.files[INDEX] += b" " * 2**20
    plan(tessera, hub)
    assert (INDEX in hub.downloads()) == reads_index
    assert run(tessera, "generate", REPO, *ASK, env=hub.env).returncode == 0
    assert INDEX in hub.downloads()
    assert other not in hub.downloads()


def test_weights_that_the_disk_cannot_hold(tessera, hub, tmp_path):
    size = shutil.disk_usage(tmp_path).total + 2**30
    hub.files["more.safetensors"] = published.safetensors_file({"unused": ("U8", (size,))})
    index = json.loads(hub.files[INDEX])
    index["weight_map"]["unused"] = "more.safetensors"
    hub.files[INDEX] = json.dumps(index).encode()
    assert "GiB free; make room" in refuse(tessera, hub)
    assert "tokenizer.json" not in hub.downloads()


def test_a_proxy_that_refuses_ranges_still_gives_the_model(tessera, hub):
    hub.faults[WEIGHTS] = [answer(400)]
    result = run(tessera, "generate", REPO, *ASK, env=hub.env)
    assert result.returncode == 0
    assert "cannot be checked before its download" in result.stderr


def test_a_restart_reads_no_header(tessera, hub):
    assert run(tessera, "generate", REPO, *ASK, env=hub.env).returncode == 0
    hub.files["README.md"] = b"A new commit"
    hub.requests.clear()
    assert run(tessera, "generate", REPO, *ASK, env=hub.env).returncode == 0
    assert {each.subject for each in hub.requests} == {"revision", "head", "tree"}


# Every format


@pytest.mark.parametrize(
    "folder", sorted((TOP / "tests/fixtures/quantized").glob("*/")), ids=lambda path: path.name
)
def test_the_headers_give_the_plan_that_the_files_do(tessera, hub, folder):
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    flags = ["--quantization", "int4", "--dense-quantization", "int8"]
    remote, local = plan(tessera, hub, *flags), plan(tessera, hub, *flags, model=folder)
    if folder.name == "ordered-ct-w4a16":  # only the data shows that a gate and its up differ
        assert weight_bytes(remote) < weight_bytes(local)
    else:
        assert remote == local
    assert weights_among(hub.downloads()) == []
