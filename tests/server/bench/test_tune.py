"""tessera tune, tessera bench kernels, and how commands find a tuning profile."""

import json
import os
import re
import stat
import subprocess
from pathlib import Path

import pytest
from caching import complete, random_ids
from serving import Server, failure_line, run

TOP = Path(__file__).parents[3]
TINY = TOP / "tests/fixtures/tiny-moe"
BRIEFLY = ["--spell=0", "--weight-bytes=1", "--threads=1"]
VERSION_1 = json.loads((TOP / "tests/fixtures/tuning/version-1.json").read_text())


@pytest.fixture(scope="module")
def tuned(tessera, tmp_path_factory):
    """The report of one run, which saves to the default place under a new folder."""
    configs = tmp_path_factory.mktemp("configs")
    env = os.environ | {"TESSERA_TUNING": "", "XDG_CONFIG_HOME": str(configs)}
    result = run(tessera, "tune", TINY, *BRIEFLY, "--json", env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), env


@pytest.fixture
def write(tuned, tmp_path):
    """Writes a profile for this machine."""

    def write(settings, **changes):
        own = {"cpu": tuned[0]["cpu"], "tier": tuned[0]["tier"], "settings": settings}
        path = tmp_path / "tuning.json"
        path.write_text(json.dumps(VERSION_1 | own | changes))
        return path

    return write


def plan(tessera, *flags, **variables):
    return run(tessera, "plan", TINY, *flags, env=os.environ | variables)


def test_tune_saves_what_it_reports_where_other_commands_look(tessera, tuned):
    report, env = tuned
    path = Path(env["XDG_CONFIG_HOME"]) / "tessera/tuning.json"
    assert report["path"] == str(path)
    assert list(path.parent.iterdir()) == [path]
    assert stat.S_IMODE(path.stat().st_mode) == 0o644  # the systemd units run as another user
    assert report["settings"].keys() >= VERSION_1["settings"].keys()
    assert "chosen" in report["settings"]["prefill_with_onednn"]
    changed = {
        name: each["chosen"]
        for name, each in report["settings"].items()
        if each.get("chosen") != each.get("default")
    }
    saved = {"cpu": report["cpu"], "tier": report["tier"], "settings": changed}
    assert json.loads(path.read_text()) == VERSION_1 | saved
    assert f"tuning profile {path}: " in plan(tessera, **env).stderr
    assert "tuning" not in plan(tessera, "--tuning=none", **env).stderr


def test_tune_prints_a_table_and_replaces_an_old_profile(tessera, write):
    path = write({}, cpu="another")
    result = run(tessera, "tune", TINY, *BRIEFLY, "--isa=avx2", "--output", path)
    assert result.stdout.endswith(f"Saved to {path}\n"), result.stderr
    line = next(each for each in result.stdout.splitlines() if "bf16_rows_without_tiles" in each)
    assert "no such choice" in line
    assert json.loads(path.read_text())["cpu"] != "another"


def test_tune_finds_out_before_it_measures_that_it_cannot_save(tessera, tmp_path):
    (tmp_path / "file").touch()
    for path in tmp_path, tmp_path / "file/tuning.json":
        result = run(tessera, "tune", TINY, *BRIEFLY, "--output", path)
        assert f"cannot write {path}" in failure_line(result)
        assert "measuring" not in result.stderr
    assert "give --output" in failure_line(run(tessera, "tune"))


def test_the_log_says_what_applies_and_flags_win(tessera, write):
    path = write({"int8_block_kib": 64, "prefill_with_onednn": True, "huge_pages": False})
    log = plan(tessera, TESSERA_TUNING=str(path)).stderr
    assert f"{path}: int8_block_kib 64, prefill_with_onednn true, huge_pages false\n" in log
    log = plan(tessera, "--tuning", path, "--prefill-gemm=tessera", "--huge-pages").stderr
    assert "int8_block_kib 64" in log
    assert log.count("is left out (a flag decides)") == 2


def test_another_machines_profile_is_only_a_warning(tessera, write):
    result = plan(tessera, "--tuning", write({"huge_pages": False}, cpu="Z80\n"))
    assert result.returncode == 0
    line, drafts = result.stderr.splitlines()
    assert drafts.startswith("tessera: speculative decoding")
    assert "warning: the tuning profile is ignored" in line
    assert "Z80" in line


@pytest.mark.parametrize(
    ("settings", "changes", "words"),
    [
        ({}, {"tessera_tuning": 2}, "version 2, and this release reads up to 1"),
        ({}, {"tessera_tuning": None}, "no tuning profile"),
        ({}, {"cpu": 7}, '"cpu" must be a string'),
        ({}, {"tier": "sse"}, '"tier" must be'),
        ([], {}, '"settings" must be an object'),
        ({"huge_page": True}, {}, '"huge_page" is unknown'),
        ({"huge_pages": 0}, {}, "huge_pages must be true or false"),
        ({"bf16_block_kib": 0}, {}, "bf16_block_kib must be a whole number from 1 to 65536"),
        ({"bf16_block_kib": 2**32 + 64}, {}, "from 1 to 65536"),
        ({"bf16_rows_without_tiles": -1}, {}, "from 0 to 32768"),
        ({"bf16_rows_without_tiles": True}, {}, "from 0 to 32768"),
    ],
)
def test_a_bad_profile_is_an_error_if_named_and_else_a_warning(
    tessera, write, settings, changes, words
):
    path = write(settings, **changes)
    line = failure_line(plan(tessera, "--tuning", path))
    assert str(path) in line
    assert words in line
    found = plan(tessera, TESSERA_TUNING=str(path))
    assert found.returncode == 0
    assert "warning: the tuning profile is ignored" in found.stderr
    assert words in found.stderr


def test_a_cut_or_missing_profile_is_named(tessera, write):
    path = write({})
    path.write_bytes(path.read_bytes()[:30])
    assert "line 1" in failure_line(plan(tessera, "--tuning", path))
    path.unlink()
    assert f"{path} is missing" in failure_line(plan(tessera, "--tuning", path))


def test_a_profile_leaves_the_disk_cache_valid(tessera, miniature, write, tmp_path):
    serve = [tessera, "serve", miniature, "--prefix-cache-dir", tmp_path / "prefixes"]
    prompt = random_ids(600, 1)
    with Server(*serve) as server:
        complete(server, prompt)
        server.wait_for(prefix_cache_disk_backlog=0)
    with Server(*serve, "--tuning", write({"prefill_with_onednn": True})) as server:
        assert "with oneDNN" in "".join(server.log)
        complete(server, prompt)
        assert server.metrics()["prefix_cache_disk_hits_total"] >= 512


def bench_kernels(tessera, *arguments):
    result = run(tessera, "bench", "kernels", *arguments, *BRIEFLY)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_bench_kernels_times_each_kernel_on_the_models_shapes(tessera, tuned):
    config = json.loads((TINY / "config.json").read_text())
    config = config.get("text_config", config)
    hidden, inner = config["hidden_size"], config["moe_intermediate_size"]
    lines = json.loads(bench_kernels(tessera, TINY, "--json"))["kernels"]
    shapes = {line["work"]: line["shape"] for line in lines}
    assert shapes["expert gate and up"] == [2 * inner, hidden]
    assert shapes["expert down"] == [hidden, inner]
    assert shapes["attention"][1] == config["head_dim"]
    assert shapes["delta rule"] == [config["linear_key_head_dim"], config["linear_value_head_dim"]]
    assert all(each["flops_per_second"] > 0 for line in lines for each in line["timings"])
    assert ("avx2", "batch") not in {(line["tier"], line["kernel"]) for line in lines}

    own = [
        each for each in lines if (each["work"], each["tier"]) == ("expert down", tuned[0]["tier"])
    ]
    assert ("BF16", "onednn") in {(line["format"], line["kernel"]) for line in own}
    for name in "BF16", "FP8", "Q8_0", "Q4_K":
        columns = zip(*(line["timings"] for line in own if line["format"] == name), strict=True)
        assert {sum(each["default"] for each in column) for column in columns} == {1}
    # Q8_0 has 34 bytes for 32 weights, and a weight takes two operations.
    [one_row, *_] = next(line for line in own if line["format"] == "Q8_0")["timings"]
    padding = -(-inner // 32) * 32 / inner
    ratio = one_row["bytes_per_second"] / one_row["flops_per_second"]
    assert ratio == pytest.approx(padding * 34 / 64, rel=1e-3)


@pytest.mark.slow_guest
def test_bench_kernels_times_the_mixers_on_amx(tessera, guest):
    command = [guest, "xeon", tessera, "bench", "kernels", TINY, *BRIEFLY, "--formats=Q4_0"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
    assert re.findall(r"^(\w+) +amx +split ", result.stdout, re.MULTILINE) == ["BF16", "F32"]


def test_bench_kernels_takes_the_35b_geometry_by_default(tessera, tuned):
    if tuned[0]["tier"] == "reference":
        pytest.skip("too slow without vector kernels")
    table = bench_kernels(tessera, "--isa=avx2", "--formats=Q4_0")
    titles = [line for line in table.splitlines() if ", by " in line]
    assert titles == [
        "mixer input, 2048 x 2048, by rows",
        "mixer output, 2048 x 4096, by rows",
        "expert gate and up, 1024 x 2048, by rows",
        "expert down, 2048 x 512, by rows",
        "attention, 64 x 256, by queries",
        "delta rule, 128 x 128, by tokens",
    ]
    assert "Q4_0    avx2       int8" in table
    assert "Q7_K is unknown" in failure_line(run(tessera, "bench", "kernels", "--formats=Q7_K"))


@pytest.mark.parametrize("tier", ["avx2", "avx512"])
def test_each_value_that_the_release_tuned_applies(tessera, tuned, tmp_path, tier):
    """`tessera tune` of commit 44a2452 wrote these. Only the CPU's name is replaced."""
    text = (TOP / f"tests/fixtures/tuning/released-{tier}.json").read_text()
    released, path = json.loads(text), tmp_path / "tuning.json"
    path.write_text(text.replace(json.dumps(released["cpu"]), json.dumps(tuned[0]["cpu"])))
    log = plan(tessera, "--isa", tier, "--tuning", path).stderr
    if "this CPU cannot run" in log:
        pytest.skip("needs a CPU that runs these kernels")
    values = ", ".join(f"{name} {value}" for name, value in released["settings"].items())
    assert f"tuning profile {path}: {values}\n" in log
