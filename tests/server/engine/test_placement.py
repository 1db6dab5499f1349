"""`tessera plan`, and serving under a plan."""

import json
import os
import re
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from caching import NO_DRAFTS
from serving import Server, failure_line, run, text_of

TOP = Path(__file__).parents[3]
GEOMETRY = TOP / "bench/35b-geometry"
SNC3 = TOP / "topologies/2x6980p-snc3.xml"
GENERATOR = runpy.run_path(str(TOP / "topologies/generate.py"))
Node, to_xml, GIB = GENERATOR["Node"], GENERATOR["to_xml"], GENERATOR["GIB"]
SMALL = "pack:2 numa:2 core:1 pu:1"


@pytest.fixture
def plan(tessera):
    def make(topology, *flags, model=GEOMETRY, **variables):
        env = os.environ | variables
        result = run(tessera, "plan", model, "--json", "--topology", topology, *flags, env=env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return make


@pytest.fixture
def machine(tmp_path):
    def write(*sockets):
        path = tmp_path / "machine.xml"
        path.write_text(to_xml(sockets))
        return path

    return write


def column(report, name):
    return [node[name] for node in report["nodes"]]


def test_the_shipped_topologies_are_what_their_generator_writes(plan):
    for name, sockets in GENERATOR["MACHINES"].items():
        path = TOP / f"topologies/{name}.xml"
        assert path.read_text() == to_xml(sockets)
        report, nodes = plan(path), [node for socket in sockets for node in socket]
        assert column(report, "threads") == [node.cores for node in nodes]
        stated = [node.gb_per_second * 1e9 for node in nodes]
        assert column(report, "bytes_per_second") == pytest.approx(stated, rel=1e-4)


def test_six_unequal_nodes_serve_one_stream_with_no_flags(plan):
    report = plan(SNC3)
    assert report["placement"] == "slice"
    assert column(report, "slice") == [0, 0, 0, 1, 1, 1]
    # 34.66 G parameters and 2.945 G a token, a second router, and 30 x 2 MiB of state, both ways.
    routers = 40 * 257 * 2048 * 2
    plain = sum(column(plan(SNC3, *NO_DRAFTS), "weight_bytes"))
    assert plain == pytest.approx(2 * 34.66e9 + routers, rel=0.002)
    # The MTP layer: 257 experts, attention, and on each socket a router and fc. And a 4-bit head.
    mtp = 2048 * (257 * 3 * 512 + 8192 + 1024 + 4096 + 2 * (257 + 4096))
    head = 248320 * 2048 * 4.5 / 8
    assert sum(column(report, "weight_bytes")) - plain == pytest.approx(2 * mtp + head, rel=0.002)
    read = sum(column(report, "bytes_per_token"))
    assert read == pytest.approx(2 * 2.945e9 + routers + 120 * 2**20, rel=0.015)

    speed = {
        name: each["predicted_tokens_per_second"] for name, each in report["strategies"].items()
    }
    assert 0.7 < speed["slice"] / (6 * 188e9 / read) < 1
    assert speed["slice"] > speed["expert"] > speed["layer"] > speed["replica"] > speed["slice"] / 2


def test_the_table_has_a_line_for_each_node_and_strategy(tessera):
    result = run(tessera, "plan", GEOMETRY, "--topology", SNC3)
    lines = [line.split() for line in result.stdout.splitlines() if line]
    assert [line[5] for line in lines if line[0].isdigit()] == ["43", "43", "42"] * 2
    assert {"slice", "expert", "layer", "replica"} <= {line[0] for line in lines}
    assert "projections, not measurements" in result.stdout


@pytest.mark.parametrize(
    ("flags", "variables", "nodes", "replicas", "threads"),
    [
        ("-tp 1", {}, [0, 1, 2], [0, 0, 0], 128),
        ("-tp 8", {}, [0, 1, 2, 3, 4, 5], [0] * 6, 256),
        ("-dp 2", {}, [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1], 256),
        ("-tp 1 -dp 3", {}, [0, 1, 2, 3, 4, 5], [0, 1, 1, 2, 2, 2], 256),
        ("-dp 6", {}, [0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5], 256),
        ("-dp 2 --numa-nodes 4", {}, [4, 4], [0, 1], 43),
        ("--placement replica", {}, [0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 1], 256),
        ("--threads 12", {}, [0, 1, 2, 3, 4, 5], [0] * 6, 12),
        ("--numa-nodes 1-2,5", {"CPU_VISIBLE_MEMORY_NODES": "0"}, [1, 2, 5], [0] * 3, 127),
        ("", {"CPU_VISIBLE_MEMORY_NODES": "0,3"}, [0, 3], [0, 0], 86),
        ("", {"VLLM_CPU_OMP_THREADS_BIND": "0-15|128-143"}, [0, 3], [0, 0], 32),
        ("", {"VLLM_CPU_OMP_THREADS_BIND": "auto"}, [0, 1, 2, 3, 4, 5], [0] * 6, 256),
        ("", {"VLLM_CPU_NUM_OF_RESERVED_CPU": "2"}, [0, 1, 2, 3, 4, 5], [0] * 6, 252),
    ],
)
def test_flags_and_variables_steer_the_plan(plan, flags, variables, nodes, replicas, threads):
    report = plan(SNC3, *flags.split(), **variables)
    assert (column(report, "node"), column(report, "replica")) == (nodes, replicas)
    assert sum(column(report, "threads")) == threads


def test_smt_siblings_get_no_thread_unless_they_are_named(plan):
    topology = "pack:1 numa:1 core:4 pu:2"
    assert column(plan(topology), "cpus") == [[0, 2, 4, 6]]
    assert column(plan(topology, VLLM_CPU_OMP_THREADS_BIND="0-2"), "threads") == [3]


def test_memory_without_cores_holds_nothing_and_cores_without_memory_join_a_neighbour(
    plan, machine
):
    cxl = Node(0, 512 * GIB, subtype="CXL-DRAM")
    path = machine([Node(8, 99 * GIB), Node(4, 0), cxl], [Node(6, 0), Node(6, 99 * GIB)])
    report = plan(path)
    assert (column(report, "node"), column(report, "threads")) == ([0, 4], [12, 12])


def test_shares_follow_bandwidth_too(plan, machine):
    report = plan(
        machine([Node(32, 99 * GIB, 200), Node(32, 99 * GIB, 50)]), "--placement", "slice"
    )
    fast, slow = column(report, "bytes_per_token")
    assert 2.5 < fast / slow < 4


def test_sockets_that_do_not_divide_the_heads_are_planned_as_one(plan):
    report = plan("pack:4 numa:1 core:16 pu:1", "--placement", "slice")
    assert column(report, "slices") == [1] * 4
    strategy = report["strategies"]["slice"]
    assert strategy["cross_socket_barriers"] == strategy["barriers"]


def test_a_model_that_does_not_fit_fails_before_loading_with_each_nodes_figures(tessera, machine):
    path = machine([Node(4, 20 * GIB)], [Node(4, 30 * GIB)])
    flags = ["--load-format", "dummy", "--topology", path, "--prompt", "x"]
    result = run(tessera, "generate", GEOMETRY, *flags)
    assert re.search(
        r"node 0 needs 32\.. of 20.0 GiB, node 1 needs 32\.. of 30.0", failure_line(result)
    )
    assert "loading" not in result.stderr


def test_auto_takes_a_strategy_that_fits(plan, machine):
    report = plan(machine([Node(16, 25 * GIB)], [Node(16, 60 * GIB)]))
    assert report["strategies"][report["placement"]]["fits"]
    assert not report["strategies"]["replica"]["fits"]
    assert all(node["resident_bytes"] <= node["memory_bytes"] for node in report["nodes"])


def test_a_tight_node_does_not_cut_the_context(plan, machine):
    """With an even share, node 0 would have room for its weights and little else."""
    path = machine([Node(16, 17 * GIB), Node(16, 99 * GIB)], [Node(16, 99 * GIB)] * 2)
    assert plan(path)["max_model_len"] == 262144
    roomy, tight = (
        column(plan(path, VLLM_CPU_KVCACHE_SPACE=size), "weight_bytes") for size in "29"
    )
    assert tight[0] < roomy[0] < roomy[2]


def test_a_limit_on_all_memory_rules_out_replicas_and_cache_flags_are_judged(plan):
    assert not plan(SNC3, "--gpu-memory-utilization", 0.07)["strategies"]["replica"]["fits"]
    assert "VLLM_CPU_KVCACHE_SPACE" in plan(SNC3, VLLM_CPU_KVCACHE_SPACE="900")["refusal"]
    assert plan(SNC3, "--kv-cache-memory-bytes", "1G")["max_model_len"] == 2**30 // 20480 // 64 * 64


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--topology", "nonsense:3"], {}, "neither a file nor"),
        (["--topology", "pack:9999 core:9999 pu:9999"], {}, "up to 8192 CPUs"),
        (["--topology", "absent.xml"], {}, "absent.xml"),
        (["--topology", GEOMETRY / "config.json"], {}, "not a topology"),
        (["--topology", SMALL, "--numa-nodes", "4"], {}, "choose from 0-3"),
        (["--topology", SMALL, "--numa-nodes", "0-"], {}, "--numa-nodes is '0-'"),
        (["--topology", SMALL, "-dp", "5"], {}, "at most 4"),
        ([], {"VLLM_CPU_OMP_THREADS_BIND": "0-99999"}, "VLLM_CPU_OMP_THREADS_BIND"),
        ([], {"VLLM_CPU_KVCACHE_SPACE": "lots"}, "VLLM_CPU_KVCACHE_SPACE"),
        (["--topology", SMALL], {"VLLM_CPU_NUM_OF_RESERVED_CPU": "2"}, "no CPU is left"),
    ],
)
def test_bad_settings_end_with_one_line(tessera, flags, variables, words):
    result = run(tessera, "plan", GEOMETRY, *flags, env=os.environ | variables)
    assert words in failure_line(result)


def test_a_topology_may_have_a_bom_and_crlf(plan, tmp_path):
    saved = tmp_path / "saved.xml"
    saved.write_bytes(b"\xef\xbb\xbf" + SNC3.read_bytes().replace(b"\n", b"\r\n"))
    assert plan(saved) == plan(SNC3)


def test_plan_needs_only_the_config(tessera, miniature, tmp_path):
    shutil.copy(miniature / "config.json", tmp_path)
    result = run(tessera, "plan", tmp_path, "--json")
    cpus = {cpu for node in json.loads(result.stdout)["nodes"] for cpu in node["cpus"]}
    assert cpus <= os.sched_getaffinity(0)


@pytest.mark.parametrize("strategy", ["slice", "expert", "layer", "replica"])
def test_every_strategy_serves_the_same_replies(tessera, miniature, cases, strategy):
    flags = ["--dtype", "float32", "--topology", SMALL, "--placement", strategy]
    chosen = [case for case in cases if "image" not in json.dumps(case["messages"])][:6]
    with Server(tessera, "serve", miniature, *flags) as server, ThreadPoolExecutor(6) as pool:

        def reply(case):
            fields = {"max_tokens": len(case["reply_ids"]), "temperature": 0}
            return server.post("/v1/completions", prompt=case["prompt_ids"], **fields)

        texts = [each["choices"][0]["text"] for each in pool.map(reply, chosen)]
    assert texts == [text_of(case) for case in chosen]
    assert any(f"placement: {strategy}" in line for line in server.log)


def test_a_request_goes_to_the_idle_replica(tessera, miniature):
    """With one slot each, a second request on the same replica would wait."""
    flags = ["--topology", SMALL, "-dp", 3, "--max-num-seqs", 1]
    endless = {"prompt": "Once", "max_tokens": 200_000, "ignore_eos": True}
    with Server(tessera, "serve", miniature, *flags) as server:
        held = [server.send("POST", "/v1/completions", endless) for _ in range(3)]
        server.wait_for(num_requests_running=3, num_requests_waiting=0)
        held[1].close()
        server.wait_for(num_requests_running=2)
        assert server.complete("Once", max_tokens=2).usage.completion_tokens == 2
        for connection in held:
            connection.close()


def test_kv_space_counts_for_each_socket_and_locality_is_exported(tessera, miniature):
    env = os.environ | {"VLLM_CPU_KVCACHE_SPACE": "0.5"}
    with Server(tessera, "serve", miniature, "-tp", 1, *NO_DRAFTS, env=env) as server:
        text = server.request("GET", "/metrics").body.decode()
    assert f'num_gpu_blocks="{2**29 // (64 * 2 * 256 * 2)}"' in text
    (line,) = [line for line in text.splitlines() if line.startswith("tessera_numa_local_ratio")]
    assert 0.99 <= float(line.split()[-1]) <= 1
