import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

pytest.register_assert_rewrite("serving")

from serving import Server  # noqa: E402


@pytest.fixture(scope="session")
def tessera(build_dir: Path) -> Path:
    return build_dir / "tessera"


@pytest.fixture(scope="session")
def server(tessera: Path, miniature: Path) -> Iterator[Server]:
    """The miniature, in the arithmetic of its expected.json."""
    flags = ["--dtype", "float32", "--max-model-len", "2K", "--served-model-name", "mini", "alias"]
    with Server(tessera, "serve", miniature, *flags) as running:
        yield running


@pytest.fixture(scope="session")
def cases(miniature: Path) -> Any:
    """What transformers replies."""
    return json.loads((miniature / "expected.json").read_text())


@pytest.fixture(scope="session")
def hello(cases: Any) -> Any:
    """The case of serving.HELLO."""
    return cases[0]


@pytest.fixture
def copy(miniature: Path, tmp_path: Path) -> Path:
    """A miniature to damage."""
    return shutil.copytree(miniature, tmp_path / "model", copy_function=shutil.copyfile)
