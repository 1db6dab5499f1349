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
