"""The container image. With no engine to run it, its tree runs read-only in namespaces of its own,
with the entry point, the environment and the health check that the image declares.
"""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from server.serving import ENDLESS, PATIENCE

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Container:
    """Its network is a loopback of its own. `volumes` maps its paths to ours."""

    def __init__(self, tree, config, arguments, volumes, user=0, entry_point=None):
        self.config = config
        self.env = dict(each.split("=", 1) for each in config["Env"])
        self.unprivileged = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        self.unprivileged += ["--no-new-privs", "--bounding-set=-all", "--inh-caps=-all"]
        command = ["bwrap", "--unshare-pid", "--as-pid-1", "--unshare-net", "--cap-add", "ALL"]
        for inside, outside in ({"/": tree, "/sys": "/sys"} | volumes).items():
            command += ["--ro-bind", outside, inside]
        command += ["--proc", "/proc", "--dev", "/dev", "--die-with-parent", *self.unprivileged]
        command += [*(entry_point or config["Entrypoint"]), *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, env=self.env, text=True, **pipes)

    @property
    def pid(self):
        """Ours for its PID 1."""
        outer = self.process.pid
        return int(Path(f"/proc/{outer}/task/{outer}/children").read_text())

    def start_inside(self, *command):
        enter = ["nsenter", f"--target={self.pid}", "--mount", "--net", "--pid", *self.unprivileged]
        return subprocess.Popen([*enter, *command], env=self.env, text=True, stdout=subprocess.PIPE)

    def run_inside(self, *command):
        process = self.start_inside(*command)
        return process.communicate(timeout=PATIENCE)[0], process.returncode

    def is_healthy(self):
        return self.run_inside(*self.config["Healthcheck"]["Test"][1:])[1] == 0

    def wait_for_health(self, wanted=True):
        deadline = time.monotonic() + PATIENCE
        while True:
            time.sleep(0.5)
            assert self.process.poll() is None, self.process.stdout.read()
            assert time.monotonic() < deadline
            if self.is_healthy() == wanted:
                return self

    def post(self, path, body):
        """Only a server that listens on every address is reached at this one."""
        url = f"http://127.0.0.2:8000/v1/{path}"
        return json.loads(self.run_inside("curl", "-sS", url, "-d", json.dumps(body))[0])

    def chat(self, body):
        return self.post("chat/completions", body)["choices"][0]["message"]["content"]

    def finish(self):
        return self.process.communicate(timeout=PATIENCE)[0], self.process.returncode

    def stop(self):
        os.kill(self.pid, signal.SIGTERM)
        return self.finish()[1]

    def remove(self):
        if self.process.poll() is None:
            os.kill(self.pid, signal.SIGKILL)
            self.finish()


@pytest.fixture(scope="module")
def description(podman, image):
    (found,) = json.loads(podman("image", "inspect", image))
    return found | {"Config": found["Config"] | {"Healthcheck": found["Healthcheck"]}}


@pytest.fixture
def start(podman, image, description, miniature):
    """Starts a container. Unless told otherwise, it has the miniature at /mnt."""
    with podman.mounted(image) as tree, ExitStack() as stack:

        def start(*arguments, volumes=None, **options):
            volumes = volumes or {"/mnt": miniature}
            container = Container(tree, description["Config"], arguments, volumes, **options)
            stack.callback(container.remove)
            return container

        yield start


def test_it_is_small_and_has_onednn_3(description, start):
    print(f"the image has {description['Size'] / 1e6:.0f} MB")
    assert description["Size"] < 300e6
    assert "libdnnl.so.3" in start("/usr/bin/tessera", entry_point=["ldd"]).finish()[0]


def test_it_is_optimized(podman, image, optimization_of):
    with podman.mounted("localhost/tessera-build") as tree:
        assert optimization_of(f"{tree}/src/build/package") == {"-O3"}


def test_vllms_command_line_and_cache_mount(start, smollm2, capital):
    flags = ["--model", SMOLLM2, "--host", "0.0.0.0", "--port", "8000"]
    container = start(*flags, volumes={"/root/.cache/huggingface": smollm2.parents[3]})
    assert capital[1] in container.wait_for_health().chat(capital[0])
    assert container.stop() == 0


@pytest.mark.parametrize(
    ("words", "options"),
    [
        (["/mnt"], {}),
        (["serve", "/mnt"], {}),
        (["vllm", "serve", "/mnt"], {}),
        (["serve", "/mnt"], {"entry_point": ["vllm"]}),
        (["--model=/mnt"], {"user": 4321}),
    ],
    ids=["model", "serve", "vllm-serve", "vllm-as-the-entry-point", "another-user"],
)
def test_it_serves_on_every_address_as_pid_1_with_no_privilege(start, greeting, words, options):
    container = start(*words, **options).wait_for_health()
    assert container.chat(greeting[0]) == greeting[1]
    status = dict(re.findall(r"(\w+):\t(\S+)", container.run_inside("cat", "/proc/1/status")[0]))
    assert status["Name"] in ["tessera", "vllm"]
    assert (int(status["CapPrm"], 16), int(status["Uid"])) == (0, options.get("user", 0))
    assert container.stop() == 0


def test_onednn_3_gives_transformers_reply(start, miniature):
    cases = json.loads((miniature / "expected.json").read_text())
    case = next(each for each in cases if len(each["prompt_ids"]) >= 32)  # as oneDNN needs
    container = start("/mnt", "--prefill-gemm=onednn").wait_for_health()
    body = {"prompt": case["prompt_ids"], "temperature": 0, "max_tokens": 100}
    reply = container.post("completions", body | {"return_token_ids": True})
    assert reply["choices"][0]["token_ids"] == case["reply_ids"]
    os.kill(container.pid, signal.SIGTERM)
    assert "with oneDNN" in container.finish()[0]


def test_the_health_check_follows_the_address_and_sees_a_drain(start, miniature, tmp_path):
    (tmp_path / "flags.yaml").write_text("model: /mnt\nhost: 127.0.0.3\nport: 9123\n")
    flags = ["--config=/srv/flags.yaml", "--shutdown-timeout=600"]
    container = start(*flags, volumes={"/mnt": miniature, "/srv": tmp_path}).wait_for_health()

    url, body = "http://127.0.0.3:9123/v1/completions", json.dumps(ENDLESS | {"stream": True})
    with container.start_inside("curl", "-sN", url, "-d", body) as client:
        assert client.stdout.readline().startswith("data: ")
        os.kill(container.pid, signal.SIGTERM)
        container.wait_for_health(False)
        assert container.stop() == 143  # a second signal ends it at once


def test_other_commands_run_too_and_a_failure_gives_its_status(start):
    report, status = start("doctor", "--json").finish()
    assert (bool(json.loads(report)["nodes"]), status) == (True, 0)
    assert start("/mnt", "--prot=1").finish()[1] == 2
