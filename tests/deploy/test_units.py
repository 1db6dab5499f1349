"""The package and its units under systemd, on an emulated machine with two sockets of two nodes."""

import json
import os
import re
import select
import shlex
import subprocess
from pathlib import Path

import pytest

TOP = Path(__file__).resolve().parents[2]
PATIENCE = 600


class Machine:
    def __init__(self, emulator):
        self.emulator = emulator
        self.read_reply()

    def read_reply(self):
        text = b""
        while not (end := re.search(rb"status=(\d+)\n$", text)):
            assert select.select([self.emulator.stdout], [], [], PATIENCE)[0], text
            text += os.read(self.emulator.stdout.fileno(), 65536) or pytest.fail("QEMU has ended")
        assert end[1] == b"0", text.decode()
        return text[: end.start()].decode().strip()

    def __call__(self, command):
        """Runs a shell command that must succeed."""
        self.emulator.stdin.write(f"({command}) </dev/null; echo status=$?\n".encode())
        return self.read_reply()

    def wait_until(self, condition):
        self(f"until {condition}; do sleep 0.5; done")

    def show(self, unit, name):
        return self(f"systemctl show {unit} --value --property={name}")

    def configure(self, flags=""):
        flags = f"--max-model-len 2K --max-num-queued-reqs 4 {flags}"
        settings = f'TESSERA_MODEL=/srv/miniature\nTESSERA_FLAGS="{flags}"'
        self(f"echo {shlex.quote(settings)} >/etc/tessera/tessera.env")


def curl(port, path, body=None):
    data = f"-d {shlex.quote(json.dumps(body))}" if body else ""
    return f"curl -sS 127.0.0.1:{port}{path} {data}"


@pytest.fixture(scope="module")
def disk(sh, podman, image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    recipe = ["--file", TOP / "tests/deploy/systemd.Containerfile"]
    with podman.mounted(podman.build("localhost/systemd", *recipe, TOP / "tests")) as tree:
        sh("mkfs.ext4", "-q", "-d", tree, folder / "disk", "1G")
    yield folder / "disk"
    (folder / "disk").unlink()


@pytest.fixture(scope="module")
def booted(guest, disk):
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("GUEST_ROOT") or caches / "tessera/guest")
    libraries = root / "usr/lib/x86_64-linux-gnu"
    command = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    command += [root / "usr/bin/qemu-system-x86_64", "-kernel", next(root.glob("boot/vmlinuz-*"))]
    command += ["-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"]
    command += shlex.split(f"""
        -accel tcg -cpu max,la57=off -nodefaults -display none -no-reboot -m 3G -smp 4,sockets=2
        -drive file={disk},format=raw,if=none,id=disk -device nvme,drive=disk,serial=1
        -serial file:{disk.with_name("console")} -serial stdio
        -append "console=ttyS0 root=/dev/nvme0n1 rw rootwait init=/usr/lib/systemd/systemd quiet
                 mitigations=off panic=-1 systemd.mask=getty.target"
    """)
    for node in range(4):
        command += ["-object", f"memory-backend-ram,id=m{node},size=768M"]
        command += ["-numa", f"node,memdev=m{node},cpus={node}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as emulator:
        try:
            machine = Machine(emulator)
            machine("dpkg --install /tessera.deb")
            yield machine
        finally:
            emulator.kill()


@pytest.fixture
def machine(booted):
    yield booted
    print(booted("systemctl stop 'tessera*'; journalctl -q -n 15"))


def test_installing_starts_nothing(machine):
    assert machine.show("tessera", "ActiveState") == "inactive"
    assert machine.show("tessera", "UnitFileState") == "disabled"
    assert machine("systemd-analyze verify --man=no tessera.service tessera@0.service") == ""
    rating = machine("systemd-analyze security tessera.service | tail -n 1")
    print(rating)
    assert float(re.search(r": ([\d.]+) ", rating)[1]) <= 2.5


def test_the_service_is_confined_and_still_places_its_memory(machine, greeting):
    machine.configure("--prefill-gemm onednn --allowed-origins '[\\\"*\\\"]'")
    machine("systemctl start tessera")
    reply = json.loads(machine(curl(8000, "/v1/chat/completions", greeting[0])))
    assert reply["choices"][0]["message"]["content"] == greeting[1]
    machine(curl(8000, "/v1/completions --fail", {"prompt": [5] * 40, "max_tokens": 1}))
    assert machine.show("tessera", "StatusText").startswith("Serving /srv/miniature at ")

    process = f"/proc/{machine.show('tessera', 'MainPID')}"
    status = dict(re.findall(r"(\w+):\t(\S+)", machine(f"cat {process}/status")))
    assert (int(status["CapEff"], 16), status["Seccomp"]) == (0, "2")
    assert status["Uid"] != "0"
    maps = machine(f"grep -o 'bind:[0-9]*' {process}/numa_maps | sort -u")
    assert maps.split() == [f"bind:{node}" for node in range(4)]
    pinned = machine(f"cat {process}/task/*/status | sed -n 's/^Cpus_allowed_list://p' | sort -u")
    assert set(pinned.split()) >= set("0123")


def test_the_cache_folder_takes_models_and_prefixes(machine):
    folder = "/var/cache/private/tessera/huggingface/hub/models--some--one"
    snapshot = f"{folder}/snapshots/{'a' * 40}"
    machine(f"mkdir -p {snapshot} {folder}/refs && cp /srv/miniature/* {snapshot}")
    machine(f"printf {'a' * 40} >{folder}/refs/main")
    machine.configure("--threads 1 --prefix-cache-dir /var/cache/tessera/prefixes")
    machine("printf 'TESSERA_MODEL=some/one\\nHF_HUB_OFFLINE=1\\n' >>/etc/tessera/tessera.env")
    cached = []
    for _ in range(2):
        machine("systemctl restart tessera")
        reply = machine(curl(8000, "/v1/completions", {"prompt": [5] * 300, "max_tokens": 1}))
        cached.append(json.loads(reply)["usage"]["prompt_tokens_details"]["cached_tokens"])
    assert cached[0] == 0 < cached[1]


def test_a_stop_lets_a_request_end(machine):
    """The request outlasts systemd's own limit, which the server extends."""
    body = {"prompt": "Once", "max_tokens": 100, "ignore_eos": True}
    machine.configure("--threads 1 --shutdown-timeout 500")
    machine("printf '[Service]\\nTimeoutStopSec=2' | systemctl edit --stdin tessera")
    machine("systemctl start tessera")
    machine(f"{curl(8000, '/v1/completions', body)} >/tmp/reply &")
    machine.wait_until(f"{curl(8000, '/load')} | grep -q :1")
    machine("systemctl stop tessera && systemctl revert tessera")
    assert json.loads(machine("cat /tmp/reply"))["usage"]["completion_tokens"] == 100
    assert machine.show("tessera", "Result") == "success"


def test_the_watchdog_replaces_a_server_that_is_stuck_in_a_step(machine):
    machine.configure("--threads 1 --max-model-len 9K --max-num-batched-tokens 8K --isa reference")
    machine("printf '[Service]\\nWatchdogSec=20\\nRestartSec=1' | systemctl edit --stdin tessera")
    machine("systemctl start tessera")
    machine("sleep 25")
    assert machine.show("tessera", "NRestarts") == "0"
    body = """{\\"prompt\\": [$(yes 5 | head -n 8000 | paste -sd,)]}"""
    machine(f'! curl -s 127.0.0.1:8000/v1/completions -d "{body}"')
    machine.wait_until(f"{curl(8000, '/health')} --fail")
    assert machine.show("tessera", "NRestarts") == "1"
    assert "Watchdog timeout" in machine("journalctl -u tessera; systemctl revert tessera")


def test_a_bad_flag_is_not_retried(machine):
    machine.configure("--prot 1")
    machine("! systemctl start tessera")
    assert machine.show("tessera", "SubState") == "failed"


def test_each_instance_keeps_to_its_socket_and_removal_stops_both(machine):
    machine.configure()
    machine("echo 'TESSERA_SOCKET_FLAGS=--port 9000' >/etc/tessera/socket-1.env")
    machine("systemctl start tessera && systemctl start tessera@0 tessera@1")
    assert machine.show("tessera", "ActiveState") == "inactive"
    for port, nodes in (8100, [0, 1]), (9000, [2, 3]):
        placement = json.loads(machine(curl(port, "/placement")))
        assert [node["node"] for node in placement["nodes"]] == nodes
        assert machine(f"{curl(port, '/metrics')} | grep ^tessera_numa_local").endswith(" 1.0")
    machine("dpkg --remove tessera && ! pidof tessera && test -e /etc/tessera/tessera.env")
