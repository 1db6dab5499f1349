"""The transport: routing, framing, limits and lost clients."""

import ctypes
import json
import socket
from contextlib import closing

import pytest
from serving import ENDLESS, Server, failure_line, finish_reading, read_response, run

BODY = b'{"prompt": "Hello", "max_tokens": 2, "ignore_eos": true}'
STREAM = ENDLESS | {"stream": True}
MG_FEATURES_IPV6 = 8


def head(*lines, path="/v1/completions", version="1.1"):
    return "\r\n".join([f"POST {path} HTTP/{version}", "Host: test", *lines, "", ""]).encode()


@pytest.fixture(scope="module")
def one_slot(tessera, miniature):
    """Where a request that is never cancelled blocks all others."""
    with Server(tessera, "serve", miniature, "--max-num-seqs", 1) as server:
        yield server


@pytest.mark.parametrize(
    "path", ["/web/", "/healthy", "/HEALTH", "/health/x", "/v1/embeddings", "/%0A"]
)
def test_paths_match_exactly(server, path):
    assert server.request("GET", path).error(404)["type"] == "NotFoundError"


def test_methods(server):
    assert server.request("GET", "/health?probe=1").status == 200
    for method in "GET", "OPTIONS", "PUT":
        response = server.request(method, "/v1/completions")
        response.error(405)
        assert response.headers["Allow"] == "POST"
        assert "Access-Control-Allow-Origin" not in response.headers


def test_a_connection_outlives_every_kind_of_response(server):
    stream = json.dumps(STREAM | {"max_tokens": 2})
    with closing(server.send("HEAD", "/version")) as connection:
        assert finish_reading(connection.getresponse()).body == b""
        first = connection.sock
        for path, body, status in [
            ("/v1/completions", stream, 200),
            ("/nowhere", BODY, 404),
            ("/v1/completions", b"{", 400),
            ("/v1/completions", iter([BODY[:9], BODY[9:]]), 200),  # chunked
            ("/v1/completions", BODY, 200),
        ]:
            connection.request("POST", path, body)
            assert finish_reading(connection.getresponse()).status == status
            assert connection.sock is first


def test_expect_100_continue(server):
    with server.connect() as connection:
        connection.sendall(head("Expect: 100-continue", f"Content-Length: {len(BODY)}"))
        assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_response(connection).status == 200


def test_a_stream_over_http_1_0_has_no_chunks(server):
    body = json.dumps(STREAM | {"max_tokens": 2}).encode()
    response = server.raw(head(f"Content-Length: {len(body)}", version="1.0") + body)
    assert "Transfer-Encoding" not in response.headers
    assert response.headers["Content-Type"].startswith("text/event-stream")
    assert len(response.chunks()) == 2


def test_limits_on_the_body(server):
    limit = 32 << 20
    refused = server.raw(head(f"Content-Length: {limit + 1}"))
    assert "32 MiB" in refused.error(413)["message"]
    assert refused.headers["Connection"] == "close"
    assert server.request("POST", "/v1/completions", BODY.ljust(limit)).status == 200

    size = limit + (16 << 10)
    chunk = b"%x\r\n" % (size + 1) + b" " * size
    server.raw(head("Transfer-Encoding: chunked") + chunk).error(413)
    crowded = server.request("POST", "/detokenize", {"tokens": [1] * (1 << 21)})
    assert "values" in crowded.error(413)["message"]


def test_a_body_that_is_cut_short(server):
    with server.connect() as connection:
        connection.sendall(head(f"Content-Length: {len(BODY) + 1}") + BODY)
        connection.shutdown(socket.SHUT_WR)
        assert "cut short" in read_response(connection).error(400)["message"]


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (head(version="9.9"), 400),
        (head("Content-Length: -1"), 411),
        (head("Transfer-Encoding: chunked") + b"xyz\r\n", 400),
        (head(*(f"X-{n}: 1" for n in range(70))), 431),
        (head("Connection: Upgrade", "Upgrade: websocket", path="/socket"), 404),
    ],
    ids=["line", "version", "length", "chunk", "headers", "websocket"],
)
def test_malformed_http_gets_a_json_error(server, request_bytes, status):
    server.raw(request_bytes).error(status)


@pytest.mark.parametrize("stream", [False, True])
def test_a_lost_client_frees_its_slot(one_slot, stream):
    with closing(one_slot.send("POST", "/v1/completions", ENDLESS | {"stream": stream})) as lost:
        if stream:
            with lost.getresponse() as response:
                assert response.readline().startswith(b"data: ")
        assert one_slot.request("GET", "/health").status == 200
    for _ in range(2):  # the first might have overtaken the endless one
        assert one_slot.request("POST", "/v1/completions", BODY).status == 200


def test_the_default_host_is_loopback(server):
    assert server.host == "127.0.0.1"


def test_ipv6(tessera, miniature):
    if not ctypes.CDLL("libcivetweb.so.1").mg_check_feature(MG_FEATURES_IPV6):
        result = run(tessera, "serve", miniature, "--host", "::1", "--port", 0)
        assert "built without IPv6" in failure_line(result)
        return
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback address")
    with Server(tessera, "serve", miniature, "--host", "::1") as server:
        assert server.url.startswith("http://[::1]:")
        assert server.request("POST", "/v1/completions", BODY).status == 200
