"""tessera doctor, on this machine and on emulated ones whose settings the tests choose."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from serving import run

# Scripts for a guest, which is thrown away afterwards. Little memory makes the measurement short.
UNDER_LIMITS = """
cd /sys/fs/cgroup && mount -t cgroup2 none . && cd "$PWD"
echo +cpu +memory >cgroup.subtree_control && mkdir small && cd small
echo 150000 100000 >cpu.max && echo 100M >memory.max && echo $$ >cgroup.procs
"$0" doctor --json"""
WELL_THEN_BADLY_SET = f"""
echo 0 >/proc/sys/kernel/numa_balancing
"$0" doctor --json
echo 1 >/proc/sys/kernel/numa_balancing
echo never >/sys/kernel/mm/transparent_hugepage/enabled
{UNDER_LIMITS} --numa-nodes socket:1
"""


def test_this_machine(tessera):
    result = run(tessera, "doctor", "--json")
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    states = {subject: finding["state"] for subject, finding in report["findings"].items()}
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert (report["kernels"] != "reference") == ("avx2" in flags)
    assert (report["kernels"] in ["avx512", "amx"]) == ("avx512_bf16" in flags)
    assert ("lacks" in states["kernels"]) == ("sse2" in flags and "amx_bf16" not in flags)
    assert states["CPUs"] == f"{len(os.sched_getaffinity(0))} of {os.cpu_count()} may be used"
    # No memory is this slow, and only a loop that reads nothing is this fast.
    cores = sum(node["cores"] for node in report["nodes"])
    assert 1e7 < report["bytes_per_second"] < 2e11 * cores


def test_the_text_says_what_to_change(tool, tessera):
    result = run(tool("taskset"), "-c", min(os.sched_getaffinity(0)), tessera, "doctor")
    assert re.search(r"^node +socket +cores .+\n +\d+ +\d+ +[01] ", result.stdout, re.MULTILINE)
    assert ("\n- CPUs: " in result.stdout) == (os.cpu_count() > 1)
    assert max(map(len, result.stdout.splitlines())) <= 100


def reports(guest, machine, script, tessera):
    command = [guest, machine, "-a", tessera, "/bin/sh", "-c", script, tessera]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    return map(json.loads, result.stdout.splitlines())


def test_a_numa_machine_that_is_set_well_and_then_badly(guest, tessera):
    well, badly = reports(guest, "numa=1,1/2,0", WELL_THEN_BADLY_SET, tessera)

    shape = [(node["id"], node["cores"], node["bytes_per_second"] > 0) for node in well["nodes"]]
    assert sorted(shape) == [(0, 1, True), (1, 1, True), (2, 2, True), (3, 0, False)]
    assert [node["id"] for node in badly["nodes"]] == [2]

    def advised(report):  # an emulator's speed may be anything
        return {name for name, each in report["findings"].items() if each["advice"]} - {"bandwidth"}

    assert advised(well) == set()
    assert advised(badly) == {"huge pages", "NUMA balancing", "CPUs", "CPU quota", "memory"}
    states = {subject: finding["state"] for subject, finding in badly["findings"].items()}
    assert (states["huge pages"], states["CPU quota"]) == ("never", "1 of 2 cores")
    assert states["memory"].endswith("limit of 0.1 GiB")


@pytest.mark.slow_guest
def test_a_xeon_whose_linux_refuses_amx(guest, tessera):
    (report,) = reports(guest, "xeon-no-amx", UNDER_LIMITS, tessera)
    assert report["kernels"] == "avx512"
    assert "Linux refuses" in report["findings"]["AMX"]["state"]
    assert "Linux 5.16" in report["findings"]["AMX"]["advice"]
