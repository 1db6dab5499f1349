"""Prints a static analysis of the Xeon kernels' inner loops, for docs/performance.md.

It reads a build's object files and runs none of them, so it needs no Xeon. It needs objdump, and
an llvm-mca that knows Sapphire Rapids.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# A name, a tier, a source file, and the instructions that do the loop's work.
LOOPS = [
    ("BF16 matmul", "amx", "matmul_bf16", "tdpbf16ps"),
    ("int8 matmul", "amx", "matmul_int8", "tdpbsud|vcvtdq2ps"),
    ("Split product", "amx", "split", "tdpbf16ps"),
    ("Splitting", "amx", "split", "vsubps"),
    ("Pairing KV", "amx", "attention", "vpermw"),
    ("Softmax", "amx", "attention", "vrndscaleps"),
    ("Substitution", "amx", "delta", "vfmadd"),
    ("BF16 matmul", "avx512", "matmul_bf16", "vdpbf16ps"),
    ("FP32 matmul", "avx512", "matmul", "vfmadd"),
    ("int8 matmul", "avx512", "matmul_int8", "vpdpbusd"),
    ("Expansion to BF16", "avx512", "expand", "vpaddd"),
    ("Attention, chunked delta", "avx512", "small_product", "vfmadd"),
    ("Recurrent delta", "avx512", "delta", "vfmadd"),
]

# llvm-mca has no model of tiles. A whole one has 16 rows, and these are the rows that go a cycle.
TILE_ROWS, ROWS_MULTIPLIED, ROWS_LOADED, ROWS_STORED = 16, 1, 2, 1

Code = list[tuple[int, str]]  # addresses and instructions
Graph = list[list[int]]  # for each instruction, those that may come next


def output_of(*command: str | Path, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def functions(file: Path) -> Iterator[Code]:
    for listing in output_of("objdump", "-d", "--no-show-raw-insn", file).split("\n\n"):
        lines = re.findall(r"^ *([0-9a-f]+):\t(?!.*(?:nop|xchg +%ax))([^#<\n]*)", listing, re.M)
        yield [(int(address, 16), text.strip()) for address, text in lines]


def flow(code: Code) -> Graph:
    graph: Graph = []
    for i, (_, text) in enumerate(code):
        graph.append([] if re.search(r"\b(jmp|ret|ud2)\b", text) else [i + 1][: len(code) - i - 1])
        if jump := re.fullmatch(r"j\w+ +([0-9a-f]+)", text):
            target = int(jump[1], 16)
            graph[i] += [j for j, (address, _) in enumerate(code) if address >= target][:1]
    return graph


def back_edges(graph: Graph) -> set[tuple[int, int]]:
    """Those that close a cycle in a depth-first search. Cases of a jump table are roots too."""
    edges: set[tuple[int, int]] = set()
    is_open: dict[int, bool] = {}

    def visit(node: int) -> None:
        is_open[node] = True
        for after in graph[node]:
            if after not in is_open:
                visit(after)
            elif is_open[after]:
                edges.add((node, after))
        is_open[node] = False

    for root in sorted(set(range(len(graph))).difference(*graph)):
        visit(root)
    return edges


def turns(code: Code, work: str) -> Iterator[tuple[int, ...]]:
    """For each loop, the way round it that does the most work in the fewest instructions."""
    graph = flow(code)
    back = back_edges(graph)
    worth = [len(code) if re.match(work, text) else -1 for _, text in code]

    @cache
    def best(node: int, last: int) -> tuple[int, tuple[int, ...]] | None:
        if node == last:
            return worth[node], (node,)
        ways = [best(after, last) for after in graph[node] if (node, after) not in back]
        way = max(filter(None, ways), default=None)
        return way and (way[0] + worth[node], (node, *way[1]))

    for last, first in sorted(back):
        way = best(first, last)
        best.cache_clear()
        if way and way[0] > 0:
            yield way[1]


def inner_loop(file: Path, work: str) -> list[str]:
    """Of the working loops that hold no other, the one that does the most in a turn."""
    loops = []
    for code in functions(file):
        found = list(turns(code, work))
        loops += [
            [code[i][1] for i in turn]
            for turn in found
            if not any(other[0] in turn[1:] for other in found)
        ]
    if not loops:
        sys.exit(f"{file} has no loop with {work}; update LOOPS in {__file__}")
    return max(loops, key=lambda loop: (count(work, loop), -len(loop)))


def count(pattern: str, loop: list[str]) -> int:
    return sum(re.match(pattern, text) is not None for text in loop)


def cycles(loop: list[str], mca: str) -> dict[str, float]:
    """The least that a turn takes on each unit, from L1.

    The model gives 512-bit FMAs only port 0, and three ports to any load. A Xeon has an FMA unit
    on port 5 too, and loads two whole vectors a cycle, so the ports are pooled here.
    """
    ports = [0.0] * 13
    if vector := [text for text in loop if re.match("v|k|prefetch", text)]:
        report = output_of(mca, "-mcpu=sapphirerapids", "-json", text="\n".join(vector))
        region = json.loads(report)["CodeRegions"][0]
        for use in region["ResourcePressureView"]["ResourcePressureInfo"]:
            if use["InstructionIndex"] == len(vector):  # the row of totals
                ports[use["ResourceIndex"]] = use["ResourceUsage"]
    return {
        "Tiles": count("tdp", loop) * TILE_ROWS / ROWS_MULTIPLIED,
        "Ports 0, 5": (ports[0] + ports[5]) / 2,
        "Loads": (ports[2] + ports[3] + ports[11]) / 2
        + count("tileload", loop) * TILE_ROWS / ROWS_LOADED,
        "Stores": ports[4] + ports[9] + count("tilestore", loop) * TILE_ROWS / ROWS_STORED,
    }


def describe(name: str, tier: str, work: str, loop: list[str], mca: str) -> dict[str, str]:
    kinds = [f"{count(kind, loop)} `{kind}`" for kind in work.split("|")]
    multiplies = count("tdp", loop)
    tile_loads = count("tileload", loop)
    units = cycles(loop, mca)
    slowest = max(units.values())
    return {
        "Tier": f"`{tier}`",
        "Loop": name,
        "A turn": ", ".join(kinds),
        "Tile loads a multiply": f"{tile_loads / multiplies:.2g}" if multiplies else "",
        "Spills": str(count(r"vmov\w+ +%[xyz]mm\d+,-?(0x\w+)?\(%r[sb]p\)", loop)),
    } | {
        unit: f"**{time:.3g}**" if time == slowest else f"{time:.3g}" if time else ""
        for unit, time in units.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, nargs="?", default=Path("build"))
    parser.add_argument("--mca", default="llvm-mca-19", help="default: %(default)s")
    parser.add_argument("--listings", action="store_true", help="print each loop too")
    options = parser.parse_args()
    for tool in ("objdump", options.mca):
        if not shutil.which(tool):
            sys.exit(f"{tool} is not installed")
    sys.setrecursionlimit(1_000_000)

    rows = []
    for name, tier, source, work in LOOPS:
        folder = options.build / f"kernels_{tier}" / f"libkernels_{tier}.a.p"
        files = [*folder.glob(f"{source}.c.o"), *folder.glob(f"*kernels_simd_{source}.c.o")]
        if not files:
            sys.exit(f"{folder} has no object file of {source}.c; run ./run build")
        loop = inner_loop(files[0], work)
        if options.listings:
            print(f"{tier}: {name}", *loop, sep="\n    ", end="\n\n")
        rows.append(describe(name, tier, work, loop, options.mca))
    print("|", " | ".join(rows[0]), "|")
    print("|---" * len(rows[0]) + "|")
    for row in rows:
        print("|", " | ".join(row.values()), "|")


if __name__ == "__main__":
    main()
