"""Where pages and threads really are, under a Linux kernel with six unequal nodes."""

import json
import subprocess

import pytest

STRATEGIES = ["slice", "expert", "layer", "replica"]


KINDS = {"weights": 500, "activations": 1000, "kv": 1000, "states": 30}  # and their least pages


@pytest.mark.slow_guest
@pytest.mark.parametrize("denied", [False, True], ids=["mbind", "first touch"])
def test_pages_are_on_their_planned_nodes(guest, build_dir, denied):
    program = build_dir / "tests/place/locality"
    # Only mbind keeps Linux's NUMA balancing from moving pages, at times of its own choosing.
    script = 'echo 0 >/proc/sys/kernel/numa_balancing && "$0" --deny' if denied else '"$0"'
    command = [guest, "numa=2,1,1/1,1,2", "-a", program, "sh", "-c", script, program]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    print(result.stdout)

    lines = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    cases = {line["case"]: line for line in lines}
    assert list(cases) == [*STRATEGIES, "full", "full of page cache"]
    for case in (cases[name] for name in STRATEGIES):
        assert (case["teams"], case["bound"], case["stray_threads"]) == (6, 6 * (not denied), 0)
    for case in (cases[name] for name in [*STRATEGIES, "full of page cache"]):
        for kind, least in KINDS.items():
            local, total = case[kind]
            assert total >= least, (case["case"], kind)
            assert local >= 0.99 * total, (case["case"], kind)
        assert case["reported"] >= 0.99

    # The caches of a node that has no room go elsewhere, and the ratio, 1 at the start, shows it.
    full = cases["full"]
    local, total = (sum(full[kind][i] for kind in KINDS) for i in range(2))
    assert local < 0.9 * total
    assert full["reported"] == pytest.approx(local / total, abs=0.01)
    assert result.stdout.count("denies mbind") == denied * len(cases)
    assert result.stdout.count("100.0% of pages are on their planned node") == len(cases)
