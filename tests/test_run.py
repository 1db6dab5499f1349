"""What `./run test` selects, and how it shares out the machine."""

import json
import os
import re
import shlex
import subprocess

import c_tests
import pytest
import workers


def run_test(*arguments, build):
    """Serially, and with nothing to install."""
    variables = {"TESSERA_GUEST": "off", "PATH": f"{build}:{os.environ['PATH']}"}
    return subprocess.run(
        [c_tests.TOP / "run", "test", "-n0", "-rA", "-pno:cacheprovider", *arguments],
        cwd=c_tests.TOP,
        env=os.environ | variables | {"TESSERA_BUILD": str(build)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def build(tmp_path):
    """Meson's account of the real build, with stand-ins that say their names for its programs."""
    (tmp_path / "build.ninja").write_text("build nothing: phony\n")
    write_program(tmp_path / "dpkg-query", "echo installed")
    (tmp_path / "meson-info").mkdir()
    for name in "intro-tests.json", "intro-targets.json":
        text = (c_tests.BUILD / "meson-info" / name).read_text()
        (tmp_path / "meson-info" / name).write_text(text.replace(str(c_tests.BUILD), str(tmp_path)))
    for test in json.loads((tmp_path / "meson-info/intro-tests.json").read_text()):
        write_program(tmp_path / test["cmd"][0], f"echo ran {shlex.quote(test['name'])}")
    return tmp_path


@pytest.mark.parametrize(
    ("selection", "names"),
    [
        ("tests/kernel", {"floats", "kernels", "layouts"}),
        ("tests/kernel/test_matmul.c", {"kernels"}),
    ],
)
def test_c_tests_are_selected_as_pythons_are(build, selection, names):
    result = run_test(*selection.split(), build=build)
    assert result.returncode == 0, result.stdout
    assert set(re.findall(r"^ran (.+)$", result.stdout, re.MULTILINE)) == names


@pytest.mark.parametrize(
    "selection",
    ["tests/fixtures", "tests/kernel -k nonesuch", "tests/kernel/harness.h"],
)
def test_a_selection_of_nothing_fails(build, selection):
    result = run_test(*selection.split(), build=build)
    assert result.returncode in (pytest.ExitCode.NO_TESTS_COLLECTED, pytest.ExitCode.USAGE_ERROR)


@pytest.mark.parametrize("ending", ["exit 1", "kill -ABRT $$"])
def test_a_c_test_that_fails_is_shown_and_fails_the_run(build, ending):
    write_program(build / "tests/kernel/test_floats", f"echo last words >&2; {ending}")
    result = run_test("tests/kernel", build=build)
    assert result.returncode == 1
    assert "\nlast words\n" in result.stdout
    assert "1 failed, 2 passed" in result.stdout


def test_every_test_of_mesons_is_collected_once(build):
    result = run_test("--collect-only", "-q", "-o", "python_files=none", build=build)
    declared = json.loads((build / "meson-info/intro-tests.json").read_text())
    collected = re.findall(r"^tests/\S+\.c::(.+)$", result.stdout, re.MULTILINE)
    assert sorted(collected) == sorted(test["name"] for test in declared)


def test_workers_have_cpus_of_their_own_where_there_are_enough():
    cpus = list(range(4, 260))
    assert [cpu for i in range(8) for cpu in workers.share_of(cpus, i, 8)] == cpus
    assert [workers.share_of([0, 1, 4, 5], i, 3) for i in range(3)] == [[0, 1], [4, 5], [0, 1]]
    assert set(workers.share_of([3], 1, 2)) == {3}
