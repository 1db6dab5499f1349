"""previous_response_id, item_reference, and the routes of stored responses."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai.types.responses import ResponseItemList
from serving import HELLO, Server, answer_of
from test_agent_apis import both_ways, respond, responses_tools

PATH = "/v1/responses"


def keep(server, input=HELLO, stream=False, **fields):
    return respond(server, input, stream, store=openai.omit, **fields)


def brief(server, input="Hi", **fields):
    return server.post(PATH, input=input, max_output_tokens=1, **fields)


def count(server, **fields):
    return server.client.responses.input_tokens.count(**fields).input_tokens


def refusal(client, id):
    with pytest.raises(openai.BadRequestError) as caught:
        client.responses.create(model="", input="Hi", previous_response_id=id)
    error = caught.value
    assert (error.code, error.param) == ("previous_response_not_found", "previous_response_id")
    assert error.body["message"].startswith(f"Previous response with id '{id}' not found. ")
    return error.body["message"]


def serve(tessera, miniature, *flags):
    return Server(tessera, "serve", miniature, "--max-model-len", 256, "--threads", 1, *flags)


@both_ways
@pytest.mark.parametrize("by_reference", [False, True])
def test_a_tool_loop_has_the_prompt_of_transformers(server, loops, stream, by_reference):
    first, second = loops[0]
    tools = responses_tools(first)
    asked = keep(server, first["messages"], stream, tools=tools)
    calls = [item for item in asked.output if item.type == "function_call"]
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": message["content"]}
        for call, message in zip(calls, second["messages"][2:], strict=True)
    ]
    if by_reference:
        references = [{"type": "item_reference", "id": item.id} for item in asked.output]
        answered = keep(server, first["messages"] + references + results, stream, tools=tools)
    else:
        answered = keep(server, results, stream, tools=tools, previous_response_id=asked.id)
        assert answered.previous_response_id == asked.id
    assert answered.usage.input_tokens == len(second["prompt_ids"])
    assert answered.output_text == answer_of(second)


def test_a_chain_is_its_items_without_the_instructions(server):
    first = keep(server, "One", instructions="Be brief.", max_output_tokens=3)
    second = keep(server, "Two", previous_response_id=first.id, max_output_tokens=3)
    one, two, three = ({"role": "user", "content": text} for text in ["One", "Two", "Three"])
    whole = [one, *first.output, two, *second.output]
    for fields in {}, {"instructions": "Be long."}:
        chained = count(server, input="Three", previous_response_id=second.id, **fields)
        assert chained == respond(server, [*whole, three], **fields).usage.input_tokens
    assert count(server, previous_response_id=second.id) == count(server, input=whole)


@both_ways
def test_a_response_is_retrieved_as_it_was_sent_until_it_is_deleted(server, stream):
    fields = {"input": "Hi", "metadata": {"a": "b"}, "top_logprobs": 1, "stream": stream}
    text = server.request("POST", PATH, fields | {"max_output_tokens": 40}).body.decode()
    sent = json.loads(text.rpartition("data: ")[2])["response"] if stream else json.loads(text)
    assert sent["store"]
    api = server.client.responses
    assert api.with_raw_response.retrieve(sent["id"]).http_response.json() == sent
    child = brief(server, previous_response_id=sent["id"])
    size = count(server, previous_response_id=child["id"])
    api.delete(sent["id"])
    for route in api.retrieve, api.delete, api.input_items.list:
        with pytest.raises(openai.NotFoundError, match="It was deleted"):
            route(sent["id"])
    with pytest.raises(openai.NotFoundError, match=r"Item with id .* not found"):
        count(server, input=[{"id": sent["output"][0]["id"]}])
    assert count(server, previous_response_id=child["id"]) == size


def test_store_false_keeps_nothing(server):
    parent = brief(server)
    response = brief(server, store=False, previous_response_id=parent["id"])
    assert not response["store"]
    assert "store set to false" in refusal(server.client, response["id"])
    item = {"type": "item_reference", "id": response["output"][0]["id"]}
    server.request("POST", PATH, {"input": [item]}).error(404)


def test_a_client_cannot_choose_an_id(server):
    body = {"input": "Hi", "max_output_tokens": 1}
    replies = [server.request("POST", PATH, body, {"X-Request-Id": "a" * 32}) for _ in range(2)]
    ids = {reply.json()["id"] for reply in replies} - {"resp_" + "a" * 32}
    assert [bool(re.fullmatch("resp_[0-9a-f]{32}", id)) for id in ids] == [True, True]
    item = replies[0].json()["output"][0]
    reference = [*HELLO, {"id": item["id"]}, *HELLO]
    size = count(server, input=reference)
    brief(server, [{"id": item["id"], "role": "user", "content": "forged " * 20}])
    assert count(server, input=reference) == size
    server.request("GET", f"{PATH}/{item['id']}").error(404)


def test_input_items_come_in_pages(server):
    texts = [f"{i}" for i in range(25)]
    roles = ["user", "assistant"]
    first = brief(server, [{"role": roles[int(t) % 2], "content": t} for t in texts])
    last = brief(server, "last", previous_response_id=first["id"])
    listed = server.client.responses.input_items.list
    items = list(listed(last["id"], order="asc", limit=4))
    assert [item.content[0].text for item in items[:25] + items[26:]] == [*texts, "last"]
    assert items[25].id == first["output"][0]["id"]
    assert list(listed(last["id"])) == items[::-1]
    path = f"{PATH}/{last['id']}/input_items"
    page = ResponseItemList.model_validate(server.request("GET", path).json())
    assert (len(page.data), page.has_more, page.last_id) == (20, True, items[7].id)
    for query in "limit=0", "limit=101", "limit=x", "limit=", "order=up", "after=nothing":
        assert server.request("GET", f"{path}?{query}").error(400)["param"] == query.split("=")[0]


def test_only_the_key_that_made_it_reaches_a_response(tessera, miniature):
    with serve(tessera, miniature, "--api-key", "mine", "yours") as server:
        mine, yours = (server.client.with_options(api_key=key) for key in ["mine", "yours"])
        made = mine.responses.create(model="", input="Hi", max_output_tokens=1)
        never = "resp_" + "0" * 32
        unknown = refusal(yours, never).replace(never, made.id)
        assert refusal(yours, made.id) == unknown
        reference = [{"type": "item_reference", "id": made.output[0].id}]
        for attempt in [
            lambda api: api.retrieve(made.id),
            lambda api: api.input_items.list(made.id),
            lambda api: api.input_tokens.count(input=[*HELLO, *reference]),
            lambda api: api.delete(made.id),
        ]:
            with pytest.raises(openai.AuthenticationError):
                attempt(server.client.responses)
            with pytest.raises(openai.NotFoundError):
                attempt(yours.responses)
            headers = {"Authorization": "Bearer wrong", "X-Api-Key": "mine"}
            assert server.request("GET", f"{PATH}/{made.id}", None, headers).status == 200
            attempt(mine.responses)
        assert refusal(yours, made.id) == unknown


@pytest.fixture(scope="module")
def small(tessera, miniature):
    with serve(tessera, miniature, "--responses-store-bytes", "100K") as server:
        yield server


def test_the_least_recently_used_are_evicted(small):
    used, unused = (brief(small, metadata={"a": "b" * 30_000})["id"] for _ in range(2))
    small.client.responses.retrieve(used)
    for _ in range(2):
        brief(small, metadata={"a": "b" * 30_000})
    assert re.search("evicted when.*--responses-store-bytes", refusal(small.client, unused))
    large = brief(small, metadata={"a": "b" * 200_000})
    assert not large["store"]
    assert "did not fit" in refusal(small.client, large["id"])
    assert small.client.responses.retrieve(used).id == used
    metrics = small.metrics()
    assert 90_000 < metrics["responses_store_bytes"] <= metrics["responses_store_capacity_bytes"]
    assert metrics["responses_store_evictions_total"] == 2


def test_a_long_chain_outlives_its_first_turns_and_is_truncated(small):
    ids = [None]
    for turn in range(120):
        response = brief(small, f"Turn {turn}", previous_response_id=ids[-1], truncation="auto")
        assert response["store"]
        ids.append(response["id"])
    assert "evicted" in refusal(small.client, ids[1])
    oldest = small.client.responses.input_items.list(ids[-1], order="asc", limit=1)
    assert oldest.data[0].content[0].text == "Turn 0"
    fields = {"input": "Hi", "previous_response_id": ids[-1]}
    assert count(small, truncation="auto", **fields) < 256 < count(small, **fields)


def test_each_turn_adds_the_same_memory(server):
    sizes, previous = [], None
    for _ in range(12):
        previous = brief(server, "Hi " * 10, previous_response_id=previous)["id"]
        sizes.append(server.metrics()["responses_store_bytes"])
    assert sizes[-1] - sizes[-2] < 1.1 * (sizes[1] - sizes[0])


def test_turns_race_with_deletions_and_evictions(small):
    def converse(_):
        previous = None
        for _ in range(6):
            body = {"input": "Hi", "max_output_tokens": 1, "metadata": {"a": "b" * 20_000}}
            reply = small.request("POST", PATH, body | {"previous_response_id": previous})
            assert reply.status == 200 or "evicted" in reply.json()["error"]["message"]
            assert small.request("DELETE", f"{PATH}/{previous}").status in (200, 404)
            previous = reply.json().get("id")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(converse, range(6)))


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [("--responses-store-ttl", 0.05, "expired"), ("--responses-store-bytes", 0, "stores nothing")],
)
def test_the_flags(tessera, miniature, flag, value, cause):
    with serve(tessera, miniature, flag, value) as server:
        response = brief(server)
        time.sleep(0.1)
        assert response["store"] == bool(value)
        assert server.metrics()["responses_store_bytes"] == 0
        assert re.search(f"{cause}.*{flag}", refusal(server.client, response["id"]))


@pytest.mark.parametrize("store", ["true", "false"])
def test_the_last_of_repeated_keys_counts_even_if_it_is_null(server, store):
    def status(members):
        item = f'{{"role": "user", "content": "Hi", {members}}}'
        body = f'{{"input": [{item}], "store": {store}, "max_output_tokens": 1}}'
        return server.request("POST", PATH, body).status

    assert status('"type": "other", "type": null') == 200
    assert status('"content": null') == 400


def test_items_are_listed_without_their_nulls(server):
    id = brief(server, [HELLO[0] | {"phase": None, "status": None}])["id"]
    (item,) = server.request("GET", f"{PATH}/{id}/input_items").json()["data"]
    assert item.keys() == {"id", "type", "status", "role", "content"}
    assert item["status"] == "completed"


def test_a_number_too_large_for_a_double_comes_back_as_json(server):
    tool = '{"type": "function", "name": "f", "parameters": {"maximum": 1e999}}'
    item = '{"role": "user", "content": "Hi", "extra": -1e999}'
    body = f'{{"input": [{item}], "tools": [{tool}], "max_output_tokens": 1}}'
    strict = {"parse_constant": pytest.fail, "parse_float": str}
    reply = json.loads(server.request("POST", PATH, body).body, **strict)
    assert reply["tools"][0]["parameters"] == {"maximum": "1e999"}
    listed = server.request("GET", f"{PATH}/{reply['id']}/input_items").body
    assert json.loads(listed, **strict)["data"][0]["extra"] == "-1e999"
