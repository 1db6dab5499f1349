"""The guest itself: if it lost a program's arguments or status, its tests would prove nothing."""

import os
import subprocess


def test_command_reaches_a_numa_guest_and_its_failure_comes_back(guest, tmp_path):
    note = tmp_path / "a note"
    note.write_text("from the host\n")
    script = 'cat "$1" /sys/devices/system/node/node*/cpulist; echo "$TESSERA_WORD" >&2; exit 7'
    result = subprocess.run(
        [guest, "numa=2,1/1,2", "-a", note, "sh", "-c", script, "sh", note],
        env=os.environ | {"TESSERA_WORD": "it's $HOME"},
        capture_output=True,
        text=True,
    )
    assert result.stdout.splitlines() == ["from the host", "0-1", "2", "3", "4-5", "it's $HOME"]
    assert result.returncode == 7


def test_a_stale_link_for_bochs_is_refused(guest, tmp_path):
    """It would be tested in the place of newer code."""
    (tmp_path / "build.ninja").touch()
    (tmp_path / "tests/guests/program.p").mkdir(parents=True)
    stale, program = tmp_path / "tests/guests/program", tmp_path / "program"
    for path in stale, program:
        path.touch(mode=0o755)
    os.utime(stale, (0, 0))
    result = subprocess.run([guest, "xeon", program], capture_output=True, text=True)
    assert result.returncode == 125
    assert f"{stale} is out of date" in result.stderr
