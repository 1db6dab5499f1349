"""What `meson install` leaves: the program, the man page and the shells' completions."""

import os
import pty
import re
import select
import subprocess

import pytest
from serving import PATIENCE, Server, answer_of, run


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    result = run("meson", "install", "-C", build_dir, "--no-rebuild", "--destdir", root)
    assert result.returncode == 0, result.stdout
    assert not (root / "etc").exists()
    return next(root.glob("**/bin/tessera")).parents[1]


@pytest.fixture(scope="module")
def helps(tessera):
    """Each command's help text."""
    names = re.findall(r"^  (\w+)  ", run(tessera, "--help").stdout, re.MULTILINE)
    assert "doctor" in names
    return {name: run(tessera, name, "--help").stdout for name in names}


def test_the_program_serves_with_its_page(prefix, miniature, hello):
    with Server(prefix / "bin/tessera", "serve", miniature, "--dtype=float32") as server:
        body = {"chat_template_kwargs": {"enable_thinking": hello["enable_thinking"]}}
        assert server.chat(extra_body=body).choices[0].message.content == answer_of(hello)
        assert server.request("GET", "/web/app.js").status == 200


def test_the_units_and_the_manual_are_installed(prefix):
    assert len(list(prefix.glob("lib/systemd/system/tessera*.service"))) == 2
    for page in prefix.glob("share/doc/tessera/**/*.md"):
        for link in re.findall(r"\]\(([\w/.-]+)[#)]", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)
    assert (prefix / "share/doc/tessera/docs/deployment.md").exists()


def test_the_man_page_is_clean_and_says_all_that_the_help_does(tool, prefix, helps):
    page = prefix / "share/man/man1/tessera.1"
    lint = run(tool("mandoc"), "-Tlint", "-Wwarning", page)
    assert (lint.returncode, lint.stdout) == (0, "")
    shown = re.sub(".\b", "", run(tool("mandoc"), "-Tascii", "-Owidth=200", page).stdout)
    text = " ".join(shown.split())
    for command, help_text in helps.items():
        assert f"tessera {command} " in text
        offered, _, of_vllm = help_text.partition("Flags of vLLM")
        for line in re.findall(r"^  -.*", offered, re.MULTILINE):
            assert " ".join(line.split()) in text
        assert set(re.findall(r"--[\w-]+", of_vllm)) <= set(text.replace(",", "").split())


def bash_offers(bash, prefix, line):
    script = """source "$1"; COMP_WORDS=("${@:2}"); COMP_CWORD=$(($# - 2))
        compopt() { compgen -f -- "${COMP_WORDS[-1]}"; }
        _tessera tessera "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    file = prefix / "share/bash-completion/completions/tessera"
    return run(bash, "-c", script, "bash", file, *line.split(" ")).stdout.split()


def fish_offers(fish, prefix, line):
    file = prefix / "share/fish/vendor_completions.d/tessera.fish"
    script = "set PATH $argv[3] $PATH; source $argv[1]; complete -C $argv[2]"
    result = run(fish, "-c", script, file, line, prefix / "bin")
    return [each.split("\t")[0] for each in result.stdout.splitlines()]


def zsh_offers(zsh, prefix, line):
    """zsh completes only at a terminal. Its matches are noted as they are added."""
    script = f"""fpath+=({prefix}/share/zsh/site-functions); autoload compinit; compinit -uD
        compadd() {{
            local found; (($@[(I)-[OAD]])) || builtin compadd -O found "$@"
            (($#found == 0)) || printf '<<%s>>' $found; builtin compadd "$@"
        }}
        finish() {{ print "<<<"end">>>" }}; comppostfuncs=(finish)
"""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen([zsh, "-f"], **streams, start_new_session=True) as shell:
        try:
            os.write(ours, f"{script}{line}\t".encode())
            shown = b""
            while b"<<<end>>>" not in shown:
                assert select.select([ours], [], [], PATIENCE)[0], shown
                shown += os.read(ours, 65536)
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)
    return re.findall(r"<<([\w/.-]+)>>(?!>)", shown.decode())


@pytest.fixture(params=[bash_offers, fish_offers, zsh_offers], ids=["bash", "fish", "zsh"])
def offers(request, tool, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    shell = tool(request.param.__name__.removesuffix("_offers"))
    return lambda line: set(request.param(shell, prefix, line))


def test_a_shell_offers_the_commands_and_their_flags(offers, helps):
    assert offers("tessera ") == helps.keys()
    for command in "serve", "doctor":
        lines = re.findall(
            r"^  (--[\w-]+)(?:, (--\S+))?", helps[command].split("Flags of vLLM")[0], re.M
        )
        assert offers(f"tessera {command} --") == {name for line in lines for name in line if name}


def test_a_shell_offers_values_and_paths(offers, tmp_path):
    (tmp_path / "my.yaml").touch()
    assert offers("tessera chat --isa ") == {"auto", "reference", "avx2", "avx512", "amx"}
    assert offers("tessera serve --placement r") == {"replica"}
    assert offers("tessera serve --port ") == set()
    assert offers("tessera serve --config my") == {"my.yaml"}
    assert offers("tessera plan my") == {"my.yaml"}


def test_each_value_that_is_offered_is_accepted(tessera, prefix, miniature):
    script = (prefix / "share/bash-completion/completions/tessera").read_text()
    cases = re.findall(
        r"(--[\w-]+).*\) words='(.+)'", script.split("    plan)")[1].split("esac")[0]
    )
    assert len(cases) >= 5
    for flag, words in cases:
        for word in words.split():
            result = run(tessera, "plan", miniature, flag, word)
            assert result.returncode == 0 or word == "gguf", result.stderr
