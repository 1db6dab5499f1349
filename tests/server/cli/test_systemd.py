"""The units, and what the server tells systemd. tests/deploy runs them under systemd itself."""

import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from files.mock_hub import REPO
from media.pictures import asking, halves
from serving import ENDLESS, PATIENCE, Server, run

UNITS = ["tessera.service", "tessera@.service"]


class Manager:
    """systemd's end of a notify socket."""

    def __init__(self, listener):
        self.listener = listener
        self.env = os.environ | {"NOTIFY_SOCKET": "@" + listener.getsockname()[1:].decode()}

    def receive(self):
        return dict(line.split("=", 1) for line in self.listener.recv(4096).decode().split("\n"))

    def receive_until(self, name, pattern=""):
        messages = [self.receive()]
        while name not in messages[-1] or not re.search(pattern, messages[-1][name]):
            messages.append(self.receive())
        return messages


@pytest.fixture
def manager():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("")
        listener.settimeout(PATIENCE)
        yield Manager(listener)


def test_progress_comes_first_and_readiness_only_when_requests_succeed(tessera, miniature, manager):
    command = [tessera, "serve", miniature, "--port=0", "--served-model-name", "a\nMAINPID=1"]
    with subprocess.Popen(command, env=manager.env) as process:
        try:
            fetching, *loading, ready = manager.receive_until("READY")
            serving = manager.receive()
            port = re.search(r":(\d+): ", serving["STATUS"])[1]
            with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
                connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                assert connection.recv(12) == b"HTTP/1.1 200"
        finally:
            process.terminate()
    assert fetching == {"STATUS": f"Fetching {miniature}"}
    percents = [int(re.fullmatch(r"Loading.* (\d+)%", each["STATUS"])[1]) for each in loading]
    assert percents == sorted(percents)
    assert percents[0] < percents[-1] == 100
    assert ready == {"READY": "1"}
    assert serving == {
        "STATUS": f"Serving a?MAINPID=1 at http://127.0.0.1:{port}: 0 running, 0 waiting"
    }


def test_a_failed_start_is_never_ready(tessera, copy, manager):
    (copy / "config.json").write_text("{")
    assert run(tessera, "serve", copy, "--port=0", env=manager.env).returncode == 1
    manager.listener.sendto(b"END=1", manager.listener.getsockname())
    assert not any("READY" in each for each in manager.receive_until("END"))


def test_the_watchdog_is_fed_at_rest_and_at_work_and_a_stop_drains(tessera, miniature, manager):
    env = manager.env | {"WATCHDOG_USEC": "400000"}
    with Server(tessera, "serve", miniature, "--shutdown-timeout", 500, env=env) as server:
        manager.receive_until("READY")
        assert [manager.receive().get("WATCHDOG") for _ in range(3)] == ["1"] * 3
        connection = server.send("POST", "/v1/completions", ENDLESS | {"stream": True})
        stream = connection.getresponse()
        manager.receive_until("STATUS", "1 running")
        assert "1 running" in manager.receive_until("WATCHDOG")[-1]["STATUS"]

        server.process.terminate()
        stopping = manager.receive_until("STOPPING")[-1]
        assert int(stopping["EXTEND_TIMEOUT_USEC"]) > 500e6
        while server.request("GET", "/health").status == 200:
            pass
        made = server.metrics()["generation_tokens_total"]
        while server.metrics()["generation_tokens_total"] == made:
            assert b"error" not in stream.readline()
        connection.close()
        assert server.process.wait(PATIENCE) == 0


def test_the_watchdog_starves_while_no_step_ends(tessera, miniature, manager):
    """One step of this prompt takes these kernels many minutes."""
    flags = ["--isa=reference", "--threads=1", "--max-num-batched-tokens=32K"]
    server = Server(
        tessera, "serve", miniature, *flags, env=manager.env | {"WATCHDOG_USEC": "80000"}
    )
    try:
        manager.receive_until("WATCHDOG")
        connection = server.send("POST", "/v1/completions", {"prompt": [5] * 32000})
        manager.receive_until("STATUS", "1 running")
        assert [list(manager.receive()) for _ in range(10)] == [["STATUS"]] * 10
        connection.close()
    finally:
        server.process.kill()
        server.process.wait()


@pytest.fixture(params=UNITS)
def unit(request, build_dir, tessera, tmp_path):
    """A unit as it is installed, but for the program's path."""
    text = (build_dir / "server/deploy" / request.param).read_text()
    path = tmp_path / request.param
    path.write_text(re.sub(r"ExecStart=\S+", f"ExecStart={tessera}", text))
    return path


def test_systemd_finds_no_fault_with_a_unit(tool, unit):
    result = run(tool("systemd-analyze"), "verify", "--man=no", "--recursive-errors=no", unit)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_exposure_is_low(tool, unit):
    result = run(tool("systemd-analyze"), "security", "--offline=yes", unit)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", result.stdout)[1]) <= 2.5
    assert "MemoryDenyWriteExecute=" not in unit.read_text()


def allowed_calls(analyze, unit):
    listing = run(analyze, "syscall-filter").stdout
    groups = dict(re.findall(r"^(@\S+)\n((?: +.*\n)+)", listing, re.MULTILINE))

    def expand(words):
        names = re.sub("#.*", "", words).split()
        return {
            call for name in names for call in (expand(groups[name]) if name in groups else [name])
        }

    allowed = set()
    for denies, words in re.findall(r"^SystemCallFilter=(~?)(.*)", unit, re.MULTILINE):
        allowed = allowed - expand(words) if denies else allowed | expand(words)
    return allowed


class Traced(Server):
    """strace passes no signal on, and would leave the server running."""

    def __exit__(self, *_):
        pid = self.process.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            os.kill(int(child), signal.SIGTERM)
        super().__exit__()


def test_every_call_of_a_serving_run_is_in_the_filter(tool, build_dir, tessera, hub, tmp_path):
    """It downloads, quantizes, compiles oneDNN's kernels, streams, loses a client and drains. It
    writes its prefix cache to disk, and a second run reads that."""
    trace = tmp_path / "trace"
    strace = [tool("strace"), "--follow-forks", "--summary-only", "--summary-columns=name"]
    flags = ["--host=localhost", "--prefill-gemm=onednn", "--api-key=unused", "--quantization=int8"]
    flags += ["--prefix-cache-dir", tmp_path / "prefixes", "--max-num-queued-reqs=4"]
    flags += ["--allowed-media-domains=127.0.0.1"]
    # A manager's socket that nobody read would fill up. To a missing one, the calls are the same.
    env = hub.env | {"NOTIFY_SOCKET": str(tmp_path / "notify"), "ASAN_OPTIONS": "detect_leaks=0"}
    made = set()
    for is_second in False, True:
        with Traced(*strace, "-o", trace, tessera, "serve", REPO, *flags, env=env) as server:
            usage = server.complete([5] * 300, max_tokens=2).usage
            assert (usage.prompt_tokens_details.cached_tokens > 0) == is_second
            assert list(server.chat(stream=True))
            with server.complete(ENDLESS["prompt"], stream=True, max_tokens=10_000) as stream:
                next(stream)
            # One image from its bytes, and one from the mock Hub, which has no such file.
            server.chat(asking(halves("red", "blue")), max_tokens=1)
            chat, key = {"messages": asking(f"{hub.url}/a.png")}, {"X-Api-Key": "unused"}
            missing = server.request("POST", "/tokenize", chat, key)
            assert "answered HTTP" in missing.error(400)["message"]
            server.wait_for(load=0)
            assert server.request("GET", "/").status == 200
        made |= set(re.findall(r"^\w+$", trace.read_text(), re.MULTILINE)) - {"syscall", "total"}

    print(f"{len(made)} system calls:", *sorted(made))
    assert made >= {"sched_setaffinity", "madvise", "connect", "sendmsg"}
    # Only a machine with several nodes, or with AMX, makes these.
    needed = made | {"mbind", "get_mempolicy", "set_mempolicy", "arch_prctl"}
    for name in UNITS:
        unit = (build_dir / "server/deploy" / name).read_text()
        allowed = allowed_calls(tool("systemd-analyze"), unit)
        assert needed - allowed == set()
        assert not allowed & {"mount", "ptrace", "setuid", "setpriority"}


@pytest.mark.parametrize(
    ("sockets", "nodes"), [("0", [0, 1, 2]), ("1", [3, 4, 5]), ("0-1", range(6))]
)
def test_an_instance_takes_every_node_of_its_socket(tessera, miniature, sockets, nodes):
    flags = ["--topology", "pack:2 numa:3 core:1 pu:1", "--numa-nodes", f"socket:{sockets}"]
    with Server(tessera, "serve", miniature, *flags) as server:
        placement = server.request("GET", "/placement").json()
    assert [node["node"] for node in placement["nodes"]] == list(nodes)
