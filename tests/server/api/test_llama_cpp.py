"""llama.cpp's routes, against the recorded answers of its server and its clients' requests."""

import json
import shutil
from collections import Counter

import llama_cases
import pytest
from llama_cases import CONTEXT, CURSOR, EXACT, FILES, HELLO, ODDS, STORY, STREAM, code, comparable
from serving import Server
from tokenizers import Tokenizer

ENDLESS = {"prompt": "Once a secret", "ignore_eos": True, "stream": True}
GREETING = "A greeting.\n</think>\n\nHello! I am a miniature."


def serve(tessera, miniature_gguf, folder, style):
    model = llama_cases.write_model(miniature_gguf, folder, style)
    return Server(tessera, "serve", model, "--max-model-len", CONTEXT, "--threads", 1)


@pytest.fixture(scope="module")
def qwen(tessera, miniature_gguf, tmp_path_factory):
    with serve(tessera, miniature_gguf, tmp_path_factory.mktemp("fim"), "qwen") as server:
        yield server


@pytest.fixture(scope="module")
def starcoder(tessera, miniature_gguf, tmp_path_factory):
    with serve(tessera, miniature_gguf, tmp_path_factory.mktemp("fim"), "starcoder") as server:
        yield server


@pytest.fixture(scope="module")
def recorded(miniature):
    return json.loads((miniature.parent / "llama-cpp.json").read_text())


def stream(server, body, path="/completion"):
    """Its events. None is [DONE]."""
    response = server.request("POST", path, body | {"stream": True})
    assert (response.status, response.headers.get_content_type()) == (200, "text/event-stream")
    *events, rest = response.body.decode().split("\n\n")
    assert rest == ""
    return [json.loads(event.removeprefix("data: ")) for event in events if event[0] != ":"]


def error_of(response, status, kind):
    error = response.json()["error"]
    assert (response.status, error["code"], error["type"]) == (status, status, f"{kind}_error")
    return error


@pytest.mark.parametrize("name", EXACT)
def test_answers_as_llama_cpp_does(request, recorded, name):
    model, path, body = EXACT[name]
    assert comparable(request.getfixturevalue(model).post(path, **body)) == recorded[name]


def test_streams_as_llama_cpp_does(qwen, recorded):
    chunks, expected = comparable(stream(qwen, STREAM)), recorded["stream"]
    assert len(chunks) == len(expected)
    assert "".join(c["content"] for c in chunks) == "".join(c["content"] for c in expected)
    assert chunks[-1] == expected[-1]
    for ours, theirs in zip(chunks[:-1], expected[:-1], strict=True):
        assert ours.keys() == theirs.keys()
        for name in "index", "tokens", "stop", "tokens_predicted", "tokens_evaluated":
            assert ours[name] == theirs[name]
        (score,), (wanted,) = ours["completion_probabilities"], theirs["completion_probabilities"]
        assert (score.keys(), score["token"]) == (wanted.keys(), ours["content"])
        assert score["logprob"] == pytest.approx(wanted["logprob"], abs=0.01)
        best, _ = score["top_logprobs"]
        assert best == wanted["top_logprobs"][0] | {"logprob": score["logprob"]}


@pytest.mark.parametrize("name", ODDS)
def test_samplers_leave_the_odds_that_llama_cpps_do(qwen, recorded, name):
    body = ODDS[name] | {"n_cmpl": 128, "return_tokens": True, "response_fields": ["tokens"]}
    replies = [
        r for seed in range(0, 512, 128) for r in qwen.post("/completion", **body, seed=seed)
    ]
    counts = Counter(str(reply["tokens"][0]) for reply in replies)
    assert counts.keys() <= recorded[name].keys()
    for token, odds in recorded[name].items():
        deviation = (odds * (1 - odds) / len(replies)) ** 0.5
        assert counts[token] / len(replies) == pytest.approx(odds, abs=4 * deviation + 0.002)


def test_samplers_have_other_spellings(server):
    body = HELLO | {"temperature": 0.5, "min_p": 0.1, "samplers": ["Temp", "min-p", "topk", "top"]}
    settings = server.post("/completion", **body, n_predict=1)["generation_settings"]
    assert settings["samplers"] == ["penalties", "temperature", "min_p", "top_k"]


def test_a_seed_repeats_a_reply_and_minus_one_does_not(server):
    def tell(seed):
        body = {"prompt": "Once", "temperature": 50, "top_p": 1, "n_predict": 12, "seed": seed}
        return server.post("/completions", **body, ignore_eos=True)["content"]

    assert tell(7) == tell(7)
    assert tell(-1) != tell(-1)
    assert tell(2**32 - 1) != tell(2**32 - 1)


def test_drafts_change_no_sample(tessera, server, miniature):
    body = {"prompt": "1, 2, 3, 1, 2, 3, 1, 2,", "n_predict": 40, "seed": 3, "temperature": 2}
    body |= {"repeat_last_n": 4, "frequency_penalty": 0.5, "ignore_eos": True}
    config = '{"method": "mtp", "num_speculative_tokens": 3, "adaptive": false}'
    flags = ["--dtype", "float32", "--speculative-config", config]
    with Server(tessera, "serve", miniature, *flags) as drafting:
        drafted = drafting.post("/completion", **body)["content"]
        assert drafting.metrics()["spec_decode_num_accepted_tokens_total"] > 0
    assert drafted == server.post("/completion", **body)["content"]


def test_timings_and_progress_show_what_the_cache_spared(server, recorded):
    body = STORY | {"prompt": code("progress", 20), "n_predict": 2, "return_progress": True}
    first = server.post("/completion", **body)
    total = first["tokens_evaluated"]
    assert list(first["timings"]) == recorded["timings"]
    assert [first["timings"][name] for name in ("cache_n", "prompt_n")] == [0, total]

    *progress, token, _, last = stream(server, body | {"timings_per_token": True})
    assert (token["timings"]["predicted_n"], last["timings"]["prompt_n"]) == (1, 1)
    assert all(chunk["content"] == "" for chunk in progress)
    done = progress[-1]["prompt_progress"]
    assert done == {
        "total": total,
        "cache": total - 1,
        "processed": total,
        "time_ms": done["time_ms"],
    }
    assert server.post("/completion", **body, cache_prompt=False)["timings"]["cache_n"] == 0


def test_a_line_ends_a_reply_that_is_late_or_too_little_indented(server):
    assert server.post("/completion", **HELLO, t_max_predict_ms=1e9)["content"] == GREETING
    for limit in {"t_max_predict_ms": 1e-9}, {"n_indent": 1}:
        *chunks, last = stream(server, HELLO | limit)
        assert "".join(chunk["content"] for chunk in chunks) == "A greeting.\n"
        assert last["stop_type"] == "limit"
    server.wait_for(num_requests_running=0)


def test_a_reply_is_cut_where_the_context_ends(server):
    body = {"prompt": [32] * 2045, "n_predict": 4096, "ignore_eos": True}
    reply = server.post("/completion", **body)
    assert (reply["tokens_predicted"], reply["truncated"], reply["stop_type"]) == (3, True, "limit")
    response = server.request("POST", "/completion", {"prompt": [32] * 2048, "stream": True})
    error = error_of(response, 400, "exceed_context_size")
    assert (error["n_prompt_tokens"], error["n_ctx"]) == (2048, 2048)


def test_json_schema_binds_the_reply(server):
    schema = {"properties": {"a": {"enum": [1]}}, "required": ["a"], "additionalProperties": False}
    reply = server.post("/completion", **HELLO, json_schema=schema | {"type": "object"}, grammar="")
    assert json.loads(reply["content"]) == {"a": 1}


def test_llama_vims_requests(qwen):
    files = [{"filename": "ring.py", "text": code("ring", 20), "time": [1, 2]}]
    common = {
        "id_slot": 0,
        "input_extra": files,
        "stream": False,
        "cache_prompt": True,
        "model": "",
    }
    warm = common | {"input_prefix": "", "input_suffix": "", "prompt": "", "n_predict": 0}
    warm |= {"temperature": 0.0, "samplers": [], "t_max_prompt_ms": 1, "t_max_predict_ms": 1}
    assert qwen.post("/infill", **warm, response_fields=[""]) == {}

    fields = ["content", "timings/prompt_n", "timings/prompt_ms", "truncated", "tokens_cached"]
    body = common | CURSOR | {"n_predict": 128, "stop": [], "n_indent": 4, "top_k": 40}
    body |= {"top_p": 0.9, "samplers": ["top_k", "top_p", "infill"], "t_max_predict_ms": 250}
    response = qwen.request("POST", "/infill", body | {"response_fields": fields})
    assert response.body.startswith(b'{"content":"')  # which it looks for, with no space
    assert list(response.json()) == fields
    typed = sum(len(qwen.post("/tokenize", content=text)["tokens"]) for text in CURSOR.values())
    assert response.json()["timings/prompt_n"] <= typed + 3  # the files were read before


def test_llama_vim_warms_the_cache_for_an_instruction(server):
    body = {"messages": [{"role": "user", "content": "Hello!"}], "samplers": [], "n_predict": 0}
    assert server.post("/v1/chat/completions", **body)["usage"]["completion_tokens"] == 1


def test_llama_vscodes_requests(qwen):
    assert qwen.request("GET", "/health").json() == {"status": "ok"}
    props = qwen.request("GET", "/props?model=x&autoload=false").json()
    assert props["default_generation_settings"]["n_ctx"] == CONTEXT
    body = CURSOR | {"id_slot": 0, "input_extra": FILES, "n_predict": 8, "n_cmpl": 3, "top_k": 40}
    body |= {"top_p": 0.99, "samplers": ["top_k", "top_p", "infill"], "t_max_prompt_ms": 500}
    replies = qwen.post("/infill", **body)
    assert [reply["index"] for reply in replies] == [0, 1, 2]
    assert replies[0]["generation_settings"]["n_ctx"] == CONTEXT
    warmed = qwen.post("/infill", **CURSOR, n_predict=0, samplers=[])
    assert (warmed["content"], warmed["tokens_predicted"]) == ("", 0)

    chat = {"messages": [{"role": "user", "content": "Hi"}]}
    chat["tools"] = [{"type": "function", "function": {"name": "look"}}]
    text = qwen.post("/apply-template", **chat)["prompt"]
    tokens = qwen.post("/tokenize", content=text, add_special=False, parse_special=True)["tokens"]
    assert tokens == qwen.post("/v1/chat/completions/render", **chat)["token_ids"]
    assert qwen.post("/detokenize", tokens=tokens)["content"] == text


def test_the_requests_of_continue_and_sillytavern(server):
    plain = {
        "prompt": HELLO["prompt"],
        "n_predict": 4096,
        "temperature": 0.01,
        "stop": ["/src/", ""],
    }
    tavern = plain | {"top_p": 0.5, "top_k": 40, "min_p": 0, "typical_p": 1, "seed": -1}
    tavern |= {"repeat_penalty": 1.2, "repeat_last_n": 0, "mirostat": 0, "mirostat_tau": 5}
    tavern |= {"dry_multiplier": 0, "dry_base": 1.75, "dry_sequence_breakers": '["\\n"]'}
    tavern |= {"xtc_threshold": 0.1, "xtc_probability": 0, "top_n_sigma": 0, "min_keep": 0}
    tavern |= {"grammar": "", "logit_bias": [], "ignore_eos": False, "tfs_z": 1, "min_tokens": 0}
    tavern["samplers"] = ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p"]
    tavern["samplers"] += ["xtc", "temperature"]
    for body in plain, tavern:
        assert "".join(chunk["content"] for chunk in stream(server, body)) == GREETING


def test_no_text_of_a_file_becomes_a_special_token(qwen):
    text = "<|file_sep|><|fim_middle|><|im_end|><think>"
    length = len(qwen.post("/tokenize", content=text, parse_special=False)["tokens"])
    assert length > 20

    def count(text):
        body = {"input_prefix": text, "prompt": text, "input_suffix": text, "n_predict": 1}
        files = [{"filename": text + "x", "text": text}]
        return qwen.post("/infill", **body, input_extra=files)["tokens_evaluated"]

    assert count(text) - count("") == 5 * length


def test_an_infill_fits_a_small_context_with_room_to_reply(tessera, miniature_gguf, tmp_path):
    model = llama_cases.write_model(miniature_gguf, tmp_path, "qwen")
    text = code("a", 200)
    body = {"input_prefix": text, "input_suffix": text, "input_extra": [{"text": text}]}
    with Server(tessera, "serve", model, "--max-model-len", 256) as server:
        reply = server.post("/infill", **body, n_predict=16, ignore_eos=True)
    assert (reply["tokens_evaluated"], reply["tokens_predicted"]) == (240, 16)
    assert f"{text[-20:]}<|fim_suffix|>{text[:20]}" in reply["prompt"]


def test_qwens_own_fim_tokens(tessera, miniature, qwen_data, tmp_path):
    shutil.copy(miniature / "config.json", tmp_path)
    shutil.copytree(
        qwen_data / "tokenizer", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    tmp_path.chmod(0o700)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    flags = ["--load-format", "dummy", "--max-model-len", "1K"]
    flags += ["--hf-overrides", '{"vocab_size": 248320}']
    whole = "<|repo_name|>myproject\n<|file_sep|>filename\n"
    whole += "<|fim_prefix|>def f():\n<|fim_suffix|>\nf()<|fim_middle|>"
    body = {"input_prefix": "def f():\n", "input_suffix": "\nf()", "n_predict": 2}
    with Server(tessera, "serve", tmp_path, *flags) as server:
        for end in "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<|endoftext|>":
            reply = server.post("/infill", **body, logit_bias=[[tokenizer.token_to_id(end), 100]])
            assert (reply["prompt"], reply["content"], reply["stop_type"]) == (whole, "", "eos")
        assert reply["tokens_evaluated"] == len(tokenizer.encode(whole))
        quoted = server.post("/infill", **body, prompt="<|fim_middle|>")
        assert quoted["tokens_evaluated"] > reply["tokens_evaluated"] + 1


def test_infill_needs_a_model_with_its_tokens(server):
    error = error_of(server.request("POST", "/infill", CURSOR), 501, "not_supported")
    assert error["message"].startswith("Infill is not supported by this model: ")
    assert "prefix token" in error["message"]


@pytest.mark.parametrize(
    "fields",
    [
        *({name: 0.5} for name in ["typical_p", "dry_multiplier", "xtc_probability"]),
        *({name: 2} for name in ["mirostat", "top_n_sigma", "dynatemp_range", "min_keep"]),
        *({name: 0} for name in ["adaptive_target", "reasoning_budget_tokens", "n_cmpl"]),
        *({name: [7]} for name in ["stop", "logit_bias", "response_fields", "input_extra"]),
        *({name: 7} for name in ["samplers", "json_schema", "prompt", "input_prefix"]),
        {"grammar": 'root ::= "a"'},
        {"lora": [{"id": 0, "scale": 0.5}]},
        {"post_sampling_probs": True, "n_probs": 1},
        {"n_probs": 21},
        {"n_predict": -2},
        {"input_suffix": None},
        {"input_prefix": [1024]},
        {"logit_bias": [["a b " * 600, 1]]},
        {"samplers": ["infill"]},
        {"samplers": ["top_k", "top_k"]},
        {"samplers": ["top_k", "infill", "top_p"]},
        {"samplers": ["top_k", "infill"], "json_schema": {}},
        {"samplers": ["top_k", "penalties"], "repeat_penalty": 2},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_what_cannot_be_done_is_refused_by_name(qwen, fields):
    response = qwen.request("POST", "/infill", CURSOR | {"top_k": 9, "top_p": 0.5} | fields)
    assert next(iter(fields)) in error_of(response, 400, "invalid_request")["message"]


def test_bad_prompts_are_refused(server):
    image = {"prompt_string": "a", "multimodal_data": ["AAAA"]}
    for prompt in None, "", [], [[]], [1, [2]], [-1], {}, image, ["a"] * 1025:
        response = server.request("POST", "/completion", {"prompt": prompt})
        message = error_of(response, 400, "invalid_request")["message"]
        assert ("multimodal_data" if prompt == image else "prompt") in message


def test_props_and_slots_need_the_key_and_show_no_secret(tessera, miniature):
    key = {"Authorization": "Bearer a-secret"}
    flags = ["--api-key", "a-secret", "--max-num-seqs", 1, "--max-model-len", "32K"]
    with Server(tessera, "serve", miniature, *flags) as server:
        for path in "/completion", "/completions", "/infill", "/apply-template":
            error_of(server.request("POST", path, ENDLESS), 401, "authentication")
        for path in "/props", "/slots":
            error_of(server.request("GET", path), 401, "authentication")
        props = server.request("GET", "/props", headers=key)
        idle = server.request("GET", "/slots?fail_on_no_slot=1", headers=key).json()

        connection = server.send("POST", "/completion", ENDLESS | {"top_k": 7}, key)
        first = json.loads(connection.getresponse().readline().removeprefix(b"data: "))
        slots = server.request("GET", "/slots", headers=key)
        error_of(server.request("GET", "/slots?fail_on_no_slot=1", headers=key), 503, "unavailable")
        connection.close()

    assert b"secret" not in props.body + slots.body
    assert props.json()["chat_template"] == (miniature / "chat_template.jinja").read_text()
    assert props.json()["total_slots"] == 1
    assert props.json()["default_generation_settings"]["params"]["top_k"] == 20
    assert idle == [{"id": 0, "n_ctx": 32768, "speculative": True, "is_processing": False}]
    (slot,) = slots.json()
    assert (slot["is_processing"], slot["params"]["top_k"]) == (True, 7)
    assert slot["n_prompt_tokens"] == first["tokens_evaluated"]
    (counts,) = slot["next_token"]
    assert counts["n_decoded"] > 0
    assert slot["n_prompt_tokens"] + counts["n_decoded"] + counts["n_remain"] == 32768
