"""tessera chat on a pseudo-terminal."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from array import array
from contextlib import ExitStack, contextmanager

import pytest
from media.pictures import halves, save
from serving import PATIENCE, run

UP, LEFT, DELETE, CTRL_A, CTRL_C, CTRL_D = "\033[A", "\033[D", "\033[3~", "\x01", "\x03", "\x04"
PASTE_ON, PASTE_OFF = "\033[?2004h", "\033[?2004l"
PROMPT = PASTE_ON + "> "
NO_THINKING = ["--chat-template-kwargs", '{"enable_thinking": false}']

# Fails, with the conversation as its message, when the last message ends with "?".
TELLING = "{{ raise_exception(messages | tojson) if messages[-1].content[-1] == '?' else 'Once' }}"


def pasted(text):
    return f"\033[200~{text}\033[201~"


class Terminal:
    def __init__(self, command, env):
        self.keyboard, self.device = pty.openpty()
        self.resize(200)
        self.first_modes = termios.tcgetattr(self.device)
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.device)
        self.process = subprocess.Popen(["setsid", "-c", *map(str, command)], env=env, **streams)
        self.unread = b""

    def resize(self, columns):
        fcntl.ioctl(self.keyboard, termios.TIOCSWINSZ, struct.pack("4H", 50, columns, 0, 0))

    def pump(self, keys=b""):
        """Reads or writes, whichever can be done, and returns the keys that are left."""
        writers = [self.keyboard] if keys else []
        readable, writable, _ = select.select([self.keyboard], writers, [], PATIENCE)
        assert readable or writable, self.unread
        if readable:
            self.unread += os.read(self.keyboard, 1 << 16)
        return keys[os.write(self.keyboard, keys[:1024]) :] if writable else keys

    def type(self, text):
        keys = text.encode(errors="surrogateescape")
        while keys:
            keys = self.pump(keys)

    def read_past(self, text):
        while text.encode() not in self.unread:
            self.pump()
        shown, _, self.unread = self.unread.partition(text.encode())
        return shown.decode()

    def enter(self, keys):
        """What is shown up to the next prompt."""
        self.type(keys + "\r")
        return self.read_past(PROMPT)

    def conversation(self, keys="?"):
        """What TELLING is given."""
        shown = self.enter(keys)
        told = re.search(r'\[\{"role".*\}\]', shown)
        assert told, shown
        return [(each["role"], each["content"]) for each in json.loads(told[0])]

    def asked(self, keys="?"):
        return [text for role, text in self.conversation(keys) if role == "user"]

    def leave(self, keys=CTRL_D, status=0):
        self.type(keys)
        self.read_past(PASTE_OFF)
        assert self.process.wait(PATIENCE) == status
        assert termios.tcgetattr(self.device) == self.first_modes


@pytest.fixture
def chat(tessera, miniature, tmp_path):
    """The locale is C, as in a container."""

    @contextmanager
    def started(*flags, program=tessera, **variables):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TERM": "xterm"} | variables
        usual = ["--dtype=float32", "--temperature=0", "--threads=1", "--max-num-seqs=1"]
        terminal = Terminal([program, "chat", miniature, *usual, *flags], env)
        try:
            terminal.read_past(PROMPT)
            yield terminal
        finally:
            terminal.process.kill()
            terminal.process.wait()
            os.close(terminal.keyboard)
            os.close(terminal.device)

    with ExitStack() as stack:
        yield lambda *flags, **more: stack.enter_context(started(*flags, **more))


@pytest.fixture
def telling(chat):
    return lambda *flags, **more: chat("--chat-template", TELLING, "--max-tokens=2", *flags, **more)


def test_a_line_is_edited_by_characters(telling):
    terminal = telling()
    assert terminal.asked(f"é日本x🦊\x7f?{LEFT * 2}{DELETE}語{CTRL_A}¡") == ["¡é日本語?"]
    assert terminal.asked("one\033\rtwo\tthree\udcff?") == ["one\ntwo\tthree\ufffd?"]
    terminal.type("discarded")
    terminal.read_past("discarded")
    terminal.type(CTRL_C)
    terminal.read_past(PROMPT)
    assert terminal.asked("kept?") == ["kept?"]
    terminal.leave()


def test_a_paste_is_one_message(telling):
    terminal = telling()
    for end in "\r", "\n", "\r\n":
        keys = "See " + pasted(end.join(["if é:", "\tpass", "", "/exit", ""])) + "?"
        assert terminal.asked(keys) == ["See if é:\n\tpass\n\n/exit\n?"]
    assert terminal.asked(pasted(f"{UP}{CTRL_A}?")) == [f"{UP}{CTRL_A}?"]  # keys are only text


def test_a_long_paste_arrives_whole(chat):
    template = "{{ raise_exception('has ' ~ messages[0].content | length) }}"
    terminal, text = chat("--chat-template", template), "\rA line of é" * 5000
    assert f"has {len(text)}" in terminal.enter(pasted(text))
    assert f"has {len(text)}" in terminal.enter(UP)


def test_the_history_is_private_and_shared_by_chats(telling, tmp_path):
    first, second = telling(), telling()
    first.enter(pasted("é one\r\\040 two?"))
    second.enter("three?")
    first.enter("four?")
    (file,) = (tmp_path / ".local/state/tessera").iterdir()
    assert file.stat().st_mode & 0o777 == 0o600
    assert telling().asked(UP * 3) == ["é one\n\\040 two?"]
    assert telling().asked("\x12thr\033") == ["three?"]  # Ctrl-R

    kept, forgetful = file.read_bytes(), telling("--no-history")
    assert forgetful.asked(f"{UP}secret?") == forgetful.asked(UP) == ["secret?"]
    assert file.read_bytes() == kept


def test_a_history_that_cannot_be_kept_is_said_once(telling, tmp_path):
    (tmp_path / "file").touch()
    terminal = telling(XDG_STATE_HOME=str(tmp_path / "file"))
    assert "cannot keep the history" in terminal.enter("one")
    assert "history" not in terminal.enter("two")


def test_commands_change_the_conversation(telling):
    terminal = telling("--system-prompt=First")
    listed = re.findall(r"^  (/\w+)", terminal.enter("/help"), re.MULTILINE)
    assert {"/image", "/system", "/think", "/retry", "/clear", "/exit"} <= set(listed)
    assert "nothing to retry" in terminal.enter("/retry")
    for line in "/halp", "/clear the table":
        assert f"{line} is no command" in terminal.enter(line)
    for line in "/usr/bin", " /halp", "/no_think", "undone", "/undo", "/retry", "/system Be brief":
        terminal.enter(line)
    assert terminal.conversation()[0] == ("system", "Be brief")
    assert terminal.asked() == ["/usr/bin", " /halp", "/no_think", "?"]
    terminal.enter("/trim")
    assert terminal.asked("/retry") == ["/no_think", "?"]
    terminal.enter("/clear")
    assert terminal.conversation() == [("system", "Be brief"), ("user", "?")]
    terminal.enter("/system none")
    assert terminal.conversation() == [("user", "?")]
    terminal.leave("/exit\r")


def test_thinking_is_switched_and_the_speed_is_shown(chat, hello):
    terminal = chat(*NO_THINKING)
    terminal.enter("/think on")
    prompt, reply = len(hello["prompt_ids"]), len(hello["reply_ids"])
    rate = r"at [\d.]+ tokens/s"
    line = rf"read {prompt} tokens {rate}, wrote {reply} {rate}; context {prompt + reply} of \d+"
    assert re.search(line, terminal.enter("Hello!"))
    assert "type on or off" in terminal.enter("/think hard")
    terminal.enter("/think off")
    assert terminal.enter("/retry").splitlines()[1] == "Hello! I am a miniature."


def test_an_image_goes_with_the_next_message(chat, tmp_path):
    path = tmp_path / "my picture.png"
    path.write_bytes(save(halves("red", "blue")))
    (tmp_path / "notes.png").write_text("No picture")
    terminal = chat()
    for typed in path, f"'{path}' ", "~/my\\ picture.png", f"{tmp_path}/my\t":
        terminal.enter("/clear")
        assert "next message" in terminal.enter(f"/image {typed}")
        for bad in "notes.png", "missing.png", "":
            assert "error" in terminal.enter(f"/image {tmp_path}/{bad}")
        assert "Left red, right blue." in terminal.enter("What do you see?")
    assert "Left red, right blue." in terminal.enter("/retry")
    assert "--language-model-only" in chat("--language-model-only").enter(f"/image {path}")


def test_a_full_context_has_a_way_on(chat):
    terminal = chat("--max-model-len=64", *NO_THINKING)
    assert "send less" in terminal.enter("Hello! " * 64)
    shown = next(text for _ in range(9) if "no room" in (text := terminal.enter("Hello!")))
    assert "/trim" in shown
    terminal.enter("/trim")
    assert "wrote" in terminal.enter("/retry")


def test_ctrl_c_stops_only_the_reply_and_an_early_paste_waits(chat):
    terminal = chat("--ignore-eos", "--isa=reference", *NO_THINKING)
    for _ in range(2):
        terminal.type("Hello!\r")
        terminal.read_past("Hello! I")
        terminal.type(CTRL_C)
        assert "wrote" in terminal.read_past(PROMPT)
        terminal.enter("/clear")
    terminal.type("Hello!\r")
    terminal.read_past("Hello! I")
    terminal.type(pasted("/system one\rtwo") + "\r")
    terminal.read_past("[201~")
    terminal.process.send_signal(signal.SIGINT)  # the key would discard what has been typed
    terminal.read_past("prompt is: one")
    assert re.match(r".+two\r", terminal.read_past(PROMPT))
    terminal.leave()


def test_the_terminal_is_taken_back_and_given_back(telling):
    terminal = telling()
    terminal.type("half")
    terminal.read_past("half")
    terminal.process.send_signal(signal.SIGSTOP)
    termios.tcsetattr(terminal.device, termios.TCSANOW, terminal.first_modes)  # as a shell does
    terminal.process.send_signal(signal.SIGCONT)
    terminal.read_past("> half")
    terminal.resize(100)
    terminal.read_past("> half")
    assert terminal.asked(f"?{CTRL_A}a ") == ["a half?"]
    terminal.process.terminate()
    terminal.leave("", 128 + signal.SIGTERM)


def test_a_reply_sends_no_escape_sequence(chat, build_dir, tokenizer, tmp_path):
    hostile = "a\033]0;title\x07\x9b2J\033[2J\b\rz"
    ids = tokenizer.encode(f"{hostile}\n</think>\n\n{hostile}<|im_end|>").ids
    (tmp_path / "script").write_bytes(array("i", ids).tobytes())
    program = build_dir / "tests/text/scripted_tessera"
    shown = chat(program=program, TESSERA_SCRIPT=str(tmp_path / "script")).enter("Hello!")
    assert shown.count("a�]0;title��2J�[2J�z") == 2
    assert "\033" not in shown


def test_a_script_has_two_commands_and_no_history(tessera, miniature, tmp_path):
    flags = ["--chat-template", TELLING, "--max-tokens=1"]
    env = {"HOME": str(tmp_path)}
    result = run(tessera, "chat", miniature, *flags, stdin="/help\n/retry\n?", env=env)
    assert re.findall(r'"user", "content": "(.*?)"', result.stderr) == ["/help", "/retry", "?"]
    assert result.stderr.count("tokens/s") == 2
    assert "tokens/s" not in result.stdout
    assert list(tmp_path.iterdir()) == []
