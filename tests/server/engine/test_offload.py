"""--offload, with a module whose device is host memory.

The tests that compare with the CPU take $TESSERA_OFFLOAD_MODULE instead, if that is set.
"""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from caching import CHAT, EXACTLY, NO_DRAFTS, TEXT
from media.pictures import asking, halves
from serving import ENDLESS, HELLO, Server, failure_line, run, text_of

TOP = Path(__file__).parents[3]
ALL = ["--offload", "head,dense,vision"]
GENERATE = ["--prompt", "Hello", "--threads", 1]


@pytest.fixture
def host(build_dir):
    return os.environ | {"TESSERA_OFFLOAD_MODULE": str(build_dir / "tests/offload/libhost.so")}


@pytest.fixture
def chosen(host):
    return host | os.environ


@pytest.mark.parametrize("flags", [[], ["--speculative-config.method", "mtp"]], ids=["", "mtp"])
def test_replies_are_those_of_the_cpu(tessera, miniature, chosen, cases, flags):
    with Server(tessera, "serve", miniature, *EXACTLY, *ALL, *flags, env=chosen) as server:
        with ThreadPoolExecutor(4) as pool:
            replies = pool.map(
                lambda c: server.complete(c["prompt_ids"], max_tokens=200), cases[:8]
            )
        assert [reply.choices[0].text for reply in replies] == [text_of(c) for c in cases[:8]]


def test_images_give_the_logprobs_of_the_cpu(tessera, miniature, server, chosen):
    """The second has more patches than one trip takes."""
    flags = ["--dtype", "float32", "--offload", "vision"]
    with Server(tessera, "serve", miniature, *flags, env=chosen) as offloaded:
        for size in [(128, 96), (640, 448)]:
            body = {"messages": asking(halves("red", "blue", size)), "max_tokens": 12}
            body |= {"temperature": 0, "logprobs": True, "top_logprobs": 3}
            ours, theirs = (
                [t["logprob"] for row in choice["logprobs"]["content"] for t in row["top_logprobs"]]
                for each in (offloaded, server)
                for choice in each.post(CHAT, **body)["choices"]
            )
            assert ours == pytest.approx(theirs, abs=1e-3)


def test_images_in_the_default_dtype_give_the_replies_of_the_cpu(tessera, miniature, chosen):
    flags = [*ALL, "--topology", "pack:2 numa:1 core:1 pu:1", "--placement", "replica"]
    with Server(tessera, "serve", miniature, *flags, env=chosen) as offloaded:
        for left, right in [("red", "blue"), ("green", "red")]:
            reply = offloaded.chat(asking(halves(left, right))).choices[0].message.content
            assert reply.endswith(f"Left {left}, right {right}.")


def test_a_failure_while_an_image_is_encoded(tessera, miniature, host, tmp_path):
    env = host | {"HOST_MODULE_FAULT": str(tmp_path)}
    with Server(tessera, "serve", miniature, *EXACTLY, "--offload", "vision", env=env) as server:
        assert server.chat(HELLO).choices[0].finish_reason == "stop"
        response = server.request("POST", CHAT, {"messages": asking(halves("red", "blue"))})
        assert "it fell off the bus" in response.error(500)["message"]
        assert server.request("GET", "/health").status == 503


@pytest.mark.parametrize(("parts", "trips"), [("head", 1), ("dense", 4 * 4), ("head,dense", 17)])
def test_projections_that_share_an_input_make_one_trip(tessera, miniature, host, parts, trips):
    """Each of the four layers has its mixer's inputs and output, and its shared expert's two."""
    flags = [miniature, "--offload", parts]
    env = host | {"HOST_MODULE_COUNTS": "1"}
    result = run(tessera, "generate", *flags, *GENERATE, "--max-tokens", 3, env=env)
    assert f"host module: {3 * trips} trips" in result.stderr
    assert (
        json.loads(run(tessera, "plan", *flags, "--json").stdout)["offload"]["round_trips"] == trips
    )


def test_a_failure_ends_requests_and_health_and_caches_nothing(
    tessera, miniature, host, cases, tmp_path
):
    fault = tmp_path / "fault"
    flags = [miniature, *EXACTLY, *ALL, "--prefix-cache-dir", tmp_path / "cache"]
    env = host | {"HOST_MODULE_FAULT": str(fault)}
    with Server(tessera, "serve", *flags, env=env) as server:
        body = ENDLESS | {"temperature": 0, "return_token_ids": True}
        stream = server.send("POST", TEXT, body | {"stream": True}).getresponse()
        lines = [stream.readline() for _ in range(10)]
        assert server.request("GET", "/health").status == 200
        fault.touch()
        *chunks, last = map(
            json.loads, re.findall(rb"data: ({.*)", b"".join(lines) + stream.read())
        )
        assert "it fell off the bus" in last["error"]["message"]

        fault.unlink()  # the failure is final all the same
        assert "GPU has failed" in server.request("GET", "/health").error(503)["message"]
        assert (
            "GPU has failed"
            in server.request("POST", CHAT, {"messages": HELLO}).error(500)["message"]
        )
        server.wait_for(num_requests_running=0, kv_cache_usage_perc=0)

    streamed = [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]]
    case = max(cases, key=lambda case: len(case["prompt_ids"]))
    with Server(tessera, "serve", *flags, env=env) as server:
        again = server.post(TEXT, **body | {"max_tokens": len(streamed)})
        assert again["choices"][0]["token_ids"] == streamed
        fault.touch()
        server.request("POST", TEXT, {"prompt": case["prompt_ids"]}).error(500)
    fault.unlink()
    with Server(tessera, "serve", *flags, env=env) as server:
        reply = server.complete(case["prompt_ids"], max_tokens=200)
        assert reply.usage.prompt_tokens_details.cached_tokens == 0
        assert reply.choices[0].text == text_of(case)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"TESSERA_OFFLOAD_MODULE": "/none.so"}, "needs the module /none.so; build it with -Dcuda"),
        ({"TESSERA_OFFLOAD_MODULE": __file__}, "the offload module cannot be loaded"),
        ({"HOST_MODULE_ABSENT": "1"}, "has no GPU to use: it is switched off"),
        ({"HOST_MODULE_BYTES": str(200 << 20)}, "on the host module, which has 0.20 GiB free"),
    ],
    ids=["no module", "no library", "no device", "no memory"],
)
def test_what_is_lacking_stops_the_start(tessera, miniature, host, variables, words):
    result = run(tessera, "generate", miniature, *GENERATE, *ALL, env=host | variables)
    assert words in failure_line(result)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--offload", "head", "-sc.draft_head", "full"], "cannot use the full head"),
    ],
)
def test_bad_flags(tessera, miniature, flags, words):
    assert words in failure_line(run(tessera, "plan", miniature, *flags))


def test_the_cuda_module_is_apart_and_says_that_there_is_no_driver(tessera, miniature):
    assert "cuda" not in subprocess.check_output(["readelf", "-d", tessera], text=True).lower()
    if not (tessera.parent / "libtessera-cuda.so").exists():
        assert not (os.environ.get("TESSERA_TOOLS") == "required" and shutil.which("nvcc"))
        pytest.skip("the CUDA module is not built; ./run build -Dcuda=enabled")
    env = os.environ | {"TESSERA_OFFLOAD_MODULE": "", "CUDA_VISIBLE_DEVICES": ""}
    line = failure_line(run(tessera, "generate", miniature, *GENERATE, *ALL, env=env))
    has_driver = Path("/proc/driver/nvidia").exists()
    assert ("shows no GPU" if has_driver else "no NVIDIA driver is installed") in line


@pytest.mark.parametrize(("topology", "is_slower"), [("2x6980p-snc3.xml", True), (None, False)])
def test_the_plan_counts_the_device_and_warns_of_a_loss(tessera, topology, is_slower):
    machine = TOP / "topologies" / topology if topology else "pack:1 numa:1 core:16 pu:1"
    command = ["plan", TOP / "bench/35b-geometry", "--topology", machine, "--placement", "slice"]
    plain = json.loads(run(tessera, *command, *NO_DRAFTS, "--json").stdout)
    result = run(tessera, *command, "--offload", "head,dense", "--json")
    plan = json.loads(result.stdout)

    # The projections of 30 delta and 10 attention layers, 40 shared experts, and the head.
    weights = 30 * 2048 * (8192 + 4096 + 64 + 4096) + 10 * 2048 * (8192 + 1024 + 4096)
    weights += 40 * 3 * 2048 * 512 + 248320 * 2048
    on_host = [sum(node["weight_bytes"] for node in each["nodes"]) for each in (plain, plan)]
    assert on_host[0] - on_host[1] == pytest.approx(2 * weights, rel=0.001)
    assert 2 * weights < plan["offload"]["device_bytes"] < 2.1 * weights
    assert ("expected to slow decode down" in result.stderr) == is_slower
    assert "The GPU holds 3." in run(tessera, *command, "--offload", "head,dense").stdout
