"""./run report around a stand-in for tessera, and the synthetic model that it measures."""

import importlib.util
import json
import os
import signal
import subprocess
from pathlib import Path

import gguf
import pytest
from serving import PATIENCE, run

TOP = Path(__file__).parents[3]

# The real program checks the flags. With --seed, the benchmark lasts until Ctrl-C.
STAND_IN = """#!/bin/bash
[[ " $* " != *" --version "* ]] || exec "$REAL" "$@"
if [[ " $* " == *" --seed "* ]]; then
    trap 'sleep 0.2; echo "so far"; exit 130' INT
    echo measuring
    while true; do sleep 0.05; done
fi
echo "$*"
"""


@pytest.fixture
def start(tessera, tmp_path):
    (tmp_path / "build.ninja").write_text("build tessera: phony\n")
    (tmp_path / "tessera").write_text(STAND_IN)
    (tmp_path / "tessera").chmod(0o755)
    (tmp_path / "synthetic.gguf").touch()

    def start(*arguments):
        return subprocess.Popen(
            [TOP / "run", "report", *arguments],
            env=os.environ | {"TESSERA_BUILD": str(tmp_path), "REAL": str(tessera)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return start


def test_every_step_gets_the_same_kernels_and_cpus(start, tmp_path):
    shared, folder = "--isa avx2 --threads=1", tmp_path / "report"
    process = start("a/model", "--repeats", "2", *shared.split())
    assert "the report is in" in process.communicate(timeout=PATIENCE)[0]
    calls = {path.stem: path.read_text().strip() for path in folder.iterdir()}
    assert calls["tuning"] == f"tune a/model {shared} --output {folder}/tuning.json"
    assert calls["kernels"] == f"bench kernels a/model {shared}"
    assert calls["report"].startswith(f"bench a/model --tuning {folder}/tuning.json --sweep")
    assert calls["report"].endswith(f"--repeats 2 {shared}")


@pytest.mark.parametrize("flags", ["--repeats 2 a/model", "--model a/model"])
def test_a_model_among_the_flags_is_refused_at_once(start, tmp_path, flags):
    process = start(*flags.split())
    assert "MODEL must come before" in process.communicate(timeout=PATIENCE)[0]
    assert not (tmp_path / "report").exists()


def test_ctrl_c_keeps_the_report_so_far_and_none_of_an_earlier_one(start, tmp_path):
    (tmp_path / "report").mkdir()
    (tmp_path / "report/report.html").touch()
    process = start("--seed", "1")
    assert "measuring\n" in process.stdout
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=PATIENCE)
    assert (tmp_path / "report/report.txt").read_text() == "measuring\nso far\n"
    assert not (tmp_path / "report/report.html").exists()


@pytest.mark.parametrize(
    ("experts", "dense"), [("Q4_0", "Q8_0"), ("Q4_K", "Q6_K"), ("Q5_K", "BF16")]
)
def test_a_synthetic_file_has_sound_weights_and_runs(tessera, tmp_path, experts, dense):
    spec = importlib.util.spec_from_file_location("synthetic", TOP / "bench/synthetic_gguf.py")
    synthetic = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(synthetic)
    synthetic.VOCAB, synthetic.EXPERTS, synthetic.WIDTH = 512, 8, 256
    path = tmp_path / "synthetic.gguf"
    synthetic.write_file(path, 4, synthetic.Type[experts], synthetic.Type[dense])

    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name in "output.weight", "blk.0.ffn_up_exps.weight":
        weights = gguf.dequantize(tensors[name].data, tensors[name].tensor_type)
        assert weights.var() * synthetic.HIDDEN == pytest.approx(1, abs=0.1)
        assert abs(weights.mean()) < 0.02 * weights.std()
    flags = ["--input-len", 8, "--output-len", 4, "--concurrency", 1, "--repeats", 1, "--json"]
    result = run(tessera, "bench", path, *flags)
    path.unlink()
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["engines"][0]["results"][0]["decode"]["tokens_per_second"] > 0
