"""Where pages and threads really are, under a Linux kernel with six unequal nodes."""

import json
import subprocess

import pytest

STRATEGIES = ["slice", "expert", "layer", "replica"]


@pytest.mark.parametrize("denied", [False, True], ids=["mbind", "first touch"])
def test_pages_are_on_their_planned_nodes(guest, build_dir, denied):
    command = [guest, "numa=2,1,1/1,1,2", build_dir / "tests/place/locality", *["--deny"] * denied]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    print(result.stdout)

    loads = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    assert [load["placement"] for load in loads] == STRATEGIES
    for load in loads:
        assert (load["teams"], load["bound"], load["stray_threads"]) == (6, 6 * (not denied), 0)
        for (local, total), least in ((load["weights"], 500), (load["caches"], 30)):
            assert total >= least
            assert local >= 0.99 * total
        assert load["reported"] >= 0.99
    assert result.stdout.count("denies mbind") == denied * len(loads)
    assert result.stdout.count("of weight pages are on their planned node") == len(loads)
