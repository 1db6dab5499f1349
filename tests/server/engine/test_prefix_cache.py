"""The prefix cache in memory: what is computed again, and that results stay the same."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from random import Random

import pytest
from caching import (
    CHAT,
    EXACTLY,
    TEXT,
    TWO_SOCKETS,
    complete,
    filler,
    in_common,
    measure,
    random_ids,
    scores,
    scores_from_scratch,
)
from serving import Server, failure_line, run, servable

CITIES = ["Paris", "Rome", "Oslo", "Lima", "Cairo", "Tokyo", "Delhi", "Seoul", "Quito", "Accra"]
PARSERS = ["--reasoning-parser", "qwen3", "--tool-call-parser", "qwen3_coder"]


@pytest.fixture(scope="module")
def cached(tessera, miniature):
    with Server(tessera, "serve", miniature, *EXACTLY, *PARSERS) as running:
        yield running


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("reasoning", ["replayed", "dropped"])
def test_a_tool_loop_computes_only_what_is_new(cached, cases, tokenizer, reasoning):
    tools = next(case["tools"] for case in cases if "<function=get_weather>" in case["reply"])
    messages = [system(filler(tokenizer, 8000, len(reasoning)))]
    snapshots = cached.metrics()["prefix_cache_snapshots"]
    earlier, excess = [], []
    for number in range(20):
        if number % 4 == 0:  # a query, three calls and an answer
            messages.append(user(f"What is the weather in {CITIES[number // 4]}?"))
        choice = "none" if number % 4 == 3 else "required"
        turn = measure(
            cached, CHAT, messages=messages, tools=tools, tool_choice=choice, max_tokens=80
        )

        # The last token of a reply is never computed.
        same, last = max(
            ((in_common(turn.prompt, (each.prompt + each.reply)[:-1]), each) for each in earlier),
            key=lambda pair: pair[0],
            default=(0, turn),
        )
        if same < len(last.prompt + last.reply) - 1:  # so it differs in that reply, or before
            same = min(same, len(last.prompt))
        excess.append(turn.computed - (len(turn.prompt) - same))
        earlier.append(turn)

        message = turn.choice["message"]
        if reasoning == "dropped":
            del message["reasoning"], message["reasoning_content"]
        messages += [message, *[{"role": "tool", "content": "foggy"}] * (choice == "required")]

    assert len(earlier[0].prompt) > 8000
    assert sum(bool(each.get("tool_calls")) for each in messages) >= 10
    assert max(excess) <= 16
    snapshots = cached.metrics()["prefix_cache_snapshots"] - snapshots
    assert 8 <= snapshots <= 4 * len(messages) + len(turn.prompt) // 1024
    later = [each.computed for each in earlier[1:]]
    print(
        f"excess {max(excess)}, computed {sum(later)} of", sum(len(e.prompt) for e in earlier[1:])
    )
    print(f"{snapshots} snapshots for {len(messages)} messages")


def test_agents_that_take_turns_never_read_their_prefix_again(cached, tokenizer):
    agents = [[system(filler(tokenizer, 1200, 10 + number))] for number in range(4)]
    known = [0] * 4
    for number, messages in islice(cycle(enumerate(agents)), 16):
        messages.append(user(f"Repeat: {CITIES[len(messages) // 2]}"))
        turn = measure(cached, CHAT, messages=messages, max_tokens=30)
        assert turn.computed <= len(turn.prompt) - known[number] + 16
        known[number] = len(turn.prompt)
        messages.append(turn.choice["message"])
    assert min(known) > 1200


def test_fifty_questions_share_a_short_system_prompt(cached, tokenizer):
    opening = system(filler(tokenizer, 300, 20))
    for number in range(50):
        question = user(f"{CITIES[number % 10]}: what is {number // 10} + {number % 10}?")
        turn = measure(cached, CHAT, messages=[opening, question], max_tokens=2)
        reused = len(turn.prompt) - turn.computed
        assert reused >= 300 if number > 0 else reused < 16


def test_an_edit_costs_at_most_1024_tokens_before_it(cached):
    prompt = random_ids(2000, 30)
    text = prompt + complete(cached, prompt, max_tokens=1200).reply
    # Each edit leaves a snapshot of its own, which is of no use to an earlier one.
    for position in [3199, 3023, 3022, 2500, 2048, 2047, 1999, 1998, 1024, 1023, 500, 1, 0]:
        turn = complete(cached, [*text[:position], 2, *text[position + 1 : position + 20]])
        before = position - (len(turn.prompt) - turn.computed)
        assert 0 <= before < 1024, position


def test_requests_that_come_together_compute_their_prefix_once(cached):
    shared = random_ids(1500, 40)
    prompts = [shared + random_ids(30, 41 + number) for number in range(6)]
    before = cached.metrics()["iteration_tokens_total_sum"]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda prompt: cached.complete(prompt, max_tokens=1), prompts))
    # A request that comes while that very step runs finds no snapshot at the fork, and makes it.
    assert cached.metrics()["iteration_tokens_total_sum"] - before <= 1500 + 476 + 6 * 30

    before = cached.metrics()["iteration_tokens_total_sum"]
    usage = cached.complete(random_ids(700, 49), max_tokens=1, n=8, temperature=1).usage
    assert cached.metrics()["iteration_tokens_total_sum"] - before == 700 + 7
    assert usage.prompt_tokens_details.cached_tokens == 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_cancelled_prefill_keeps_its_progress(tessera, miniature, stream):
    fields = {"prompt": random_ids(100_000, 50), "max_tokens": 1, "stream": stream}
    with Server(tessera, "serve", miniature, *EXACTLY, "--max-num-batched-tokens", 100) as server:
        connection = server.send("POST", TEXT, fields)
        server.wait_for(prefix_cache_queries_total=100_000)
        connection.close()
        server.wait_for(num_requests_running=0)
        done = int(server.metrics()["iteration_tokens_total_sum"])
        assert 0 < done < 100_000
        assert complete(server, fields["prompt"][: done + 10]).computed == 10


def test_a_salt_separates_tenants(cached):
    prompt = random_ids(400, 60)
    salts = [{}, {"cache_salt": "a"}, {"cache_salt": "b"}]
    assert [complete(cached, prompt, **salt).computed for salt in salts * 2] == [400] * 3 + [1] * 3
    shifted = complete(cached, [2, *prompt], cache_salt="c", prefix_reuse="approximate")
    assert shifted.computed == 401


def test_a_stream_reports_what_was_cached(cached):
    fields = {"prompt": random_ids(100, 70), "max_tokens": 2, "ignore_eos": True, "stream": True}
    options = {"include_usage": True, "continuous_usage_stats": True}
    for expected in [0, 99]:
        chunks = cached.post(TEXT, stream_options=options, **fields)
        details = [chunk["usage"]["prompt_tokens_details"] for chunk in chunks]
        assert details == [{"cached_tokens": expected}] * 3


@pytest.mark.parametrize(
    ("field", "value"),
    [("cache_salt", ""), ("cache_salt", 7), ("cache_salt", "x" * 1025), ("prefix_reuse", "fuzzy")],
    ids=["empty", "number", "long", "mode"],
)
def test_a_bad_field_is_named(cached, field, value):
    assert cached.request("POST", TEXT, {"prompt": "a", field: value}).error(400)["param"] == field


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--no-enable-prefix-caching --prefix-reuse approximate", "needs the prefix cache"),
        ("--prefix-cache-disk-bytes 1G", "add --prefix-cache-dir"),
        ("--prefix-cache-memory-bytes 900000G", "lower --prefix-cache-memory-bytes"),
    ],
)
def test_bad_flags_are_refused(tessera, miniature, flags, words):
    assert words in failure_line(run(tessera, "generate", miniature, "--prompt=a", *flags.split()))


def test_it_can_be_turned_off(tessera, miniature):
    with Server(tessera, "serve", miniature, *EXACTLY, "--no-enable-prefix-caching") as server:
        assert [complete(server, random_ids(200, 80)).computed for _ in range(2)] == [200, 200]
        assert b'enable_prefix_caching="False"' in server.request("GET", "/metrics").body


def test_a_flood_stays_within_the_budget_and_spares_a_hot_prompt(tessera, miniature, tokenizer):
    def resident(server):
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return 1024 * int(re.search(r"RssAnon:\s+(\d+)", status)[1])

    def ask(server, question):
        return measure(server, CHAT, messages=[opening, user(question)], max_tokens=1).computed

    def flood(server):
        """Returns the growth of the process. First mostly snapshots, then mostly pages: 50 MiB."""
        complete(server, random_ids(500, 99))
        before = resident(server)
        for number in range(60):
            complete(server, random_ids(20 if number < 30 else 500, 100 + number))
        return resident(server) - before

    opening, budget = system(filler(tokenizer, 300, 90)), 8 << 20
    flags = [*EXACTLY, "--no-huge-pages"]
    with Server(tessera, "serve", miniature, *flags, "--no-enable-prefix-caching") as server:
        uncached = flood(server)  # the stacks and heaps of the HTTP threads
    with Server(
        tessera, "serve", miniature, *flags, "--prefix-cache-memory-bytes", budget
    ) as server:
        assert [ask(server, question) > 300 for question in ["Hello", "Hi"]] == [True, False]
        assert flood(server) - uncached < budget
        assert 0.8 * budget < server.metrics()["prefix_cache_bytes"] <= budget
        assert complete(server, random_ids(500, 130)).computed == 500
        assert ask(server, "Who are you?") < 30


def edited(random, texts):
    """An earlier text, cut, changed or continued."""
    text = random.choice(texts)[:1300]
    cut = random.choice([len(text), random.randrange(len(text))])
    rest = text[cut + random.randrange(3) :] if random.random() < 0.3 else []
    return text[:cut] + random_ids(random.randrange(1, 150), random.random()) + rest


@pytest.mark.parametrize(
    ("model", "flags", "rounds"),
    [
        ("miniature", [*EXACTLY, "--prefix-cache-memory-bytes", "8M"], 8),
        ("tiny-moe", [*EXACTLY, "--prefix-cache-dir=", "--prefix-cache-memory-bytes", "3M"], 12),
        ("miniature", [*EXACTLY, "-sc", '{"method": "mtp"}', "--prefix-cache-memory-bytes=8M"], 3),
        ("tiny-llama", [*EXACTLY, "--prefix-cache-memory-bytes", "4M"], 8),
        *[
            (
                "tiny-moe",
                [*TWO_SOCKETS, "--placement", name, "--prefix-cache-memory-bytes", "4M"],
                3,
            )
            for name in ["slice", "expert", "layer", "replica"]
        ],
    ],
    ids=["miniature", "disk", "drafts", "llama", "slice", "expert", "layer", "replica"],
)
def test_random_edits_cancellations_and_evictions_change_no_logprob(
    tessera, miniature, tmp_path, model, flags, rounds
):
    random, folder = Random(model + flags[-3]), servable(miniature.parent / model, tmp_path)
    flags = [f"{flag}{tmp_path}" if flag.endswith("=") else flag for flag in flags]
    limits = ["--max-model-len", 2048, "--max-num-seqs", 3, "--max-num-batched-tokens", 200]
    fields = {"temperature": 0, "ignore_eos": True, "logprobs": 0, "return_token_ids": True}
    texts, worst, spared = [random_ids(1100, 0)], 0.0, 0
    with (
        Server(tessera, "serve", folder, *flags, *limits) as server,
        Server(tessera, "serve", folder, *EXACTLY, "--no-enable-prefix-caching") as plain,
        ThreadPoolExecutor(4) as pool,
    ):
        for _ in range(rounds):
            prompts = [edited(random, texts) for _ in range(5)]
            texts.append(prompts.pop())
            cancelled = server.send(
                "POST", TEXT, {"prompt": texts[-1], "max_tokens": 200, **fields}
            )
            responses = pool.map(
                lambda prompt: server.post(TEXT, prompt=prompt, max_tokens=12, **fields), prompts
            )
            for prompt, response in zip(prompts, responses, strict=True):
                cancelled.close()
                choice = response["choices"][0]
                expected = scores_from_scratch(plain, prompt, choice["token_ids"])
                found = choice["logprobs"]["token_logprobs"]
                worst = max(worst, *(abs(a - b) for a, b in zip(found, expected, strict=True)))
                spared += response["usage"]["prompt_tokens_details"]["cached_tokens"]
                texts.append(prompt + choice["token_ids"])
        found = server.metrics()
    print(f"worst {worst:.1e}, spared {spared}", found["request_success_total:abort"])
    assert worst < 1e-3
    assert (found["prefix_cache_disk_hits_total"] > 0) == (found["prefix_cache_disk_bytes"] > 0)
    assert spared > 300 * rounds
    assert found["prefix_cache_bytes"] > 0.4 * found["prefix_cache_capacity_bytes"]  # it is full


def test_int8_pages_are_copied_whole(tessera, miniature):
    prompt = random_ids(300, 200)
    with Server(tessera, "serve", miniature, *EXACTLY, "--kv-cache-dtype", "int8") as server:
        first, second = complete(server, prompt), complete(server, prompt)
    assert second.computed == 1
    assert scores(second) == pytest.approx(scores(first), abs=1e-3)


def test_a_request_goes_to_the_replica_that_holds_its_prefix(tessera, miniature):
    prompts = [random_ids(600, 210 + number) for number in range(2)]
    flags = ["--topology", "pack:2 numa:1 core:1 pu:1", "--placement", "replica"]
    endless = {"prompt": [5], "max_tokens": 200_000, "ignore_eos": True}
    with Server(tessera, "serve", miniature, *flags) as server:

        def reused(prompt):
            return server.complete(prompt, max_tokens=1).usage.prompt_tokens_details.cached_tokens

        assert reused(prompts[0]) == 0
        busy = server.send("POST", TEXT, endless)  # on the same replica, as both are idle
        server.wait_for(num_requests_running=1)
        assert [reused(prompts[1]), reused(prompts[0])] == [0, 599]
        busy.close()
        server.wait_for(num_requests_running=0)
        assert reused(prompts[1]) == 599
