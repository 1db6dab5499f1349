"""Writes the hwloc XML files in this folder.

They are models of machines, made from published figures, and not dumps of real ones. SMT siblings
are left out, since the planner uses one thread a core. Run it with no arguments.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

GIB = 1 << 30


@dataclass(frozen=True)
class Node:
    cores: int  # 0 for memory alone, such as CXL
    memory: int  # bytes
    gb_per_second: float | None = None
    subtype: str | None = None


Machine = Sequence[Sequence[Node]]  # sockets of nodes


def sets(cpus: Iterable[int], nodes: Iterable[int]) -> dict[str, str]:
    def bitmap(members: Iterable[int]) -> str:
        bits = sum(1 << member for member in members)
        words = [bits >> shift & 0xFFFFFFFF for shift in range(0, bits.bit_length() or 1, 32)]
        return ",".join(f"{word:#010x}" if word else "0x0" for word in reversed(words))

    cpuset, nodeset = bitmap(cpus), bitmap(nodes)
    return {
        "cpuset": cpuset,
        "complete_cpuset": cpuset,
        "nodeset": nodeset,
        "complete_nodeset": nodeset,
    }


def add_distances(root: Element, sockets: Sequence[int]) -> None:
    """`sockets` gives each node's. The values are those that firmware usually states."""
    table = SubElement(
        root, "distances2", type="NUMANode", nbobjs=str(len(sockets)), kind="5", indexing="os"
    )
    values = [
        10 if i == j else 12 if a == b else 21
        for i, a in enumerate(sockets)
        for j, b in enumerate(sockets)
    ]
    for tag, numbers in (("indexes", range(len(sockets))), ("u64values", values)):
        text = "".join(f"{number} " for number in numbers)
        SubElement(table, tag, length=str(len(text))).text = text


def to_xml(machine: Machine) -> str:
    serials = count(1)

    def add(parent: Element, of: str, fields: dict[str, str], **more: object) -> Element:
        fields = fields | {key: str(value) for key, value in more.items() if value is not None}
        return SubElement(parent, "object", {"type": of, **fields}, gp_index=str(next(serials)))

    nodes = [(s, node) for s, socket in enumerate(machine) for node in socket]
    firsts = [sum(node.cores for _, node in nodes[:n]) for n in range(len(nodes) + 1)]
    root = Element("topology", version="2.0")
    whole = sets(range(firsts[-1]), range(len(nodes)))
    top = add(root, "Machine", whole, os_index=0)
    top.attrib |= {"allowed_cpuset": whole["cpuset"], "allowed_nodeset": whole["nodeset"]}
    bandwidths = Element("memattr", name="Bandwidth", flags="5")

    for s in range(len(machine)):
        own = [n for n, (socket, _) in enumerate(nodes) if socket == s]
        socket_cpus = range(firsts[own[0]], firsts[own[-1] + 1])
        package = add(top, "Package", sets(socket_cpus, own), os_index=s)
        for n in own:
            node, cpus = nodes[n][1], range(firsts[n], firsts[n + 1])
            near = sets(cpus or socket_cpus, [n])
            parent = add(package, "Group", near, kind=1000, subkind=0) if cpus else package
            numa = add(
                parent, "NUMANode", near, os_index=n, local_memory=node.memory, subtype=node.subtype
            )
            for cpu in cpus:
                add(parent, "PU", sets([cpu], [n]), os_index=cpu)
            if node.gb_per_second:
                SubElement(
                    bandwidths,
                    "memattr_value",
                    target_obj_type="NUMANode",
                    target_obj_gp_index=numa.attrib["gp_index"],
                    value=str(round(node.gb_per_second * 1e9 / (1 << 20))),
                    initiator_cpuset=near["cpuset"],
                )

    if len(nodes) > 1:
        add_distances(root, [socket for socket, _ in nodes])
    if len(bandwidths):
        root.append(bandwidths)
    indent(root, " ")
    # hwloc's own reader wants no space before the slash.
    body = tostring(root, encoding="unicode").replace(" />", "/>")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


# A node's GB/s. The 6980P's are a third party's measurements, of a node and of a socket. The others
# are assumed: the 6767P's node has as many channels, and the EPYC gets three quarters of its peak.
MACHINES: dict[str, Machine] = {
    "2x6980p-snc3": [[Node(cores, 256 * GIB, 188) for cores in (43, 43, 42)]] * 2,
    "2x6980p": [[Node(128, 768 * GIB, 555)]] * 2,
    "2x6767p-snc2": [[Node(32, 256 * GIB, 188)] * 2] * 2,
    "epyc-9655-nps4": [[Node(24, 192 * GIB, 115)] * 4],
}

if __name__ == "__main__":
    for name, sockets in MACHINES.items():
        Path(__file__).with_name(f"{name}.xml").write_text(to_xml(sockets))
