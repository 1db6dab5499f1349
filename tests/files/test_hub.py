"""The Hub client, through the hub_resolve program, against mock_hub.py."""

import fcntl
import json
import os
import pty
import random
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
from mock_hub import REPO, MockHub, Reply, answer, cut, etag_of

# engine/base/status.h
INVALID, NOT_FOUND, UNSUPPORTED, IO, REFUSED = 1, 2, 3, 5, 6

INDEX = "model.safetensors.index.json"
SHARD, NESTED_SHARD = "model-1.safetensors", "more weights/model #2?.safetensors"
SMALL = {
    "config.json": b'{"model_type": "qwen3_5"}',
    "generation_config.json": b"",
    "tokenizer.json": random.Random(0).randbytes(20_000),
    "chat_template.jinja": b"{{ messages }}",
    "preprocessor_config.json": b"{}",
}
CONFIGS = {name: data for name, data in SMALL.items() if name != "tokenizer.json"}
WEIGHTS = {
    INDEX: json.dumps({"weight_map": {"a": SHARD, "b": NESTED_SHARD, "c": SHARD}}).encode(),
    SHARD: random.Random(1).randbytes(1_500_000),
    NESTED_SHARD: random.Random(2).randbytes(30_000),
}
UNNEEDED = {"README.md": b"# Model", "onnx/config.json": b"[]", "other.safetensors": b"other"}
NO_WAIT = {"Retry-After": "0"}
TOKEN = "hf_made_up_for_tests"


class Client:
    """Runs in `home`, and inherits none of the user's Hub or proxy settings."""

    def __init__(self, program, home, endpoint):
        self.program, self.home = program, home
        self.env = {name: value for name, value in os.environ.items() if "SAN_OPTIONS" in name}
        self.env |= {"HOME": str(home), "HF_ENDPOINT": endpoint, "TESSERA_TUNING": "none"}
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--owner--model"
        self.shard_blob = self.repo / "blobs" / etag_of(WEIGHTS[SHARD])
        self.partial = self.shard_blob.with_suffix(".incomplete")
        self.log = ""
        self.sidecars = ""  # such as "+mmproj+mtp"

    def start(self, model=REPO, *revision, weights=True, stderr=subprocess.PIPE, **env):
        what = f"with-weights{self.sidecars}" if weights else "no-weights"
        command = [self.program, model, what, *revision]
        options = {"cwd": self.home, "env": self.env | env, "text": True}
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, **options)

    def finish(self, process, status=0):
        output, self.log = process.communicate(timeout=60)
        assert process.returncode == status, (output, self.log)
        (line,) = output.splitlines()
        assert TOKEN not in f"{line} {self.log}"
        return line

    def resolve(self, *arguments, **options):
        return Path(self.finish(self.start(*arguments, **options)))

    def fail(self, status, *arguments, **options):
        message = self.finish(self.start(*arguments, **options), status)
        assert "; " in message, "a remedy follows the cause"
        return message

    def python(self, code, **env):
        """Runs huggingface_hub on the same cache."""
        env |= self.env | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-c", f"import huggingface_hub as hf\n{code}"]
        return subprocess.check_output(command, env=env, text=True, timeout=120).splitlines()

    def plant_partial(self, contents):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(contents)

    def wait_for_partial(self, size):
        deadline = time.monotonic() + 60
        while not (self.partial.exists() and self.partial.stat().st_size == size):
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def start_hub():
    hubs = []

    def start(tls=None):
        hubs.append(MockHub(UNNEEDED | SMALL | WEIGHTS, tls))
        return hubs[-1]

    yield start
    for hub in hubs:
        hub.shutdown()
        hub.server_close()


@pytest.fixture
def hub(start_hub):
    return start_hub()


@pytest.fixture
def client(build_dir, tmp_path, hub):
    return Client(build_dir / "tests/files/hub_resolve", tmp_path, hub.url)


@pytest.fixture
def dead_url():
    """A port that is ours, and refuses connections."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def tokens_seen(hub):
    return {request.headers.get("authorization") for request in hub.requests}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


# What is fetched, and where it goes


def test_fetches_only_what_is_needed_and_only_once(client, hub):
    folder = client.resolve(weights=False)
    assert contents(folder) == CONFIGS
    assert client.resolve() == folder == client.repo / "snapshots" / hub.commit
    assert contents(folder) == SMALL | WEIGHTS
    assert "downloading owner/model (1.5 MiB)" in client.log
    assert "\r" not in client.log
    assert client.resolve() == folder
    assert client.log == ""
    assert sorted(hub.downloads()) == sorted(
        path for path, data in contents(folder).items() if data
    )
    assert (client.repo / "refs/main").read_text() == hub.commit
    assert os.readlink(folder / NESTED_SHARD) == f"../../../blobs/{etag_of(WEIGHTS[NESTED_SHARD])}"


def test_a_model_without_an_index(client, hub):
    hub.files = SMALL | {"model.safetensors": WEIGHTS[SHARD]}
    assert contents(client.resolve()) == hub.files


def test_a_new_commit_reuses_blobs(client, hub):
    old = client.resolve()
    hub.files["config.json"] = b'{"new": 1}'
    hub.requests.clear()
    assert contents(client.resolve()) == SMALL | WEIGHTS | {"config.json": b'{"new": 1}'}
    assert hub.downloads() == ["config.json"]
    assert contents(old) == SMALL | WEIGHTS
    assert (client.repo / "refs/main").read_text() == hub.commit


def test_revisions(client, hub):
    hub.branch = "refs/pr/1"
    folder = client.resolve(REPO, hub.commit)
    assert not (client.repo / "refs").exists()
    assert client.resolve(REPO, "refs/pr/1") == folder
    assert client.resolve(REPO, "refs/pr/1", HF_HUB_OFFLINE="1") == folder
    assert client.resolve(REPO, hub.commit, HF_HUB_OFFLINE="1") == folder
    assert "no such revision" in client.fail(REFUSED, REPO, "v2")
    assert "not a revision" in client.fail(INVALID, REPO, "../../elsewhere")


def test_repairs_a_deleted_or_truncated_blob(client):
    folder = client.resolve()
    client.shard_blob.write_bytes(b"short")
    (folder / "config.json").resolve().unlink()
    assert contents(client.resolve()) == SMALL | WEIGHTS


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("config.json", UNSUPPORTED, "no config.json"),
        (INDEX, UNSUPPORTED, "no weights in safetensors format"),
        (SHARD, NOT_FOUND, f"{SHARD}: the Hub does not list"),
    ],
)
def test_a_repository_that_lacks_a_file(client, hub, path, status, words):
    del hub.files[path]
    assert words in client.fail(status)


def test_checks_free_space_before_downloading(client, hub):
    size = shutil.disk_usage(client.home).total + 2**30
    hub.listed_as[NESTED_SHARD] = {"lfs": {"oid": "0" * 64, "size": size}}
    assert "GiB free; make room" in client.fail(IO)
    assert SHARD not in hub.downloads()


def test_shows_a_live_line_on_a_terminal(client, hub):
    screen, terminal = pty.openpty()
    hub.faults[SHARD] = [cut(1000)]  # the wait before the retry outlasts the redraw interval
    client.resolve(stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"downloaded 1.5 MiB" not in shown:
        shown += os.read(screen, 4096)
    os.close(screen)
    assert b"% of 1.5 MiB, " in shown
    assert b"left: owner/model\r\033[K" in shown


# Names and settings


def test_folders_and_mistyped_folders(client, hub):
    write(client.home / "owner/model/config.json", "{}")
    assert client.resolve() == Path(REPO)
    assert "is a file" in client.fail(INVALID, "owner/model/config.json")
    for name in ["./model", "/no/such/model", "a/b/c", "model/", "a--b", "a b", "a\nb", ""]:
        assert "cannot open the folder" in client.fail(NOT_FOUND, name)
    for name in ["owner/modle", "onwer/model", "Owner/mode"]:
        line = client.fail(NOT_FOUND, name)
        assert f"did you mean owner/model? (for the Hub's model, write hf://{name})" in line
    assert "did you mean ./owner/model?" in client.fail(NOT_FOUND, "./onwer/modl")
    assert f"mean {client.home}/owner/model?" in client.fail(NOT_FOUND, f"{client.home}/owne/model")
    assert "the nearest folder is owner/ " in client.fail(NOT_FOUND, "owner/other")
    assert "has no config.json; did you mean owner/model?" in client.fail(NOT_FOUND, "owner")
    assert "give OWNER/NAME" in client.fail(NOT_FOUND, "https://huggingface.co/owner/model")
    write(client.home / "a-Q8_0.gguf", "")
    assert "did you mean a-Q8_0.gguf?" in client.fail(NOT_FOUND, "a-Q8.gguf")
    assert hub.requests == []
    assert "no folder far/away, and as a Hub id" in client.fail(REFUSED, "far/away")
    assert "with its owner, as OWNER/NAME" in client.fail(REFUSED, "llama3:8b")


def test_an_id_whose_owner_is_also_a_folder(client, hub):
    (client.home / "owner").mkdir()
    assert "hf://" in client.fail(NOT_FOUND, REPO)
    snapshot = client.resolve(f"hf://{REPO}")
    assert (snapshot / "config.json").exists()
    assert client.resolve(REPO) == snapshot  # it has come from the Hub before


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": ""}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "$HOME/${A}b$UNSET", "A": "a"}, "ab$UNSET/hub"),
        ({"HF_HOME": "~/home", "HUGGINGFACE_HUB_CACHE": "~/old"}, "old"),
        ({"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "~/new"}, "new"),
    ],
)
def test_where_the_cache_is(client, env, cache):
    assert client.resolve(weights=False, **env).parents[2] == client.home / cache


def test_odd_settings(client, hub):
    client.resolve(HF_HUB_ETAG_TIMEOUT="1500000000", HF_ENDPOINT=hub.url + "//")
    assert "HF_HUB_ETAG_TIMEOUT" in client.fail(INVALID, HF_HUB_ETAG_TIMEOUT="soon")
    assert "HF_ENDPOINT" in client.fail(INVALID, HF_ENDPOINT=hub.url.removeprefix("http://"))
    hub.requests.clear()
    client.resolve(HF_TOKEN=f"{TOKEN}\r\nX-Forged: 1")
    assert "control character" in client.log
    assert tokens_seen(hub) == {None}
    write(client.home / "file", "")
    assert "set HF_HUB_CACHE" in client.fail(IO, HF_HUB_CACHE="~/file")


@pytest.mark.parametrize(
    ("env", "sent"),
    [
        ({}, "Bearer from_home"),
        ({"HF_TOKEN_PATH": "~/other"}, "Bearer from_path"),
        ({"HF_TOKEN_PATH": "~/other", "HF_TOKEN": f" {TOKEN}\n"}, f"Bearer {TOKEN}"),
        ({"HF_TOKEN_PATH": "~/absent"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "Yes"}, None),
    ],
)
def test_which_token_is_sent(client, hub, env, sent):
    write(client.cache.parent / "token", "\ufefffrom_home\r\n")
    write(client.home / "other", "from_path")
    client.resolve(weights=False, **env)
    assert tokens_seen(hub) == {sent}


# Redirects and refusals


def test_the_token_stays_with_the_hub(client, hub, start_hub):
    storage = start_hub()
    hub.storage_url = hub.link_url = storage.url
    storage.faults[SHARD] = [cut(1000), answer(403, headers=NO_WAIT)]  # as an expired URL does
    assert contents(client.resolve(HF_TOKEN=TOKEN)) == SMALL | WEIGHTS
    assert tokens_seen(hub) == {f"Bearer {TOKEN}"}
    assert tokens_seen(storage) == {None}
    assert storage.ranges(SHARD) == [None, "bytes=1000-", "bytes=1000-"]
    assert storage.ranges("tree") == []


def test_the_token_follows_a_redirect_within_the_hub(client, hub):
    again = answer(307, headers={"Location": f"/api/models/{REPO}/revision/main"})
    hub.faults["revision"] = [again] * 20
    assert "redirects" in client.fail(IO, HF_TOKEN=TOKEN)
    hub.faults["revision"] = [again]
    client.resolve(HF_TOKEN=TOKEN)
    assert tokens_seen(hub) == {f"Bearer {TOKEN}"}


def test_https(client, hub, start_hub):
    certificate, key = client.home / "certificate.pem", client.home / "key.pem"
    command = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=hub"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = start_hub(tls)
    client.env["HF_ENDPOINT"] = secure.url
    assert "cannot verify" in client.fail(IO)

    for name in ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"]:
        folder = client.resolve(weights=False, HF_HOME=f"~/{name}", **{name: str(certificate)})
        assert contents(folder) == CONFIGS

    secure.storage_url = hub.url  # plain HTTP
    assert "cannot follow" in client.fail(IO, SSL_CERT_FILE=str(certificate))
    assert hub.requests == []


@pytest.mark.parametrize(
    ("subject", "code", "kind", "remedy"),
    [
        ("revision", 401, "RepoNotFound", "set HF_TOKEN"),
        ("revision", 403, "", "check the spelling"),
        ("revision", 404, "", "check the spelling"),
        ("config.json", 403, "GatedRepo", "accept its terms"),
    ],
)
def test_refusals(client, hub, subject, code, kind, remedy):
    hub.faults[subject] = [answer(code, b"No.", {"X-Error-Code": kind})]
    message = client.fail(REFUSED)
    assert REPO in message
    assert f"(HTTP {code})" in message
    assert remedy in message


def test_a_gated_model_with_masked_hashes(client, hub):
    hub.listed_as["tokenizer.json"] = {"lfs": {"oid": "*" * 64, "size": 20_000}}
    assert "accept its terms" in client.fail(REFUSED)


@pytest.mark.parametrize("code", [401, 403])
def test_a_refused_token_does_not_block_a_public_model(client, hub, code):
    hub.answer_to_tokens = code
    assert contents(client.resolve(HF_TOKEN=TOKEN)) == SMALL | WEIGHTS
    assert client.log.count("token was refused") == 1
    assert sum("authorization" in request.headers for request in hub.requests) == 1


def test_a_refused_token_is_named_where_one_is_needed(client, hub):
    hub.answer_to_tokens = 401
    assert "your token (HF_TOKEN)" in client.fail(REFUSED, "owner/private", HF_TOKEN=TOKEN)
    hub.faults["config.json"] = [answer(401, headers={"X-Error-Code": "GatedRepo"})]
    message = client.fail(REFUSED, HF_TOKEN=TOKEN)
    assert "gated (HTTP 401), and the Hub refused your token" in message
    assert "HF_TOKEN" in message


def test_a_good_token_outlives_a_refusal_that_is_not_about_it(client, hub):
    hub.faults["head"] = [answer(403)] * 2
    client.resolve(HF_TOKEN=TOKEN)
    assert "token" not in client.log
    assert hub.requests[-1].headers["authorization"] == f"Bearer {TOKEN}"


# Interruptions


def test_retries_as_the_server_asks(client, hub):
    limited = answer(429, headers={"RateLimit": '"api";r=0;t=0'})
    hub.faults["revision"] = [answer(503, headers=NO_WAIT), limited]
    hub.faults["tree"] = [cut(10)]
    assert contents(client.resolve()) == SMALL | WEIGHTS
    assert "HTTP 503; trying again in 0 s" in client.log
    assert "HTTP 429; trying again in 0 s" in client.log


def test_keeps_resuming_while_it_gets_further(client, hub):
    hub.faults[SHARD] = [lambda r: replace(r, cut_after=100, headers=r.headers | NO_WAIT)] * 8
    assert contents(client.resolve()) == SMALL | WEIGHTS
    assert hub.ranges(SHARD) == [None] + [f"bytes={100 * i}-" for i in range(1, 9)]


def test_gives_up_when_it_gets_no_further(client, hub):
    hub.faults[SHARD] = [lambda _: Reply(200, WEIGHTS[SHARD], NO_WAIT, cut_after=100)] * 20
    assert f"{SHARD}: the connection to the Hub failed" in client.fail(IO)
    assert len(hub.ranges(SHARD)) == 6
    assert client.partial.read_bytes() == WEIGHTS[SHARD][:100]


def test_a_silent_server_times_out(client, hub):
    hub.faults[SHARD] = [cut(0, resume=threading.Event())]
    assert contents(client.resolve(HF_HUB_DOWNLOAD_TIMEOUT="1")) == SMALL | WEIGHTS
    assert "too slow" in client.log


def test_resumes_after_being_killed(client, hub):
    hub.faults[SHARD] = [cut(700_000, resume=threading.Event())]
    with client.start() as process:
        client.wait_for_partial(700_000)
        process.kill()
    assert not (client.repo / "snapshots" / hub.commit / SHARD).is_symlink()
    assert contents(client.resolve()) == SMALL | WEIGHTS
    assert hub.ranges(SHARD) == [None, "bytes=700000-"]
    assert not client.partial.exists()


@pytest.mark.parametrize(
    ("have", "fault", "ranges"),
    [
        (WEIGHTS[SHARD], None, []),
        (WEIGHTS[SHARD] + b"!", None, [None]),
        (b"wrong", None, ["bytes=5-", None]),
        (WEIGHTS[SHARD][:5], answer(200, WEIGHTS[SHARD]), ["bytes=5-"]),
        (WEIGHTS[SHARD][:5], answer(416, headers=NO_WAIT), ["bytes=5-", None]),
        (WEIGHTS[SHARD][:5], answer(206, b"x", {"Content-Range": "bytes 9-9"}), ["bytes=5-", None]),
    ],
    ids=["whole", "too long", "corrupt", "range ignored", "range refused", "wrong range"],
)
def test_what_an_earlier_run_left(client, hub, have, fault, ranges):
    client.plant_partial(have)
    hub.faults[SHARD] = [fault] if fault else []
    assert contents(client.resolve()) == SMALL | WEIGHTS
    assert hub.ranges(SHARD) == ranges


def test_two_processes_download_a_file_once(client, hub):
    resume = threading.Event()
    hub.faults[SHARD] = [cut(1000, resume)]
    first = client.start()
    client.wait_for_partial(1000)
    second = client.start()
    assert any("waiting for another process" in line for line in second.stderr)
    resume.set()
    (folder,) = {client.finish(first), client.finish(second)}
    assert contents(Path(folder)) == SMALL | WEIGHTS
    assert len(hub.downloads()) == len(set(hub.downloads()))


# Without the Hub


def test_offline(client, hub):
    assert "not in the cache" in client.fail(NOT_FOUND, HF_HUB_OFFLINE="on")
    assert hub.requests == []
    folder = client.resolve(weights=False)
    assert client.resolve(weights=False, TRANSFORMERS_OFFLINE="TRUE") == folder
    assert "lacks the weights" in client.fail(NOT_FOUND, HF_HUB_OFFLINE="1")
    client.resolve(HF_HUB_OFFLINE="0")
    hub.requests.clear()
    assert client.resolve(HF_HUB_OFFLINE="1") == folder
    client.shard_blob.unlink()
    assert f"lacks {SHARD}" in client.fail(NOT_FOUND, HF_HUB_OFFLINE="1")
    assert hub.requests == []


def test_uses_the_cache_when_the_network_is_down(client, dead_url):
    assert "check the network" in client.fail(IO, HF_ENDPOINT=dead_url)
    folder = client.resolve()
    assert client.resolve(HF_ENDPOINT=dead_url) == folder
    (warning,) = client.log.splitlines()
    assert "using the cached copy" in warning


def test_a_failed_update_leaves_the_old_snapshot_in_use(client, hub):
    old = client.resolve()
    hub.files[SHARD] = b"new weights"
    hub.faults[SHARD] = [answer(400)]
    assert "HTTP 400" in client.fail(IO)
    assert client.resolve(HF_HUB_OFFLINE="1") == old


def test_only_a_whole_snapshot_gets_a_ref(client, hub):
    old = client.resolve(weights=False)
    assert not (client.repo / "refs").exists()
    client.resolve()
    hub.files[SHARD] = b"new weights"
    assert client.resolve(weights=False) != old
    assert (client.repo / "refs/main").read_text() == old.name
    assert client.resolve(weights=False, HF_HUB_OFFLINE="1") == old


def forget_records(client):
    """Leaves the cache as huggingface_hub would have filled it."""
    shutil.rmtree(client.repo / ".tessera")


@pytest.mark.parametrize("has_records", [True, False])
@pytest.mark.parametrize("absent", [SHARD, INDEX, "tokenizer.json", "config.json"])
def test_a_ref_that_huggingface_hub_moved_too_soon(client, hub, dead_url, absent, has_records):
    client.resolve()
    hub.files[SHARD] = b"good weights"
    good = client.resolve()
    if not has_records:
        forget_records(client)
    hub.files[SHARD] = b"new weights"
    client.python(f"hf.snapshot_download({REPO!r}, ignore_patterns=[{absent!r}])")
    assert (client.repo / "refs/main").read_text() == hub.commit
    for env in [{"HF_HUB_OFFLINE": "1"}, {"HF_ENDPOINT": dead_url}]:
        assert client.resolve(**env) == good
        assert f"using commit {good.name}" in client.log


def test_an_update_by_huggingface_hub_counts_once_it_is_whole(client, hub):
    old = client.resolve()
    hub.files[SHARD] = b"new weights"
    del hub.files["preprocessor_config.json"]
    client.python(f"hf.snapshot_download({REPO!r}, ignore_patterns=['*.jinja'])")
    write(client.repo / ".no_exist" / hub.commit / "preprocessor_config.json", "")
    assert client.resolve(HF_HUB_OFFLINE="1") == old
    client.python(f"hf.snapshot_download({REPO!r})")
    assert client.resolve(HF_HUB_OFFLINE="1").name == hub.commit


def test_another_branch_never_stands_in(client, hub):
    hub.branch = "refs/pr/1"
    client.resolve(REPO, hub.branch)
    hub.branch, hub.files[SHARD] = "main", b"other weights"
    client.python(f"hf.hf_hub_download({REPO!r}, 'config.json')")
    assert "lacks the weights" in client.fail(NOT_FOUND, HF_HUB_OFFLINE="1")
    client.resolve(REPO, hub.commit)
    assert "not in the cache" in client.fail(NOT_FOUND, REPO, "v2", HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("has_records", [True, False])
@pytest.mark.parametrize("choice", [":Q4_K_M", "/Model-Q4_K_M.gguf", ""])
def test_an_update_of_another_model_in_the_repository(client, hub, choice, has_records):
    hub.files |= {"Model-Q4_K_M.gguf": b"four", "Model-Q8_0.gguf": b"eight"}
    old = client.resolve(REPO + choice)
    if not has_records:
        forget_records(client)
    hub.files["Model-Q8_0.gguf"] = b"new"
    new = client.resolve(f"{REPO}:Q8_0")
    assert client.resolve(REPO + choice, HF_HUB_OFFLINE="1") == old
    assert client.resolve(f"{REPO}:Q8_0", HF_HUB_OFFLINE="1") == new


def test_an_adapter_beside_the_weights(client, hub):
    hub.files["adapter_config.json"] = b"{}"
    folder = shutil.copytree(client.resolve(), client.home / "local")
    hub.files["adapter_model.safetensors"] = b"adapter"
    assert "adapter_config.json" in client.fail(UNSUPPORTED)
    write(folder / "adapter_config.json", "{}")
    write(folder / "adapter_model.bin", "adapter")
    assert "adapter_config.json" in client.fail(UNSUPPORTED, "local")


# Wrong and hostile answers


@pytest.mark.parametrize("path", ["config.json", SHARD], ids=["git SHA-1", "SHA-256"])
def test_discards_a_file_with_the_wrong_hash(client, hub, path):
    hub.faults[path] = [lambda reply: replace(reply, body=reply.body[:-1] + b"\0")]
    assert f"{path}: the download does not match its hash" in client.fail(IO)
    assert not list(client.repo.glob(f"blobs/{etag_of(hub.files[path])}*"))
    assert contents(client.resolve()) == SMALL | WEIGHTS


def test_a_body_of_the_wrong_size(client, hub):
    client.plant_partial(WEIGHTS[SHARD][:100])
    hub.faults[SHARD] = [answer(200, b"<html>Sign in to the network</html>")]
    assert "did not send the 1500000 bytes" in client.fail(IO)
    assert client.partial.read_bytes() == WEIGHTS[SHARD][:100]
    hub.faults[SHARD] = [lambda reply: replace(reply, body=reply.body * 2, declare_length=False)]
    assert "did not send the 1500000 bytes" in client.fail(IO)
    assert client.partial.stat().st_size <= 1_500_000


@pytest.mark.parametrize("name", ["../../../escaped", "{home}/escaped", "a/../../../../escaped"])
def test_hostile_shard_names(client, hub, name):
    name = name.format(home=client.home)
    hub.files |= {INDEX: json.dumps({"weight_map": {"a": name}}).encode(), name: b"contents"}
    assert "not a file inside the model's folder" in client.fail(INVALID)
    assert not list(client.home.rglob("escaped*"))


@pytest.mark.parametrize("etag", ["../../escaped", "../" + "0" * 37, "0" * 39, "", None])
def test_hostile_etags(client, hub, etag):
    hub.listed_as["config.json"] = {"oid": etag}
    assert "no valid hash" in client.fail(IO)
    assert not client.cache.exists()


@pytest.mark.parametrize(
    ("subject", "body", "words"),
    [
        ("revision", b'{"sha": "../../escaped"}', "names no commit"),
        ("revision", b"<html>", "not JSON"),
        ("revision", b" " * (17 << 20), "too long"),
        ("tree", b"{}", "not a list"),
        ("tree", b'[{"type": "file", "path": "a", "size": -1}]', "impossible size"),
    ],
    ids=["commit", "html", "long", "no list", "size"],
)
def test_hostile_answers(client, hub, subject, body, words):
    hub.faults[subject] = [answer(200, body)]
    assert words in client.fail(IO)
    assert not client.cache.exists()


def test_a_listing_that_never_ends(client, hub):
    hub.faults["tree"] = [answer(200, b"[]", {"Link": '<?cursor=0>; rel="next"'})] * 1000
    assert "too many files" in client.fail(IO)


# GGUF models, which are chosen by their names alone

SPLIT = [f"BF16/Model-BF16-0000{number}-of-00002.gguf" for number in (1, 2)]
MODELS = ["Model-Q4_K_M.gguf", "Model-UD-Q4_K_M.gguf", "Model-UD-Q6_K_XL.gguf", "model.q4_k.gguf"]
NO_MODELS = ["mmproj-BF16.gguf", "imatrix.gguf", "config.json"]
GGUF_FILES = {name: name.encode() for name in MODELS + SPLIT + NO_MODELS}
CHOICES = "with one of BF16, Q4_K_M, UD-Q4_K_M, UD-Q6_K_XL, q4_k"


def plant(folder, files):
    for name, data in files.items():
        write(folder / name, data.decode())


@pytest.mark.parametrize(
    ("choice", "files"),
    [
        (":Q4_K_M", ["Model-Q4_K_M.gguf"]),
        (":ud-q4_k_m", ["Model-UD-Q4_K_M.gguf"]),
        (":Q6_K_XL", ["Model-UD-Q6_K_XL.gguf"]),
        (":Q4_K", ["model.q4_k.gguf"]),
        (":BF16", SPLIT),
        ("/Model-Q4_K_M.gguf", ["Model-Q4_K_M.gguf"]),
        (f"/{SPLIT[1]}", SPLIT),
    ],
)
def test_chooses_one_gguf_model(client, hub, choice, files):
    hub.files = GGUF_FILES
    snapshot = client.repo / "snapshots" / hub.commit
    assert client.resolve(REPO + choice, weights=False) == snapshot / files[0]
    assert client.resolve(REPO + choice) == snapshot / files[0]
    assert hub.downloads() == files
    assert contents(snapshot) == {name: GGUF_FILES[name] for name in files}

    hub.requests.clear()
    assert client.resolve(REPO + choice, HF_HUB_OFFLINE="1") == snapshot / files[0]
    plant(client.home / REPO, GGUF_FILES)
    assert client.resolve(REPO + choice) == Path(REPO, files[0])
    assert hub.requests == []


@pytest.mark.parametrize("where", ["hub", "folder"])
@pytest.mark.parametrize(
    ("choice", "status", "words"),
    [
        ("", INVALID, f"there are 5 GGUF models to choose from; give {REPO}:QUANTIZATION"),
        (":Q6_K", NOT_FOUND, "no GGUF model is named for Q6_K"),
    ],
)
def test_lists_the_gguf_models_to_choose_from(client, hub, where, choice, status, words):
    hub.files = GGUF_FILES
    if where == "folder":
        plant(client.home / REPO, GGUF_FILES)
    message = client.fail(status, REPO + choice)
    assert words in message
    assert message.endswith(CHOICES)
    assert hub.downloads() == []


def test_two_gguf_models_of_one_quantization(client, hub):
    hub.files = dict.fromkeys(["a-Q8_0.gguf", "b-Q8_0.gguf", "b-F16.gguf"], b"GGUF")
    message = client.fail(INVALID, f"{REPO}:Q8_0")
    assert message.endswith(f"give {REPO}/FILE, with one of a-Q8_0.gguf, b-Q8_0.gguf")


def test_a_lone_gguf_model_needs_no_choice(client, hub):
    hub.files = {name: GGUF_FILES[name] for name in SPLIT + NO_MODELS}
    assert client.resolve() == client.repo / "snapshots" / hub.commit / SPLIT[0]


def test_safetensors_come_before_gguf_unless_one_is_named(client, hub):
    assert "there is no GGUF model" in client.fail(NOT_FOUND, f"{REPO}:Q4_K_M")
    hub.files["Model-Q4_K_M.gguf"] = b"GGUF"
    assert contents(client.resolve()) == SMALL | WEIGHTS
    assert client.resolve(f"{REPO}:Q4_K_M").read_bytes() == b"GGUF"
    assert client.resolve(HF_HUB_OFFLINE="1").is_dir()


def test_gguf_files_that_are_missing_or_no_model(client, hub):
    hub.files = {name: data for name, data in GGUF_FILES.items() if name != SPLIT[1]}
    assert f"{SPLIT[1]}: the Hub does not list" in client.fail(NOT_FOUND, f"{REPO}:BF16")
    assert "other.gguf: the Hub does not list" in client.fail(NOT_FOUND, f"{REPO}/other.gguf")
    assert "vision projector" in client.fail(UNSUPPORTED, f"{REPO}/mmproj-BF16.gguf")
    assert hub.downloads() == SPLIT[:1]  # which is no longer than a first range
    assert 'cannot open the file "typo.gguf"' in client.fail(NOT_FOUND, "typo.gguf")

    hub.files = GGUF_FILES
    client.resolve(f"{REPO}:BF16").with_name(Path(SPLIT[1]).name).unlink()
    assert f"lacks {SPLIT[1]}" in client.fail(NOT_FOUND, f"{REPO}:BF16", HF_HUB_OFFLINE="1")
    assert "lacks Q4_K_M" in client.fail(NOT_FOUND, f"{REPO}:Q4_K_M", HF_HUB_OFFLINE="1")

    write(client.home / SPLIT[1], "GGUF")
    assert f"{SPLIT[0]} is missing" in client.fail(NOT_FOUND, SPLIT[1])


def named(pattern, quantizations):
    return {word: [pattern.format(word)] for word in quantizations.split()}


def halves(stem):
    return [f"{stem}-0000{number}-of-00002.gguf" for number in (1, 2)]


# The files of three repositories of the 35B model: each model by its quantization, the rest, and
# the sidecars that go with two of the models.
UNSLOTH = named("Qwen3.5-35B-A3B-{}.gguf", """MXFP4_MOE Q3_K_M Q3_K_S Q4_K_M Q4_K_S Q5_K_M Q5_K_S
    Q6_K Q8_0 UD-IQ2_M UD-IQ2_XXS UD-IQ3_S UD-IQ3_XXS UD-IQ4_NL UD-IQ4_XS UD-Q2_K_XL UD-Q3_K_XL
    UD-Q4_K_L UD-Q4_K_XL UD-Q5_K_XL UD-Q6_K_S UD-Q6_K_XL UD-Q8_K_XL""")  # fmt: skip
BARTOWSKI = named("Qwen_Qwen3.6-35B-A3B-{}.gguf", """Q2_K Q2_K_L Q3_K_L Q3_K_M Q3_K_S Q3_K_XL Q4_0
    Q4_1 Q4_K_L Q4_K_M Q4_K_S Q5_K_L Q5_K_M Q5_K_S Q6_K Q6_K_L Q8_0""")  # fmt: skip
REPOSITORIES = {
    "unsloth": (
        UNSLOTH | {"BF16": halves("BF16/Qwen3.5-35B-A3B-BF16")},
        ["mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf", "imatrix_unsloth.gguf"],
        {"Q4_K_M": ["mmproj-BF16.gguf"], "BF16": ["mmproj-BF16.gguf"]},
    ),
    "bartowski": (
        BARTOWSKI | {"bf16": halves("Qwen_Qwen3.6-35B-A3B-bf16/Qwen_Qwen3.6-35B-A3B-bf16")},
        [
            "Qwen_Qwen3.6-35B-A3B-imatrix.gguf",
            *(f"mmproj-Qwen_Qwen3.6-35B-A3B-{word}.gguf" for word in ("bf16", "f16")),
            *(f"mtp-Qwen_Qwen3.6-35B-A3B-{word}.gguf" for word in ("Q4_0", "Q8_0")),
        ],
        {
            "Q4_0": ["mmproj-Qwen_Qwen3.6-35B-A3B-bf16.gguf", "mtp-Qwen_Qwen3.6-35B-A3B-Q4_0.gguf"],
            "bf16": ["mmproj-Qwen_Qwen3.6-35B-A3B-bf16.gguf", "mtp-Qwen_Qwen3.6-35B-A3B-Q8_0.gguf"],
        },
    ),
    "ggml-org": (
        named("Qwen3.6-35B-A3B-{}.gguf", "BF16 Q4_K_M Q8_0"),
        [
            "mtp-Qwen3.6-35B-A3B-Q4_0.gguf",
            *(
                f"{kind}-Qwen3.6-35B-A3B-{word}.gguf"
                for kind in ("dflash", "mmproj", "mtp")
                for word in ("BF16", "Q8_0")
            ),
        ],
        {
            "Q4_K_M": ["mmproj-Qwen3.6-35B-A3B-BF16.gguf", "mtp-Qwen3.6-35B-A3B-Q4_0.gguf"],
            "Q8_0": ["mmproj-Qwen3.6-35B-A3B-BF16.gguf", "mtp-Qwen3.6-35B-A3B-Q8_0.gguf"],
        },
    ),
}


def publish(hub, owner):
    models, rest, sidecars = REPOSITORIES[owner]
    hub.files = {name: name.encode() for parts in [*models.values(), rest] for name in parts}
    return models, sidecars


@pytest.mark.parametrize("owner", REPOSITORIES)
def test_every_model_of_a_published_repository_can_be_chosen(client, hub, owner):
    models, sidecars = publish(hub, owner)
    snapshot = client.repo / "snapshots" / hub.commit
    client.sidecars = "+mmproj+mtp"
    for word, files in sidecars.items():
        client.resolve(f"{REPO}:{word}")
        assert sorted(contents(snapshot)) == sorted(models[word] + files)
        shutil.rmtree(client.repo)

    plant(client.home / "all", hub.files)
    for word, parts in models.items():
        assert client.resolve(f"all:{word}") == Path("all", parts[0])
        assert client.resolve(f"all:{word.removeprefix('UD-').lower()}") == Path("all", parts[0])
    assert f"there are {len(models)} GGUF models" in client.fail(INVALID, "all")


@pytest.fixture
def with_sidecars(hub):
    """A model's id, its file, its mmproj and its MTP head."""
    models, sidecars = publish(hub, "bartowski")
    return f"{REPO}:Q4_0", *models["Q4_0"], *sidecars["Q4_0"]


def test_a_sidecar_comes_when_it_is_first_wanted(client, hub, with_sidecars):
    name, model, mmproj, mtp = with_sidecars
    path = client.resolve(name)
    assert hub.downloads() == [model]
    client.sidecars = "+mmproj+mtp"
    assert client.resolve(name, HF_HUB_OFFLINE="1") == path
    client.sidecars = "+mmproj"
    assert client.resolve(name) == path
    assert hub.downloads() == [model, mmproj]
    client.sidecars = "+mmproj+mtp"
    for _ in range(2):
        assert client.resolve(name) == path
        assert hub.downloads() == [model, mmproj, mtp]


def test_a_cached_sidecar_of_another_precision_will_do(client, hub, with_sidecars):
    name, model, mmproj, _ = with_sidecars
    other = mmproj.replace("bf16", "f16")
    write(client.repo / "snapshots" / hub.commit / other, other)
    client.sidecars = "+mmproj"
    client.resolve(name)
    assert hub.downloads() == [model]


def test_a_model_starts_without_a_projector_that_it_never_had(client, hub, with_sidecars):
    name, _, mmproj, _ = with_sidecars
    client.sidecars = "+mmproj"
    hub.faults[mmproj] = [answer(400)]
    client.resolve(name)
    assert f"without the vision projector of {name}: {mmproj}: the Hub answered" in client.log
    old = client.resolve(name)

    hub.files[mmproj], hub.faults[mmproj] = b"new", [answer(400)]
    assert "HTTP 400" in client.fail(IO, name)
    (client.repo / "refs/main").write_text(hub.commit)  # as huggingface_hub would
    assert client.resolve(name, HF_HUB_OFFLINE="1") == old


def test_a_gguf_file_of_any_name_is_known_by_its_start(client):
    write(client.home / "sha256-0123", "GGUF")
    assert client.resolve("sha256-0123") == Path("sha256-0123")


# Caching mirrors


@pytest.fixture
def mirror(hub):
    """Its API names a commit that it cannot list, and it serves the files of another."""
    hub.api_commit, hub.marks_missing_files = "1" * 40, False
    return hub


def test_goes_by_the_commit_that_a_mirror_serves(client, mirror):
    mirror.faults["head"] = [answer(503, headers=NO_WAIT)]
    mirror.faults[SHARD] = [lambda reply: replace(reply, body=reply.body[::-1])]
    assert "does not match its hash" in client.fail(IO)
    folder = client.resolve()
    assert list((client.repo / "snapshots").iterdir()) == [folder]
    assert folder.name == (client.repo / "refs/main").read_text() == mirror.commit
    assert contents(folder) == SMALL | WEIGHTS
    assert client.resolve() == folder
    assert client.log == ""
    assert "no such revision" in client.fail(REFUSED, REPO, mirror.api_commit)


def test_a_mirror_that_knows_its_commit_only_by_the_branch(client, mirror):
    mirror.knows_commits = False
    folder = client.resolve()
    assert folder.name == mirror.commit
    assert contents(folder) == SMALL | WEIGHTS


@pytest.mark.parametrize("choice", ["", ":BF16", f"/{SPLIT[1]}"])
@pytest.mark.parametrize("storage_is_down", [False, True])
def test_a_mirror_of_only_gguf_files(client, mirror, start_hub, choice, storage_is_down):
    """A large file's commit comes with its redirect, and not from the storage behind that."""
    storage = start_hub()
    mirror.files = storage.files = {name: name.encode() * 1000 for name in SPLIT}
    mirror.storage_url = storage.url
    storage.faults["head"] = [answer(503 if storage_is_down else 200)]
    snapshot = client.repo / "snapshots" / mirror.commit
    assert client.resolve(REPO + choice) == snapshot / SPLIT[0]
    assert contents(snapshot) == mirror.files


def test_a_mirror_lists_the_gguf_models_to_choose_from(client, mirror):
    mirror.files = {name: GGUF_FILES[name] for name in MODELS + SPLIT}
    assert client.fail(INVALID).endswith(CHOICES)


def test_a_branch_that_moves_during_a_download(client, mirror):
    def move(reply):
        mirror.files[SHARD] = b"new weights"
        return reply

    mirror.faults["tokenizer.json"] = [move]
    client.fail(REFUSED)
    assert not (client.repo / "refs/main").exists()
    assert contents(client.resolve()) == SMALL | WEIGHTS | {SHARD: b"new weights"}


@pytest.mark.parametrize(
    "fault",
    [
        answer(200),
        answer(405),
        answer(200, headers={"X-Repo-Commit": "../../escaped"}),
        answer(200, headers={"X-Repo-Commit": "2" * 40}),
    ],
    ids=["unsaid", "no HEAD", "no commit", "not listed"],
)
def test_the_apis_commit_serves_if_the_files_name_none(client, hub, fault):
    hub.faults["head"] = [fault]
    assert client.resolve().name == hub.commit


def test_the_tests_own_downloads_go_through_a_mirror(client, mirror):
    tests = str(Path(__file__).parents[1])
    code = f"import hub_files\nprint(hub_files.snapshot({REPO!r}))"
    with pytest.raises(subprocess.CalledProcessError):
        client.python(f"hf.snapshot_download({REPO!r})")
    (folder,) = client.python(code, PYTHONPATH=tests)
    assert Path(folder).name == mirror.commit
    wanted = [path for path in mirror.files if path.endswith((".json", ".safetensors"))]
    assert contents(Path(folder)) == {path: mirror.files[path] for path in wanted}
    assert client.python(code, PYTHONPATH=tests, HF_HUB_OFFLINE="1") == [folder]
    assert client.resolve(HF_HUB_OFFLINE="1") == Path(folder)


@pytest.mark.parametrize(("code", "refusal"), [(403, 403), (404, 404), (400, None)])
def test_the_tests_tell_a_refusal_from_a_failure(client, hub, code, refusal):
    hub.faults["head"] = [answer(code)] * 10
    program = (
        f"import hub_files\ntry: hub_files.snapshot({REPO!r})\n"
        "except OSError as error: print(hub_files.refusal(error))"
    )
    assert client.python(program, PYTHONPATH=str(Path(__file__).parents[1])) == [str(refusal)]


# Sharing the cache with huggingface_hub


def test_huggingface_hub_reads_our_cache(client, hub):
    folder = client.resolve()
    hub.requests.clear()
    lines = client.python(
        f"print(hf.snapshot_download({REPO!r}, local_files_only=True))\n"
        f"print(hf.hf_hub_download({REPO!r}, {NESTED_SHARD!r}))\n"
        "scan = hf.scan_cache_dir()\n"
        "print(scan.warnings, [(r.repo_id, r.nb_files, list(r.refs)) for r in scan.repos])"
    )
    summary = f"[] [({REPO!r}, {len(SMALL | WEIGHTS)}, ['main'])]"
    assert lines == [str(folder), str(folder / NESTED_SHARD), summary]
    assert hub.downloads() == []


def test_we_read_the_cache_of_huggingface_hub(client, hub):
    (folder,) = client.python(f"print(hf.snapshot_download({REPO!r}))")
    assert client.resolve(HF_HUB_OFFLINE="1") == Path(folder)
    shutil.rmtree(folder)  # so that only the blobs' names can match
    hub.requests.clear()
    assert contents(client.resolve()) == SMALL | WEIGHTS
    assert hub.downloads() == []


def test_waits_for_the_lock_of_huggingface_hub(client, hub):
    lock = client.cache / ".locks" / client.repo.name / f"{client.shard_blob.name}.lock"
    write(lock, "")
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = client.start()
        assert any("waiting for another process" in line for line in process.stderr)
        assert SHARD not in hub.downloads()
        lock.unlink()  # as some versions of filelock do on release
    assert contents(Path(client.finish(process))) == SMALL | WEIGHTS
    assert lock.exists()
