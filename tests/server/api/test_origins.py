"""Which web pages may call the server."""

import http.server
import json
import os
import socket
import threading

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import WebDriverWait
from serving import HELLO, PATIENCE, Server, failure_line, run

BODY = {"messages": HELLO, "input": "a", "prompt": "a", "tokens": [1], "max_tokens": 1}
OTHER = "https://other.example"
BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
POSTS = ["/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses", "/invocations"]
POSTS += ["/v1/chat/completions/render", "/v1/messages/count_tokens", "/tokenize", "/detokenize"]
POSTS += ["/completion", "/completions", "/infill", "/apply-template"]
GETS = ["/v1/models", "/tokenizer_info", "/placement", "/metrics", "/version", "/load"]


@pytest.fixture(scope="module")
def open_server(tessera, miniature):
    allowed = '["https://Chat.example:443/", "http://mine.example:8000"]'
    env = os.environ | {"LOCALDOMAIN": "office.example com"}  # the resolver's search domains
    flags = ["--allowed-origins", allowed, "--root-path=/llm"]
    with Server(tessera, "serve", miniature, *flags, env=env) as server:
        yield server


def post(server, origin, host=None, **more):
    headers = {name.replace("_", "-"): value for name, value in more.items()}
    headers |= {"Origin": origin} if origin else {}
    headers |= {"Host": host} if host else {}
    return server.request("POST", "/tokenize", {"prompt": "a"}, headers)


def get(server, host, agent=BROWSER, path="/v1/models"):
    return server.request("GET", path, headers={"Host": host, "User-Agent": agent})


@pytest.mark.parametrize("origin", [OTHER, "null", "http://127.0.0.1:1", "http://localhost:1"])
def test_another_sites_page_runs_and_learns_nothing(open_server, origin):
    before = open_server.metrics()["prompt_tokens_total"]
    for kind in "text/plain", "application/json":
        for path in [*POSTS, *GETS, "/props", "/slots"]:
            method, body = ("POST", BODY) if path in POSTS else ("GET", None)
            headers = {"Origin": origin, "Content-Type": kind}
            response = open_server.request(method, path, body, headers)
            error = response.json()["error"]
            assert (response.status, "permission" in error["type"].lower()) == (403, True)
            assert f"""--allowed-origins '["{origin}"]'""" in error["message"]
    assert open_server.metrics()["prompt_tokens_total"] == before


def test_the_browsers_word_counts_most(open_server):
    own = open_server.url
    assert post(open_server, own, Sec_Fetch_Site="same-origin").status == 200
    assert post(open_server, own, Sec_Fetch_Site="same-site", X_Tessera_Page="1").status == 403
    assert post(open_server, "null", Sec_Fetch_Site="same-origin").status == 403


@pytest.mark.parametrize(
    "host",
    [
        *["localhost:9000", "a.localhost", "127.0.0.1:1", "[::1]:8000", "192.168.1.5:8000"],
        *["gpu:8000", "GPU.local.:8000", "gpu.lan", "host.docker.internal:8000", "a.home.arpa"],
        *["gpu.lab.office.example:8000", "mine.example:8000", socket.gethostname()],
    ],
)
def test_the_own_page_works_under_a_local_name(open_server, host):
    assert post(open_server, f"http://{host}", host).status == 200
    assert get(open_server, host).status == 200


@pytest.mark.parametrize(
    "name",
    ["a.example", "localhost.example", "127.0.0.1.example", "my-office.example", "a.plan", "a.com"],
)
def test_a_name_that_is_rebound_is_refused(open_server, name):
    host = f"{name}:8000"
    forged = {"X_Tessera_Page": "1", "X_Forwarded_Host": "localhost", "X_Forwarded_Proto": "https"}
    responses = [post(open_server, f"http://{host}", host, **more) for more in ({}, forged)]
    for response in responses + [get(open_server, host, path=path) for path in GETS]:
        assert f"""--allowed-origins '["http://{host}"]'""" in response.error(403)["message"]
    assert get(open_server, host, path="/health").status == 200


@pytest.mark.parametrize(
    ("origin", "host", "more"),
    [
        (None, "llm.example", {}),
        (None, "llm.example", {"User_Agent": BROWSER}),
        ("https://llm.example", "llm.example", {}),
        ("https://llm.example", None, {"Sec_Fetch_Site": "same-origin"}),
        ("http://gpu:81", None, {"X_Forwarded_Host": "gpu:81"}),
        ("https://chat.example", None, {"Sec_Fetch_Site": "cross-site"}),
        ("app://obsidian.md", None, {"Sec_Fetch_Site": "cross-site"}),
        ("chrome-extension://abc", None, {}),
    ],
)
def test_proxies_programs_and_allowed_pages_get_through(open_server, origin, host, more):
    assert post(open_server, origin, host, **more).status == 200


@pytest.mark.parametrize("agent", ["kube-probe/1.33", "Mozilla/5.0 (Windows NT) PowerShell/7.5"])
def test_programs_may_use_any_name(open_server, agent):
    assert {get(open_server, "llm.example", agent, path).status for path in GETS} == {200}


def test_a_key_does_in_place_of_a_known_name_or_origin(tessera, miniature):
    with Server(tessera, "serve", miniature, "--api-key=k") as server:
        assert get(server, "llm.example").status == 401  # so the page asks for it
        assert post(server, "http://llm.example", "llm.example").status == 401
        assert post(server, "http://llm.example", "llm.example", X_Api_Key="k").status == 200
        assert [post(server, OTHER, X_Api_Key=key).status for key in "kx"] == [200, 403]


@pytest.mark.parametrize(
    "entry", ["a.example", "https://*.example", "https://a.example/chat", "http://a,http://b"]
)
def test_an_entry_that_could_allow_nothing_stops_the_start(tessera, entry):
    result = run(tessera, "serve", "/absent", "--port=0", "--allowed-origins", json.dumps([entry]))
    assert f"'{entry}', which is no origin" in failure_line(result)


# In Chromium, for which every name under .example and .lan is 127.0.0.1.


@pytest.fixture
def proxy_port(open_server):
    """As nginx by default, it replaces Host and adds nothing. Outside /llm it is another site."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, kind, body = 200, "text/html", b"<p>Another site"
            if self.path.startswith("/llm"):
                headers = {name: value for name, value in self.headers.items() if name != "Host"}
                sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
                reply = open_server.request(self.command, self.path, sent or None, headers)
                status, kind, body = reply.status, reply.headers["Content-Type"], reply.body
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        yield proxy.server_port
        proxy.shutdown()


def wait_for_text(browser, selector, words):
    def shows(_):
        return any(words in each.text for each in browser.find_elements("css selector", selector))

    WebDriverWait(browser, PATIENCE, 0.02).until(shows)


@pytest.mark.parametrize("behind_proxy", [False, True])
def test_the_page_chats_under_a_lan_name(browser, open_server, proxy_port, behind_proxy):
    browser.get(f"http://gpu.lan:{proxy_port if behind_proxy else open_server.port}/llm/")
    wait_for_text(browser, "#status", "Ready")
    browser.find_element("id", "prompt").send_keys("Hello!", Keys.ENTER)
    wait_for_text(browser, ".answer", "I am a miniature")
    browser.get("about:blank")


SEND = """
const [url, options, done] = arguments;
fetch(url, options).then((response) => done(response.status), () => done("blocked"));
"""


def test_pages_of_other_sites_in_a_browser(browser, open_server, proxy_port):
    before = open_server.metrics()["prompt_tokens_total"]
    plain = {"method": "POST", "body": json.dumps(BODY), "mode": "no-cors"}
    posing = plain | {"headers": {"X-Tessera-Page": "1"}}
    browser.get(f"http://other.lan:{proxy_port}/")
    for target in open_server.url, f"http://gpu.lan:{open_server.port}":
        url = f"{target}/v1/chat/completions"
        assert browser.execute_async_script(SEND, url, posing) == 0  # sent, less that header
        assert browser.execute_async_script(SEND, url, posing | {"mode": "cors"}) == "blocked"

    browser.get(f"http://rebound.example:{open_server.port}/")
    wait_for_text(browser, "body", "--allowed-origins")
    assert browser.execute_async_script(SEND, "/v1/chat/completions", plain) == 403
    assert browser.execute_async_script(SEND, "/v1/models", {}) == 403
    browser.get("about:blank")
    assert open_server.metrics()["prompt_tokens_total"] == before
