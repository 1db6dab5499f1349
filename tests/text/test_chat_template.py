"""The Jinja interpreter against Python's jinja2, set up as transformers sets it up."""

import functools
import itertools
import json
import subprocess
from datetime import datetime
from typing import ClassVar

import gguf_files
import jinja2.ext
import jinja2.nodes
import jinja2.sandbox
import pytest
from jinja_snippets import EXPRESSIONS, MISTAKES, REFUSED, STATEMENTS, VARIABLES

INVALID, UNSUPPORTED = 11, 13  # render_chat's exit codes


class Generation(jinja2.ext.Extension):
    tags: ClassVar = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, **style):
    return json.dumps(value, ensure_ascii=ensure_ascii, **style)


JINJA2 = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
JINJA2.filters["tojson"] = tojson
JINJA2.filters["from_json"] = JINJA2.filters["fromjson"] = json.loads  # not transformers'
JINJA2.globals["raise_exception"] = raise_exception
JINJA2.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
compiled = functools.cache(JINJA2.from_string)


def expected(source, folder, messages=(), **variables):
    config = json.loads((folder / "tokenizer_config.json").read_text())
    tokens = {k: v for k, v in config.items() if k.endswith("_token") and isinstance(v, str)}
    usual = {"tools": None, "documents": None, "add_generation_prompt": False}
    return compiled(source).render(tokens | usual | variables, messages=list(messages))


class RenderError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


@pytest.fixture
def render(build_dir, tmp_path):
    """Takes what expected() does. With no source, it renders the folder's own template."""

    def run(source, folder, messages=(), tools=None, add_generation_prompt=False, **variables):
        request = {
            "messages": messages,
            "tools": tools,
            "add_generation_prompt": add_generation_prompt,
            "template_kwargs": variables,
        }
        command = [build_dir / "tests/text/render_chat", folder, tmp_path / "request.json"]
        command[-1].write_text(json.dumps(request))
        if source is not None:
            command.append(tmp_path / "template.jinja")
            command[-1].write_bytes(source.encode())
        result = subprocess.run(command, capture_output=True, check=False)
        if result.returncode in (INVALID, UNSUPPORTED):
            raise RenderError(result.returncode, result.stderr.decode())
        assert (result.returncode, result.stderr) == (0, b"")
        return result.stdout.decode()

    return run


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")  # one snippet has one, on purpose
@pytest.mark.parametrize("source", ["{{ " + line + " }}" for line in EXPRESSIONS] + STATEMENTS)
def test_snippet(render, miniature, source):
    assert render(source, miniature, **VARIABLES) == expected(source, miniature, **VARIABLES)


@pytest.mark.parametrize("tag", ["{%<if 1>%}", "{#< c >#}", "{{< 1 >}}", "{%<raw>%}"])
def test_white_space_control(render, miniature, tag):
    closer = {"{%<if 1>%}": "{%<endif>%}", "{%<raw>%}": "{%<endraw>%}"}.get(tag, tag)
    right_signs = ["", "-"] if "1 >" in tag or "raw" in tag else ["", "-", "+"]
    gaps = ["", " \t", "\n", "\n  ", " \n\n\u3000", "x ", "\nx\n"]
    for left, right in itertools.product(["", "-", "+"], right_signs):
        source = "".join(
            before + tag + inside + closer for before, inside in itertools.product(gaps[1:], gaps)
        )
        source = source.replace("<", left).replace(">", right)
        assert render(source, miniature) == expected(source, miniature), (left, right)


@pytest.mark.parametrize(("source", "words"), MISTAKES)
def test_mistake(render, miniature, source, words):
    errors = jinja2.TemplateError, TypeError, ValueError, ArithmeticError, RuntimeError, SyntaxError
    with pytest.raises(errors):
        expected(source, miniature, **VARIABLES)
    with pytest.raises(RenderError) as failure:
        render(source, miniature, **VARIABLES)
    assert failure.value.code == INVALID
    assert words in str(failure.value)


@pytest.mark.parametrize(("source", "name"), REFUSED)
def test_a_missing_construct_is_refused_by_name_and_line(render, miniature, source, name):
    with pytest.raises(RenderError) as failure:
        render("one\n{# two\n#}" + source, miniature, **VARIABLES)
    assert failure.value.code == UNSUPPORTED
    assert f"line 3: {name}" in str(failure.value)


UNKNOWN = ["s | unknown(1) | upper", "s is unknown", "s is not unknown 3 and s", "s.unknown()"]
UNKNOWN += ["[] | map('unknown') | list", "[] | select('unknown') | list"]
PLACES = [
    "{{ X }}",
    "{% if false %}{{ X }}{% endif %}",
    "{% if true %}{{ X }}{% endif %}",
    "{% if true %}a{% elif X %}b{% else %}{% set a = X %}{% endif %}",
    "{{ (X) if false else 1 }}{{ 2 if true else X }}",
    "{{ s or X }}",
    "{% if s or X %}a{% endif %}",
    "{% for x in [] %}{{ X }}{% endfor %}",
    "{% for x in n %}{% if false %}{{ X }}{% endif %}{{ x }}{% endfor %}",
    "{% if false %}{% for x in n %}{{ X }}{% endfor %}{% endif %}",
    "{% if false %}{% for x in (X) %}{% endfor %}{% endif %}",
    "{% if false %}{% set a %}{{ X }}{% endset %}{% endif %}",
    "{% macro m() %}{{ X }}{% endmacro %}",
    "{% macro m() %}{% if s %}{{ X }}{% endif %}{% endmacro %}",
]


@pytest.mark.parametrize("place", PLACES)
def test_an_unknown_name_fails_just_where_it_does_in_jinja(render, miniature, place):
    for source in (place.replace("X", each) for each in UNKNOWN):
        try:
            text = expected(source, miniature, **VARIABLES)
        except jinja2.TemplateError:
            with pytest.raises(RenderError, match="'unknown' is not supported"):
                render(source, miniature, **VARIABLES)
        else:
            assert render(source, miniature, **VARIABLES) == text


def test_from_json(render, miniature):
    value = {"b": [1, 2.5, None, True, 10**30], "a": {"é": 'x"\n'}}
    source = (
        "{% for k, v in (text | from_json).items() %}{{ k, v }}{% endfor %}{{ '7' | fromjson + 1 }}"
    )
    text = json.dumps(value)
    assert render(source, miniature, text=text) == expected(source, miniature, text=text)
    assert render(source, miniature, text=value) == expected(source, miniature, text=text)


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


SCHEMA = {"type": "object", "properties": {"città": {"type": "number", "minimum": 1e-7}}}
TOOLS = [
    {"type": "function", "function": {"name": "f", "description": "<&>", "parameters": SCHEMA}}
]
CALLS = [call("f", z=1.0, a=None, on=True, text='say "x"\n', deep={"k": [1, "é"]}), call("g")]
TEXT_CHATS = [
    [say("user", "Hi")],
    [say("system", " Be brief.\n"), say("user", "\u3000你好 🙂\0<|im_end|>{{ x }}\u00a0")],
    [say("system", ""), say("user", ""), say("assistant", "")],
    [say("user", "a"), say("assistant", "b", reasoning_content=" r\n"), say("user", "c")],
    [say("user", "a"), say("assistant", "<think>\nr\n</think>\n\nb")],
    [say("system", "s"), *[say("user", "q" * 500), say("assistant", "a" * 500)] * 200],
]
RICH_CHATS = [
    [say("user", [{"type": "text", "text": "See "}, {"type": "image"}, {"text": " it "}])],
    [
        say("system", [{"type": "text", "text": "s"}]),
        say("user", "go"),
        say("assistant", None, tool_calls=CALLS, reasoning_content="r"),
        say("tool", "1"),
        say("tool", " 2 "),
        say("assistant", "then", tool_calls=CALLS[:1]),
        say("tool", "3"),
    ],
]
OPTIONS = [
    {},
    {"add_generation_prompt": True, "enable_thinking": False},
    {"add_generation_prompt": True, "tools": TOOLS, "add_vision_id": True},
    {"tools": [], "preserve_thinking": True, "reasoning_effort": "low"},
]


def check_chats(render, source, folder, chats, override, gguf=None):
    """`gguf` is the same model in that format."""
    for messages, options in itertools.product(chats, OPTIONS):
        ours = render(source if override else None, folder, messages, **options)
        assert ours == expected(source, folder, messages, **options)
        assert not gguf or render(None, gguf, messages, **options) == ours


def test_the_miniatures_template(render, miniature, miniature_gguf):
    source = (miniature / "chat_template.jinja").read_text()
    check_chats(render, source, miniature, TEXT_CHATS + RICH_CHATS, False, miniature_gguf)


def test_smollm2s_template(render, smollm2, smollm2_gguf):
    source = json.loads((smollm2 / "tokenizer_config.json").read_text())["chat_template"]
    check_chats(render, source, smollm2, TEXT_CHATS, False, smollm2_gguf)


def test_granites_template(render, granite):
    source = json.loads((granite / "tokenizer_config.json").read_text())["chat_template"]
    check_chats(render, source, granite, TEXT_CHATS, override=False)
    documents = [{"text": "One <b>."}, {"text": "Two é."}]
    controls = [{}, {"controls": {"citations": True, "hallucinations": True, "length": "short"}}]
    for tools, control in itertools.product([None, TOOLS], controls):
        options = {"tools": tools, "documents": documents, "add_generation_prompt": True, **control}
        ours = render(None, granite, TEXT_CHATS[0], **options)
        assert ours == expected(source, granite, TEXT_CHATS[0], **options)


def test_the_named_tokens_of_a_gguf_file(render, smollm2, smollm2_gguf):
    source = "{{ [bos_token, eos_token, unk_token, pad_token, mask_token is defined] }}"
    assert render(source, smollm2_gguf) == expected(source, smollm2)


def test_a_gguf_file_with_a_template_for_tools(render, tmp_path):
    keys = {"tokenizer.chat_template": "usual", "tokenizer.chat_template.tool_use": "with tools"}
    path = gguf_files.write(tmp_path / "model.gguf", "llama", keys)
    assert (render(None, path), render(None, path, tools=TOOLS)) == ("usual", "with tools")


@pytest.mark.parametrize("name", ["qwen3_5_think", "qwen3_5_nothink", "qwen3_6", "qwen3_8"])
def test_qwens_templates(render, qwen_data, name):
    folder = qwen_data / "tokenizer"
    source = (qwen_data / f"templates/{name}.jinja").read_text()
    check_chats(render, source, folder, TEXT_CHATS + RICH_CHATS, override=True)

    vectors = json.loads((qwen_data / "generated/chat_template_vectors.json").read_text())
    vectors = [vector for vector in vectors if vector["template"] == name]
    assert vectors
    for vector in vectors:
        if "error" in vector:
            with pytest.raises(RenderError) as failure:
                render(source, folder, vector["messages"], **vector["kwargs"])
            assert failure.value.code == INVALID
            assert vector["error"] in str(failure.value)
        else:
            ours = render(source, folder, vector["messages"], **vector["kwargs"])
            assert ours == vector["rendered"], vector["name"]
