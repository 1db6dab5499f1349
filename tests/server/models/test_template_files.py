"""What is given as a chat template, and is none, stops the start."""

import subprocess

import pytest


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<!doctype html>\n<html><pre>{% for m in messages %}{% endfor %}</pre>", "an HTML page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 7\n", "Git LFS pointer"),
        ('{"error": "Invalid username or password."}', "this is JSON"),
        ("Entry not found", "never uses `messages`"),
        ("Answer these messages: {{ prompt }}", "never uses `messages`"),
        (None, "neither a file nor a Jinja template"),
    ],
)
def test_the_error_names_the_file_and_the_cause(tessera, miniature, tmp_path, text, cause):
    path = tmp_path / "given.jinja"
    if text:
        path.write_text(text)
    command = [tessera, "serve", miniature, "--port", "0", "--chat-template", path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert any(str(path) in line and cause in line for line in done.stderr.splitlines())
