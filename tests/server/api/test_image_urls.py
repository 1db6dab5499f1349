"""Fetching images. Every URL leads to a server that the test starts on the loopback address."""

import contextlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest
from caching import CHAT
from media.pictures import asking, halves, save
from serving import PATIENCE, Server

PICTURE = save(halves("green", "blue"), "JPEG")
LIMIT = 32 << 20


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def setup(self):
        self.server.connections += 1
        super().setup()

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self):
        _, action, *rest = self.path.split("/", 2)
        with contextlib.suppress(ConnectionError):
            getattr(self, action)(*rest)

    def picture(self):
        self.begin(200, Content_Type="text/plain")
        self.wfile.write(PICTURE)

    def to(self, target):
        self.begin(302, Location=unquote(target))
        self.wfile.write(b"This is no part of the picture.")

    def hops(self, count):
        self.to(f"/hops/{int(count) - 1}" if count != "1" else "/picture")

    def missing(self):
        self.begin(404)

    def short(self):
        self.begin(200, Content_Length=len(PICTURE) + 1)
        self.wfile.write(PICTURE)

    def announced(self):
        self.begin(200, Content_Length=LIMIT + 1)

    def unannounced(self):
        self.picture()
        self.wfile.write(bytes(LIMIT))

    def trickle(self):
        self.begin(200)
        self.server.trickling.set()
        try:
            while not self.server.closing.wait(0.05):
                self.wfile.write(b".")
        finally:
            self.server.hung_up.set()


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.connections, site.closing = 0, threading.Event()
        site.trickling, site.hung_up = threading.Event(), threading.Event()
        site.url = f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
        site.closing.set()
        site.shutdown()


@pytest.fixture(scope="module")
def trusting(tessera, miniature):
    with Server(tessera, "serve", miniature, "--allowed-media-domains", "127.0.0.1") as running:
        yield running


def refusal(server, url):
    return server.request("POST", CHAT, {"messages": asking(url)}).error(400)["message"]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_loopback_is_refused_by_default(server, site, host):
    assert "not at a public address" in refusal(server, f"http://{host}:{site.server_port}/picture")
    assert site.connections == 0


@pytest.mark.parametrize("path", ["picture", "hops/3"])
def test_a_named_host_is_asked(trusting, site, path):
    reply = trusting.chat(asking(f"{site.url}/{path}"))
    assert reply.choices[0].message.content.endswith("Left green, right blue.")


def test_no_other_host_is_asked(trusting, site):
    for name in ("localhost", "127.0.0.1@localhost"):
        other = f"http://{name}:{site.server_port}/picture"
        assert "does not name localhost" in refusal(trusting, other)
        assert "does not name localhost" in refusal(trusting, f"{site.url}/to/{quote(other)}")
    assert site.connections == 2  # for the redirects


def test_only_http_is_spoken(trusting, site, tmp_path):
    (tmp_path / "picture").write_bytes(PICTURE)
    for url in ((tmp_path / "picture").as_uri(), f"ftp://127.0.0.1:{site.server_port}/picture"):
        assert "does not lead to http" in refusal(trusting, url)
        assert "does not lead to http" in refusal(trusting, f"{site.url}/to/{quote(url)}")
    assert site.connections == 2


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("hops/4", "redirects more than 3 times"),
        ("missing", "answered HTTP 404"),
        ("short", "cannot get the image"),
        ("announced", "is over 32 MiB"),
        ("unannounced", "is over 32 MiB"),
        ("a b", "is malformed"),
        ("picture\0", "holds a NUL"),
    ],
)
def test_a_failure_gives_its_cause(trusting, site, path, words):
    assert words in refusal(trusting, f"{site.url}/{path}")


def test_time_is_limited_and_no_proxy_is_used(tessera, miniature, site):
    env = os.environ | {"VLLM_IMAGE_FETCH_TIMEOUT": "0.5", "http_proxy": site.url, "no_proxy": ""}
    with Server(tessera, "serve", miniature, "--allowed-media-domains", "127.0.0.1", env=env) as s:
        # As a proxy, the site would get the whole URL for a path, and fail at once.
        assert "within 0.5 s" in refusal(s, f"{site.url}/trickle")


def test_a_fetch_ends_when_its_client_leaves(tessera, miniature, site):
    env = os.environ | {"VLLM_IMAGE_FETCH_TIMEOUT": "3600"}
    with Server(tessera, "serve", miniature, "--allowed-media-domains", "127.0.0.1", env=env) as s:
        connection = s.send("POST", CHAT, {"messages": asking(f"{site.url}/trickle")})
        assert site.trickling.wait(PATIENCE)
        connection.close()
        assert site.hung_up.wait(PATIENCE)
