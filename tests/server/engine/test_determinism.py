"""--deterministic gives a request the same bits, whatever else the server does."""

import os

import pytest
from caching import NO_DRAFTS, TEXT
from determinism import answers, differences, make_requests
from serving import Server, failure_line, run


def test_crowds_chunks_caches_drafts_and_threads_change_no_logprob(tessera, miniature):
    counts = dict(differences(tessera, miniature, 40, "--deterministic"))
    assert len(counts) == 4
    assert not any(counts.values()), counts


def test_without_it_a_crowd_does_and_with_vllms_variable_it_does_not(tessera, miniature):
    bodies = make_requests(16)
    for value in ("0", "1"):
        env = os.environ | {"VLLM_BATCH_INVARIANT": value}
        with Server(tessera, "serve", miniature, "--threads", 1, env=env) as server:
            assert (answers(server, bodies, 1) == answers(server, bodies, 16)) == (value == "1")


def test_preemption_changes_no_logprob(tessera, miniature, hello):
    body = {"prompt": hello["prompt_ids"], "n": 4, "seed": 1, "temperature": 1, "logprobs": 1}
    body |= {"ignore_eos": True, "max_tokens": 150}
    flags = ["--deterministic", "--threads", 1, "--max-model-len", 256, "--max-num-seqs", 4]
    with Server(tessera, "serve", miniature, *flags, *NO_DRAFTS) as server:
        expected = server.post(TEXT, **body)["choices"]
    with Server(tessera, "serve", miniature, *flags, "--kv-cache-memory-bytes", "800K") as server:
        assert server.post(TEXT, **body)["choices"] == expected
        assert server.metrics()["num_preemptions_total"] > 0


def test_it_takes_no_file_that_was_computed_without_it(tessera, miniature, tmp_path):
    body = {"prompt": list(range(300, 400)), "max_tokens": 1}
    for more in ([], ["--deterministic"]):
        with Server(tessera, "serve", miniature, "--prefix-cache-dir", tmp_path, *more) as server:
            server.post(TEXT, **body)
            server.wait_for(prefix_cache_disk_backlog=0)
            assert server.metrics()["prefix_cache_disk_hits_total"] == 0
            assert any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flag", ["--offload head", "--prefill-gemm onednn", "--prefix-reuse approximate"]
)
def test_what_cannot_be_deterministic_is_refused(tessera, miniature, flag):
    line = failure_line(run(tessera, "plan", miniature, "--deterministic", *flag.split()))
    assert flag.split()[0] in line
    assert "--deterministic" in line


def test_a_bad_variable_is_named(tessera, miniature):
    env = os.environ | {"VLLM_BATCH_INVARIANT": "yes"}
    assert "VLLM_BATCH_INVARIANT" in failure_line(run(tessera, "plan", miniature, env=env), 2)
