"""Makes each of Meson's tests one of pytest's, so that one command selects, spreads and times both.

A test goes by its program's first source file, as in tests/kernel/test_floats.c::floats.
"""

import functools
import json
import os
import random
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

TOP = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TESSERA_BUILD") or TOP / "build").resolve()


@functools.cache
def declared() -> list[tuple[Any, list[Path]]]:
    """Meson's account of each test, with the sources of its program."""
    if not (BUILD / "meson-info").exists():
        pytest.fail(f"{BUILD} holds no build; run ./run build", pytrace=False)
    tests, targets = (
        json.loads((BUILD / f"meson-info/intro-{name}.json").read_text())
        for name in ("tests", "targets")
    )
    sources = {
        target["filename"][0]: [
            Path(name) for group in target["target_sources"] for name in group.get("sources", [])
        ]
        for target in targets
    }
    return [(test, sources[test["cmd"][0]]) for test in tests]


class Program(pytest.Item):
    def __init__(self, *, declaration: Any, **node: Any):
        super().__init__(**node)
        self.declaration = declaration

    def runtest(self) -> None:
        # As under `meson test`, glibc fills new and freed memory with this byte.
        variables = {"MALLOC_PERTURB_": str(random.randint(1, 255))} | self.declaration["env"]
        command = self.declaration["cmd"]
        status = subprocess.run(
            command,
            cwd=self.declaration["workdir"],
            env=os.environ | variables,
            timeout=self.declaration["timeout"],
        ).returncode
        if status != 0:
            words = [f"{name}={value}" for name, value in variables.items()] + command
            pytest.fail(f"status {status} from {' '.join(words)}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class Source(pytest.File):
    def collect(self) -> Iterator[Program]:
        """A file that is asked for by name gives every test that it is a part of."""
        is_named = self.session.isinitpath(self.path)
        for test, sources in declared():
            if self.path in (sources if is_named else sources[:1]):
                yield Program.from_parent(self, name=test["name"], declaration=test)
