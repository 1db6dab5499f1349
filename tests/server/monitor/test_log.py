"""The log: its formats and levels, what it keeps out, and the bar that shows loading."""

import json
import os
import pty
import re
import socket
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from caching import CHAT, TEXT
from serving import HELLO, PATIENCE, Server, failure_line, run

SECRET = "hunter2"
FORGERY = '\n<3>tessera: forged\r\x1b[2J\x9b\u2028\u202e" status=1\0'


def serve(tessera, miniature, *flags, **variables):
    return Server(tessera, "serve", miniature, "--threads", 1, *flags, env=os.environ | variables)


def records(server, message=""):
    found = (json.loads(line) for line in server.raw_log if line.startswith("{"))
    return [record for record in found if record["message"].startswith(message)]


def test_lines_have_a_time_and_a_level_but_for_the_one_that_scripts_wait_for(tessera, miniature):
    began = datetime.now(UTC).replace(microsecond=0)
    with serve(tessera, miniature, "--enforce-eager", TZ="JST-9") as server:
        server.chat(max_tokens=1)
    version = run(tessera, "--version").stdout.split()[1]
    assert server.log[0] == f"tessera: version {version}\n"
    assert "--enforce-eager has no effect" in server.log[1]
    server.raw_log.remove(f"tessera: serving {miniature} at {server.url}\n")
    for line in server.raw_log:
        when, level, name, _ = line.split(" ", 3)
        assert began <= datetime.fromisoformat(when) <= datetime.now(UTC)
        assert (level, name) == ("INFO", "tessera:")


def test_plain_lines_have_neither(tessera, miniature):
    with serve(tessera, miniature, "--log-format", "plain") as server:
        server.chat(max_tokens=1)
    assert all(line.startswith("tessera: ") for line in server.raw_log)
    released = (
        rf"tessera: 127.0.0.1 POST {CHAT} 200 id=\S+ prompt_tokens=\d+ completion_tokens=1 "
        r"queue=\S+s first_token=\S+s total=\S+s"
    )
    assert any(re.match(released, line) for line in server.raw_log)


@pytest.mark.parametrize("flag", ["--log-format", "--logging-config.formatter"])
def test_every_line_is_json(tessera, miniature, flag):
    with serve(tessera, miniature, "--enforce-eager", flag, "json") as server:
        server.chat(max_tokens=2)
        usage = server.post(CHAT, messages=HELLO, max_tokens=2, n=2, request_id="x")["usage"]
    assert len(records(server)) == len(server.raw_log)
    (line,) = (each for each in records(server) if each.get("id") == "x")
    expected = {"level": "INFO", "client": "127.0.0.1", "method": "POST", "path": CHAT}
    expected |= {"status": 200, "finish_reason": "length", "completion_tokens": 4}
    expected |= {"cached_tokens": 2 * usage["prompt_tokens_details"]["cached_tokens"]}
    assert expected.items() <= line.items()
    assert line["cached_tokens"] > 0
    parts = [line[name] for name in ["prepare", "queue", "prefill", "decode", "send"]]
    assert sum(parts) == pytest.approx(line["total"], abs=0.004)  # each is rounded to 0.001


def test_a_reply_that_calls_tools_says_so(tessera, miniature, loops):
    case = loops[0][0]
    with serve(tessera, miniature, "--log-format", "json", "--dtype", "float32") as server:
        server.chat(case["messages"], tools=case["tools"], extra_body={"request_id": "x"})
        assert server.line_of("x")["finish_reason"] == "tool_calls"


def test_a_failure_to_start_is_plain_unless_json_is_asked_for(tessera, tmp_path):
    assert str(tmp_path) in failure_line(run(tessera, "serve", tmp_path, "--port", 0))
    for flags in [], ["--max-num-seqs", "x"]:
        result = run(tessera, "serve", tmp_path, "--port", 0, "--log-format", "json", *flags)
        assert [json.loads(line) for line in result.stderr.splitlines()][-1]["level"] == "ERROR"


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--log-level", "loud"], {}, "--log-level loud is not supported; use debug, info"),
        ([], {"VLLM_LOGGING_LEVEL": "loud"}, "VLLM_LOGGING_LEVEL: --log-level loud is not"),
        (["--log-format", "xml"], {}, "use text, json or plain"),
        (["--enable-log-outputs"], {}, "needs --enable-log-requests"),
        ([], {"VLLM_LOG_STATS_INTERVAL": "1m"}, "give a number of seconds"),
    ],
)
def test_bad_settings(tessera, miniature, flags, variables, words):
    result = run(tessera, "serve", miniature, *flags, env=os.environ | variables)
    assert words in failure_line(result, 2)


@pytest.mark.parametrize(
    ("flags", "variable", "paths", "has_version"),
    [
        ([], "", ["/tokenize", "/v1/models"], True),
        ([], "WARNING", [], False),
        (["--log-level", "debug"], "ERROR", ["/health", "/tokenize", "/v1/models"], True),
        (["--uvicorn-log-level", "warning"], "", [], True),
        (
            ["--disable-access-log-for-endpoints", "/health, /v1/models"],
            "debug",
            ["/tokenize"],
            True,
        ),
    ],
)
def test_levels(tessera, miniature, flags, variable, paths, has_version):
    with serve(tessera, miniature, *flags, VLLM_LOGGING_LEVEL=variable) as server:
        server.request("GET", "/health")
        server.request("GET", "/v1/models")
        server.post("/tokenize", prompt="a")
    log = "".join(server.log)
    assert sorted(re.findall(r"(?:GET|POST) (\S+) 200", log)) == paths
    assert ("version" in log) == has_version


def test_journald_gets_priorities_and_no_times(tessera, tmp_path):
    def lines(is_named):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            about = os.fstat((theirs if is_named else ours).fileno())
            env = os.environ | {"JOURNAL_STREAM": f"{about.st_dev}:{about.st_ino}"}
            command = [tessera, "serve", tmp_path, "--port", "0", "--enable-log-requests"]
            subprocess.run(command, stderr=theirs.fileno(), env=env, timeout=PATIENCE)
            return ours.recv(1 << 16).decode().splitlines()

    assert [line[:12] for line in lines(True)] == [f"<{n}>tessera: " for n in (6, 4, 3)]
    assert re.match(r"\d{4}-\S+ INFO tessera: version", lines(False)[0])


@pytest.mark.parametrize("flags", [[], ["--disable-log-stats"]])
def test_the_periodic_line_is_silent_when_idle(tessera, miniature, flags):
    flags = [*flags, "--log-format", "json"]
    with serve(tessera, miniature, *flags, VLLM_LOG_STATS_INTERVAL="0.02") as server:
        time.sleep(0.1)
        assert not records(server, "stats")
        server.post(TEXT, prompt=[5] * 100, max_tokens=50, ignore_eos=True)
        time.sleep(0.3)
    lines = records(server, "stats")
    assert bool(lines) == ("--disable-log-stats" not in flags)
    for name in "prompt_throughput", "generation_throughput":
        assert any(line[name] > 0 for line in lines) == bool(lines)
    work = ["prompt_throughput", "generation_throughput", "running", "waiting"]
    assert all(any(line[name] for name in work) for line in lines)


RAISING = (
    "{% if messages[0].content == 'own' %}{{ raise_exception('Say more than that.') }}{% endif %}"
    "{% set text = messages[0].content %}"
    "{% if text.startswith('!') %}{{ raise_exception('No use: ' + text) }}{% endif %}"
    "{% for message in messages %}{{ message.content }}{% endfor %}"
)


def asking(content):
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 1}


def schema(value):
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": value}}
    return asking("Hi") | {"response_format": form}


# Each with what the log must still say.
QUOTING = [
    (asking("!" + SECRET), "the chat template raised: ..."),
    (asking("Hi") | {"model": SECRET}, "The model `...` does not exist"),
    (asking([{"type": SECRET}]), 'content[0] has the type "..."'),
    (asking([{"type": "image_url", "image_url": {"url": "a", "detail": SECRET}}]), "detail cannot"),
    (schema({"type": "string", "pattern": f"({SECRET}"}), "/.../ cannot be enforced"),
]


@pytest.mark.parametrize("is_enabled", [False, True])
def test_errors_are_logged_without_what_they_quote(tessera, miniature, is_enabled):
    flags = ["--log-format", "json", "--log-level", "debug", "--chat-template", RAISING]
    flags += ["--enable-log-requests"] * is_enabled
    with serve(tessera, miniature, *flags) as server:
        told = [
            server.request("POST", CHAT, body | {"request_id": str(i)}).json()["error"]["message"]
            for i, (body, _) in enumerate([*QUOTING, (asking("own"), "")])
        ]
    logged = {int(line["id"]): line["error"] for line in records(server, "127.0.0.1")}
    assert logged[len(QUOTING)] == "messages: Say more than that."
    for i, (_, words) in enumerate(QUOTING):
        assert SECRET in told[i]
        assert logged[i] == told[i] if is_enabled else words in logged[i]
    assert (SECRET in "".join(server.raw_log)) == is_enabled


def test_no_prompt_key_or_password_is_in_the_log_or_the_metrics(tessera, miniature):
    key = {"Authorization": f"Bearer {SECRET}"}
    flags = ["--api-key", SECRET, "--log-level", "debug", "--allowed-media-domains", "localhost"]
    with serve(tessera, miniature, *flags) as server:
        url = f"http://me:{SECRET}@127.0.0.1:{server.port}/{SECRET}?key={SECRET}"
        image = asking([{"type": "image_url", "image_url": {"url": url}}])
        statuses = [
            server.request("POST", f"{CHAT}?key={SECRET}", asking(SECRET), key).status,
            server.request("POST", CHAT, asking("a"), {"X-Api-Key": SECRET + "3"}).status,
            server.request("POST", CHAT, image, key).status,
            server.request("POST", CHAT, f'{{"{SECRET}', key).status,
            server.request("GET", f"/v1/chat&key={SECRET}").status,
            server.request("GET", f"/http://me:{SECRET}@here/v1").status,
        ]
        metrics = server.request("GET", "/metrics", None, key).body.decode()
    assert statuses == [200, 401, 400, 400, 404, 404]
    log = "".join(server.raw_log)
    assert SECRET not in log + metrics
    assert "the API key is missing or wrong" in log
    assert "malformed JSON at line 1" in log


@pytest.mark.parametrize("format", ["text", "json"])
def test_logged_text_comes_back_whole_and_forges_nothing(tessera, miniature, format):
    prompt = FORGERY * 250 + "é"
    flags = ["--enable-log-requests", "--enable-log-outputs", "--log-format", format]
    with serve(tessera, miniature, *flags) as server:
        fields = {"max_tokens": 4, "temperature": 0, "ignore_eos": True, "n": 1}
        reply = server.post(TEXT, prompt=prompt, skip_special_tokens=False, **fields)
        server.request("POST", TEXT, {"model": FORGERY}).error(404)
        server.request("GET", "/%1b[2J%0a%e2%80%a8").error(404)
    assert all(line[:-1].isprintable() and len(line) < 16 << 10 for line in server.raw_log)
    assert len(server.raw_log) == len("".join(server.raw_log).splitlines())
    assert not any(line.startswith(("<3>", "tessera: forged")) for line in server.raw_log)

    def texts(kind):
        if format == "json":
            return [line["text"] for line in records(server, kind)]
        found = re.findall(rf"^tessera: {kind} id=.*? text=(.*)", "".join(server.log), re.MULTILINE)
        return [json.loads(text) if text[0] == '"' else text for text in found]

    assert len(texts("prompt")) > 1
    assert "".join(texts("prompt")) == prompt
    assert texts("output") == [reply["choices"][0]["text"]]


def test_max_log_len_counts_characters_and_replies_need_their_flag(tessera, miniature):
    flags = ["--enable-log-requests", "--max-log-len", 3, "--log-format", "json"]
    with serve(tessera, miniature, *flags) as server:
        server.post(TEXT, prompt=["éèêë", "abcd"], n=2, max_tokens=1)
    assert [(line["choice"], line["text"]) for line in records(server, "prompt")] == [
        (0, "éèê"),
        (2, "abc"),
    ]
    assert not records(server, "output")


def test_a_terminal_shows_loading_and_quantizing(tessera, miniature):
    command = [tessera, "generate", miniature, "--prompt=a", "--max-tokens=1", "-q", "int8"]
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # the end of a terminal's output
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    _, *bars, rest = shown.decode().split("\r\x1b[K")
    shares = [int(re.fullmatch(r"\[[#.]+\] (\d+)% .*loading and quantizing", b)[1]) for b in bars]
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 100)
    assert len(shares) > 2
    assert rest.startswith("tessera: loaded")
    assert not re.search(r"[\x1b#]", run(*command).stderr)
