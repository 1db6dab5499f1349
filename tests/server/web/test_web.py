"""The web page, in headless Chromium. Screenshots are left in the build folder's screenshots/."""

import gzip
import json
import random
import re
from pathlib import Path

import pytest
from browsing import READ_STORAGE
from markdown_it import MarkdownIt
from media.pictures import WRITERS, clear_left, halves, save
from selenium.webdriver import Keys
from serving import Server, text_of

WEB = Path(__file__).parents[3] / "server/web"

# Keeps the real model from ending the page's next replies.
IGNORE_EOS = """
const real = window.fetch.bind(window);
const endless = (body) => JSON.stringify({ ...JSON.parse(body), ignore_eos: true });
window.fetch = (path, { body, ...rest }) => real(path, { ...rest, body: body && endless(body) });
"""

# The page's rendering of some Markdown, with each element as <TAG HREF>CHILDREN</>.
COMPARE = """
const [markdown, done] = arguments;
import("./web/markdown.js").then(({ renderMarkdown }) => {
  const shape = (node) => node.nodeType === Node.TEXT_NODE ? node.data
    : `<${node.localName} ${node.getAttribute("href") ?? ""}>${shapes(node.childNodes)}</>`;
  const shapes = (nodes) => [...nodes].map(shape).join("");
  done(shapes(renderMarkdown(markdown)));
});
"""

# Draws a text as it would stream, in pieces of each size, and returns those that come out wrong.
STREAM = """
const [text, sizes] = arguments;
return import("./web/markdown.js").then(({ MarkdownStream, renderMarkdown }) =>
  sizes.filter((size) => {
    const stream = new MarkdownStream(document.createElement("div"));
    for (let at = 0; at < text.length; at += size) {
      stream.append(text.slice(at, at + size));
      stream.draw(false);
      const whole = document.createElement("div");
      whole.append(...renderMarkdown(text.slice(0, at + size)));
      if (!whole.isEqualNode(stream.node)) return true;
    }
  }));
"""

# How many nodes are made to stream a head and then some copies of a line.
COUNT_NODES = """
const [head, line, count] = arguments, { append } = Element.prototype;
return import("./web/markdown.js").then(({ MarkdownStream }) => {
  const stream = new MarkdownStream(document.createElement("div"));
  let made = 0;
  Element.prototype.append = function (node) { made++; append.call(this, node); };
  for (let i = 0; i < count; i++) {
    stream.append(i === 0 ? head : line);
    stream.draw(false);
  }
  Element.prototype.append = append;
  return made;
});
"""

MARKDOWN = [
    "# One\n\n## Two *b*\n\ntext\non two lines\n\n---\n\nend",
    "**bold**, *slanted*, __bold__, _slanted_, ~~gone~~, ***both***, **a *b* c**, *a **b** c*",
    "2 * 3 * 4, snake_case_name, \\*plain\\*, `a *b* <c>`, `` a ` b ``, a lone ` and ** too",
    "```python\nif a < b:\n\n    print('**')\n```\nafter",
    "````\n```\ninner\n```\n````\n\n~~~\nopen to the end",
    "- a\n- b\n  - c\n  - d\n- e\n\ntext\n1. one\n2. two\n\n   ```sh\n   ls\n   ```\n3. three",
    "> quoted **text**\n> - item\n\nafter",
    "| a | b |\n|---|--:|\n| `x` | 1 \\| 2 |\n| **y** | 3 |\n\nafter",
    '[a *link*](https://example.com/a_(b)) and [mail](mailto:a@example.com "title")',
]

HOSTILE = """<script>window.hit = 1</script><img src=x onerror="window.hit = 1">&lt;b&gt; 🦊

[a](javascript:window.hit=1) [b](data:text/html,x) [c](/reset_prefix_cache) ![d](https://x.invalid/i)

```"><img src=x>
</code></pre><iframe src=x>
```"""


@pytest.fixture(scope="module")
def guarded(tessera, miniature):
    flags = ["--dtype=float32", "--reasoning-parser=qwen3", "--root-path=/llm", "--api-key=sesame"]
    flags += ["--topology", "pack:2 numa:3 core:1 pu:1", "--placement=slice", "--max-num-seqs=1"]
    with Server(tessera, "serve", miniature, *flags, "--served-model-name=<i>mini</i>") as server:
        yield server


def unlock(page, server):
    page.open(f"{server.url}/llm/", "key|Ready")
    if page["#key"].is_displayed():
        page["#key"].send_keys("sesame", Keys.ENTER)
        page.wait_for("#status", "Ready")


def test_the_files_are_served_as_they_are_and_name_no_other_host(server):
    files = [path for path in WEB.iterdir() if path.suffix in [".html", ".css", ".js", ".svg"]]
    for path in files:
        response = server.request("GET", "/" if path.suffix == ".html" else f"/web/{path.name}")
        assert response.body == path.read_bytes()
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert not re.search(rb"https?://(?!www.w3.org/(2000/svg|1998/Math/MathML))", response.body)
    server.request("GET", "/web/web.c").error(404)
    server.request("POST", "/", {}).error(405)


def test_the_key_is_asked_for_and_the_placement_is_shown(page, guarded):
    page.open(f"{guarded.url}/llm/", "Needs a key")
    assert "mini" not in page.browser.page_source
    assert not page["#key-error"].is_displayed()
    page["#key"].send_keys("wrong", Keys.ENTER)
    page.wait_for("#key-error", "refused")
    page.shoot("key")
    page["#key"].send_keys("sesame", Keys.ENTER)
    page.wait_for("#status", "Ready")
    page.open(f"{guarded.url}/llm/")  # the tab keeps it
    assert page.browser.execute_script("return localStorage.length + document.cookie") == "0"

    assert page["#model"].text == "<i>mini</i>"
    assert page["#base-url"].text == f"{guarded.url}/llm/v1"
    assert "Strategy\nslice" in page["#facts"].text
    sockets = [
        re.findall(r"Node (\d)\n1 thread\n[\d.]+ MiB", each.text) for each in page.all(".socket")
    ]
    assert sockets == [["0", "1", "2"], ["3", "4", "5"]]
    page.shoot("welcome")

    page.exchange("Hello", "Hi")
    page.settle()
    stored = page.run(READ_STORAGE)
    assert "Hello" in stored
    assert "sesame" not in stored


@pytest.mark.parametrize("parsed", [True, False], ids=["by-the-server", "by-the-page"])
def test_reasoning_is_folded(page, server, guarded, cases, parsed):
    case = next(each for each in cases if each["enable_thinking"] and not each.get("tools"))
    reasoning, answer = (part.strip() for part in text_of(case).split("</think>"))
    if parsed:
        unlock(page, guarded)
    else:
        page.open(server.url)
    page.set(temperature=0, thinking="on")
    (message,) = case["messages"]
    page.say(message["content"])
    assert page[".answer"].text == answer
    assert page[".reasoning"].text == "Reasoning"
    page["summary"].click()
    assert page[".reasoning div"].text == reasoning
    assert re.search(rf"\b{len(case['reply_ids'])} tokens", page["footer"].text)


def test_a_reply_streams_until_it_is_stopped_and_the_live_view_follows(page, tessera, miniature):
    flags = ["--isa=reference", "--threads=1", "--max-num-seqs=1"]
    with Server(tessera, "serve", miniature, *flags) as server:
        page.open(server.url)
        page.browser.execute_script(IGNORE_EOS)
        page.say("Hello", wait=False)
        page.wait_for("footer", r"^[\d.,]+ tok/s · [\d,]+ tokens")
        waiting = server.send("POST", "/v1/completions", {"prompt": [5] * 300, "max_tokens": 1})
        page.wait_for("#waiting", "^1$")
        assert page["#running"].text == "1"
        page.wait_for("#generation-rate", "[1-9]")
        page["#stop"].click()
        page.wait_for("footer span", "stopped$")
        assert waiting.getresponse().status == 200
        server.wait_for(load=0, **{"request_success_total:abort": 1})
        page.wait_for("#running", "^0$")

        server.complete([5] * 300, max_tokens=1)
        metrics = server.metrics()
        share = metrics["prefix_cache_hits_total"] / metrics["prefix_cache_queries_total"]
        assert share > 0
        page.wait_for("#hits", f"^{share:.1%}$")
    page.wait_for("#status", "Unreachable")
    assert not page["#send"].is_enabled()


def test_a_reply_is_copied_as_it_was_written(page, server):
    page.open(server.url)
    page.browser.set_permissions("clipboard-read", "granted")
    page.script({"reasoning": "Hm."}, {"content": "\n\n**Bold** `code`"})
    page.say("Hello")
    page[".copy"].click()
    page.wait_for(".copy", "Copied")
    assert page.browser.execute_script("return navigator.clipboard.readText()") == "**Bold** `code`"


def test_model_text_stays_text(page, server):
    page.open(server.url)
    page.script({"reasoning": HOSTILE}, *({"content": character} for character in HOSTILE))
    page.say("<b>mine</b>")
    assert page[".user"].text == "<b>mine</b>"
    assert page[".answer p:first-child"].text == HOSTILE.splitlines()[0]
    assert page[".answer pre"].text == "</code></pre><iframe src=x>"
    tags = {each.tag_name for each in page.all("#messages article *")}
    assert tags == {
        "details",
        "summary",
        "div",
        "p",
        "a",
        "pre",
        "code",
        "footer",
        "span",
        "button",
    }
    assert {each.get_attribute("href") for each in page.all("a")} == {"https://x.invalid/i"}
    assert page.browser.execute_script("return window.hit") is None


def shape_of(tokens):
    """markdown-it's reading, in the form that COMPARE gives."""
    text = ""
    for token in tokens:
        if token.tag in ["thead", "tbody"]:
            continue
        if token.nesting:
            text += f"<{token.tag} {token.attrs.get('href', '')}>" if token.nesting > 0 else "</>"
        else:
            text += {
                "inline": shape_of(token.children or []),
                "softbreak": "\n",
                "hr": "<hr ></>",
                "code_inline": f"<code >{token.content}</>",
                "fence": f"<pre ><code >{token.content.removesuffix(chr(10))}</></>",
            }.get(token.type, token.content)
    return text.replace("<s >", "<del >")


def test_markdown_is_read_as_markdown_it_reads_it(page, server):
    page.open(server.url)
    oracle = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    for text in MARKDOWN:
        assert page.browser.execute_async_script(COMPARE, text) == shape_of(oracle.parse(text))
    for marks in ["> ", "- ", "**a ", "[", "`a`` "]:  # none overflows the stack, or hangs
        assert "end" in page.browser.execute_async_script(COMPARE, marks * 9000 + "end")


def test_a_stream_looks_like_its_text_so_far(page, server):
    page.open(server.url)
    pieces = "\n".join(MARKDOWN).splitlines()
    pieces += ["", "", "$$", "- x", "\\[", "\\]", "|-|", " 2. b"]
    rng = random.Random(0)
    texts = MARKDOWN + ["\n".join(rng.choices(pieces, k=30)) for _ in range(30)]
    texts += ["a|b\r\n-|-\r\n" + "1|2\r\n" * 9, "```\n" + "a\n\n" * 9 + "```\n" + "7. a\n" * 9]
    for text in texts:
        assert page.run(STREAM, text, [3, 50] if len(text) > 150 else [1, 7]) == [], text


def test_the_work_of_a_stream_grows_as_its_length(page, server):
    page.open(server.url)
    kinds = [("", "a *b*\n\n"), ("```\n", "code\n"), ("", "- a\n"), ("a|b\n-|-\n", "1|2\n")]
    for head, line in kinds:
        short, long = (page.run(COUNT_NODES, head, line, count) for count in (100, 1000))
        assert 9 * short < long < 11 * short


def test_the_history_and_the_settings_are_sent(page, server):
    page.open(server.url)
    page.script({"reasoning_content": "Hm."}, {"content": "Half"}, end=None)
    page.say("One", wait=False)
    page.wait_for(".answer", "Half")
    page["#stop"].click()
    page.set(system="Be brief.", max_tokens=7, thinking="off")
    page.script({"content": "Whole"})
    page.say("Two")
    sent = page.browser.execute_script("return window.sent")
    assert [each["content"] for each in sent["messages"]] == ["Be brief.", "One", "Half", "Two"]
    assert (sent["max_tokens"], sent["enable_thinking"], sent["temperature"]) == (7, False, None)
    page.new_chat()
    page.say("Three")
    assert len(page.browser.execute_script("return window.sent.messages")) == 2


def test_failures_are_shown_and_lose_nothing(page, server):
    page.open(server.url)
    page.set(max_tokens=100_000)
    page.say("Hello")
    assert "maximum context length" in page["#messages .error"].text
    assert page["#prompt"].get_property("value") == "Hello"
    for end, words in ("", "closed before"), ('data: {"error": {"message": "<b>"}}\n\n', "<b>"):
        page.script({"content": "Half"}, end=end)
        page.say("Again")
        assert page[".answer"].text == "Half"
        assert words in page["#messages .error"].text


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 1280), ("light", 390)])
def test_nothing_overflows_the_window(page, server, scheme, width):
    emulate = page.browser.execute_cdp_cmd
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    emulate("Emulation.setDeviceMetricsOverride", screen)
    emulate(
        "Emulation.setEmulatedMedia",
        {"features": [{"name": "prefers-color-scheme", "value": scheme}]},
    )
    page.open(server.url)
    page.script({"content": "\n\n".join(["w" * 300, f"```\n{'w' * 300}\n```", *MARKDOWN[5:]])})
    page.say("w" * 60)
    page.shoot(f"{scheme}-{width}")
    overflows = "return [...arguments].map((each) => each.scrollWidth - each.clientWidth)"
    assert page.browser.execute_script(overflows, page["html"], page["#scroller"]) == [0, 0]
    emulate("Emulation.clearDeviceMetricsOverride", {})


def test_images_are_chosen_pasted_and_dropped(page, server, tmp_path):
    page.open(server.url)
    (tmp_path / "photo.jpg").write_bytes(WRITERS["jpeg-exif-6"](halves("red", "blue")))
    (tmp_path / "<b>.gif").write_bytes(save(halves("black", "green"), "GIF"))
    (tmp_path / "notes.png").write_text("No picture")
    page["#files"].send_keys("\n".join(map(str, sorted(tmp_path.iterdir()))))
    page.wait(lambda: len(page.all("#attached canvas")) == 2)
    page.wait_for("#attach-error", "notes.png is not an image")
    page.shoot("attached")
    page['[aria-label="Remove <b>.gif"]'].click()
    page.say("What do you see?")
    assert page[".answer"].text == "Left red, right blue."
    assert (len(page.all(".user canvas")), page.all("#attached canvas")) == (1, [])
    page.shoot("image")

    for kind, left in [("paste", "yellow"), ("drop", "green")]:
        page.new_chat()
        page.hand_over(kind, save(halves(left, "white")))
        page.say("What do you see?")
        assert page[".answer"].text == f"Left {left}, right white."


@pytest.mark.parametrize("size", [(128, 96), (3000, 2000)])
def test_a_transparent_image_is_white_at_any_size(page, server, tmp_path, size):
    page.open(server.url)
    (tmp_path / "clear.png").write_bytes(save(clear_left().resize(size)))
    page["#files"].send_keys(str(tmp_path / "clear.png"))
    page.say("What do you see?")
    page.wait_for(".answer", "right")
    assert page[".answer"].text == "Left white, right blue."


def test_only_a_model_that_sees_is_offered_images(page, server, tessera, miniature):
    page.open(server.url)
    assert page["#attach"].text == "Image or file"
    with Server(tessera, "serve", miniature, "--language-model-only") as blind:
        page.open(blind.url)
        assert page["#attach"].text == "Text file"
        page.hand_over("drop", save(halves("red", "blue")))
        page.wait_for("#attach-error", "handed.png is an image, and this model takes only text")
        assert page.all("#attached li") == []


def test_text_files_read_the_same_however_they_were_saved(page, server, tmp_path, tokenizer):
    text = "Grüße 🦊\n```\nend\n"
    windows = text.replace("\n", "\r\n")
    saved = [text.encode(), windows.encode("utf-8-sig"), windows.encode("utf-16")]
    saved += [("\ufeff" + text).encode("utf-16-be"), text.encode("utf-16-le")]
    saved += [text.encode("utf-16-be")]
    quoted = f'File "a.ts":\n````\n{text}````'
    page.open(server.url)
    (tmp_path / "a.ts").write_bytes(saved[0])
    page["#files"].send_keys(str(tmp_path / "a.ts"))
    tokens = len(tokenizer.encode(quoted).ids)
    page.wait_for("#attached", f"a.ts\n{tokens} tokens")
    assert page["#context"].text == f"{tokens} of 2,048"
    for i, contents in enumerate(saved[1:]):
        page.hand_over(["paste", "drop"][i % 2], contents, "a.ts", "video/mp2t")
    page.exchange("Read", "Done")
    assert page.sent() == ["\n\n".join([quoted] * len(saved) + ["Read"])]


def test_other_files_are_refused_by_name(page, server, tmp_path):
    files = {
        "a.txt": (gzip.compress(b"text", mtime=0), "is not a text file"),
        "b.pdf": (b"%PDF-1.4\n", "is not a text file"),
        "c.csv": ("Grüße".encode("cp1252"), "is in neither UTF-8 nor UTF-16"),
        "d.md": (b"", "is empty"),
        "e.log": (b"a" * (17 << 20), "is over 16 MiB"),
    }
    for name, (contents, _) in files.items():
        (tmp_path / name).write_bytes(contents)
    page.open(server.url)
    page["#files"].send_keys("\n".join(str(tmp_path / name) for name in files))
    for name, (_, words) in files.items():
        page.wait_for("#attach-error", f"{name} {words}")
    assert page.all("#attached li") == []


def test_the_context_meter_follows_the_conversation(page, server, hello):
    page.open(server.url)
    assert page["#context"].text == "0 of 2,048"
    page.set(temperature=0, thinking="off")
    page.say("Hello!")
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    used = server.chat(hello["messages"], temperature=0, extra_body=off).usage.total_tokens
    assert page["#context"].text == f"{used} of 2,048"
    page.reload()
    assert page["#context"].text == f"{used} of 2,048"
    page.hand_over("drop", b"1 2 " * 2000, "long.txt", "text/plain")
    page.wait(lambda: page.all("#context.full"))
    page.say("And this")
    assert "start a new chat" in page["#messages .error"].text
    assert page.texts("#attached b") == ["long.txt"]


def test_progress_through_a_prompt_is_described(page, server):
    page.open(server.url)
    page.script(end=None)
    page.say("Hello", wait=False)
    page.wait_for("footer span", "Waiting for the server")
    progress = {"total": 4000, "cache": 500, "processed": 1500, "time_ms": 10_000}
    chunk = {"choices": [{"delta": {"content": None}}], "prompt_progress": progress}
    page.run("feed(arguments[0])", f"data: {json.dumps(chunk)}\n\n")
    page.wait_for("footer span", "1,500 of 4,000 tokens · 500 cached · about 25 s left")
    assert page["article progress"].get_property("position") == 1500 / 4000
    page.shoot("prefill")
    page["#stop"].click()
    page.wait(lambda: page["#prompt"].get_property("value") == "Hello")
    page.settle()
    assert page.all("#chat-list li") == []


def test_a_long_prefill_shows_in_the_reply_and_the_live_view(page, tessera, miniature):
    flags = ["--isa=reference", "--threads=1", "--max-num-batched-tokens=64"]
    with Server(tessera, "serve", miniature, *flags) as server:
        page.open(server.url)
        page.run("document.getElementById('prompt').value = '1 2 '.repeat(10_000)")
        page.say("", wait=False)
        page.wait_for("footer span", r"Reading the prompt: [1-9][\d,]* of [\d,]+ tokens · about")
        page.wait_for(".figure.wide", r"^[1-9][\d,]+ prompt tokens to read, about \d")
        page["#stop"].click()
        page.wait_for("#pending", "^0$")


def test_a_refused_image_is_given_back(page, server):
    page.open(server.url)
    page.hand_over("paste", save(halves("red", "red", (900, 4))))
    page.say("What do you see?")
    assert "over 200 times" in page["article .error"].text
    assert len(page.all("#attached canvas")) == 1
