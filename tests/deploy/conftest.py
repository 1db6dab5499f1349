"""Slow tests of the ways to deploy, which `./run deployments` runs as root.

No Docker engine and no registry is needed. Podman builds the Dockerfile on a Debian 13 tree from
debootstrap, and keeps everything in the build folder's deploy/.
"""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

TOP = Path(__file__).resolve().parents[2]


def output_of(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="session")
def sh():
    """Runs a command that must succeed, and gives what it printed."""
    return output_of


class Podman:
    def __init__(self, folder):
        self.command = ["podman", f"--root={folder}/storage", "--runroot=/run/tessera-deploy"]
        self.command += ["--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true"]
        self.command += ["--cgroup-manager=cgroupfs", "--events-backend=none"]

    def __call__(self, *arguments, **options):
        return output_of(*self.command, *arguments, **options)

    def status(self, *arguments):
        return subprocess.run([*self.command, *arguments], capture_output=True).returncode

    def build(self, tag, *arguments, **options):
        flags = ["--format=docker", "--isolation=chroot", "--pull=never", "--layers"]
        self("build", *flags, "--build-arg=BASE=localhost/trixie", "-t", tag, *arguments, **options)
        return tag

    @contextmanager
    def mounted(self, tag):
        """Gives an image's tree."""
        try:
            yield self("image", "mount", tag).strip()
        finally:
            self("image", "unmount", tag)


@pytest.fixture(scope="session")
def podman(build_dir):
    folder = build_dir / "deploy"
    folder.mkdir(exist_ok=True)
    podman = Podman(folder)
    if podman.status("image", "exists", "localhost/trixie") != 0:
        tree, archive = folder / "trixie", folder / "trixie.tar"
        shutil.rmtree(tree, ignore_errors=True)
        output_of("debootstrap", "--variant=minbase", "trixie", tree)
        # What Debian's slim image leaves out, and so do we.
        unwanted = [
            "var/cache/apt/*",
            "var/lib/apt/lists/*",
            "usr/share/doc/*",
            "usr/share/locale/*",
        ]
        output_of("tar", "-C", tree, "-cf", archive, *(f"--exclude=./{x}" for x in unwanted), ".")
        podman("import", archive, "localhost/trixie")
        shutil.rmtree(tree)
        archive.unlink()
    yield podman
    podman("image", "prune", "--force")


@pytest.fixture(scope="session")
def image(podman):
    podman.build("localhost/tessera-build", "--target=build", TOP)  # it holds the package
    return podman.build("localhost/tessera", TOP)


@pytest.fixture
def optimization_of(tmp_path):
    """The -O levels at which the package in a folder was compiled, by its debug symbols."""

    def read(folder):
        output_of("dpkg-deb", "--extract", *Path(folder).glob("tessera-dbgsym_*deb"), tmp_path)
        (symbols,) = tmp_path.glob("**/.build-id/*/*.debug")
        units = output_of("readelf", "--debug-dump=info", "--dwarf-depth=1", symbols)
        commands = re.findall(r"DW_AT_producer.*", units)
        return {["-O0", *re.findall(r"-O\w", command)][-1] for command in commands}

    return read


@pytest.fixture(scope="session")
def greeting(miniature):
    """A chat's body, and the answer in what transformers replies to it."""
    case = json.loads((miniature / "expected.json").read_text())[0]
    body = {"messages": case["messages"], "enable_thinking": case["enable_thinking"]}
    return body | {"temperature": 0}, case["reply"].removesuffix("<|im_end|>").split("\n\n")[-1]


@pytest.fixture(scope="session")
def capital():
    """A chat's body for SmolLM2, and a word of any sensible reply."""
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    return {"messages": messages, "temperature": 0, "max_tokens": 12}, "Paris"
