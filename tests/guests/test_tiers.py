"""Executes the AVX-512 and AMX code: natively where this machine can, or else in the guest."""

import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

TIERS = ["avx512", "amx"]
AVX512_FLAGS = {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_bf16", "avx512_vnni"}
AMX_FLAGS = AVX512_FLAGS | {"amx_tile", "amx_bf16", "amx_int8"}


def linux_grants_amx():
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data) == 0


def is_native(tier):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    if tier == "avx512":
        return flags >= AVX512_FLAGS
    return flags >= AMX_FLAGS and linux_grants_amx()


def slow_unless_native(tier):
    return [] if is_native(tier) else [pytest.mark.slow_guest]


def run(top, command, **variables):
    """Returns all that a command printed, having checked that it succeeded."""
    result = subprocess.run(
        command,
        cwd=top,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def run_on(request, tier, command):
    top = request.config.rootpath
    if is_native(tier):
        return run(top, command)
    guest = request.getfixturevalue("guest")
    return run(top, [guest, "xeon", *command], TESSERA_TEST_THREADS="1")


@pytest.mark.parametrize(
    ("program", "tier"),
    [("kernel/test_kernels", tier) for tier in TIERS]
    + [
        pytest.param(program, tier, marks=slow_unless_native(tier))
        for program in [
            "model/test_model",
            "model/test_formats",
            "model/test_invariance",
            "media/test_vision",
        ]
        for tier in TIERS
    ],
)
def test_tier_matches_the_reference(request, build_dir, program, tier):
    """Given a tier's name, these programs fail if they cannot run that tier."""
    output = run_on(request, tier, [build_dir / "tests" / program, tier])
    assert re.search(r"\[  PASSED  \] [1-9]", output), output


@pytest.mark.slow_guest
def test_the_benchmark_measures_the_tiles_on_threads_that_have_used_none(request, build_dir):
    """So short a prompt takes no tiles, and leaves them to the measurement of the peaks."""
    model = request.config.rootpath / "tests/fixtures/tiny-llama"
    load = ["--input-len=1", "--output-len=2", "--concurrency=1", "--repeats=1"]
    flags = ["--load-format=dummy", "--dtype=float32", "--threads=1", "--spell=0", "--json"]
    output = run_on(request, "amx", [build_dir / "tessera", "bench", model, *load, *flags])
    (engine,) = json.loads(output[output.index('{"version"') :])["engines"]
    assert engine["kernels"] == "amx"
    assert all(peak > 0 for peak in engine["limits"]["operations_per_second"].values())


@pytest.mark.slow_guest
def test_the_kernels_are_timed_on_tiles_beside_onednns(request, build_dir):
    """tessera tune times them in the same way."""
    model = request.config.rootpath / "tests/fixtures/tiny-moe"
    flags = ["--spell=0", "--weight-bytes=1", "--threads=1", "--formats=BF16"]
    output = run_on(request, "amx", [build_dir / "tessera", "bench", "kernels", model, *flags])
    assert re.search(r"^BF16 +amx +bf16 +\d", output, re.MULTILINE), output


@pytest.mark.parametrize(
    ("machine", "flags", "tier"),
    [
        pytest.param("xeon", [], "amx", marks=pytest.mark.slow_guest),
        ("xeon-no-amx", [], "avx512"),
        pytest.param("xeon-no-amx", ["--isa=amx"], "avx512", marks=pytest.mark.slow_guest),
    ],
    ids=["granted", "refused", "refused-though-asked-for"],
)
def test_amx_is_used_unless_linux_refuses_it(
    request, guest, build_dir, miniature, machine, flags, tier
):
    command = [build_dir / "tessera", "generate", miniature, "--prompt=Hello", "--max-tokens=2"]
    output = run(request.config.rootpath, [guest, machine, *command, *flags])
    assert f"kernels: {tier}," in output
    assert ("refused AMX" in output) == (tier != "amx"), output
