"""A server that streams /v1/completions by a script. Run as a program, it is a llama-server."""

import argparse
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

Script = Callable[[Any], Iterable[Any]]  # from a request to its chunks; a string goes as it is


def reply(request: Any, step: int = 1, cached: int | None = 0, gap: float = 0.02) -> Iterator[Any]:
    """As vLLM streams, with `step` tokens in each chunk, and `gap` seconds between chunks."""
    total = request["max_tokens"]
    usage: dict[str, Any] = {"prompt_tokens": len(request["prompt"])}
    for count in [*range(step, total, step), total]:
        choice = {"text": "a", "finish_reason": "length" if count == total else None}
        yield {"choices": [choice], "usage": usage | {"completion_tokens": count}}
        time.sleep(gap)
    if cached is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    yield {"choices": [], "usage": usage | {"completion_tokens": total}}
    yield "data: [DONE]"


def as_event(chunk: Any) -> str:
    line = chunk if isinstance(chunk, str) else f"data: {json.dumps(chunk)}"
    return f"{line}\n\n"


class MockEngine(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, script: Script = reply, model: str = "mock", port: int = 0):
        super().__init__(("127.0.0.1", port), Handler)
        self.script, self.model = script, model
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Any] = []
        self.tokenize: Callable[[str], Any] = lambda text: list(text.encode())
        self.buffers = False  # as a proxy may, it holds each answer back until its end

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: MockEngine

    def log_message(self, *_: object) -> None:
        pass

    def send_pieces(self, status: int, pieces: Iterable[str]) -> None:
        """Each is a chunk of HTTP's."""
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        with suppress(ConnectionError):
            chunks = (f"{len(piece.encode()):x}\r\n{piece}\r\n".encode() for piece in pieces)
            self.wfile.writelines([b"".join(chunks)] if self.server.buffers else chunks)
            self.wfile.write(b"0\r\n\r\n")

    def do_GET(self) -> None:
        models = json.dumps({"data": [{"id": self.server.model}]})
        self.send_pieces(200 if self.path in ("/health", "/v1/models") else 404, [models])

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            self.send_pieces(200, [json.dumps({"tokens": self.server.tokenize(request["prompt"])})])
            return
        self.server.requests.append(request)
        self.send_pieces(200, map(as_event, self.server.script(request)))


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", type=int)
    parser.add_argument("--record", type=Path, help="gets a line for each start")
    parser.add_argument("--prompts", type=Path, help="gets a line for each request")
    args, _ = parser.parse_known_args()
    with args.record.open("a") as record:
        print(json.dumps({"pid": os.getpid(), "arguments": sys.argv[1:]}), file=record)

    def script(request: Any) -> Iterator[Any]:
        if args.prompts:
            with args.prompts.open("a") as prompts:
                prompts.write(f"{request['prompt']}\n")
        return reply(request)

    MockEngine(script, port=args.port).serve_forever()


if __name__ == "__main__":
    main()
