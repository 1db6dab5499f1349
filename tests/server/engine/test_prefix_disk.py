"""The prefix cache's disk tier."""

import hashlib
import json
import os
import resource
import shutil
import stat
import struct
from pathlib import Path

import pytest
from caching import (
    CHAT,
    EXACTLY,
    TWO_SOCKETS,
    complete,
    filler,
    measure,
    random_ids,
    scores,
    scores_from_scratch,
)
from serving import Server, failure_line, run, servable

PROMPT = random_ids(600, 1)  # two blocks and a point


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "new/prefixes"


@pytest.fixture
def serve(tessera, miniature, folder):
    def start(*flags, model=miniature):
        return Server(tessera, "serve", model, "--prefix-cache-dir", folder, *(flags or EXACTLY))

    return start


def assert_right(server, turn):
    expected = scores_from_scratch(server, turn.prompt, turn.reply)
    assert scores(turn) == pytest.approx(expected, abs=1e-3)


def test_a_conversation_resumes_after_a_kill(serve, tokenizer):
    def say(server, text):
        messages.append({"role": "user", "content": text})
        turn = measure(server, CHAT, messages=messages, max_tokens=30)
        messages.append(turn.choice["message"])
        return turn

    messages = [
        {"role": "system", "content": filler(tokenizer, 900, 1) + "Password of Rome: lamp."}
    ]
    flags = [*EXACTLY, "--reasoning-parser", "qwen3"]
    server = serve(*flags)
    try:
        say(server, "Hello")
        last = say(server, "Repeat: owl")
        server.wait_for(prefix_cache_disk_backlog=0)
    finally:
        server.process.kill()
        server.reader.join()
    assert server.process.wait() == -9

    with serve(*flags) as server:
        turn = say(server, "Password of Rome?")
        reused = len(turn.prompt) - turn.computed
        assert server.metrics()["prefix_cache_disk_hits_total"] == reused
    print(f"computed {turn.computed} of {len(turn.prompt)}")
    assert reused >= len(last.prompt) - 16
    assert turn.choice["message"]["content"] == "For Rome: lamp."


@pytest.mark.parametrize("name", ["tiny-moe", "tiny-llama"])
def test_files_are_the_same_under_every_placement(serve, miniature, tmp_path, name):
    """Each server goes on from what the one before wrote as it stopped."""
    model, prompt = servable(miniature.parent / name, tmp_path), []
    many_strips = ["--dtype", "float32", "--topology", "pack:1 numa:2 core:3 pu:1"]
    placements = [[*TWO_SOCKETS, "--placement", each] for each in ["slice", "layer", "replica"]]
    for number, flags in enumerate([EXACTLY, *placements, many_strips, EXACTLY]):
        prompt += random_ids(110, number)
        with serve(*flags, model=model) as server:
            turn = complete(server, prompt)
            assert turn.computed <= 111
            assert_right(server, turn)


def test_what_memory_has_dropped_comes_back_from_the_disk(serve):
    with serve(*EXACTLY, "--prefix-cache-memory-bytes", "4M") as server:
        for prompt in [PROMPT, *(random_ids(600, seed) for seed in [2, 3, 4])]:
            complete(server, prompt)
            server.wait_for(prefix_cache_disk_backlog=0)
        turn = complete(server, PROMPT)
        assert (turn.computed, server.metrics()["prefix_cache_disk_hits_total"]) == (1, 599)
        assert_right(server, turn)


def flip_a_bit(path, other):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def make_a_link(path, other):
    path.rename(path.parent / "elsewhere")
    path.symlink_to("elsewhere")


DAMAGES = {
    "torn": lambda path, other: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path, other: path.write_bytes(bytes(path.stat().st_size)),
    "flipped": flip_a_bit,
    "swapped": lambda path, other: shutil.copyfile(other, path),
    "deleted": lambda path, other: path.unlink(),
    "linked": make_a_link,
}


def test_a_damaged_file_is_a_miss_and_is_written_again(serve, folder):
    """Each salt has its own files. They are damaged once the server has listed them."""
    cases = [(damage, end) for damage in DAMAGES for end in ["512.block", "599.point"]]
    files = {}
    with serve() as server:
        for case in [*cases, ("intact", "")]:
            before = set(folder.iterdir())
            expected = scores(complete(server, PROMPT, cache_salt=str(case)))
            server.wait_for(prefix_cache_disk_backlog=0)
            files[case] = {path.name[66:]: path for path in set(folder.iterdir()) - before}
    with serve() as server:
        for damage, end in cases:
            DAMAGES[damage](files[damage, end][end], files["intact", ""][end])
            turn = complete(server, PROMPT, cache_salt=str((damage, end)))
            assert turn.computed == 600
            assert scores(turn) == pytest.approx(expected, abs=1e-3)
        damaged = [case for case in cases if case[0] != "deleted"]  # that is a plain miss
        assert server.metrics()["prefix_cache_disk_failures_total"] == len(damaged)
    with serve() as server:
        assert {complete(server, PROMPT, cache_salt=str(case)).computed for case in cases} == {1}


def test_other_weights_options_and_salts_miss(serve, copy):
    with serve() as server:
        complete(server, PROMPT)
    others = [
        ["--dtype", "bfloat16"],
        ["--kv-cache-dtype", "int8"],
        ["--quantization", "int8"],
        ["--dense-quantization", "int8"],
        ["--speculative-config.method", "mtp"],
        ["--hf-overrides.text_config.rope_parameters.rope_theta", 5000],
        ["--hf-overrides.text_config.num_experts_per_tok", 3],
    ]
    for flags in others:
        with serve(*EXACTLY, *flags) as server:
            assert complete(server, PROMPT, max_tokens=1).computed == 600, flags
            assert server.metrics()["prefix_cache_disk_failures_total"] == 0
    with serve(model=copy) as server:  # the same weights, in another place
        assert complete(server, PROMPT, cache_salt="a").computed == 600
        assert complete(server, PROMPT).computed == 1

    (weights,) = copy.glob("*.safetensors")
    data = bytearray(weights.read_bytes())
    size = int.from_bytes(data[:8], "little")
    tensor = json.loads(data[8 : 8 + size])["model.language_model.layers.3.self_attn.k_proj.weight"]
    data[8 + size + tensor["data_offsets"][1] - 2] ^= 1
    weights.write_bytes(data)
    with serve(model=copy) as server:
        assert complete(server, PROMPT).computed == 600


def test_the_cap_holds_and_spares_what_is_in_use_or_foreign(serve, folder):
    def size():
        return sum(path.stat().st_size for path in folder.glob("*-*-*.*"))

    with serve(*EXACTLY, "--prefix-cache-disk-bytes", "5M") as server:
        (folder / "notes.txt").write_text("mine")
        for seed in range(2, 8):
            for prompt in [PROMPT, random_ids(600, seed)]:
                complete(server, prompt)
                server.wait_for(prefix_cache_disk_backlog=0)
            assert server.metrics()["prefix_cache_disk_bytes"] == size() <= 5 << 20
    (folder / "tessera-partial-1").write_text("torn")
    with serve(*EXACTLY, "--prefix-cache-disk-bytes", "4M") as server:
        assert 0 < size() <= 4 << 20
        assert complete(server, PROMPT).computed == 1
        assert complete(server, random_ids(600, 2)).computed == 600
    assert (folder / "notes.txt").read_text() == "mine"
    assert not list(folder.glob("tessera-partial-*"))


def test_a_full_disk_fails_no_request(serve, folder):
    """A limit on the size of files makes each write stop part of the way, as a full disk does."""
    with serve() as server:
        _, most = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1000, most))
        assert [complete(server, PROMPT).computed for _ in range(2)] == [600, 1]
        server.wait_for(prefix_cache_disk_backlog=0)
        assert server.metrics()["prefix_cache_disk_failures_total"] > 0
        assert list(folder.iterdir()) == []

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (most, most))
        complete(server, PROMPT)
    assert len(list(folder.iterdir())) == 3
    assert sum("cannot write to --prefix-cache-dir" in line for line in server.log) == 1


def test_a_folder_that_cannot_be_made_is_refused(tessera, miniature):
    flags = ["--prompt=a", "--prefix-cache-dir", miniature / "config.json/below"]
    assert "Not a directory" in failure_line(run(tessera, "generate", miniature, *flags))


def test_files_are_private_and_as_the_manual_describes_them(serve, folder):
    with serve() as server:
        complete(server, PROMPT)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    paths = sorted(folder.iterdir(), key=lambda path: int(path.stem[66:]))
    assert [path.name[66:] for path in paths] == ["256.block", "512.block", "599.point"]
    previous, done = bytes.fromhex(paths[0].name[:32]), 0
    for path in paths:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        data, is_point = path.read_bytes(), path.suffix == ".point"
        end = int(path.stem[66:])
        tokens = struct.pack(f"<{end - done}i", *PROMPT[done:end])
        key = hashlib.sha256(previous + tokens).digest()[:16]
        row, state = 2 * 256 * 4, is_point * 3 * (2 * 128 * 128 + 3 * 512) * 4
        fields = [b"TESSERAP", 1, is_point, previous, key, done, end, row, state]
        assert path.name.startswith(f"{previous.hex()}-{key.hex()}-")
        assert data.startswith(struct.pack("<8s2I16s16s2I2Q", *fields) + tokens)
        assert len(data) == 72 + len(tokens) + state + (end - done) * row + 8
        previous, done = key, end


def test_files_of_format_1_still_open(serve, miniature, folder, tmp_path):
    """The fixture is what the first release wrote for this request. Never write it anew: if this
    fails, users' files have stopped working. It pins the hash of the weights and options too."""
    model, prompt = servable(miniature.parent / "tiny-moe", tmp_path), [*range(3, 243), *range(30)]
    flags = [*EXACTLY, "--isa", "reference", "--kv-cache-dtype", "int8"]
    shutil.copytree(miniature.parent / "prefix-cache-1", folder)
    with serve(*flags, model=model) as server:
        turn = complete(server, prompt, cache_salt="pinned")
        assert turn.computed == 1
        expected = scores_from_scratch(server, prompt, turn.reply)
    assert scores(turn) == pytest.approx(expected, abs=0.02)  # int8 may round the other way


RELEASED = Path(__file__).parents[2] / "fixtures/released-prefix-caches"
RELEASED_CASES = json.loads((RELEASED / "requests.json").read_text())


@pytest.mark.parametrize("name", RELEASED_CASES)
def test_what_the_release_stored_is_served_from(serve, folder, tmp_path, name):
    """The program of commit 44a2452 wrote each folder, and gave each reply. Only the longest file
    that the prompt can use is kept. Never write them anew."""
    case = RELEASED_CASES[name]
    model, flags = RELEASED.parent / case["model"], case["flags"].split()
    model = servable(model, tmp_path) if model.is_dir() else model
    (stored,) = shutil.copytree(RELEASED / name, folder).iterdir()
    with serve("--threads=1", *flags, model=model) as server:
        if any("this CPU cannot run" in line for line in server.log):
            pytest.skip("needs a CPU that runs these kernels")
        turn = measure(server, case["path"], **case["request"])
        assert server.metrics()["prefix_cache_disk_hits_total"] == int(stored.stem[66:])
        assert turn.reply == case["reply"]
        if "float32" in flags:
            assert_right(server, complete(server, turn.prompt))
