"""The web page's code colours and math, in replies that a scripted model really writes."""

import json
import os
from array import array

import pytest
from serving import Server

SHOWCASE = r"""## The quadratic formula

For $a \ne 0$ and \(x \in \mathbb{R}\), the roots of $ax^2 + bx + c$ are

$$
x = \frac{-b \pm \sqrt{b^2 - 4ac}}{2a}
$$

```python
def roots(a, b, c):
    "Both roots, if they are real."
    d = b**2 - 4 * a * c  # the discriminant
    return [] if d < 0 else [(-b + s * d**0.5) / (2 * a) for s in (1, -1)]
```

\[
\begin{aligned} \sum_{k=1}^n k &= \boxed{\frac{n(n+1)}{2}} \\
\mathbf{A} &= \begin{pmatrix} 1 & 0 \\ 0 & 1 \end{pmatrix} \end{aligned}
\]

A calculator costs between $5 and $10."""

MARKUP = '"><img src=x onerror=window.hit=1><script>window.hit=1</script>&lt;'
CODE = f'</span></code><span class="hljs-x" onclick="window.hit=1">{MARKUP}\n<!-- &amp; -->'
TEX = [
    r"\text{</mtext></math><img src=x onerror=window.hit=1>}",
    r"\href{javascript:window.hit=1}{a} \url{https://x.invalid}",
    r"\includegraphics{https://x.invalid/i} \htmlStyle{position:fixed}{a} \htmlId{send}{b}",
    r"\pmb{a} \fcolorbox{red}{blue}{b} \color{red} c",
    r"\unknown{" + MARKUP + "}",
]

# Cuts the worker's first three seconds short.
HASTEN = """
const real = setTimeout;
setTimeout = (end, ms) => ms !== 3000 || window.hasGivenUp ? real(end, ms)
  : real(() => { window.hasGivenUp = true; end(); }, 200);
"""

BELOW = "const [e] = arguments; return e.scrollHeight - e.scrollTop - e.clientHeight"

# The tags and the attributes under some elements.
SURVEY = """
const all = [...document.querySelectorAll(arguments[0])];
return [all.map((each) => each.localName), all.flatMap((each) => each.getAttributeNames())];
"""


@pytest.fixture(scope="module")
def scripted(build_dir, miniature, tmp_path_factory):
    script = tmp_path_factory.mktemp("script") / "tokens"
    program = build_dir / "tests/text/scripted_tessera"
    env = os.environ | {"TESSERA_SCRIPT": str(script)}
    with Server(
        program, "serve", miniature, "--threads=1", "--max-model-len=8K", env=env
    ) as server:
        yield server, script


@pytest.fixture
def answer(page, scripted, tokenizer):
    server, script = scripted
    page.open(server.url)

    def with_text(text, question="Tell me", reasoning="Hm."):
        ids = tokenizer.encode(f"{reasoning}\n</think>\n\n{text}<|im_end|>").ids
        script.write_bytes(array("i", ids).tobytes())
        page.say(question)

    return with_text


def test_code_has_colours_and_math_is_typeset(page, answer):
    answer(SHOWCASE, "How do I solve a quadratic?")
    page.wait(lambda: len(page.all("math")) == 5 and page.all(".hljs-comment"))
    assert page.texts(".hljs-keyword") == ["def", "return", "if", "else", "for", "in"]
    assert page.texts(".hljs-comment") == ["# the discriminant"]
    assert page.texts("pre") == [SHOWCASE.split("```")[1].removeprefix("python").strip()]
    colours = [page[each].value_of_css_property("color") for each in ("pre", ".hljs-keyword")]
    assert colours[0] != colours[1]
    assert page.texts("math")[:3] == ["a≠0", "x∈ℝ", "ax2+bx+c"]
    assert page.texts("math[display=block] msqrt") == ["b2−4ac"]
    assert "\N{MATHEMATICAL BOLD CAPITAL A}" in page.texts("math")[4]
    assert page.texts(".answer p")[-1] == "A calculator costs between $5 and $10."

    page.browser.set_window_size(1280, 600)
    page.reload()  # the formulas grow after the page has scrolled to the end
    page.wait(lambda: len(page.all("math")) == 5 and page.run(BELOW, page["#scroller"]) < 1)
    page.browser.set_window_size(1280, 940)

    emulate = page.browser.execute_cdp_cmd
    for scheme, width in ("light", 1280), ("dark", 1280), ("light", 390), ("dark", 900):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        emulate("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        emulate("Emulation.setEmulatedMedia", {"features": features})
        page.shoot(f"typeset-{scheme}-{width}")
    assert not page["#chat-list"].is_displayed()
    page["#show-chats"].click()
    assert page["#chat-list .open"].text == "How do I solve a quadratic?"
    page.shoot("drawer")
    emulate("Emulation.clearDeviceMetricsOverride", {})


def test_only_formulas_are_math(page, answer):
    plain = ["$5 and $10", "$5-$10, or US$3 ($4)", "5 $ or x = 10 $", "$HOME/$USER and ${A}_${B}"]
    plain += ["$5 or `$x$`", r"\$x\$", r"See \[1\]", "```\n$$x$$\n```", "Rated $$$, or $ to $$"]
    math = {"$x$.": "x", "$ a_1 * b_1 * c $": "a1∗b1∗c", "**$2$**": "2", "$$\na\n- b\n$$": "a−b"}
    math |= {r"- \(\$5\)": "$5", "a|b\n-|-\n$y$|2": "y"}
    answer("\n\n".join([*plain, *math]))
    page.wait_for_texts(".formula", list(math.values()))
    assert page.texts(".answer p")[:4] == plain[:4]


def test_no_text_runs_as_markup_even_when_it_is_restored(page, answer):
    blocks = [f"```{language}\n{CODE}\n```" for language in ("html", "js", "constructor", MARKUP)]
    text = "\n\n".join([*blocks, *(f"$${each}$$" for each in TEX), "$done$"])
    page.hand_over("drop", b"\0\0", MARKUP, "")
    page.wait_for("#attach-error", "not a text file")
    assert page.texts("#attach-error")[0].startswith(MARKUP)
    page.hand_over("drop", CODE.encode(), MARKUP, "text/html")
    page.wait_for_texts("#attached b", [MARKUP])
    answer(text, MARKUP, reasoning=text)

    for _ in "streamed", "restored":
        page.wait(lambda: page.texts("math").count("done") == 2 and page.all(".answer .hljs-name"))
        page.settle()
        assert page.texts("pre") == [CODE] * 9
        assert page.texts(".file summary") == [MARKUP]
        assert page.texts("#chat-list .open") == [MARKUP[:60]]
        assert "</mtext></math><img" in page.texts(".answer math")[0]
        assert f"$${TEX[-1]}$$" in page.texts(".formula")
        tags, names = page.run(SURVEY, ".answer *, .reasoning div *, .user *, #chat-list .open *")
        ours = {"p", "pre", "code", "span", "details", "summary"}
        mathml = {"math", "mrow", "mi", "mtext", "mstyle", "mpadded"}
        assert set(tags) <= ours | mathml
        layout = {"display", "mathcolor", "lspace", "width"}
        assert set(names) <= {"class", "title", "data-language"} | layout
        assert page.run("return window.hit") is None
        page.reload()


def test_a_formula_that_never_ends_stays_as_it_was_written(page, answer):
    endless = r"$$\begin{alignat}{99999999999} x \end{alignat}$$"  # KaTeX makes every column
    page.run(HASTEN)
    answer(f"{endless} and $y$")
    page.wait_for_texts(".formula", [endless, "y"])
    assert page.run("return window.hasGivenUp")


def test_code_is_coloured_while_it_streams(page, server):
    page.open(server.url)
    page.script({"content": "```c\n/* a\nb */\nint c;\nint d;\nin"}, end=None)
    page.say("Hello", wait=False)
    page.wait_for_texts(".hljs-comment", ["/* a\n", "b */"])
    chunk = {"choices": [{"delta": {"content": "t e;\n```"}}]}
    page.run("feed(arguments[0])", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
    page.wait_for_texts(".hljs-keyword", ["int"] * 3)
