"""POST /reset_prefix_cache, and what the disk tier says of itself."""

import re
from concurrent.futures import ThreadPoolExecutor

from caching import CHAT, EXACTLY, TEXT, complete, random_ids
from media.pictures import asking, halves
from serving import Server

PROMPT = random_ids(600, 1)


def reset(server):
    response = server.request("POST", "/reset_prefix_cache?reset_external=true")
    assert (response.status, response.json()) == (200, {"success": True})


def test_every_tier_is_emptied(tessera, miniature, tmp_path):
    image = {"messages": asking(halves("red", "blue")), "max_tokens": 1}
    (tmp_path / "notes.txt").write_text("not the cache's")
    with Server(tessera, "serve", miniature, *EXACTLY, "--prefix-cache-dir", tmp_path) as server:
        server.post(CHAT, **image)
        assert [complete(server, PROMPT).computed for _ in range(2)] == [600, 1]
        reset(server)
        found = server.metrics()
        for name in "prefix_cache_bytes", "prefix_cache_disk_bytes", "image_cache_bytes":
            assert found[name] == 0
        assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
        assert [complete(server, PROMPT).computed for _ in range(2)] == [600, 1]
        server.post(CHAT, **image)
        assert server.metrics()["image_encodings_total"] == 2


def test_running_requests_give_the_same_replies(tessera, miniature, tmp_path):
    def reply(seed):
        prompt = PROMPT[:300] + random_ids(40, seed % 4)
        fields = {"temperature": 0, "max_tokens": 20, "ignore_eos": True}
        return server.post(TEXT, prompt=prompt, **fields)["choices"][0]["text"]

    flags = ["--prefix-cache-dir", tmp_path, "--max-num-seqs", 3, "--max-num-batched-tokens", 64]
    with Server(tessera, "serve", miniature, *EXACTLY, *flags) as server:
        solo = [reply(seed) for seed in range(4)]
        with ThreadPoolExecutor(6) as pool:
            replies = [pool.submit(reply, seed) for seed in range(12)]
            while not all(each.done() for each in replies):
                reset(server)
        assert [each.result() for each in replies] == 3 * solo
        reset(server)
        server.wait_for(prefix_cache_bytes=0, prefix_cache_disk_bytes=0, kv_cache_usage_perc=0)
        assert server.metrics()["prefix_cache_disk_failures_total"] == 0


def test_the_log_says_where_the_files_are_and_what_was_found(tessera, miniature, tmp_path):
    def found():
        pattern = rf"prefix cache on disk: {re.escape(str(tmp_path))} has (\d+) files, (\S+) MiB"
        return re.search(pattern, "".join(server.log)).groups()

    flags = [*EXACTLY, "--prefix-cache-dir", tmp_path, "--log-format", "json"]
    with Server(tessera, "serve", miniature, *flags) as server:
        complete(server, PROMPT)
    assert found() == ("0", "0.0")
    sizes = [path.stat().st_size for path in tmp_path.iterdir()]
    with Server(tessera, "serve", miniature, *flags) as server:
        complete(server, PROMPT, request_id="loaded")
        assert server.line_of("loaded")["cached_tokens"] == 599
        assert server.metrics()["request_wait_seconds_total:disk"] > 0
    assert found() == (str(len(sizes)), f"{sum(sizes) / 2**20:.1f}")
