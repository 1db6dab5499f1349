"""Times a server from its exec until it is ready, with the model's files in the page cache or not.

Tessera takes turns with any peers, and from a cold disk with a plain read of the files. A server is
ready when /health answers 200.
"""

import argparse
import mmap
import os
import re
import shlex
import socket
import subprocess
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

Figures = dict[str, float]


def read(files: list[Path]) -> Figures:
    block, start = bytearray(1 << 20), time.monotonic()
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass
    return {"seconds": time.monotonic() - start}


def evict(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def touch_memory(gibibytes: float) -> None:
    with mmap.mmap(-1, int(gibibytes * 2**30), flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for at in range(0, len(memory), mmap.PAGESIZE):
            memory[at] = 1


def is_ready(port: int) -> bool:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}/health"):
            return True
    except OSError:
        return False


def measure(pid: int, start: float) -> Figures:
    seconds = time.monotonic() - start
    status = Path(f"/proc/{pid}/status").read_text()
    peak, steady = map(int, re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", status))
    return {"seconds": seconds, "peak GiB": peak / 2**20, "peak / steady": peak / steady}


def serve(command: list[str]) -> Figures:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start, quiet = time.monotonic(), subprocess.DEVNULL
    with subprocess.Popen([*command, "--port", str(port)], stdout=quiet, stderr=quiet) as server:
        try:
            while not is_ready(port):
                if server.poll() is not None:
                    raise SystemExit(f"{shlex.join(command)} has ended; run it to see why")
                time.sleep(0.01)
            return measure(server.pid, start)
        finally:
            server.terminate()


def run_until(command: list[str], text: str) -> Figures:
    start, pipe = time.monotonic(), subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        if not any(text.encode() in line for line in process.stdout):
            raise SystemExit(f"{shlex.join(command)} has ended, and did not print {text}")
        figures = measure(process.pid, start)
        process.kill()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, or a folder of safetensors")
    parser.add_argument("--tessera", default="build/tessera serve", metavar="COMMAND")
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND", help="gets -m")
    parser.add_argument("--until", metavar="TEXT", help="peers are ready when they print this")
    parser.add_argument("--cold", action="store_true", help="drop the files before each run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--touch",
        type=float,
        metavar="GIB",
        help="memory to touch before each run, in a VM whose host takes back what is free",
    )
    args = parser.parse_args()
    files = [args.model] if args.model.is_file() else sorted(args.model.glob("*.safetensors"))
    runs: dict[str, Callable[[], Figures]] = {
        args.tessera: partial(serve, [*shlex.split(args.tessera), str(args.model)])
    }
    for peer in args.peer:
        command = [*shlex.split(peer), "-m", str(args.model)]
        runs[peer] = (
            partial(run_until, command, args.until) if args.until else partial(serve, command)
        )
    if args.cold:
        runs["reading the files"] = partial(read, files)

    results: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in runs}
    for _ in range(args.rounds):
        for name, run in runs.items():
            (evict if args.cold else read)(files)
            if args.touch:
                touch_memory(args.touch)
            for key, value in run().items():
                results[name][key].append(value)
    for name, figures in results.items():
        print(name)
        for key, values in figures.items():
            print(f"  {key}: {median(values):.3f} ({min(values):.3f} to {max(values):.3f})")


if __name__ == "__main__":
    main()
