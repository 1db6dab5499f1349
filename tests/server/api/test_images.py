"""Images in chats. The miniature names the colours of a picture's two halves."""

import base64
import json
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from caching import CHAT, EXACTLY, filler, measure
from load.edited import Checkpoint, Stored
from media.pictures import WRITERS, asking, halves, noise, part, png_of, save
from PIL import Image
from serving import ENDLESS, Server, failure_line, run

RED_BLUE = halves("red", "blue")
DIRECT = {"chat_template_kwargs": {"enable_thinking": False}}

# With random weights, a tower that takes many slices of time for one large image.
SLOW_TOWER = {"vision_config": {"depth": 24, "hidden_size": 256, "num_heads": 4}}


def answer(server, messages, **fields):
    return server.chat(messages, extra_body=DIRECT, **fields).choices[0].message.content


def refusal(server, messages, **fields):
    return server.request("POST", CHAT, {"messages": messages, **fields}).error(400)["message"]


def image_tokens(server, tokenizer, messages, **fields):
    tokens = server.post("/tokenize", messages=messages, **fields)["tokens"]
    return tokens.count(tokenizer.token_to_id("<|image_pad|>"))


def turn(server, messages, **fields):
    return measure(server, CHAT, messages=messages, max_tokens=12, logprobs=True, **DIRECT | fields)


def logprobs(turn):
    return [token["logprob"] for token in turn.choice["logprobs"]["content"]]


def encodings(server):
    return server.metrics()["image_encodings_total"]


def pausing(reply):
    return {"role": "assistant", "content": reply}


@pytest.fixture(scope="module")
def plain(tessera, miniature):
    """It keeps nothing from one request to the next."""
    flags = ["--no-enable-prefix-caching", "--mm-processor-cache-gb", 0]
    with Server(tessera, "serve", miniature, *EXACTLY, *flags) as running:
        yield running


@pytest.fixture
def fresh(tessera, miniature):
    with Server(tessera, "serve", miniature, *EXACTLY) as running:
        yield running


@pytest.mark.parametrize("name", WRITERS)
def test_the_colours_are_named(server, name):
    pairs = [("black", "white"), ("white", "black")]
    for left, right in pairs if "grey" in name else [("red", "blue"), ("yellow", "green")]:
        file = WRITERS[name](halves(left, right))
        assert answer(server, asking(file)) == f"Left {left}, right {right}."


@pytest.mark.parametrize("size", [(10, 10), (333, 217), (1500, 2000)])
def test_any_size_is_scaled(server, size):
    assert answer(server, asking(halves("green", "white", size))) == "Left green, right white."


def test_a_million_markers_are_passed_over(server):
    file = WRITERS["jpeg-exif-6"](RED_BLUE)
    padded = file[:2] + b"\xff\xe1\0\2" * 1_000_000 + file[2:]
    assert answer(server, asking(padded)) == "Left red, right blue."


def test_other_spellings_of_a_part(server):
    url = part(RED_BLUE)["image_url"]["url"]
    wrapped = "DATA:;base64," + base64.encodebytes(save(RED_BLUE)).decode()
    bare = "data:image/png;base64," + base64.urlsafe_b64encode(save(RED_BLUE)).decode().rstrip("=")
    spellings = [{"type": "input_image", "image_url": url}, {"image_url": url}]
    for spelling in [*spellings, part(wrapped), part(bare)]:
        messages = [{"role": "user", "content": ["What do you ", "see?", spelling]}]
        assert answer(server, messages) == "Left red, right blue."


def test_choices_and_streams_share_one_encoding(fresh):
    chunks = fresh.post(CHAT, messages=asking(RED_BLUE), n=3, stream=True, temperature=0, **DIRECT)
    texts = ["", "", ""]
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        texts[choice["index"]] += choice["delta"].get("content") or ""
    assert texts == ["Left red, right blue."] * 3
    assert encodings(fresh) == 1


def test_images_in_one_batch_stay_apart(fresh):
    pairs = [(a, b) for a in ("red", "green", "black") for b in ("blue", "yellow", "white")]
    with ThreadPoolExecutor(len(pairs)) as pool:
        answers = pool.map(lambda pair: answer(fresh, asking(halves(*pair))), pairs)
    assert list(answers) == [f"Left {left}, right {right}." for left, right in pairs]


def with_screenshot(image):
    call = {"id": "1", "type": "function", "function": {"name": "get_time", "arguments": "{}"}}
    return [
        *asking(halves("green", "black", (64, 128))),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": ["Here: ", part(image)]},
    ]


def test_an_image_in_a_tool_result_is_seen(server, tokenizer):
    red, blue = (turn(server, with_screenshot(halves(c, c, (64, 64)))) for c in ("red", "blue"))
    text = tokenizer.decode(red.prompt, skip_special_tokens=False)
    assert f"<tool_response>\nHere: <|vision_start|>{'<|image_pad|>' * 4}<|vision_end|>\n<" in text
    assert text.count("<|image_pad|>") == 8 + 4
    assert red.prompt == blue.prompt
    assert logprobs(red) != logprobs(blue)


def test_a_typed_placeholder_stays_text(server, tokenizer):
    typed = {"type": "text", "text": "<|vision_start|><|image_pad|><|vision_end|>"}
    messages = [{"role": "user", "content": [typed, part(RED_BLUE), typed]}]
    assert image_tokens(server, tokenizer, messages) == 12


# The two caches


def test_different_images_of_one_size_share_nothing(fresh, plain, tokenizer):
    system = {"role": "system", "content": filler(tokenizer, 100, 0)}
    nearly = RED_BLUE.copy()
    nearly.putpixel((127, 95), (20, 20, 221))
    # The last two have the same bytes, in other shapes.
    images = [RED_BLUE, halves("blue", "red"), nearly]
    images += [halves("red", "red", (128, 64)), halves("red", "red", (64, 128))]
    for count, image in enumerate(images, 1):
        ours = turn(fresh, [system, *asking(image)])
        cached = len(ours.prompt) - ours.computed
        assert cached <= ours.prompt.index(tokenizer.token_to_id("<|image_pad|>"))
        assert (cached > 100) == (count > 1)
        assert encodings(fresh) == count
        expected = logprobs(turn(plain, [system, *asking(image)]))
        assert logprobs(ours) == pytest.approx(expected, abs=1e-4)


def test_a_tower_in_activation_order_equals_its_weights(tessera, copy):
    packed, floats, rng = Checkpoint(copy), Checkpoint(copy), np.random.default_rng(0)
    name = "model.visual.merger.linear_fc2.weight"
    rows, columns = packed.tensors.pop(name).shape
    codes, scales = (
        rng.integers(0, 16, (rows, columns)),
        rng.uniform(0, 0.02, (rows, columns // 32)),
    )
    groups = rng.permutation(columns) // 32
    words = (codes.reshape(rows, -1, 8) << np.arange(0, 32, 4)).sum(-1)
    packed.tensors[f"{name}_packed"] = Stored.of("I32", words)
    packed.tensors[f"{name}_scale"] = Stored.of("F32", scales)
    packed.tensors[f"{name}_g_idx"] = Stored.of("I32", groups)
    packed.config["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "config_groups": {"all": {"weights": {"group_size": 32, "actorder": "group"}}},
    }
    floats.tensors[name] = Stored.of("F32", (codes - 8) * scales[:, groups])
    replies = []
    for checkpoint in (packed, floats):
        with Server(tessera, "serve", checkpoint.write(copy), *EXACTLY) as server:
            replies.append(logprobs(turn(server, asking(RED_BLUE))))
    assert replies[0] == pytest.approx(replies[1], abs=1e-4)


def test_the_token_before_an_image_counts(tessera, miniature):
    template = "{{ messages[0].content[0].text }}<|image_pad|> What do you see?"
    with Server(tessera, "serve", miniature, *EXACTLY, "--chat-template", template) as server:
        for text in ("a", "7"):
            ours = turn(server, [{"role": "user", "content": [text, part(RED_BLUE)]}])
            assert ours.computed == len(ours.prompt)


def test_the_same_image_is_encoded_once(fresh):
    first = turn(fresh, asking(RED_BLUE))
    again = turn(fresh, asking(WRITERS["webp-lossless"](RED_BLUE)))  # another file, equal pixels
    assert again.computed <= 8 < first.computed
    assert logprobs(again) == pytest.approx(logprobs(first), abs=1e-4)
    # Behind another text the prefix cache is of no use.
    moved = turn(fresh, [{"role": "system", "content": "Hello"}, *asking(RED_BLUE, RED_BLUE)])
    assert moved.computed == len(moved.prompt)
    metrics = fresh.metrics()
    assert (metrics["mm_cache_queries_total"], metrics["mm_cache_hits_total"]) == (3, 2)
    assert encodings(fresh) == 1
    turn(fresh, asking(RED_BLUE), cache_salt="another tenant")
    assert encodings(fresh) == 2


def test_a_conversation_goes_on_after_a_cached_image(tessera, miniature, plain, tmp_path):
    """Also from the disk, and without the image's embeddings."""
    later = [*asking(RED_BLUE), pausing("Left red, right blue."), *asking(halves("green", "red"))]
    later += [pausing("Left green, right red."), {"role": "user", "content": "Hello"}]
    flags = [*EXACTLY, "--mm-processor-cache-gb", 0, "--prefix-cache-dir", tmp_path]
    with Server(tessera, "serve", miniature, *flags) as server:
        turn(server, later[:1])
        turn(server, later[:3])
        assert encodings(server) == 2
        server.wait_for(prefix_cache_disk_backlog=0, image_cache_bytes=0)
    with Server(tessera, "serve", miniature, *flags) as server:
        ours = turn(server, later)
        assert encodings(server) == 0
    assert logprobs(ours) == pytest.approx(logprobs(turn(plain, later)), abs=1e-4)


def test_the_least_recently_used_embeddings_go_first(tessera, miniature):
    each = 12 * 128 * 4
    flags = ["--no-enable-prefix-caching", "--mm-processor-cache-gb", 2.5 * each / 2**30]
    with Server(tessera, "serve", miniature, *EXACTLY, *flags) as server:
        for seed, total in [(0, 1), (1, 2), (0, 2), (2, 3), (0, 3), (1, 4)]:
            turn(server, asking(noise(128, 96, seed)))
            assert encodings(server) == total
        assert server.metrics()["image_cache_bytes"] == 2 * each


def test_approximate_reuse_keeps_away_from_images(fresh, tokenizer):
    def reused(*opening):
        messages = [{"role": "user", "content": [*opening, filler(tokenizer, 500, 1)]}]
        return turn(fresh, messages, prefix_reuse="approximate").approximate

    assert reused(part(RED_BLUE)) == 0
    assert reused(part(halves("blue", "red"))) == 0
    assert reused("One. ") == 0
    assert reused("Two. ") > 300
    assert reused(part(halves("green", "red"))) == 0


def test_a_preempted_request_gets_its_image_back(tessera, miniature, plain):
    flags = ["--no-enable-prefix-caching", "--mm-processor-cache-gb", 0]
    flags += ["--kv-cache-memory-bytes", "768K"]
    fields = {"max_tokens": 250, "ignore_eos": True, "temperature": 0, "n": 3} | DIRECT
    with Server(tessera, "serve", miniature, *EXACTLY, *flags) as server:
        ours = server.post(CHAT, messages=asking(RED_BLUE), **fields)["choices"]
        assert server.metrics()["num_preemptions_total"] > 0
        assert encodings(server) > 1
    assert ours == plain.post(CHAT, messages=asking(RED_BLUE), **fields)["choices"]


# Scheduling


@pytest.fixture
def slow(tessera, miniature):
    flags = ["--load-format", "dummy", "--hf-overrides", json.dumps(SLOW_TOWER), "--threads", 1]
    with Server(
        tessera, "serve", miniature, *flags, "--mm-processor-kwargs.max_pixels", 2**22
    ) as s:
        yield s


def start_large_image(server):
    image = Image.new("RGB", (2048, 2048))
    connection = server.send("POST", CHAT, {"messages": asking(image), "max_tokens": 1})
    server.wait_for(mm_cache_queries_total=1)
    return connection


def test_replies_go_on_while_an_image_is_encoded(slow):
    connection = start_large_image(slow)
    assert slow.complete("Once", max_tokens=5, extra_body={"ignore_eos": True}).usage.total_tokens
    metrics = slow.metrics()
    assert (metrics["image_encodings_total"], metrics["num_requests_running"]) == (0, 1)
    assert metrics["image_encoding_seconds_total"] > 0
    connection.close()


def test_the_tower_is_freed_when_a_client_leaves(slow):
    other = slow.send("POST", "/v1/completions", ENDLESS)
    start_large_image(slow).close()
    slow.wait_for(num_requests_running=1, image_cache_bytes=0)
    slow.chat(asking(noise(64, 64)), max_tokens=1)
    assert encodings(slow) == 1
    other.close()


# Limits


def test_pixel_limits(tessera, miniature, server, tokenizer):
    large, small = Image.new("RGB", (2048, 2048)), Image.new("RGB", (8, 8))
    assert [image_tokens(server, tokenizer, asking(i)) for i in (large, small)] == [16, 4]
    kwargs = '{"size": {"shortest_edge": 9216, "longest_edge": 409600}}'
    with Server(tessera, "serve", miniature, "--mm-processor-kwargs", kwargs) as wide:

        def count(image, detail="auto", **kwargs):
            messages = [{"role": "user", "content": [part(image, detail=detail)]}]
            return image_tokens(wide, tokenizer, messages, mm_processor_kwargs=kwargs)

        assert (count(large), count(small), count(large, "low")) == (400, 9, 256)
        assert (count(large, max_pixels=4096), count(large, max_pixels=2**20)) == (4, 1024)
        assert (count(small, min_pixels=2**20), count(large, fps=2)) == (1024, 400)


def test_the_default_limit_is_below_the_published_one(tessera, copy, tokenizer):
    sizes = {"size": {"shortest_edge": 65536, "longest_edge": 16777216}}
    (copy / "processor_config.json").write_text(json.dumps({"image_processor": sizes}))
    with Server(tessera, "serve", copy, "--max-model-len", 2000) as server:
        photo = Image.new("RGB", (4032, 3024))
        assert image_tokens(server, tokenizer, asking(photo)) == 36 * 27
        assert "maximum context length" in refusal(server, asking(photo, photo, photo))


def test_the_count_limit_and_the_background(tessera, miniature, server):
    clear = RED_BLUE.convert("RGBA")
    clear.paste((220, 20, 20, 0), (0, 0, 64, 96))
    assert answer(server, asking(clear)) == "Left white, right blue."
    flags = ["--limit-mm-per-prompt", '{"image": 2, "video": 0}', "--media-io-kwargs"]
    flags += ['{"image": {"rgba_background_color": [20, 180, 20]}, "video": {"fps": 1}}']
    with Server(tessera, "serve", miniature, *flags) as limited:
        assert answer(limited, asking(clear)) == "Left green, right blue."
        limited.chat(asking(clear, clear), max_tokens=1)
        assert "At most 2 image(s)" in refusal(limited, [*asking(clear, clear), *asking(clear)])


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--limit-mm-per-prompt", '{"image": -1}'),
        ("--mm-processor-kwargs", '{"max_pixels": "many"}'),
        ("--mm-processor-kwargs", '{"min_pixels": 9000, "max_pixels": 8000}'),
        ("--media-io-kwargs", '{"image": {"rgba_background_color": [1, 2]}}'),
        ("--mm-processor-kwargs", '{"size": {"shortest_edge": 469762048}}'),
        ("--mm-processor-kwargs", '{"do_normalize": false}'),
        ("--media-io-kwargs", '{"image": {"image_mode": "L"}}'),
        ("--media-io-kwargs", '{"rgba_background_color": [0, 0, 0]}'),
        ("--limit-mm-per-prompt", '{"image": {"width": 10000, "height": 10000}}'),
    ],
)
def test_a_bad_setting_stops_the_start(tessera, miniature, flag, value):
    assert flag in failure_line(run(tessera, "serve", miniature, "--port=0", flag, value))


def test_settings_for_video_start(tessera, miniature):
    flags = ["--mm-processor-kwargs.size.longest_edge", 469762048]
    flags += ["--limit-mm-per-prompt", '{"video": 0, "image": 1}']
    with Server(tessera, "serve", miniature, "--threads", 1, *flags) as server:
        image = halves("red", "blue")
        assert answer(server, asking(image)) == "Left red, right blue."
        assert "At most 1 image(s)" in refusal(server, asking(image, image))


# Refusals


def damaged_files():
    picture = noise(64, 48)
    for name in ("jpeg", "jpeg-progressive", "png", "png-interlaced", "webp", "webp-lossless"):
        file = WRITERS[name](picture)
        for size in (13, 40, len(file) // 2, len(file) - 3):
            yield f"{name} cut at {size}", file[:size]
        yield f"{name} with no header", file[:12] + bytes(200) + file[212:]
    jpeg, png = save(picture, "JPEG"), save(picture)
    yield "jpeg with a marker among its pixels", jpeg[:1000] + b"\xff\xd9" + jpeg[1002:]
    yield "png with a flipped bit", png[:999] + bytes([png[999] ^ 1]) + png[1000:]
    yield "png with too few lines", png_of((64, 48), bytes(100), 8, 2, 0)
    flat = save(Image.new("L", (64, 48)), "JPEG", progressive=True)
    first = flat.index(b"\xff\xda")
    scans = flat[first : flat.index(b"\xff\xc4", first)]
    yield "jpeg with endless scans", flat[:first] + scans * 500 + flat[first:]


def test_damaged_files_are_refused(fresh):
    for name, file in damaged_files():
        response = fresh.request("POST", CHAT, {"messages": asking(file)})
        assert response.status == 400, name
        assert "messages[0].content[0]: the " in response.error(400)["message"], name
        assert "is damaged or cut short" in response.error(400)["message"], name
    assert encodings(fresh) == 0
    assert answer(fresh, asking(RED_BLUE)) == "Left red, right blue."


def test_damaged_headers_that_promise_too_many_pixels(fresh):
    """None of these files holds the pixels, so only its header can have given this reason."""
    jpeg, webp = save(RED_BLUE, "JPEG"), save(RED_BLUE, "WEBP")
    frame = jpeg.index(b"\xff\xc0") + 5
    bombs = [
        png_of((16000, 16000), b"", 8, 2, 0),
        jpeg[:frame] + struct.pack(">HH", 16000, 16000) + jpeg[frame + 4 :],
        webp[:26] + struct.pack("<HH", 16000, 16000) + webp[30:],
    ]
    assert "over 200 times" in refusal(fresh, asking(png_of((2**26, 1), b"", 16, 6, 0)))
    for bomb in bombs:
        assert "has 16000 x 16000 pixels, and the limit" in refusal(fresh, asking(bomb))


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (part(save(RED_BLUE, "GIF")), "not JPEG, PNG or WebP"),
        (part(b""), "not JPEG, PNG or WebP"),
        (part(Image.new("RGB", (402, 2))), "over 200 times"),
        (part("data:image/png;base64,iVBO*"), "not base64"),
        (part("data:image/png,%89PNG"), "not in base64"),
        (part("picture.png"), "http:// or https://"),
        ({"type": "image_url", "image_url": {"url": 7}}, "url must be a string"),
        ({"type": "video_url", "video_url": {"url": "data:video/mp4;base64,"}}, "is a video"),
        ({"type": "input_audio", "input_audio": {"data": "", "format": "wav"}}, "is audio"),
        ({"audio_url": {"url": "data:audio/wav;base64,"}}, "is audio"),
        ({"type": "image_embeds", "image_embeds": ""}, '"image_embeds", which is not supported'),
    ],
)
def test_a_bad_part_is_named(server, bad, words):
    message = refusal(server, [{"role": "user", "content": [part(RED_BLUE), bad]}])
    assert message.startswith("messages[0].content[1]")
    assert words in message


def test_an_image_is_never_dropped(tessera, miniature, server):
    for role in ("system", "assistant"):
        messages = [{"role": role, "content": [part(RED_BLUE)]}, *asking()]
        assert "only a user's message or a tool's result" in refusal(server, messages)
    assert "lost tokens of an image" in refusal(server, asking(RED_BLUE), truncate_prompt_tokens=20)
    with Server(tessera, "serve", miniature, "--chat-template", "{{ messages[0].role }}") as other:
        assert "shows 0 of the 1 images" in refusal(other, asking(RED_BLUE))


def drop_tensors(model, word):
    """Renames them, which leaves the file's offsets as they are."""
    for path in model.glob("model.safetensors*"):
        path.write_bytes(path.read_bytes().replace(word, word.upper()))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("--language-model-only", "left out by --language-model-only"),
        ("--limit-mm-per-prompt.image=0", "left out by --limit-mm-per-prompt"),
        ('--hf-overrides={"vision_config": null}', "no vision_config"),
        ('--hf-overrides={"vision_config": {"intermediate_size": 64}}', "linear_fc1.weight"),
        (b".visual.", "has no visual.patch_embed"),
        (b"merger.norm.bias", "visual.merger.norm.bias"),
        ("gguf", "no mmproj file is beside the model"),
    ],
)
def test_without_a_tower_only_text_is_served(tessera, copy, miniature_gguf, change, words):
    if isinstance(change, bytes):
        drop_tensors(copy, change)
    arguments = [miniature_gguf] if change == "gguf" else [copy, change][: 1 + (change[0] == "-")]
    with Server(tessera, "serve", *arguments) as server:
        message = refusal(server, asking(RED_BLUE))
        assert answer(server, [{"role": "user", "content": "Hello"}]) == "Hello! I am a miniature."
    assert "has no vision tower" in message
    assert words in message


def test_generate_takes_files(tessera, miniature, tmp_path):
    file = tmp_path / "picture"
    command = [tessera, "generate", miniature, "--prompt", "What do you see?", "--temperature", 0]
    assert str(file) in failure_line(run(*command, "--image", file))
    file.write_bytes(save(halves("yellow", "black"), "JPEG"))
    assert run(*command, "--image", file).stdout.endswith("Left yellow, right black.\n")
    file.write_bytes(file.read_bytes()[:-100])
    assert f"{file}: the JPEG image is damaged" in failure_line(run(*command, "--image", file))


@pytest.mark.parametrize("method", ["mtp", "ngram"])
def test_speculation_changes_no_reply(tessera, miniature, plain, method):
    config = json.dumps({"method": method, "adaptive": False, "prompt_lookup_min": 1})
    # Steps so short that the images, and the tokens before them, fall on their edges.
    flags = ["--speculative-config", config, "--long-prefill-token-threshold", 4]
    later = [*asking(RED_BLUE), pausing("Left red, right blue."), *asking(halves("green", "red"))]
    with Server(tessera, "serve", miniature, *EXACTLY, *flags) as server:
        for messages in (later[:1], later):
            fields = {"messages": messages, "temperature": 0, "max_tokens": 40, "logprobs": True}
            ours, theirs = (
                s.post(CHAT, **fields)["choices"][0]["logprobs"]["content"] for s in (server, plain)
            )
            assert [t["token"] for t in ours] == [t["token"] for t in theirs]
            expected = pytest.approx([t["logprob"] for t in theirs], abs=1e-3)
            assert [t["logprob"] for t in ours] == expected
        assert server.metrics()["spec_decode_num_accepted_tokens_total"] > 0


def test_the_published_template_places_images(tessera, miniature, qwen_data, tokenizer):
    template = qwen_data / "templates/qwen3_5_think.jinja"
    with Server(tessera, "serve", miniature, "--chat-template", template) as server:
        assert answer(server, asking(RED_BLUE)) == "Left red, right blue."
        numbered = {"chat_template_kwargs": {"add_vision_id": True}}
        tokens = server.post("/tokenize", messages=with_screenshot(RED_BLUE), **numbered)["tokens"]
    text = tokenizer.decode(tokens, skip_special_tokens=False)
    assert f"Here: Picture 2: <|vision_start|>{'<|image_pad|>' * 12}<|vision_end|>\n</" in text
