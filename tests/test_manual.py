"""Whatever the manual links to or names exists, and so does every page that the source names."""

import re
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", TOP / "CHANGELOG.md", *sorted(TOP.glob("docs/*.md"))]
FOLDERS = r"(?:bench|docs|engine|kernels_\w+|numa|server|tests|topologies)"
SOURCE_PATH = re.compile(rf'(?<![\w./-])(?<!include "){FOLDERS}/[\w./-]*[\w/]')
COMMANDS = ["serve", "generate", "chat", "plan", "doctor", "bench", "bench kernels", "tune"]
# Of Docker, llama.cpp and the scripts in bench/.
FOREIGN_FLAGS = {
    *("--cap-add", "--cap-drop", "--cpus", "--cpuset-cpus", "--read-only", "--user", "--numa"),
    *("--cold", "--dense", "--experts", "--layers", "--tokens"),
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def inlines(page):
    return [child for token in parse(page) for child in token.children or []]


def anchors(page):
    """As GitHub makes them."""
    tokens = parse(page)
    titles = [tokens[i + 1] for i, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in inlines(page))
    return [target for target in targets if target and "://" not in target]


@each_page
def test_links_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert set(TOP.glob("docs/*")) <= {TOP / link for link in links(PAGES[0])}


@each_page
def test_paths_in_the_manual_exist(page):
    assert [
        path for path in SOURCE_PATH.findall(page.read_text()) if not (TOP / path).exists()
    ] == []


def test_pages_and_files_that_comments_name_exist():
    files = [TOP / "run", TOP / "Dockerfile"]
    for folder in TOP.iterdir():
        if re.fullmatch(FOLDERS, folder.name):
            files += [path for path in folder.rglob("*") if path.suffix in (".c", ".h", ".py")]
    named = {
        (str(file.relative_to(TOP)), path)
        for file in files
        for path in SOURCE_PATH.findall(file.read_text())
        # Python tests make up trees of C files.
        if path.endswith(".md" if file.suffix == ".py" else (".md", ".c", ".h"))
    }
    assert named
    assert sorted((file, path) for file, path in named if not (TOP / path).exists()) == []


def test_flags_in_the_manual_exist(build_dir):
    tessera = build_dir / "tessera"
    helps = [subprocess.check_output([tessera, *name.split(), "--help"]) for name in COMMANDS]
    known = set(re.findall(r"--[\w-]+", b"".join(helps).decode()))
    known |= {"--no-" + flag[2:] for flag in known} | FOREIGN_FLAGS | {"--flag", "--no-FLAG"}
    named = set()
    for page in PAGES:
        spans = [token.content for token in inlines(page) if token.type == "code_inline"]
        named.update(*(re.findall(r"^--[\w-]+", span) for span in spans))
        for line in re.findall(
            r"^tessera [^#\n]*", page.read_text().replace("\\\n", ""), re.MULTILINE
        ):
            named.update(re.findall(r" (--[\w-]+)", line))
    assert "--port" in named
    assert named - known == set()
