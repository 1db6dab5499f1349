"""Reuse of the text after an edit."""

import runpy
from pathlib import Path
from statistics import fmean

import pytest
from caching import (
    CHAT,
    EXACTLY,
    TWO_SOCKETS,
    complete,
    filler,
    measure,
    random_ids,
    scores,
    scores_from_scratch,
)
from serving import Server, servable

SEAM = 32


@pytest.fixture(scope="module")
def loose(tessera, miniature):
    with Server(tessera, "serve", miniature, *EXACTLY, "--prefix-reuse", "approximate") as running:
        yield running


def test_a_changed_head_costs_at_most_15_percent(loose, tokenizer):
    def ask(head, question, **fields):
        messages = [
            {"role": "system", "content": head + body},
            {"role": "user", "content": question},
        ]
        return measure(loose, CHAT, messages=messages, max_tokens=2, **fields)

    body = filler(tokenizer, 3950, 1)
    assert ask("Be brief.\nThe time is 10:15.\n", "Hello").approximate == 0
    for head in ["Be brief.\nThe time is 22:48.\n", "You are a planner.\nThe time is 10:15.\n"]:
        turn = ask(head, "Who are you?")
        print(f"computed {turn.computed} of {len(turn.prompt)}")
        assert 3950 < len(turn.prompt) < 4050
        assert SEAM < turn.computed <= 0.15 * len(turn.prompt)
        assert turn.approximate > 0.85 * len(turn.prompt)
    assert ask(head, "Hi").computed < 16  # the approximation is itself cached


def test_a_text_with_no_messages_is_reused_up_to_near_its_end(loose):
    body = random_ids(2000, 2)
    complete(loose, random_ids(10, 3) + body + random_ids(40, 4))
    assert complete(loose, random_ids(20, 5) + body + random_ids(40, 6)).computed == 20 + SEAM + 128


def test_it_is_off_by_default_and_never_serves_an_exact_request(tessera, miniature, tmp_path):
    flags = [*EXACTLY, "--prefix-cache-dir", tmp_path, "--prefix-reuse-seam", 5]
    body = random_ids(500, 10)
    first, second, third = ([head, *body] for head in [200, 201, 202])
    with Server(tessera, "serve", miniature, *flags) as server:
        complete(server, first, prefix_reuse="approximate")
        for prompt in [second, third]:
            assert complete(server, prompt, prefix_reuse="approximate").computed == 1 + 5 + 128
        turn = complete(server, second)
        assert (turn.computed, turn.approximate) == (501, 0)
        expected = scores_from_scratch(server, second, turn.reply)
        assert scores(turn) == pytest.approx(expected, abs=1e-3)
        assert complete(server, second, prefix_reuse="approximate").approximate == 0
    with Server(tessera, "serve", miniature, *flags) as server:
        assert complete(server, third).computed == 501


@pytest.mark.parametrize("salt", [{}, {"cache_salt": "ours"}])
def test_an_exact_text_gives_runs_only_within_its_salt(loose, salt):
    body = random_ids(500, 30)
    complete(loose, [200, *body], prefix_reuse="exact", **salt)
    assert (complete(loose, [201, *body], **salt).approximate > 0) == bool(salt)


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        (EXACTLY, 1e-3),
        ([*TWO_SOCKETS, "--placement", "slice"], 1e-3),
        ([*EXACTLY, "--kv-cache-dtype", "bfloat16"], 0.005),
        ([*EXACTLY, "--kv-cache-dtype", "int8"], 0.03),
    ],
    ids=["float32", "slice", "bfloat16", "int8"],
)
def test_keys_turn_to_their_new_positions(tessera, miniature, tmp_path, flags, tolerance):
    """A first layer's KV depends on nothing but each token and its position. So with one layer,
    the approximation must be exact, but for the rounding of the keys."""
    model, body = servable(miniature.parent / "tiny-llama", tmp_path), random_ids(400, 20)
    flags = [*flags, "--hf-overrides.num_hidden_layers", 1, "--prefix-reuse", "approximate"]
    with Server(tessera, "serve", model, *flags) as server:
        for shift in [0, 37, -45]:
            salt = {"cache_salt": str(shift)}
            complete(server, random_ids(50, 21) + body, **salt)
            turn = complete(server, random_ids(50 + shift, 22) + body, max_tokens=8, **salt)
            assert turn.approximate > 200
            expected = scores_from_scratch(server, turn.prompt, turn.reply)
            assert scores(turn) == pytest.approx(expected, abs=tolerance)


def test_the_miniature_still_finds_facts_all_over_the_prompt(loose):
    tool = runpy.run_path(str(Path(__file__).parents[3] / "bench/reuse_quality.py"))
    found = tool["measure"](loose.post, 800, 8, 1, "For {city}:", "quality")
    assert max(found.computed) < 0.15
    assert 0 < fmean(found.kl) < 1e-3
    assert found.answers.keys() == {"edit", "head", "middle", "tail"}
    for answers in found.answers.values():
        exact, approximate = map(sum, zip(*answers, strict=True))
        assert exact >= 7
        assert approximate >= 0.95 * exact
