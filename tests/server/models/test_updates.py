"""However an update from the Hub ends, the last good model starts without the Hub."""

import json
import re
import shutil
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pytest
from files.mock_hub import REPO, answer, cut, etag_of
from serving import PATIENCE, failure_line, run

WEIGHTS = "model.safetensors-00001-of-00001.safetensors"
GGUF = "model-Q8_0.gguf"
ASK = ["generate", REPO, "--prompt", "Once upon", "--temperature", "0", "--max-tokens", "3"]
ASK += ["--threads", "1", "--max-model-len", "64", "--language-model-only"]


class Cache:
    """Holds a commit that has loaded, while the Hub has the next."""

    def __init__(self, tessera, hub, files):
        self.tessera, self.hub = tessera, hub
        self.root = Path(hub.env["HF_HUB_CACHE"])
        self.folder = self.root / "models--owner--model"
        hub.files = files
        self.old, self.reply = hub.commit, self.start().stdout
        self.saved = shutil.copytree(self.root, self.root.with_name("saved"), symlinks=True)
        for name, data in files.items():  # other hashes, for a model that says the same
            if name.endswith("config.json"):
                files[name] = data + b"\n"
            elif name in (WEIGHTS, GGUF):
                files[name] = data[:-4] + bytes([data[-4] ^ 1]) + data[-3:]

    def restore(self):
        shutil.rmtree(self.root)
        shutil.copytree(self.saved, self.root, symlinks=True)

    def start(self, **env):
        result = run(self.tessera, *ASK, env=self.hub.env | env)
        assert result.returncode == 0, result.stderr
        return result

    def ref(self):
        return (self.folder / "refs/main").read_text()

    def assert_starts_offline(self, *commits):
        """With no warning, so the ref is one that other programs can use too."""
        result = self.start(HF_HUB_OFFLINE="1")
        assert result.stdout == self.reply
        assert "warning" not in result.stderr
        assert self.ref() in (commits or [self.old])


@pytest.fixture
def form():
    return "safetensors"


@pytest.fixture
def cache(tessera, hub, miniature_gguf, form):
    return Cache(tessera, hub, {GGUF: miniature_gguf.read_bytes()} if form == "gguf" else hub.files)


both_forms = pytest.mark.parametrize("form", ["safetensors", "gguf"])


@both_forms
@pytest.mark.parametrize(
    "command", [["plan", REPO], [*ASK, "--load-format", "dummy"]], ids=["plan", "dummy"]
)
def test_a_command_that_loads_no_weights(tessera, hub, cache, command):
    assert run(tessera, *command, env=hub.env).returncode == 0
    assert list(cache.folder.rglob(hub.commit))
    cache.assert_starts_offline()
    cache.start()
    cache.assert_starts_offline(hub.commit)


def assert_falls_back(cache, words):
    result = cache.start()
    assert result.stdout == cache.reply
    assert re.search(f"warning: using the cached commit {cache.old} .*{words}", result.stderr)
    cache.assert_starts_offline()


@pytest.mark.parametrize(
    ("form", "path"), [("safetensors", WEIGHTS), ("safetensors", "config.json"), ("gguf", GGUF)]
)
@pytest.mark.parametrize("code", [403, 500])
def test_a_hub_that_fails_the_new_files(hub, cache, path, code):
    hub.faults[path] = [answer(code, headers={"Retry-After": "0"})] * 100
    assert_falls_back(cache, f"HTTP {code}")


@pytest.mark.parametrize(
    ("path", "damage", "words"),
    [
        ("config.json", lambda data: data.replace(b'"silu"', b'"gelu"'), "hidden_act"),
        ("tokenizer.json", lambda data: data[:-10], "tokenizer.json"),
        (WEIGHTS, lambda data: data[: len(data) // 4].ljust(len(data), b"\xff"), "NaN"),
    ],
    ids=["config", "tokenizer", "weights"],
)
def test_a_commit_that_does_not_load(hub, cache, path, damage, words):
    hub.files[path] = damage(hub.files[path])
    assert_falls_back(cache, words)


def test_the_last_good_commit_mixes_with_no_other(hub, cache):
    """The new commit's small files are read before its weights fail."""
    hub.files["generation_config.json"] = json.dumps({"max_new_tokens": 1}).encode()
    hub.faults[WEIGHTS] = [answer(400)] * 2  # for the header too
    assert_falls_back(cache, "HTTP 400")


def test_a_commit_that_is_named_has_no_stand_in(tessera, hub, cache):
    hub.faults[WEIGHTS] = [answer(400)] * 2
    assert "HTTP 400" in failure_line(run(tessera, *ASK, "--revision", hub.commit, env=hub.env))


def test_a_refused_token(hub, cache):
    hub.answer_to_tokens = 401
    assert "token was refused" in cache.start(HF_TOKEN="hf_expired").stderr
    assert cache.ref() == hub.commit


def update_until(cache, subject, turn, fault, has_come):
    """Kills an update that waits for its answer to a request."""
    cache.restore()
    cache.hub.faults[subject] = [lambda reply: reply] * turn + [fault]
    with subprocess.Popen([cache.tessera, *ASK], env=cache.hub.env) as process:
        while not has_come():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL


@both_forms
def test_a_kill_at_every_request(hub, cache):
    hub.requests.clear()
    cache.start()
    requests = Counter(request.subject for request in hub.requests)
    assert requests.total() >= 5
    for subject, count in requests.items():
        for turn in range(count):
            asked, killed = threading.Event(), threading.Event()

            def hold(reply, asked=asked, killed=killed):
                asked.set()
                killed.wait(PATIENCE)
                return reply

            update_until(cache, subject, turn, hold, asked.is_set)
            killed.set()
            cache.assert_starts_offline()


@pytest.mark.parametrize(
    ("form", "path"), [("safetensors", WEIGHTS), ("safetensors", "config.json"), ("gguf", GGUF)]
)
def test_a_kill_in_the_middle_of_a_file(hub, cache, path):
    hub.requests.clear()
    cache.start()
    turn, half = len(hub.ranges(path)) - 1, len(hub.files[path]) // 2
    partial = cache.folder / "blobs" / f"{etag_of(hub.files[path])}.incomplete"
    stall = cut(half, resume=threading.Event())
    update_until(
        cache, path, turn, stall, lambda: partial.exists() and partial.stat().st_size == half
    )
    cache.assert_starts_offline()
    cache.start()
    assert hub.ranges(path)[-1] == f"bytes={half}-"
    cache.assert_starts_offline(hub.commit)


# A kill at any other call leaves the disk as a kill at the next of these does. A new file is seen
# empty at the call that follows its open.
CHANGES = "/^(mkdir|symlink|unlink|rename|ftruncate|pwrite|fchmod|flock|write$)"


@both_forms
def test_a_kill_at_every_call_that_changes_the_disk(tool, tessera, hub, cache, tmp_path):
    def update(*options):
        cache.restore()
        command = [tool("strace"), "-o", tmp_path / "trace", "-e", f"trace={CHANGES}", *options]
        env = hub.env | {"ASAN_OPTIONS": "detect_leaks=0"}  # which cannot work under ptrace
        return run(*command, tessera, *ASK, env=env).returncode

    assert update() == 0
    calls = Counter(re.findall(r"^(\w+)\(", (tmp_path / "trace").read_text(), re.MULTILINE))
    calls["pwrite64"] = 4  # of hundreds, which only make one file longer
    refs = set()
    for call, count in calls.items():
        for turn in range(1, count + 1):
            assert update("-e", f"inject={call}:signal=KILL:when={turn}") == -signal.SIGKILL
            result = cache.start(HF_HUB_OFFLINE="1")
            assert result.stdout == cache.reply, (call, turn)
            refs.add(cache.ref())
    assert refs == {cache.old, hub.commit}
