import json
import os
import shutil
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest
from files.mock_hub import REPO, MockHub
from selenium import webdriver
from tokenizers import Tokenizer

pytest.register_assert_rewrite("browsing", "serving")

from browsing import Page  # noqa: E402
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
def raw_server(tessera: Path, miniature: Path) -> Iterator[Server]:
    """The same, with all that the model writes in `content`."""
    flags = ["--dtype", "float32", "--max-model-len", "2K", "--reasoning-parser", "none"]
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


@pytest.fixture(scope="session")
def loops(cases: Any) -> Any:
    """Pairs of cases, of which the second replays the first's calls and adds their results."""
    pairs = [
        (first, second)
        for first, second in pairwise(cases)
        if (said := first["prompt_ids"] + first["reply_ids"]) == second["prompt_ids"][: len(said)]
    ]
    assert len(pairs) == 5
    return pairs


@pytest.fixture
def copy(miniature: Path, tmp_path: Path) -> Path:
    """A miniature to damage."""
    return shutil.copytree(miniature, tmp_path / "model", copy_function=shutil.copyfile)


@pytest.fixture(scope="session")
def tokenizer(miniature):
    return Tokenizer.from_file(str(miniature / "tokenizer.json"))


@pytest.fixture(scope="module")
def browser(tool):
    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium")
    flags = ["headless", "no-sandbox", "no-proxy-server", "disable-dev-shm-usage"]
    names = "MAP *.example 127.0.0.1, MAP *.lan 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    flags += ["window-size=1280,940", f"host-resolver-rules={names}"]
    # Or each page that is opened would start processes.
    flags += ["disable-site-isolation-trials", "disable-gpu"]
    flags += ["disable-features=RenderDocument,SpareRendererForSitePerProcess"]
    for flag in flags:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(tool("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(browser, build_dir):
    (build_dir / "screenshots").mkdir(exist_ok=True)
    yield Page(browser, build_dir / "screenshots")
    origin = browser.execute_script("return location.origin")
    browser.get("about:blank")
    stores = {"origin": origin, "storageTypes": "indexeddb"}
    browser.execute_cdp_cmd("Storage.clearDataForOrigin", stores)
    # Exceptions and breaches of the content policy. Refused requests are the tests' own doing.
    assert [line for line in browser.get_log("browser") if line["source"] != "network"] == []


class NamedHub(MockHub):
    """Gives the miniature under each of `names`, and refuses all other models."""

    names = ()

    def reply_to(self, method, target, headers):
        for name in self.names:
            target = target.replace(name, REPO)
        return super().reply_to(method, target, headers)


@pytest.fixture
def hub(miniature, tmp_path):
    with NamedHub({path.name: path.read_bytes() for path in miniature.iterdir()}) as mock:
        mock.env = {name: value for name, value in os.environ.items() if name[:3] != "HF_"}
        mock.env |= {"HF_ENDPOINT": mock.url, "no_proxy": "127.0.0.1"}
        mock.env |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub")}
        yield mock
        mock.shutdown()
