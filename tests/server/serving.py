"""Runs the tessera program, and talks to it."""

import http.client
import json
import re
import shutil
import socket
import subprocess
import threading
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import openai
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PATIENCE = 120  # seconds; only a hang takes this long

HELLO = [{"role": "user", "content": "Hello!"}]
CODE_WORDS = ["apple", "stone", "cloud", "paper", "lamp", "chair", "bread", "music", "window"]
CODE_WORDS += ["candle", "silver", "winter", "honey", "ladder", "pencil", "orange", "castle"]
ENDLESS = {"prompt": "Once", "max_tokens": 200_000, "ignore_eos": True}


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body.decode())

    def error(self, status: int) -> Any:
        """The error object, once its shape has been checked."""
        assert self.status == status, self.body
        assert self.headers["Content-Type"] == "application/json"
        error = self.json()["error"]
        assert error.keys() == {"message", "type", "param", "code"}
        assert error["code"] == status
        return error

    def chunks(self) -> list[Any]:
        """The events of a stream, once its framing has been checked."""
        *events, done, rest = self.body.decode().split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        assert all(re.fullmatch(r"(data)?: [^\r\n]+", event) for event in events)
        return [json.loads(event[6:]) for event in events if event.startswith("data: ")]


def finish_reading(response: http.client.HTTPResponse) -> Response:
    return Response(response.status, response.headers, response.read())


def read_response(connection: socket.socket) -> Response:
    response = http.client.HTTPResponse(connection)
    response.begin()
    return finish_reading(response)


def plain(line: str) -> str:
    """A line of the log, without its time. Of JSON, only the message is left."""
    if line.startswith("{"):
        record = json.loads(line)
        level, message = record["level"], record["message"] + "\n"
    elif timed := re.fullmatch(r"\S+Z ([A-Z]+) tessera: (.*)", line, re.DOTALL):
        level, message = timed.groups()
    else:
        return line
    return f"tessera: {level.lower() + ': ' if level in ('WARNING', 'ERROR') else ''}{message}"


class Server:
    """`tessera ARGUMENTS` on a free port. On leaving a `with`, it must end cleanly."""

    def __init__(
        self, program: Path, *arguments: object, env: dict[str, str] | None = None, port: int = 0
    ):
        command = [str(word) for word in (program, *arguments, "--port", port)]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env)
        assert self.process.stderr
        self.log: list[str] = []  # as --log-format plain has it
        self.raw_log: list[str] = []
        lines = map(self.note, self.process.stderr)
        for line in lines:
            if ready := re.fullmatch(r"tessera: serving (.+) at (http://\S+)\n", line):
                break
        else:
            raise RuntimeError(f"status {self.process.wait()}: {''.join(self.log)}")
        self.model, self.url = ready.groups()
        self.host, self.port = urlsplit(self.url).hostname or "", urlsplit(self.url).port or 0
        self.reader = threading.Thread(target=list, args=(lines,))
        self.reader.start()
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="unused",
            max_retries=0,
            timeout=PATIENCE,
            # There is no TLS here, and to read the authorities takes as long as a server's start.
            http_client=openai.DefaultHttpxClient(trust_env=False, verify=False),
        )

    def note(self, line: str) -> str:
        self.raw_log.append(line)
        self.log.append(plain(line))
        return self.log[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self.process.terminate()
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.reader.join()
        assert status == 0, "".join(self.log)

    def connect(self) -> socket.socket:
        return socket.create_connection((self.host, self.port), PATIENCE)

    def send(
        self, method: str, path: str, body: Any = None, headers: Any = ()
    ) -> http.client.HTTPConnection:
        """Sends a request and does not wait. A dict goes as JSON."""
        connection = http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE)
        connection.request(
            method, path, json.dumps(body) if isinstance(body, dict) else body, dict(headers)
        )
        return connection

    def request(self, method: str, path: str, body: Any = None, headers: Any = ()) -> Response:
        connection = self.send(method, path, body, headers)
        try:
            return finish_reading(connection.getresponse())
        finally:
            connection.close()

    def post(self, path: str, **fields: Any) -> Any:
        response = self.request("POST", path, fields)
        assert response.status == 200, response.body
        return response.chunks() if fields.get("stream") else response.json()

    def metrics(self) -> dict[str, float]:
        """By name without its family, and with the value of any further label: "name:label"."""
        text = self.request("GET", "/metrics").body.decode()
        sample = (
            r'^(?:vllm:|tessera_)(\w+)\{engine="0",model_name=".*?"(?:,\w+="([^"]*)")?\} (\S+)$'
        )
        return {
            f"{name}:{label}" if label else name: float(value)
            for name, label, value in re.findall(sample, text, re.MULTILINE)
        }

    def wait_for(self, **wanted: float) -> None:
        """Until some metrics have these values. `load` is that of /load."""
        deadline = time.monotonic() + PATIENCE
        while True:
            found = self.metrics() | {"load": self.request("GET", "/load").json()["server_load"]}
            if wanted.items() <= found.items():
                return
            assert time.monotonic() < deadline, {name: found[name] for name in wanted}
            time.sleep(0.01)

    def line_of(self, request_id: str) -> Any:
        """Waits for a request's line, under --log-format json."""
        deadline = time.monotonic() + PATIENCE
        while True:
            for record in map(json.loads, self.raw_log):
                if record.get("id") == request_id and "status" in record:
                    return record
            assert time.monotonic() < deadline, self.raw_log
            time.sleep(0.01)

    def raw(self, request: bytes) -> Response:
        with self.connect() as connection:
            connection.sendall(request)
            return read_response(connection)

    def chat(self, messages: Any = HELLO, **fields: Any) -> Any:
        """Through the official client, and greedy unless told otherwise."""
        fields.setdefault("temperature", 0)
        return self.client.chat.completions.create(model=self.model, messages=messages, **fields)

    def complete(self, prompt: Any, **fields: Any) -> Any:
        fields.setdefault("temperature", 0)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return self.client.completions.create(model=self.model, prompt=prompt, **fields)


def servable(fixture: Path, folder: Path) -> Path:
    """A copy of a test model. The tiny ones have no tokenizer, and any that fits will do."""
    model = Path(shutil.copytree(fixture, folder / fixture.name, copy_function=shutil.copyfile))
    if not (model / "tokenizer.json").exists():
        config = json.loads((model / "config.json").read_text())
        size = config.get("text_config", config)["vocab_size"]
        tokenizer = Tokenizer(models.BPE({f"t{id}": id for id in range(size)}, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.save(str(model / "tokenizer.json"))
    return model


def run(
    program: Path, *arguments: object, stdin: str = "", env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in (program, *arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=PATIENCE, env=env
    )


def failure_line(result: subprocess.CompletedProcess[str], status: int = 1) -> str:
    """The one error line, "cause; remedy", with which a run has ended."""
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    *earlier, line = result.stderr.splitlines()
    assert not any("error" in each for each in earlier), result.stderr
    assert re.fullmatch(r"tessera: error: .+; .+", line)
    return line


def text_of(case: dict[str, Any]) -> str:
    """The reply of a case in the miniature's expected.json, as a client sees it."""
    return str(case["reply"]).removesuffix("<|im_end|>")


def answer_of(case: dict[str, Any]) -> str:
    """The same, without its reasoning."""
    return text_of(case).rpartition("</think>\n\n")[2]
