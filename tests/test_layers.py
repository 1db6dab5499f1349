"""The lint's check of the layers, on made-up trees."""

import subprocess
import sys

import layers
import pytest

SOUND = {
    "engine/base/status.h": ["<stdio.h>"],
    "engine/base/json.c": ["<cjson/cJSON.h>", '"engine/base/status.h"'],
    "numa/pool.c": ["<omp.h>", '"engine/base/status.h"'],
    "engine/text/jinja/value.h": ['"engine/base/status.h"'],
    "engine/text/chat.h": ['"engine/text/jinja/value.h"'],
    "engine/grammar/grammar.h": ['"engine/text/chat.h"'],
    "engine/engine.h": ['"engine/grammar/grammar.h"'],
    "server/cli/options.h": ['"engine/engine.h"'],
}


def check(top, files):
    for name, includes in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("".join(f"#include {include}\n" for include in includes))
    result = subprocess.run([sys.executable, layers.__file__, top], capture_output=True, text=True)
    return result.returncode, result.stderr.splitlines()


def test_includes_may_point_down_or_sideways(tmp_path):
    assert check(tmp_path, SOUND) == (0, [])


@pytest.mark.parametrize(
    ("source", "include", "words"),
    [
        ("engine/base/log.c", '"engine/text/chat.h"', "chat.h, which is in no layer below"),
        ("engine/base/log.c", "<engine/text/chat.h>", "chat.h, which is in no layer below"),
        ("engine/generate/job.c", '"engine/engine.h"', "engine.h, which is in no layer below"),
        ("bench/load/peer.c", '"server/cli/options.h"', "options.h, which is in no layer below"),
        ("engine/base/log.c", '"../text/chat.h"', "name it from the top of the tree"),
        ("engine/text/chat.c", '"jinja/value.h"', "name it from the top of the tree"),
        ("engine/novel/thing.c", "<stdio.h>", "its folder is in no layer"),
        ("kernels_novel/matmul.c", "<stdio.h>", "its folder is in no layer"),
        ("engine/model/forward.c", "<omp.h>", "omp.h, which only numa may"),
        ("server/cli/main.c", "<civetweb.h>", "civetweb.h, which only server/http may"),
    ],
)
def test_a_fault_is_named(tmp_path, source, include, words):
    status, (line,) = check(tmp_path, SOUND | {source: [include]})
    assert status == 1
    assert line.startswith(source)
    assert words in line


def test_a_circle_within_a_layer_is_shown_whole(tmp_path):
    closing = {"engine/text/jinja/run.c": ['"engine/grammar/grammar.h"']}
    status, (line,) = check(tmp_path, SOUND | closing)
    assert status == 1
    assert set(line.removeprefix("folders form a circle: ").split("; ")) == {
        "engine/text/jinja/run.c includes engine/grammar/grammar.h",
        "engine/grammar/grammar.h includes engine/text/chat.h",
        "engine/text/chat.h includes engine/text/jinja/value.h",
    }
