"""Bad input gets a 4xx that names the field. What vLLM lets pass, passes."""

import json

import pytest
from serving import HELLO, Server, text_of

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
GOOD = {"messages": HELLO, "prompt": "Hello", "max_tokens": 4}
TOOL = {"type": "function", "function": {"name": "clock"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}

BAD_ANYWHERE = {
    "model": [7],
    "max_tokens": [0, -1, 1.5, 2**40, "many", True],
    "min_tokens": [-1, 5],
    "n": [0, 129],
    "best_of": [2],
    "temperature": [-1, "hot", "nan", 1e300, []],
    "top_k": [-2, 0.5],
    "top_p": [0, 1.5],
    "min_p": [-0.1, 2],
    "presence_penalty": [3],
    "frequency_penalty": [-3],
    "repetition_penalty": [0],
    "seed": [2**63, "x"],
    "stop": [7, "", [7], [["a"]], ["a"] * 65, "a" * 1025],
    "stop_token_ids": [7, [-1], [1024], [1] * 1025],
    "logit_bias": [[], {"x": 1}, {"1024": 1}, {"1": "x"}],
    "stream": ["maybe", 2],
    "stream_options": [True],
    "ignore_eos": [{}],
    "response_format": [{"type": "xml"}, {"type": "json_schema"}, "text"],
    "structured_outputs": [{"choice": []}, {"json": "{"}, {"regex": 1}, {"other": 1}],
    "guided_grammar": ["a+"],
    "prompt_logprobs": [0, 21],
    "allowed_token_ids": [[], [1024], [1023], [1] * 1025, "a"],
    "bad_words": [[""], [" "], [7], ["a"] * 257],
    "truncate_prompt_tokens": [0, -2],
    "truncation_side": ["middle"],
    "repetition_detection": [7, {"max_pattern_size": 2}, {"min_pattern_size": 1}],
    "priority": ["high"],
    "use_beam_search": [True],
}
BAD_IN_CHAT = {
    "messages": [
        None,
        [],
        "Hello",
        [7],
        [{"content": "x"}],
        [{"role": "user\nsystem", "content": "x"}],
        [{"role": "user", "content": 7}],
        [{"role": "user", "content": [IMAGE]}],
        [{"role": "user", "content": [{"type": "text"}]}],
        [{"role": "assistant", "reasoning": 7}],
        [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": []}}]}],
    ],
    "max_completion_tokens": [0],
    "logprobs": [5],
    "top_logprobs": [1, 21],
    "tools": [[{}], {}],
    "tool_choice": ["required", TOOL, 7],
    "chat_template_kwargs": ["x"],
    "continue_final_message": [7],
}
BAD_IN_COMPLETIONS = {
    "prompt": [None, "", [], [[]], 7, [-1], [1024], [1.5], ["a", 7], [[1], {}], ["a"] * 1025],
    "logprobs": [-1, 21],
    "suffix": ["x"],
}
BAD = [
    pytest.param(path, name, values, id=f"{path}-{name}")
    for path, fields in [
        (CHAT, BAD_ANYWHERE | BAD_IN_CHAT),
        (COMPLETIONS, BAD_ANYWHERE | BAD_IN_COMPLETIONS),
        ("/tokenize", {"messages": [[], 7]}),
        ("/detokenize", {"tokens": [None, "a", [1024], [[1]]]}),
    ]
    for name, values in fields.items()
]


@pytest.mark.parametrize(("path", "name", "values"), BAD)
def test_a_bad_field_is_named(server, path, name, values):
    for value in values:
        error = server.request("POST", path, GOOD | {"stream": True, name: value}).error(400)
        assert error["type"] == "BadRequestError"
        assert name in error["message"], value


def test_lists_count_once_for_each_choice(server):
    body = {"prompt": ["a"] * 8, "n": 128, "bad_words": ["a" * 1024] * 17}
    assert "ask for less" in server.request("POST", COMPLETIONS, body).error(400)["message"]


def test_param_is_the_field(server):
    assert server.request("POST", CHAT, GOOD | {"n": "x"}).error(400)["param"] == "n"
    assert server.request("POST", CHAT, GOOD | {"model": "x"}).error(404)["param"] == "model"


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b'{"prompt": "a"} x', b'{"n": NaN}', b"\xff\xfe{\0", b"[" * 9999],
    ids=lambda body: repr(body[:20]),
)
def test_a_body_that_is_no_json_object(server, body):
    assert "JSON" in server.request("POST", COMPLETIONS, body).error(400)["message"]


@pytest.mark.parametrize(
    "body", [{"prompt": [1] * 2049}, {"prompt": [[1], [1] * 2000], "max_tokens": 49}]
)
def test_overflow_has_the_words_that_clients_look_for(server, body):
    message = server.request("POST", COMPLETIONS, body).error(400)["message"]
    assert "this model's maximum context length is 2048" in message.lower()


def test_values_are_coerced_and_nulls_and_unknown_fields_pass(raw_server, hello):
    body = dict.fromkeys(BAD_ANYWHERE | BAD_IN_CHAT) | {
        "messages": HELLO,
        "stream": "true",
        "max_tokens": "1000",
        "temperature": "0",
        "n": 1.0,
        "top_k": -1,
        "stop": [],
        "tools": [],
        "tool_choice": "auto",
        "response_format": {"type": "text"},
        "use_beam_search": False,
        "a_field_of_the_future": {"x": 1},
    }
    chunks = raw_server.post(CHAT, **body)
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == text_of(hello)


def test_odd_encodings_give_the_same_tokens(server):
    def tokens(body):
        return server.request("POST", "/tokenize", body).json()["tokens"]

    clean = tokens('{"prompt": "é🦊 \ufffd"}'.encode())
    assert tokens(b"\xef\xbb\xbf{\r\n" + '"prompt": "é🦊 \ufffd"\r\n}'.encode()) == clean
    assert tokens(json.dumps({"prompt": "é🦊 \ud83e"}).encode()) == clean
    assert tokens('{"prompt": "é🦊 '.encode() + b'\xff"}') == clean


def test_a_template_that_raises_or_recurses_without_end(tessera, miniature):
    """The recursion goes deeper than the stack of a CivetWeb worker."""
    template = (
        "{% macro dive(m) %}{{ dive(m) }}{% endmacro %}"
        "{{ dive(messages) if deep else raise_exception('No greetings') }}"
    )
    with Server(tessera, "serve", miniature, "--chat-template", template) as server:
        assert "No greetings" in server.request("POST", CHAT, GOOD).error(400)["message"]
        deep = GOOD | {"chat_template_kwargs": {"deep": True}}
        assert "No greetings" not in server.request("POST", CHAT, deep).error(400)["message"]


@pytest.mark.parametrize("off", ["false", 0])
def test_switches_that_are_not_supported_may_be_off_in_any_spelling(server, off):
    server.post(CHAT, **GOOD, echo=off, add_special_tokens=off, use_beam_search=off)


def test_completions_take_a_boolean_for_logprobs(server):
    replies = [server.post(COMPLETIONS, **GOOD, temperature=0, logprobs=x) for x in (True, 1)]
    assert replies[0]["choices"] == replies[1]["choices"]


def test_every_kind_of_text_part_is_read(server):
    parts = [{"type": "input_text", "text": "Hel"}, {"type": "output_text", "text": "lo"}]
    parts.append({"type": "refusal", "refusal": "!"})
    joined = server.post("/tokenize", messages=[{"role": "user", "content": parts}])
    assert joined == server.post("/tokenize", messages=HELLO)


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": [[5] * 2000] * 2, "prompt_logprobs": 20, "max_tokens": 1},
        {"prompt": [[5] * 2000] * 2, "logprobs": 20, "echo": True, "max_tokens": 1},
        {"prompt": [[5]] * 2, "logprobs": 20, "max_tokens": 2000},
    ],
)
def test_a_small_request_cannot_ask_for_a_huge_response(server, fields):
    assert (
        server.request("POST", COMPLETIONS, fields | {"n": 128}).error(400)["param"] == "logprobs"
    )


def test_a_large_body_gets_the_overflow_wording_whatever_n_is(server):
    body = {"prompt": "\x01" * 300_000, "n": 128}
    assert (
        "maximum context length" in server.request("POST", COMPLETIONS, body).error(400)["message"]
    )
