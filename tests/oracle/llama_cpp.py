"""Records llama.cpp's answers to tests/llama_cases.py, in tests/fixtures/llama-cpp.json.

PYTHONPATH=tests python -m oracle.llama_cpp PATH/TO/llama-server
"""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llama_cases

FIXTURES = Path(__file__).parent.parent / "fixtures"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(url: str, body: dict[str, Any]) -> Any:
    body = body | {"cache_prompt": False}  # so that no case depends on those before it
    text = DIRECT.open(url, json.dumps(body).encode()).read().decode()
    if body.get("stream"):
        return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]
    return json.loads(text)


@contextlib.contextmanager
def serving(program: str, model: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["-m", model, "-c", 2 * llama_cases.CONTEXT, "-np", 2, "-t", 1, "--port", port]
    with subprocess.Popen([program, *map(str, flags)], stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    DIRECT.open(f"http://127.0.0.1:{port}/health")
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def next_token_odds(url: str, body: dict[str, Any]) -> dict[int, float]:
    asked = body | {"n_probs": 99, "post_sampling_probs": True}
    top = post(f"{url}/completion", asked)["completion_probabilities"][0]["top_probs"]
    return {each["id"]: round(each["prob"], 4) for each in top if each["prob"] > 0}


def main(program: str) -> None:
    answers = {}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = {}
        for style in llama_cases.FIM_TOKENS:
            model = llama_cases.write_model(FIXTURES / "miniature-Q8_0.gguf", folder, style)
            urls[style] = stack.enter_context(serving(program, model))
        for name, (style, path, body) in llama_cases.EXACT.items():
            answers[name] = llama_cases.comparable(post(urls[style] + path, body))
        url = urls["qwen"]
        answers["stream"] = llama_cases.comparable(post(f"{url}/completion", llama_cases.STREAM))
        answers["timings"] = list(post(f"{url}/completion", llama_cases.HELLO)["timings"])
        answers |= {name: next_token_odds(url, body) for name, body in llama_cases.ODDS.items()}
    lines = (f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items())
    (FIXTURES / "llama-cpp.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])
