"""Where the tests find the build, the models, the optional data and the emulated machines."""

import os
import platform
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import c_tests
import hub_files
import pytest
import workers
from c_tests import BUILD, TOP

# Or the program would take the developer's own tuning profile.
os.environ["TESSERA_TUNING"] = "none"
workers.settle()


def pytest_collect_file(file_path, parent):
    return c_tests.Source.from_parent(parent, path=file_path) if file_path.suffix == ".c" else None


def pytest_xdist_auto_num_workers(config):
    return workers.count(config)


@pytest.fixture(scope="session")
def build_dir() -> Path:
    """The build under test: $TESSERA_BUILD, or build/."""
    if not (BUILD / "build.ninja").exists():
        pytest.fail(f"{BUILD} holds no build; run ./run build", pytrace=False)
    return BUILD


@pytest.fixture(scope="session")
def miniature() -> Path:
    """A tiny trained Qwen3.5 checkpoint, with its replies in expected.json."""
    return TOP / "tests/fixtures/miniature"


@pytest.fixture(scope="session")
def miniature_gguf() -> Path:
    """What llama.cpp's converter makes of the miniature."""
    return TOP / "tests/fixtures/miniature-Q8_0.gguf"


@pytest.fixture(scope="session")
def smollm2() -> Path:
    """The snapshot of SmolLM2-135M-Instruct in the Hugging Face cache, downloaded if need be."""
    return hub_files.snapshot("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def granite() -> Path:
    """The snapshot of Granite 3.1 1B-A400M, a trained MoE. Skips if the Hub will not give it."""
    name = "ibm-granite/granite-3.1-1b-a400m-instruct"
    try:
        return hub_files.snapshot(name)
    except OSError as error:
        if status := hub_files.refusal(error):
            pytest.skip(f"needs {name}, for which the Hub answers {status}")
        raise


@pytest.fixture(scope="session")
def smollm2_gguf(smollm2: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """SmolLM2's config, tokenizer and template as GGUF keys, with no tensors."""
    import gguf_files  # only tests of GGUF need the package

    path = tmp_path_factory.mktemp("gguf") / "smollm2.gguf"
    return gguf_files.write_metadata(path, smollm2, "llama", "smollm")


@pytest.fixture(scope="session")
def qwen_data() -> Path:
    """Qwen3.5's own tokenizer, templates and configs, laid out as docs/contributing.md says."""
    name = os.environ.get("TESSERA_QWEN_DATA")
    if not name:
        pytest.skip("TESSERA_QWEN_DATA is unset; see docs/contributing.md")
    if not Path(name).is_dir():
        pytest.fail(f"TESSERA_QWEN_DATA is {name}, which is not a folder", pytrace=False)
    return Path(name).resolve()


@pytest.fixture(scope="session")
def tool() -> Callable[[str], str]:
    """Finds a program that ./run installs. TESSERA_TOOLS=required fails where this would skip."""

    def find(name: str) -> str:
        stop = pytest.fail if os.environ.get("TESSERA_TOOLS") == "required" else pytest.skip
        return shutil.which(name) or stop(f"needs {name}, which is not installed")

    return find


@pytest.fixture(scope="session")
def guest() -> Path:
    """tests/guest, ready to run. TESSERA_GUEST=required fails where this would skip."""
    script = TOP / "tests/guest"
    wish = os.environ.get("TESSERA_GUEST")
    if platform.machine() != "x86_64":
        obstacle = "this build is not for x86-64"
    elif wish == "off":
        obstacle = "TESSERA_GUEST is off"
    elif subprocess.run([script, "--installed"], check=False).returncode != 0:
        obstacle = "the emulator is not installed; run tests/guest --install"
    else:
        return script
    stop = pytest.fail if wish == "required" else pytest.skip
    stop(f"needs an emulated machine, but {obstacle}")
