#!/usr/bin/env python3
"""Checks that includes only point down the layers, and that no folders form a circle.

usage: layers.py [TOP]

docs/internals.md gives each layer's job. A folder is in the layer of its nearest listed parent.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

LAYERS = [
    "engine/base",
    "engine/types",
    "engine/kernel kernels_simd kernels_avx2 kernels_avx512 kernels_amx numa engine/backend "
    "engine/counting engine/offload",
    "engine/files engine/cache engine/schedule engine/media",
    "engine/model engine/text engine/grammar engine/sample",
    "engine/load engine/place",
    "engine/runtime",
    "engine/generate engine/flags",
    "engine",
    "bench",
    "server",
]
LAYER_OF = {Path(folder): i for i, layer in enumerate(LAYERS) for folder in layer.split()}

# The only folder that may include a library's headers.
CONFINED = {
    r"hwloc.*|numa(if)?\.h|omp\.h": Path("numa"),
    r"oneapi/.*": Path("engine/backend"),
    r"civetweb\.h": Path("server/http"),
}


def layer(folder: Path) -> int | None:
    """Folders directly in engine/ must be listed, or a new one would land above all the rest."""
    parents = [parent for parent in folder.parents if parent != Path("engine")]
    return next((LAYER_OF[each] for each in [folder, *parents] if each in LAYER_OF), None)


def faults(top: Path) -> Iterator[str]:
    roots = {folder.parts[0] for folder in LAYER_OF} | {path.name for path in top.glob("kernels_*")}
    needs: dict[Path, dict[Path, str]] = {}  # with one include that shows each need
    for path in sorted(path for root in roots for path in (top / root).rglob("*.[ch]")):
        source = path.relative_to(top)
        own = layer(source.parent)
        if own is None:
            yield f"{source}: its folder is in no layer; add it to tests/layers.py"
            continue
        for name in re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', path.read_text(), re.MULTILINE):
            include = f"{source} includes {name}"
            for pattern, home in CONFINED.items():
                if re.fullmatch(pattern, name) and not source.is_relative_to(home):
                    yield f"{include}, which only {home} may"
            folder = Path(name).parent
            if ".." in folder.parts or (folder.parts and (path.parent / name).exists()):
                yield f"{include}; name it from the top of the tree"
            elif (top / name).exists() and folder != source.parent:
                other = layer(folder)
                if other is None or other > own:
                    yield f"{include}, which is in no layer below"
                else:
                    needs.setdefault(source.parent, {}).setdefault(folder, include)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1]
        steps = (needs[user][used] for used, user in pairwise(circle))
        yield "folders form a circle: " + "; ".join(steps)


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1] if len(sys.argv) > 1 else "."))) or None)
