"""tessera doctor, on this machine and on emulated ones whose settings the tests choose."""

import json
import os
import re
from pathlib import Path

from serving import run

# Each prints a report. The guest is thrown away afterwards.
WELL_THEN_BADLY_SET = """
echo 0 >/proc/sys/kernel/numa_balancing
"$0" doctor --json
echo 1 >/proc/sys/kernel/numa_balancing
echo never >/sys/kernel/mm/transparent_hugepage/enabled
cd /sys/fs/cgroup && mount -t cgroup2 none . && cd "$PWD"
echo +cpu +memory >cgroup.subtree_control && mkdir small && cd small
echo 150000 100000 >cpu.max && echo 256M >memory.max && echo $$ >cgroup.procs
"$0" doctor --json --numa-nodes socket:1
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


def test_a_numa_machine_that_is_set_well_and_then_badly(guest, tessera):
    command = ["-a", tessera, "/bin/sh", "-c", WELL_THEN_BADLY_SET, tessera]
    result = run(guest, "numa=1,1/2,0", *command)
    assert result.returncode == 0, result.stdout
    well, badly = map(json.loads, result.stdout.splitlines())

    shape = [(node["id"], node["cores"], node["bytes_per_second"] > 0) for node in well["nodes"]]
    assert sorted(shape) == [(0, 1, True), (1, 1, True), (2, 2, True), (3, 0, False)]
    assert [node["id"] for node in badly["nodes"]] == [2]

    def advised(report):  # an emulator's speed may be anything
        return {name for name, each in report["findings"].items() if each["advice"]} - {"bandwidth"}

    assert advised(well) == set()
    assert advised(badly) == {"huge pages", "NUMA balancing", "CPUs", "CPU quota", "memory"}
    states = {subject: finding["state"] for subject, finding in badly["findings"].items()}
    assert (states["huge pages"], states["CPU quota"]) == ("never", "1 of 2 cores")
    assert states["memory"].endswith("limit of 0.2 GiB")
