"""What a request may say about its images. tests/oracle/test_vision.py has more sizes."""

import json
import os
import re

import pytest
from caching import CHAT, EXACTLY, measure
from media.pictures import asking, clear_left, noise, over_white, part
from PIL import Image
from serving import Server

DIRECT = {"chat_template_kwargs": {"enable_thinking": False}, "temperature": 0}
PHOTO = part(Image.new("RGB", (1000, 700)))
URL = PHOTO["image_url"]["url"]
DOT = part(Image.new("RGB", (10, 7)))


@pytest.fixture(scope="module")
def roomy(tessera, miniature):
    with Server(tessera, "serve", miniature, *EXACTLY) as running:
        yield running


def tokenize(server, image, **fields):
    body = {"messages": [{"role": "user", "content": [image]}], **fields}
    return server.request("POST", "/tokenize", body)


def count(server, tokenizer, image, **fields):
    response = tokenize(server, image, **fields)
    assert response.status == 200, response.body
    return response.json()["tokens"].count(tokenizer.token_to_id("<|image_pad|>"))


def in_each_dialect(file, **fields):
    """A path, a body, and where the text is in the whole reply and in an event."""
    url, question = part(file)["image_url"]["url"], "What do you see?"
    source = {"type": "base64", "media_type": "image/png", "data": url.split(",")[1]}
    blocks = [{"type": "image", "source": source}, {"type": "text", "text": question}]
    items = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": question}]
    yield (
        CHAT,
        {"messages": asking(file), **fields},
        lambda reply: reply["choices"][0]["message"]["content"],
        lambda event: event["choices"][0]["delta"].get("content"),
    )
    yield (
        "/v1/messages",
        {"messages": [{"role": "user", "content": blocks}], "max_tokens": 30, **fields},
        lambda reply: reply["content"][-1]["text"],
        lambda event: event.get("delta", {}).get("text"),
    )
    yield (
        "/v1/responses",
        {"input": [{"role": "user", "content": items}], **fields},
        lambda reply: reply["output"][-1]["content"][0]["text"],
        lambda event: event["type"] == "response.output_text.delta" and event["delta"],
    )


@pytest.mark.parametrize(
    ("left", "fields"),
    [
        ("white", {}),
        ("red", {"media_io_kwargs": {"image": {"rgba_background_color": [220, 20, 20]}}}),
    ],
)
def test_what_is_clear_shows_the_background(roomy, miniature, left, fields):
    file = (miniature.parent / "clear-left.png").read_bytes()
    for path, body, whole, piece in in_each_dialect(file, **DIRECT, **fields):
        stream = roomy.request("POST", path, body | {"stream": True}).body.decode()
        events = map(json.loads, re.findall(r"^data: (\{.*)$", stream, re.MULTILINE))
        assert "".join(piece(event) or "" for event in events) == f"Left {left}, right blue."
        assert whole(roomy.post(path, **body)) == f"Left {left}, right blue."


def test_each_dialect_passes_sizes_on(roomy):
    def prompt_tokens(**fields):
        for path, body, *_ in in_each_dialect(URL, **DIRECT, **fields):
            body |= {"max_tokens": 1, "max_output_tokens": 16, "cache_salt": f"{path}{fields}"}
            usage = roomy.post(path, **body)["usage"]
            yield usage.get("prompt_tokens") or usage["input_tokens"]

    usual = list(prompt_tokens())
    wider = prompt_tokens(mm_processor_kwargs={"max_pixels": 100_000})
    assert [b - a for a, b in zip(usual, wider, strict=True)] == [88 - 12] * 3
    whole = prompt_tokens(vl_high_resolution_images=True)
    assert [b - a for a, b in zip(usual, whole, strict=True)] == [682 - 12] * 3


# The counts are those of transformers' smart_resize. The miniature's own limits give 12 and 6.
@pytest.mark.parametrize(
    ("image", "kwargs", "tokens"),
    [
        (PHOTO, {"fps": 2, "videos_kwargs": {"max_pixels": 1}, "do_rescale": True}, 12),
        (PHOTO, {"max_pixels": 100_000}, 88),
        (PHOTO, {"max_pixels": 1e5, "min_pixels": None}, 88),
        (PHOTO, {"size": {"longest_edge": 100_000}}, 88),
        (PHOTO, {"max_pixels": 1, "images_kwargs": {"max_pixels": 100_000}}, 88),
        (PHOTO, {"max_pixels": 10**30}, 682),
        (DOT, {"min_pixels": 100_000}, 108),
        (DOT, {"size": {"shortest_edge": 100_000, "longest_edge": 200_000}}, 108),
        (DOT | {"min_pixels": 100_000}, None, 108),
        (PHOTO | {"max_pixels": 100_000}, {"max_pixels": 5000}, 88),
        ({"image_url": {"url": URL, "max_pixels": 100_000}}, None, 88),
        ({"type": "image", "image": URL, "max_pixels": 100_000}, None, 88),
        (PHOTO | {"resized_width": 420, "resized_height": 280}, None, 13 * 9),
        (part(URL, detail="original"), None, 682),
        (part(URL, detail="low"), {"max_pixels": 10**6}, 19 * 13),
        (part(Image.new("RGB", (320, 160))), {"do_resize": False}, 50),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_sizes_are_honoured(roomy, tokenizer, image, kwargs, tokens):
    assert count(roomy, tokenizer, image, mm_processor_kwargs=kwargs) == tokens


@pytest.mark.parametrize(
    ("members", "kwargs", "words"),
    [
        ({}, {"min_pixels": 2**25}, "by max_pixels or min_pixels the image would have"),
        ({}, {"min_pixels": 10**30}, "this server's limit is"),
        ({"resized_width": 2**26, "resized_height": 2**26}, {}, "by resized_width"),
        ({"resized_width": 64}, {}, "give both"),
        ({"max_pixels": 0}, {}, "max_pixels is no count"),
        ({"detail": "fine"}, {}, "detail cannot be"),
        ({}, {"max_pixels": "many"}, "mm_processor_kwargs: max_pixels is no count"),
        ({}, {"do_resize": False}, "not multiples of 32"),
        ({}, {"size": {"height": 64, "width": 64}}, "height is not supported"),
        ({}, {"size": 64}, "size is not a JSON object"),
        ({}, {"images_kwargs": {"image_mean": [0, 0, 0]}}, "image_mean is not supported"),
        ({}, {"resample": 2}, "resample can only be 3"),
        ({}, {"max_pixel": 5000}, "max_pixel is not supported"),
    ],
)
def test_what_is_not_done_is_refused(roomy, members, kwargs, words):
    response = tokenize(roomy, PHOTO | members, mm_processor_kwargs=kwargs)
    assert words in response.error(400)["message"]


def test_the_limit_on_what_a_request_may_ask(tessera, miniature, tokenizer):
    limit = '{"image": {"width": 512, "height": 256}}'
    with Server(tessera, "serve", miniature, "--limit-mm-per-prompt", limit) as server:
        refused = tokenize(server, PHOTO | {"max_pixels": 10**6}).error(400)["message"]
        assert "992 x 704 pixels, and this server's limit is 131072" in refused
        assert count(server, tokenizer, DOT | {"max_pixels": 10**6}) == 6
        assert count(server, tokenizer, part(URL, detail="original")) == 13 * 9
        # Rounding takes a sliver furthest past the limit, and the tower must have room for it.
        sliver = part(Image.new("RGB", (1000, 5))) | {"min_pixels": 131072}
        assert server.chat([{"role": "user", "content": [sliver]}], max_tokens=1).choices


def test_the_limit_yields_to_a_lack_of_memory(tessera, miniature):
    """This tower takes at least 128 KiB a token, and an eighth of 2 GiB holds under 2,048."""
    tower = {"vision_config": {"depth": 1, "intermediate_size": 16384}}
    share = min(1, 2**31 / (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")))
    flags = ["--load-format=dummy", "--hf-overrides", json.dumps(tower), "--max-model-len=2K"]
    with Server(tessera, "serve", miniature, *flags, "--gpu-memory-utilization", share) as server:
        refused = tokenize(server, DOT | {"min_pixels": 2**21}).error(400)["message"]
    assert 16384 < int(re.findall(r"limit is (\d+)", refused)[0]) < 2**21


def test_a_flag_past_every_limit_scales_nothing_down(tessera, miniature, tokenizer):
    flags = ["--mm-processor-kwargs.max_pixels=469762048", "--limit-mm-per-prompt.image.width=1000"]
    with Server(tessera, "serve", miniature, *flags) as server:
        assert count(server, tokenizer, PHOTO) == 682
        refused = tokenize(server, part(Image.new("RGB", (2000, 1000)))).error(400)["message"]
    assert "by max_pixels" in refused


def test_a_large_image_is_seen_as_if_the_flag_had_allowed_it(tessera, miniature, roomy):
    def logprobs(server, **fields):
        body = {"messages": asking(noise(700, 500)), "max_tokens": 4, "logprobs": True}
        reply = server.post(CHAT, **body, **DIRECT, **fields)
        return [token["logprob"] for token in reply["choices"][0]["logprobs"]["content"]]

    flags = ["--mm-processor-kwargs.max_pixels=400000", "--limit-mm-per-prompt.image.width=1"]
    with Server(tessera, "serve", miniature, *EXACTLY, *flags) as server:
        expected = logprobs(server)
    assert logprobs(roomy) != pytest.approx(expected, abs=1e-5)
    wider = logprobs(roomy, mm_processor_kwargs={"max_pixels": 400000})
    assert wider == pytest.approx(expected, abs=1e-5)


def test_the_caches_follow_the_pixels_that_the_model_sees(roomy):
    def is_encoded(image, **fields):
        before = roomy.metrics()["image_encodings_total"]
        measure(roomy, CHAT, messages=asking(image), max_tokens=1, cache_salt="own", **fields)
        return roomy.metrics()["image_encodings_total"] > before

    clear, black = clear_left(), {"image": {"rgba_background_color": [0, 0, 0]}}
    assert is_encoded(clear)
    assert not is_encoded(over_white(clear))
    assert is_encoded(clear, media_io_kwargs=black)
    assert not is_encoded(clear.convert("RGB"))
    assert is_encoded(clear, mm_processor_kwargs={"min_pixels": 50_000})
    assert not is_encoded(clear, mm_processor_kwargs={"max_pixels": 50_000})
