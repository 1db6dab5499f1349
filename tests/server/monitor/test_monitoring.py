"""Metrics, the request log and request ids."""

import re

import pytest
from caching import NO_DRAFTS
from prometheus_client.parser import text_string_to_metric_families
from serving import HELLO, Server

CHAT = "/v1/chat/completions"
TYPES = {
    "gauge": "num_requests_running num_requests_waiting kv_cache_usage_perc gpu_cache_usage_perc "
    "cache_config_info",
    "counter": "prompt_tokens generation_tokens request_success prefix_cache_queries "
    "prefix_cache_hits num_preemptions prompt_tokens_cached",
    "histogram": "time_to_first_token_seconds inter_token_latency_seconds iteration_tokens_total "
    "e2e_request_latency_seconds request_queue_time_seconds request_prefill_time_seconds "
    "request_decode_time_seconds request_inference_time_seconds request_prompt_tokens "
    "request_generation_tokens time_per_output_token_seconds request_time_per_output_token_seconds",
}
IMAGE_TYPES = {
    "vllm:mm_cache_queries": "counter",
    "vllm:mm_cache_hits": "counter",
    "tessera_image_encodings": "counter",
    "tessera_image_encoding_seconds": "counter",
    "tessera_image_cache_bytes": "gauge",
}
MEMORY_TYPES = {
    "tessera_request_memory_bytes": "gauge",
    "tessera_request_memory_capacity_bytes": "gauge",
    "tessera_request_memory_refusals": "counter",
    "tessera_responses_store_bytes": "gauge",
    "tessera_responses_store_capacity_bytes": "gauge",
    "tessera_responses_store_evictions": "counter",
}
OWN_TYPES = {
    "tessera_build_info": "gauge",
    "tessera_prompt_tokens_pending": "gauge",
    "tessera_num_requests_stalled": "gauge",
    "tessera_step_seconds": "counter",
    "tessera_request_wait_seconds": "counter",
    "tessera_http_responses": "counter",
}
PREFIX_CACHE_TYPES = {
    "gauge": "bytes capacity_bytes snapshots disk_bytes disk_capacity_bytes disk_backlog",
    "counter": "approximate_hits disk_hits disk_failures",
}


def test_prometheus_reads_vllms_names(server):
    server.chat()
    text = server.request("GET", "/metrics").body.decode()
    families = text_string_to_metric_families(text)
    families = [each for each in families if not each.name.startswith(("http_", "process_"))]
    expected = {f"vllm:{name}": kind for kind, names in TYPES.items() for name in names.split()}
    expected["tessera_numa_local_ratio"] = "gauge"
    for name in ("drafts", "draft_tokens", "accepted_tokens", "accepted_tokens_per_pos"):
        expected[f"vllm:spec_decode_num_{name}"] = "counter"
    expected |= IMAGE_TYPES | MEMORY_TYPES | OWN_TYPES
    for kind, names in PREFIX_CACHE_TYPES.items():
        expected |= {f"tessera_prefix_cache_{name}": kind for name in names.split()}
    assert {family.name: family.type for family in families} == expected
    for family in families:
        for sample in family.samples:
            assert {"model_name": "mini", "engine": "0"}.items() <= sample.labels.items()
        if family.type == "histogram":
            *buckets, count, _ = family.samples
            for column in (
                [float(each.labels["le"]) for each in buckets],
                [each.value for each in buckets],
            ):
                assert column == sorted(column)
            assert (buckets[-1].labels["le"], buckets[-1].value) == ("+Inf", count.value)
            assert count.value > 0


def test_metrics_count_what_was_served(tessera, miniature, hello):
    with Server(tessera, "serve", miniature, "--dtype", "float32", *NO_DRAFTS) as server:
        server.chat()
        list(server.chat(max_tokens=3, stream=True))
        found = server.metrics()
    prompt, reply = len(hello["prompt_ids"]), len(hello["reply_ids"])
    expected = {
        "prompt_tokens_total": 2 * prompt,
        "generation_tokens_total": reply + 3,
        "request_success_total:stop": 1,
        "request_success_total:length": 1,
        "request_success_total:abort": 0,
        "time_to_first_token_seconds_count": 2,
        "inter_token_latency_seconds_count": reply + 3 - 2,
        "request_generation_tokens_bucket:2.0": 0,
        "request_generation_tokens_bucket:5.0": 1,
        "prefix_cache_queries_total": 2 * prompt,
        "prefix_cache_hits_total": prompt - 1,
        "iteration_tokens_total_sum": prompt + 1 + reply + 3 - 2,
        "iteration_tokens_total_bucket:1.0": 1 + reply + 3 - 2,
        "iteration_tokens_total_bucket:16.0": reply + 3,
    }
    assert {name: found[name] for name in expected} == expected
    parts = [found[f"request_{part}_time_seconds_sum"] for part in ["queue", "prefill", "decode"]]
    assert min(parts) > 0
    assert sum(parts) < found["e2e_request_latency_seconds_sum"]
    assert parts[2] == pytest.approx(found["inter_token_latency_seconds_sum"])


def test_one_line_for_each_request_and_none_of_its_text(tessera, miniature):
    messages = [{"role": "user", "content": "private"}]
    with Server(tessera, "serve", miniature) as server:
        usage = server.post(CHAT, messages=messages, request_id="one")["usage"]
        server.request("POST", CHAT, {"model": "private"}, {"X-Request-Id": "two"}).error(404)
        server.request("GET", "/a%0Ab%20200?private", None, {"X-Request-Id": "three"}).error(404)
        server.request("GET", "/health")
    log = re.sub(r"\d+\.\d{3}s", "T", "".join(server.log))
    assert "private" not in log
    assert sorted(re.findall(r"tessera: 127\.0\.0\.1 (.*? total=T)", log)) == [
        "GET /a?b 404 id=three total=T",
        f"POST {CHAT} 200 id=one prompt_tokens={usage['prompt_tokens']} "
        f"completion_tokens={usage['completion_tokens']} queue=T first_token=T total=T",
        f"POST {CHAT} 404 id=two param=model total=T",
    ]


@pytest.mark.parametrize(
    ("header", "field", "pattern"),
    [
        ("from-header", "from-body", "from-header"),
        (None, "from-body", "from-body"),
        (None, None, "[0-9a-f]{32}"),
        (None, "a\r\nSet-Cookie: b", "[0-9a-f]{32}"),
        ('a"b', None, "[0-9a-f]{32}"),
        ("a" * 129, None, "[0-9a-f]{32}"),
    ],
)
def test_request_ids(server, header, field, pattern):
    body = {"messages": HELLO, "max_tokens": 1, "request_id": field}
    response = server.request("POST", CHAT, body, {"X-Request-Id": header} if header else {})
    assert re.fullmatch(pattern, response.headers["X-Request-Id"])
    assert response.json()["id"] == f"chatcmpl-{response.headers['X-Request-Id']}"
