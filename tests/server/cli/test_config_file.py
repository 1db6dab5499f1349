"""Keys and paths, from config files, flags and variables."""

import json
import os
import pwd
import shutil

import pytest
from serving import Server, failure_line, run

SECRET = "hunter2"


def refusal(tessera, tmp_path, text, encoding="utf-8"):
    """The error for a file that has `text` from its second line on."""
    path = tmp_path / "serve.yaml"
    path.write_text(f"model: /absent\n{text}\n", encoding)
    env = os.environ | {"EMPTY": "", "BLANK": " ", "VLLM_API_KEY": "a-spare-key"}
    result = run(tessera, "serve", "--config", path, env=env)
    assert SECRET not in result.stderr
    return failure_line(result, 2).removeprefix(f"tessera: error: {path}: ")


def accepts(server, key):
    return server.request("GET", "/v1/models", headers={"X-Api-Key": key}).status == 200


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        *((f"api-key:{value}", 2, "no value") for value in ["", " null", " ~", " # soon", " no"]),
        *((f"api-key: {value}", 2, "empty") for value in ["[]", '""', "' '", '[a, ""]', "|"]),
        ("api-key:\n  - a\n  -", 4, "no value"),
        ("api-key: [a, null]", 2, "no value"),
        ("api-key: '[]'", 2, "a list in one string"),
        ("api-key: #hunter2", 2, "a # cuts"),
        ("api-key: abc #hunter2", 2, "a # cuts"),
        ("api-key:\n  - a\n  - abc\t#hunter2", 4, "a # cuts"),
        *((f"api-key: {value}", 2, "a tag") for value in ["!hunter2", "!a hunter2", "! hunter2"]),
        *((f"api-key: {value}", 2, "an anchor") for value in ["&hunter2", "&a hunter2"]),
        *((f"api-key: {sign}hunter2", 2, "quotes") for sign in "*@%`'\""),
        ("api-key: {hunter2}", 2, "no mapping"),
        ("api-key: hunter2: a", 2, "quotes"),
        ("api-key:hunter2\nport: 1", 2, "correct the YAML"),
        ("api-key=hunter2: a", 2, "names no flag"),
        ("api-key: {{ hunter2 }}", 2, "quotes"),
        ("---\napi-key: hunter2", 3, "second YAML document"),
        ("...\n---\n---\napi-key: hunter2", 5, "second YAML document"),
        ("api-key: hunter2\napi-key: b", 3, "what line 2 does"),
        ("api-key: hunter2\napi_key: b", 3, "what line 2 does"),
        ("hf-overrides:\n  a: 1\n  api-key: hunter2", 4, "indented under hf-overrides"),
        ("compilation-config:\n  a:\n    api_key: hunter2", 4, "indented under"),
        ("served-model-name:\n  - a\n  - api-key: hunter2", 4, "indented under"),
        ("server:\n  api-key: hunter2", 2, "unknown flag --server"),
        ("api-kye:", 2, "did you mean --api-key"),
        ("api-key: ${ABSENT}", 2, "${ABSENT} is not set"),
        ("api-key: ${EMPTY}", 2, "${EMPTY} is empty"),
        ("api-key: ${BLANK}", 2, "empty"),
        *(
            (f"api-key: {value}", 2, "name of a variable")
            for value in ["$MY_KEY", "$(MY_KEY)", "${MY_KEY:-hunter2}", "sk-${MY_KEY}"]
        ),
        ('api-key: "hunter2\\nb"', 2, "character 8"),
        ("api-key: \u201chunter2\u201d", 2, "character 1"),
        ('api-key: "a\\0hunter2"', 2, "would end the text"),
    ],
)
def test_an_unusable_key_stops_the_start(tessera, tmp_path, text, line, words):
    message = refusal(tessera, tmp_path, text)
    assert message.startswith(f"line {line}: ")
    assert words in message


def test_a_file_that_was_never_filled_stops_the_start(tessera, tmp_path):
    (tmp_path / "serve.yaml").write_text("\n")
    result = run(tessera, "serve", "/absent", "--config", tmp_path / "serve.yaml")
    assert "serve.yaml: the file is empty" in failure_line(result, 2)


def test_a_cut_key_is_seen_in_utf_16(tessera, tmp_path):
    assert "a # cuts" in refusal(tessera, tmp_path, "api-key: abc #hunter2", "utf-16")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("host:", 2, "no value"),
        ("allowed-origins: #[a]", 2, "no value"),
        ("allowed-media-domains: []", 2, "empty list"),
        ("host: a\nhost: b", 3, "what line 2 does"),
        ("model-path: other", 2, "what line 1 does"),
        ("hf-overrides.a: 1\nhf-overrides: {b: 2}", 3, "what line 2 does"),
        ("hf-overrides:\n  a: 1\n  a: 2", 4, "what line 3 does"),
        ("hf-overrides:\n  a: &a {b: 1}\n  <<: *a", 4, "<< is not read"),
        ("hf-overrides:\n  a: 1\n  host: b", 4, "indented under"),
        ("hf-overrides:\n  a: 1\n  max-model-len: 9", 4, "indented under"),
        ("hf-overrides: {a: !!str 1}", 2, "a tag"),
        ("hf-token: #hunter2", 2, "a # cuts"),
        ("chat-template: Always use # for titles", 2, "a # cuts"),
        ("root-path: [a]", 2, "no list"),
        ("config: other.yaml", 2, "cannot name another"),
        ("allow-credentials: 'false'", 2, "true or false"),
        ("prefix-cache-dir: ~", 2, "write ~/"),
        ("prefix-cache-dir: $ABSENT/pc", 2, "does not exist"),
        ("prefix-cache-dir: /tmp/${ABSENT}", 2, "does not exist"),
        ("prefix-cache-dir: ~no-such-user/pc", 2, "does not exist"),
        ("port: 1\nmax-num-seqs: many", 3, "whole number"),
    ],
)
def test_no_other_setting_is_lost(tessera, tmp_path, text, line, words):
    message = refusal(tessera, tmp_path, text)
    assert message.startswith(f"line {line}: ")
    assert words in message


def test_keys_are_taken_as_they_are_typed(tessera, miniature, tmp_path):
    typed = ["007", "1e3", "1.10", "a#b", "$2b$10$x", "two words"]
    lines = ["---", f"model: &m {miniature}", "served-model-name: [*m, 1.10]", "api-key:"]
    lines += [f"  - {key}" for key in typed]
    lines += ["  - '#!&*'", "  - old  # until May", "  - ${MY_KEY}", "  - |", "    block", "---"]
    (tmp_path / "keys.yaml").write_text("\n".join(lines))
    (tmp_path / "more.yaml").write_text("max-model-len: 99\nhf-overrides.text_config.dtype: a")
    configs = [f"--config={tmp_path}/{name}.yaml" for name in ("keys", "more")]
    with Server(tessera, "serve", *configs, env=os.environ | {"MY_KEY": "mine\r\n"}) as server:
        assert all(accepts(server, key) for key in [*typed, "#!&*", "old", "mine", "block"])
        assert not any(accepts(server, key) for key in ["", "7", "1000.0", "${MY_KEY}", "two"])
        models = server.request("GET", "/v1/models", headers={"X-Api-Key": "old"}).json()["data"]
    assert [(each["id"], each["max_model_len"]) for each in models] == [
        (str(miniature), 99),
        ("1.10", 99),
    ]


@pytest.mark.parametrize("key", ["", " \n", '""', "$MY_KEY", "${MY_KEY}", "hunter2\x7f"])
def test_an_unusable_key_in_a_flag_or_a_variable(tessera, key):
    by_flag = run(tessera, "serve", "/absent", "--api-key", "good", key)
    by_variable = run(tessera, "serve", "/absent", env=os.environ | {"VLLM_API_KEY": key})
    assert "API key" in failure_line(by_flag, 2)
    assert "error: VLLM_API_KEY: " in failure_line(by_variable, 2)
    assert SECRET not in by_flag.stderr + by_variable.stderr


def test_an_empty_variable_stops_only_a_server_that_would_use_it(tessera, miniature):
    env = os.environ | {"VLLM_API_KEY": ""}
    assert run(tessera, "serve", "--version", env=env).returncode == 0  # the container's entrypoint
    assert run(tessera, "plan", miniature, env=env).returncode == 0
    assert "/absent" in failure_line(run(tessera, "bench", "/absent", env=env))
    with Server(tessera, "serve", miniature, "--api-key=a", env=env) as server:
        assert (accepts(server, "a"), accepts(server, "")) == (True, False)


def test_a_tilde_is_the_home_folder(tessera, miniature, tmp_path, monkeypatch):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    shutil.copytree(miniature, home / "model", copy_function=shutil.copyfile)
    (home / "serve.yaml").write_text("prefix-cache-dir: ~/pc\nchat-template: $HOME/chat.jinja")
    (home / "chat.jinja").write_text("{{ 'from home' if messages }}")
    (home / "generation_config.json").write_text(json.dumps({"max_new_tokens": 2}))
    elsewhere.mkdir()
    monkeypatch.chdir(elsewhere)
    flags = ["~/model", "--config=~/serve.yaml", "--generation-config=~"]
    with Server(tessera, "serve", *flags, env=os.environ | {"HOME": str(home)}) as server:
        prompt = server.post("/tokenize", messages=[{"role": "user", "content": "a"}])["tokens"]
        assert server.post("/detokenize", tokens=prompt)["prompt"] == "from home"
        assert server.complete("a", extra_body={"ignore_eos": True}).usage.completion_tokens == 2
    assert (home / "pc").is_dir()
    assert not list(elsewhere.iterdir())


def test_a_tilde_in_a_variable_or_before_a_name(tessera, miniature, tmp_path):
    (tmp_path / "profile.json").write_text("broken")
    env = os.environ | {"HOME": str(tmp_path), "TESSERA_TUNING": "~/profile.json"}
    result = run(tessera, "generate", miniature, "--prompt=a", "--max-tokens=1", env=env)
    assert f"{tmp_path}/profile.json" in result.stderr
    user = pwd.getpwnam("daemon")
    assert f"{user.pw_dir}/absent" in failure_line(
        run(tessera, "plan", "--config=~daemon/absent"), 2
    )
