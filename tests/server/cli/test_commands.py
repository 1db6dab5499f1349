"""The command line: flags, generate and chat."""

import json
import os
import pty
import re
import signal
import subprocess

import pytest
from serving import PATIENCE, Server, failure_line, run, text_of
from tokenizers import Tokenizer

GREEDY = ["--dtype", "float32", "--temperature", "0"]
NO_THINKING = ["--chat-template-kwargs", '{"enable_thinking": false}']


@pytest.mark.parametrize(
    "command", ["serve", "generate", "chat", "plan", "doctor", "bench", "tune", "bench kernels"]
)
def test_each_command_has_its_help(tessera, command):
    assert command in run(tessera, "--help").stdout
    result = run(tessera, *command.split(), "--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(f"usage: tessera {command}")
    flags = re.findall(r"  (--[\w-]+)", result.stdout)
    assert "--version" in flags


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("sevre", 2, "unknown command 'sevre'"),
        ("serve --prot 1", 2, "did you mean --port?"),
        ("serve --max_model_length=1", 2, "did you mean --max-model-len?"),
        ("chat m --tempe 1", 2, "did you mean --temperature?"),
        ("run m", 2, "did you mean `tessera chat`?"),
        ("owner/model", 2, "try `tessera serve owner/model`"),
        ("serve --json", 2, "--json is a flag of `tessera plan`"),
        ("doctor --threads 2", 2, "and not of `doctor`"),
        ("serve m \u2014port 1", 2, "starts with a long dash"),
        ("serve --enable-prefix-caching false", 2, "or --no-enable-prefix-caching"),
        ("serve --host 127.0.0.1:80", 2, "the port with --port"),
        ("serve --served-model-name a / --port 0", 2, "put MODEL first"),
        ("generate m hello", 2, "comes after --prompt"),
        ("plan m -q Q4_K_M", 2, "MODEL:Q4_K_M"),
        ("bench serve", 1, "bench --url"),
        ("serve --zzzzzz k", 2, "unknown flag --zzzzzz; --help"),
        ("chat m --port 1", 2, "--port is a flag of `tessera serve`"),
        ("serve --port", 2, "--port needs a value"),
        ("serve --host --port 1", 2, "--host needs a value"),
        ("serve --port 65536", 2, "from 0 to 65535"),
        ("serve --port=", 2, "--port cannot be ''"),
        ("serve --threads 1.5", 2, "--threads cannot be '1.5'"),
        ("serve --max-model-len nan", 2, "--max-model-len cannot be"),
        ("serve --kv-cache-memory-bytes 4gigs", 2, "such as 512M, 4G or 4GiB"),
        ("serve --max-model-len 32,768", 2, "such as 32768, 32_768 or 32K"),
        ("serve --max-model-len 32KB", 2, "cannot be '32KB'"),
        ("chat m --top-p high", 2, "give a number"),
        ("generate m --chat=yes", 2, "--chat takes no value"),
        ("serve a b", 2, "unexpected argument 'b'"),
        ("serve a --model b", 2, "give only one"),
        ("doctor m", 1, "takes no model"),
        ("doctor --numa-nodes socket:99", 1, "no list of usable sockets"),
        ("bench m --input-len 512,", 2, "--input-len cannot be ''"),
        ("bench m --concurrency 0", 2, "--concurrency cannot be '0'"),
        ("bench m --input-len " + ",".join(map(str, range(1, 18))), 2, "more than 16"),
        ("bench m --request-rate 0", 2, "--request-rate cannot be '0'"),
        ("bench m --request-rate 1,nan", 2, "--request-rate cannot be 'nan'"),
        ("bench m --request-rate 1 --burstiness -1", 2, "--burstiness cannot be '-1'"),
        ("plan m --offload head,", 2, "--offload '' is not supported"),
        ("plan m --prefix-reuse fuzzy", 2, "use exact or approximate"),
        ("plan m --placement tensor", 2, "--placement tensor"),
        ("plan m --max-num-seqs 5000", 2, "from 1 to 4096"),
        ("serve m -sc {method:mtp}", 2, "put single quotes"),
        ("serve m -sc []", 2, "--speculative-config is not a JSON object"),
        ("serve m --limit-mm-per-prompt image=1", 2, "is not a JSON object"),
        ("serve m --mm-processor-cache-gb some", 2, "--mm-processor-cache-gb cannot be"),
        ("serve m --allowed-media-domains https://images.example", 2, "is not a host"),
        *[
            (f"bench m --goodput {bad}", 2, "as in tpot:100")
            for bad in ("100", "ttft:9", "tpot:0", "tpot:inf")
        ],
        ("chat", 1, "no model"),
        ("generate m", 1, "--prompt"),
        ("generate m --prompt x --system-prompt y", 1, "add --chat"),
        ("chat m --chat-template-kwargs []", 2, "not a JSON object"),
    ],
)
def test_mistakes(tessera, arguments, status, words):
    assert words in failure_line(run(tessera, *arguments.split()), status)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--dtype", "wrong is not supported; use auto, bfloat16 or float32"),
        ("--isa", "wrong is not supported; use auto, reference, avx2, avx512 or amx"),
        ("--load-format", "wrong is not supported; use auto, safetensors, gguf or dummy"),
        ("--prefill-gemm", "wrong is not supported; use tessera or onednn"),
        ("--quantization", "wrong is not supported; use none, int8 or int4"),
        ("--offload", "wrong is not supported; use head, dense or vision"),
        ("--hf-overrides", "is not a JSON object"),
    ],
)
def test_a_wrong_value_is_refused_before_the_model_is_looked_for(tessera, flag, words):
    result = run(tessera, "generate", "/absent", "--prompt=x", flag, "wrong")
    assert f"{flag} {words}" in failure_line(result, 2)


def test_a_list_in_place_of_an_object_is_not_read(tessera):
    result = run(tessera, "serve", "/absent", "--logging-config", '["a"]')
    assert "--logging-config is not a JSON object" in failure_line(result, 2)
    assert "no effect" not in result.stderr


def test_the_defaults_in_the_help_are_those_in_force(tessera, miniature):
    """The engine's rows only describe their defaults, so they could come to differ."""
    text = " ".join(run(tessera, "plan", "--help").stdout.split()).split(" Model: ")[1]
    rows = re.findall(
        r"(--[\w-]+)(?:, \S+)? [A-Z]+ (?:(?! --).)*?\(default: (\w+|\{[^}]*\})\)", text
    )
    defaults = {flag: value for flag, value in rows if value not in ["all", "white"]}
    assert {"--dtype", "--max-num-batched-tokens", "--limit-mm-per-prompt"} <= set(defaults)
    plan = ["plan", miniature, "--json", "--topology", "pack:1 numa:1(memory=8GB) core:4 pu:1"]
    spelled_out = run(tessera, *plan, *(f"{flag}={value}" for flag, value in defaults.items()))
    assert json.loads(spelled_out.stdout) == json.loads(run(tessera, *plan).stdout)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--dtype float", "--dtype float32"),
        ("--dtype float32 --dtype half", ""),
        ("--kv-cache-dtype fp8_e4m3", "--kv-cache-dtype int8"),
        ("-q experts_int8", "-q int8"),
        ("-q int4 -q awq_marlin", ""),
        ("--offload dense --offload head,vision", "--offload vision,head"),
    ],
)
def test_values_that_mean_the_same(tessera, miniature, theirs, ours):
    def plan(flags):
        machine = "--topology=pack:1 numa:1(memory=8GB) core:4 pu:1"
        return json.loads(run(tessera, "plan", miniature, "--json", machine, *flags.split()).stdout)

    assert plan(theirs) == plan(ours)
    assert plan(theirs) != plan(" ".join(theirs.split()[:-2]))


def test_the_syntax_of_a_vllm_container(tessera, miniature):
    flags = ["--max_model_len=1.5k", "--kv-cache-memory-bytes", "64M", "--host", "localhost"]
    with Server(tessera, "--model", miniature, *flags) as server:
        (model,) = server.client.models.list()
        assert (model.id, model.max_model_len) == (str(miniature), 1500)


def test_generate_continues_a_text(tessera, miniature, hello):
    tokenizer = Tokenizer.from_file(str(miniature / "tokenizer.json"))
    prompt = tokenizer.decode(hello["prompt_ids"], skip_special_tokens=False)
    result = run(tessera, "generate", miniature, "--prompt", prompt, "--max-tokens", 3, *GREEDY)
    assert (result.returncode, result.stdout) == (
        0,
        tokenizer.decode(hello["reply_ids"][:3]) + "\n",
    )
    speed = r"at [\d.]+ tokens/s"
    closing = rf"read {len(hello['prompt_ids'])} tokens {speed}, wrote 3 {speed}, up to the token"
    assert re.search(closing, result.stderr.splitlines()[-1])


def test_generate_answers_a_message(tessera, miniature, cases):
    case = next(case for case in cases if case["messages"][0]["role"] == "system")
    system, user = (message["content"] for message in case["messages"])
    flags = ["--chat", "--system-prompt", system, "--prompt", user, *GREEDY]
    assert run(tessera, "generate", miniature, *flags).stdout == text_of(case) + "\n"
    stopped = run(tessera, "generate", miniature, *flags, "--stop", "never", "</think>")
    assert stopped.stdout == text_of(case).partition("</think>")[0] + "\n"


def test_generate_samples_as_the_server_does(tessera, miniature, raw_server):
    message = "Tell a story about a fox."
    sampling = {"seed": 5, "temperature": 1.5, "top_k": 30, "top_p": 0.99, "min_p": 0.01}
    sampling |= {"presence_penalty": -0.5, "frequency_penalty": 0.5, "repetition_penalty": 1.2}
    sampling |= {"max_tokens": 60}
    flags = [word for name, value in sampling.items() for word in (f"--{name}", value)]
    result = run(tessera, "generate", miniature, "--chat", "--prompt", message, *GREEDY, *flags)
    reply = raw_server.chat([{"role": "user", "content": message}], extra_body=sampling)
    assert result.stdout == reply.choices[0].message.content + "\n"


def test_chat_keeps_its_history_until_cleared(tessera, miniature, server):
    """The template reports the conversation that it is given, at the second question."""
    template = "{{ raise_exception(messages | tojson) if messages | length > 2 else 'Once' }}"
    flags = ["--chat-template", template, "--system-prompt", "S", "--max-tokens", 3, *GREEDY]
    lines = "\ufeffone\r\n\n/clear\ntwo\r\nthree"
    result = run(tessera, "chat", miniature, *flags, stdin=lines)
    reply = server.complete("Once", max_tokens=3).choices[0].text
    assert (result.returncode, result.stdout) == (1, f"{reply}\n" * 2)
    turns = [("system", "S"), ("user", "two"), ("assistant", reply), ("user", "three")]
    assert json.dumps([{"role": role, "content": text} for role, text in turns]) in result.stderr


@pytest.mark.parametrize(("byte_name", "shown"), [("ě", "\ufffd"), ("ć", "\ufffd"), ("č", "")])
def test_the_model_cannot_drive_the_terminal(tessera, copy, byte_name, shown):
    """The token that was "!" now spells ESC, BEL or CR."""
    tokenizer = json.loads((copy / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["!"], vocabulary[byte_name] = vocabulary[byte_name], vocabulary["!"]
    (copy / "tokenizer.json").write_text(json.dumps(tokenizer))
    result = run(tessera, "chat", copy, *GREEDY, *NO_THINKING, stdin="Hello\n/exit\nHello\n")
    assert (result.returncode, result.stdout) == (0, f"Hello{shown} I am a miniature.\n")


def read_until(stream, ending):
    text = b""
    while not text.endswith(ending):
        byte = stream.read(1)
        assert byte, text
        text += byte


def test_ctrl_c_stops_a_reply_but_not_the_chat(tessera, miniature):
    keyboard, terminal = pty.openpty()
    command = [tessera, "chat", miniature, "--ignore-eos", *GREEDY]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "bufsize": 0}
    with subprocess.Popen(command, stdin=terminal, **pipes) as process:
        try:
            read_until(process.stdout, b"\n> ")
            for _ in range(2):
                os.write(keyboard, b"/clear\nHello!\n")
                read_until(process.stdout, b"I am a miniature.")
                process.send_signal(signal.SIGINT)
                read_until(process.stdout, b"\n> ")
            os.write(keyboard, b"\x04")
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)


def test_ctrl_c_ends_generate(tessera, miniature):
    command = [tessera, "generate", miniature, "--chat", "--prompt=Hello", "--ignore-eos"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        _, log = process.communicate(timeout=PATIENCE)
    assert process.returncode == 128 + signal.SIGINT
    assert b"tokens/s" in log.splitlines()[-1]
