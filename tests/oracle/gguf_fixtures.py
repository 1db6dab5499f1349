"""Writes tests/fixtures/converted with the converters of llama.cpp and Ollama.

    python -m oracle.gguf_fixtures LLAMA_CPP_SOURCE OLLAMA_PROGRAM

Ollama 0.20 writes the layout of the models in its library. Its later converter writes llama.cpp's.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from server.serving import servable

FIXTURES = Path(__file__).parents[1] / "fixtures"
OUT = FIXTURES / "converted"


def by_llama_cpp(source: Path) -> None:
    for kind in ("bf16", "q8_0"):
        converter, model = source / "convert_hf_to_gguf.py", FIXTURES / "miniature"
        flags = ["--mmproj", "--outtype", kind, "--outfile", str(OUT)]
        subprocess.run([sys.executable, converter, model, *flags], check=True)


def by_ollama(program: Path, fixture: str, out: Path) -> None:
    """Its server does the converting, so one runs for that long, in a home of its own."""
    with tempfile.TemporaryDirectory() as home, socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
        free.close()
        env = {"HOME": home, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "PATH": os.defpath}
        model = servable(FIXTURES / fixture, Path(home))
        (model / "expected.safetensors").unlink(missing_ok=True)
        (model / "Modelfile").write_text("FROM .\n")
        with subprocess.Popen([program, "serve"], env=env) as server:
            try:
                while subprocess.run([program, "list"], env=env).returncode:
                    assert server.poll() is None
                    time.sleep(0.2)
                subprocess.run([program, "create", "model"], cwd=model, env=env, check=True)
            finally:
                server.terminate()
        blobs = Path(home, ".ollama/models/blobs").iterdir()
        (blob,) = (each for each in blobs if each.read_bytes().startswith(b"GGUF"))
        shutil.copyfile(blob, out)


if __name__ == "__main__":
    OUT.mkdir(exist_ok=True)
    by_llama_cpp(Path(sys.argv[1]))
    by_ollama(Path(sys.argv[2]), "tiny-vision-moe", OUT / "ollama-tiny-vision-moe")
