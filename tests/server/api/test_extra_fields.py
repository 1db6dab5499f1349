"""The fields and routes that vLLM adds to OpenAI's, and text in odd encodings."""

import json

import pytest
from serving import HELLO, Server, text_of
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def complete(server, prompt, **fields):
    fields = {"temperature": 0, "max_tokens": 40, "return_token_ids": True} | fields
    return server.post(COMPLETIONS, prompt=prompt, **fields)["choices"][0]


def test_token_ids_are_returned(server, hello):
    ids = hello["prompt_ids"], hello["reply_ids"]
    choice = complete(server, ids[0])
    assert (choice["prompt_token_ids"], choice["token_ids"]) == ids
    fields = {"messages": HELLO, "temperature": 0, "return_token_ids": True}
    reply = server.post(CHAT, **fields)
    assert (reply["prompt_token_ids"], reply["choices"][0]["token_ids"]) == ids
    opening, *chunks = server.post(CHAT, stream=True, **fields)
    streamed = [id for chunk in chunks for id in chunk["choices"][0]["token_ids"]]
    assert (opening["prompt_token_ids"], streamed) == ids
    assert "prompt_token_ids" not in chunks[0]


def test_tokens_are_named_by_id(server, hello):
    names = [f"token_id:{id}" for id in hello["reply_ids"]]
    extra = {"return_tokens_as_token_ids": True}
    assert complete(server, hello["prompt_ids"], logprobs=0, **extra)["logprobs"]["tokens"] == names
    scores = server.chat(logprobs=True, extra_body=extra).choices[0].logprobs.content
    assert [score.token for score in scores] == names


def test_prompt_logprobs_agree_with_a_scored_echo(server, hello):
    ids = hello["prompt_ids"]
    by_id = {"echo": True, "logprobs": 20, "return_tokens_as_token_ids": True}
    echoed = complete(server, ids, max_tokens=0, **by_id)["logprobs"]["top_logprobs"]
    choice = complete(server, ids, max_tokens=1, prompt_logprobs=2, logprobs=1)
    assert [len(top) for top in choice["logprobs"]["top_logprobs"]] == [1]
    first, *entries = choice["prompt_logprobs"]
    assert first is None
    for id, entry, top in zip(ids[1:], entries, echoed[1:], strict=True):
        ranked = [name.removeprefix("token_id:") for name in top]
        assert list(entry) == list(dict.fromkeys([str(id), *ranked[:2]]))
        for name, score in entry.items():
            assert score["logprob"] == top[f"token_id:{name}"]
            assert min(score["rank"], 21) == ranked.index(name) + 1
    chat = server.post(CHAT, messages=HELLO, max_tokens=1, prompt_logprobs=2)
    assert chat["prompt_logprobs"] == choice["prompt_logprobs"]


def test_truncation(server, tokenizer):
    ids = [i % 800 for i in range(3000)]
    for fields, kept in [
        ({"truncate_prompt_tokens": 5}, ids[-5:]),
        ({"truncate_prompt_tokens": 5, "truncation_side": "right"}, ids[:5]),
        ({"truncate_prompt_tokens": -1}, ids[-2047:]),
    ]:
        assert complete(server, ids, max_tokens=1, **fields)["prompt_token_ids"] == kept
    cut = complete(server, "Once there was", truncate_prompt_tokens=1, echo=True, max_tokens=0)
    assert cut["text"] == tokenizer.decode(tokenizer.encode("Once there was").ids[-1:])
    assert (
        server.chat(max_tokens=1, extra_body={"truncate_prompt_tokens": 3}).usage.prompt_tokens == 3
    )


def test_allowed_token_ids(server):
    choice = complete(server, "Once", allowed_token_ids=[5, 6, 7], temperature=50, seed=1)
    assert set(choice["token_ids"]) == {5, 6, 7}


def test_bad_words(server, hello, tokenizer):
    """Only the last token of a phrase is banned, and only after the others."""
    prompt, reply = hello["prompt_ids"], hello["reply_ids"]
    last = tokenizer.encode(" am a miniature").ids[-1]
    assert complete(server, prompt, bad_words=["no miniature"])["token_ids"] == reply
    for word in "miniature", "am a miniature":
        ids = complete(server, prompt, bad_words=[word])["token_ids"]
        at = reply.index(last)
        assert ids[:at] == reply[:at]
        assert ids[at] != last


def test_the_repetition_penalty_counts_the_prompt(server, hello):
    prompt, first = hello["prompt_ids"], hello["reply_ids"][0]
    for lead, kept in ([], True), ([first], False):
        assert complete(server, lead + prompt, max_tokens=1)["token_ids"] == [first]
        penalised = complete(server, lead + prompt, max_tokens=1, repetition_penalty=100)
        assert (penalised["token_ids"] == [first]) == kept


def test_bans_that_leave_nothing_give_way(server):
    bans = {"allowed_token_ids": [0], "bad_words": ["!"], "stop_token_ids": [0], "min_tokens": 2}
    assert complete(server, "Once", **bans)["token_ids"] == [0]


def test_repetition_detection(server, cases):
    """The miniature's story repeats one sentence."""
    story = next(case for case in cases if "story" in case["messages"][0]["content"])
    ids = story["reply_ids"]
    end = next(
        end
        for end in range(len(ids))
        for size in range(2, min(20, end // 3) + 1)
        if ids[end - 3 * size : end] == 3 * ids[end - size : end]
    )
    limit = {"min_pattern_size": 2, "max_pattern_size": 20, "min_count": 3}
    choice = complete(server, story["prompt_ids"], max_tokens=200, repetition_detection=limit)
    assert choice["token_ids"] == ids[:end]
    assert (choice["finish_reason"], choice["stop_reason"]) == ("repetition", "repetition_detected")


def test_a_stray_byte_is_replaced_and_its_logprob_stays_raw(raw_server, tokenizer):
    only_ff = {"allowed_token_ids": [tokenizer.token_to_id("ÿ")]}
    choice = raw_server.chat(max_tokens=2, logprobs=True, extra_body=only_ff).choices[0]
    assert choice.message.content == "\ufffd\ufffd"
    assert [score.bytes for score in choice.logprobs.content] == [[0xFF], [0xFF]]


def test_half_an_emoji_and_a_nul_in_a_tool_result(server, tokenizer):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [*HELLO, {"role": "assistant", "tool_calls": [call]}]
    messages.append({"role": "tool", "tool_call_id": "1", "content": "cut \ud83e a\0b"})
    reply = server.post(CHAT, messages=messages, max_tokens=1, return_token_ids=True)
    assert "cut \ufffd a\0b\n" in tokenizer.decode(reply["prompt_token_ids"])


def odd_spellings(value):
    """With a BOM, with CRLF, and with every letter of every string escaped."""

    def escape(item):
        if isinstance(item, dict):
            return "{" + ",".join(f"{escape(key)}:{escape(item[key])}" for key in item) + "}"
        if isinstance(item, list):
            return "[" + ",".join(map(escape, item)) + "]"
        if not isinstance(item, str):
            return json.dumps(item)
        units = item.encode("utf-16-be").hex(" ", 2).split()
        return '"' + "".join(f"\\u{unit}" for unit in units) + '"'

    plain = json.dumps(value, indent=1, ensure_ascii=False)
    return [
        text.encode() for text in (f"\ufeff{plain}", plain.replace("\n", "\r\n"), escape(value))
    ]


def test_a_body_in_odd_spellings(server):
    body = {"messages": [{"role": "user", "content": "Repeat: café 🦊"}], "temperature": 0}
    body |= {"logprobs": True, "return_token_ids": True}
    clean = server.request("POST", CHAT, json.dumps(body, ensure_ascii=False).encode()).json()
    for spelling in odd_spellings(body):
        odd = server.request("POST", CHAT, spelling).json()
        assert (odd["prompt_token_ids"], odd["choices"]) == (
            clean["prompt_token_ids"],
            clean["choices"],
        )


@pytest.mark.parametrize("way", range(3), ids=["bom", "crlf", "escapes"])
def test_a_config_in_odd_spellings(tessera, server, copy, way):
    for name in "config.json", "generation_config.json", "tokenizer_config.json":
        (copy / name).write_bytes(odd_spellings(json.loads((copy / name).read_text()))[way])
    body = {"messages": HELLO, "seed": 1, "temperature": 3, "max_tokens": 20}
    with Server(tessera, "serve", copy, "--dtype", "float32") as odd:
        assert odd.post(CHAT, **body)["choices"] == server.post(CHAT, **body)["choices"]


def test_tokenizer_info(server, miniature):
    expected = json.loads((miniature / "tokenizer_config.json").read_text())
    expected["chat_template"] = (miniature / "chat_template.jinja").read_text()
    assert server.request("GET", "/tokenizer_info").json() == expected


def test_token_strs(server, tokenizer):
    text = "".join(map(chr, range(300))) + " Hello🦊<think>"
    reply = server.post("/tokenize", prompt=text, return_token_strs=True)
    assert reply["token_strs"] == tokenizer.encode(text).tokens


def test_render_invocations_and_ping(raw_server, hello):
    assert raw_server.post(f"{CHAT}/render", messages=HELLO)["token_ids"] == hello["prompt_ids"]
    chat = raw_server.post("/invocations", messages=HELLO, temperature=0)
    plain = raw_server.post("/invocations", prompt=hello["prompt_ids"], temperature=0)
    assert chat["choices"][0]["message"]["content"] == plain["choices"][0]["text"] == text_of(hello)
    assert plain["usage"]["prompt_tokens_details"] == {
        "cached_tokens": len(hello["prompt_ids"]) - 1
    }
    assert raw_server.request("POST", "/ping").status == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_can_echo_the_message_that_it_continues(server, stream):
    messages = [*HELLO, {"role": "assistant", "content": [{"type": "text", "text": "Hello! I"}]}]
    fields = {"echo": True, "continue_final_message": True, "temperature": 0, "stream": stream}
    reply = server.post("/v1/chat/completions", messages=messages, **fields)
    parts = [
        each["choices"][0]["delta" if stream else "message"]
        for each in (reply if stream else [reply])
    ]
    assert "".join(part.get("content", "") for part in parts) == "Hello! I am a miniature."


def test_a_chat_can_have_the_tokenizers_special_tokens(tessera, copy):
    tokenizer = Tokenizer.from_file(str(copy / "tokenizer.json"))
    start = ("<|endoftext|>", tokenizer.token_to_id("<|endoftext|>"))
    tokenizer.post_processor = TemplateProcessing("<|endoftext|> $A", special_tokens=[start])
    tokenizer.save(str(copy / "tokenizer.json"))
    with Server(tessera, "serve", copy) as server:
        plain = server.post("/tokenize", messages=HELLO)["tokens"]
        added = server.post("/tokenize", messages=HELLO, add_special_tokens=True)["tokens"]
    assert added == [start[1], *plain]


@pytest.mark.parametrize(
    "fields",
    [
        {"watermarking": True},
        {"return_prompt_text": True},
        {"return_token_offsets": True},
        {"web_search_options": {}},
        {"modalities": ["text", "audio"]},
        {"kv_transfer_params": {"prompt_token_ids": [1]}},
    ],
)
def test_fields_that_would_change_the_reply_are_not_ignored(server, fields):
    error = server.request("POST", "/v1/chat/completions", {"messages": HELLO} | fields).error(400)
    assert error["param"] in fields
