"""A Hugging Face Hub on the loopback interface, which misbehaves on request."""

import hashlib
import json
import ssl
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/model"
LARGE_BYTES = 10_000  # from here on a file is in Git LFS
PAGE_ENTRIES = 4
MOST_SPARSE_BYTES = 20_000_000


@dataclass(frozen=True)
class Sparse:
    """A file of zeros after its head. An answer breaks off after MOST_SPARSE_BYTES."""

    head: bytes
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> bytes:
        start, end, _ = part.indices(self.size)
        end = min(end, start + MOST_SPARSE_BYTES)
        return self.head[start:end].ljust(end - start, b"\0")


@dataclass(frozen=True)
class Request:
    method: str
    subject: str  # "revision", "tree", "head" or a file's path
    headers: dict[str, str]  # with lower-case names

    @property
    def last_byte(self) -> int | None:
        last = self.headers.get("range", "").partition("-")[2]
        return int(last) if last else None


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes | Sparse = b""
    headers: dict[str, str] = field(default_factory=dict)
    declare_length: bool = True
    cut_after: int | None = None  # sends only this many bytes of the body
    resume: threading.Event | None = None  # and the rest once this is set


# Turns the right reply into the one to send.
Fault = Callable[[Reply], Reply]


def cut(after: int, resume: threading.Event | None = None) -> Fault:
    return lambda reply: replace(reply, cut_after=after, resume=resume)


def answer(status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> Fault:
    return lambda _: Reply(status, body, headers or {})


def git_hash(contents: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()


@cache
def etag_of(contents: bytes | Sparse) -> str:
    if isinstance(contents, Sparse):
        return hashlib.sha256(contents.head).hexdigest()
    large = len(contents) >= LARGE_BYTES
    return hashlib.sha256(contents).hexdigest() if large else git_hash(contents)


class MockHub(ThreadingHTTPServer):
    def __init__(self, files: dict[str, bytes], tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes | Sparse] = dict(files)
        self.branch = "main"
        self.listed_as: dict[str, dict[str, Any]] = {}  # path -> fields to falsify
        self.faults: dict[str, list[Fault]] = defaultdict(list)  # by subject; each acts once
        self.storage_url: str | None = None  # where large files redirect to
        self.link_url = self.url  # what links to the next page name
        self.api_commit: str | None = None  # a stale mirror's API names one that it lacks
        self.marks_missing_files = True  # with their commit, as the Hub does and a mirror may not
        self.heeds_ranges = True
        self.knows_commits = True  # or only the branch, as a mirror may
        self.answer_to_tokens: int | None = None  # a status, for every request that has one
        self.requests: list[Request] = []
        self.body_bytes: list[int] = []  # of each answer, whether or not all is read
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def commit(self) -> str:
        return git_hash(repr([(path, etag_of(data)) for path, data in self.files.items()]).encode())

    def downloads(self) -> list[str]:
        """The files that were asked for up to their ends."""
        subjects = [each.subject for each in self.requests if each.last_byte is None]
        return [subject for subject in subjects if subject not in ("revision", "tree", "head")]

    def traffic(self) -> int:
        """Allows 1,000 bytes for the headers of each request and its answer."""
        return sum(self.body_bytes) + 1000 * len(self.requests)

    def ranges(self, path: str) -> list[str | None]:
        return [each.headers.get("range") for each in self.requests if each.subject == path]

    def reply_to(self, method: str, target: str, headers: dict[str, str]) -> Reply:
        url = urlsplit(target)
        names = [self.branch, self.commit] if self.knows_commits else [self.branch]
        match [unquote(part) for part in url.path.split("/")[1:]]:
            case ["api", "models", "owner", "model"]:
                subject, reply = "revision", self.describe("main")
            case ["api", "models", "owner", "model", "revision", revision]:
                subject, reply = "revision", self.describe(revision)
            case ["api", "models", "owner", "model", "tree", name] if name in names:
                subject, reply = "tree", self.page(int(parse_qs(url.query).get("cursor", "0")[0]))
            case ["api", "models", "owner", "model", "tree", _]:
                subject, reply = "tree", Reply(404)
            case ["owner", "model", "resolve", name, *parts] if name in names:
                subject = "head" if method == "HEAD" else "/".join(parts)
                reply = self.serve_file("/".join(parts), url.path, headers.get("range"))
            case _:
                subject, reply = url.path, Reply(401, headers={"X-Error-Code": "RepoNotFound"})
        self.requests.append(Request(method, subject, headers))
        if self.answer_to_tokens and "authorization" in headers:
            return Reply(self.answer_to_tokens, b'{"error": "Invalid credentials"}')
        return self.faults[subject].pop(0)(reply) if self.faults[subject] else reply

    def describe(self, revision: str) -> Reply:
        if revision not in (self.branch, self.commit):
            return Reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        siblings = [{"rfilename": path} for path in self.files]
        about = {"id": REPO, "sha": self.api_commit or self.commit, "siblings": siblings}
        return Reply(200, json.dumps(about).encode())

    def entry(self, path: str) -> dict[str, Any]:
        contents = self.files[path]
        entry = {"type": "file", "path": path, "size": len(contents), "oid": etag_of(contents)}
        if len(contents) >= LARGE_BYTES:
            entry["lfs"] = {"oid": entry["oid"], "size": len(contents), "pointerSize": 134}
            entry["oid"] = git_hash(b"the pointer")
        return entry | self.listed_as.get(path, {})

    def page(self, first: int) -> Reply:
        entries = [{"type": "directory", "path": "onnx", "size": 0, "oid": git_hash(b"")}]
        entries += [self.entry(path) for path in self.files]
        end = first + PAGE_ENTRIES
        link = f"{self.link_url}/api/models/{REPO}/tree/{self.commit}?recursive=true&cursor={end}"
        headers = {"Link": f'<{link}>; rel="next"'} if end < len(entries) else {}
        return Reply(200, json.dumps(entries[first:end]).encode(), headers)

    def serve_file(self, path: str, url_path: str, wanted_range: str | None) -> Reply:
        headers = {"X-Repo-Commit": self.commit}
        if path not in self.files:
            headers["X-Error-Code"] = "EntryNotFound"
            return Reply(404, headers=headers if self.marks_missing_files else {})
        contents = self.files[path]
        size, etag = len(contents), f'"{etag_of(contents)}"'
        if self.storage_url and size >= LARGE_BYTES:
            headers |= {"X-Linked-Etag": etag, "X-Linked-Size": str(size)}
            return Reply(302, b"Found", headers | {"Location": self.storage_url + url_path})
        headers["ETag"] = etag
        if not wanted_range or not self.heeds_ranges:
            return Reply(200, contents, headers)
        first, last = wanted_range.removeprefix("bytes=").split("-")
        start, end = int(first), int(last) + 1 if last else size
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        return Reply(206, contents[start:end], headers)


class Handler(BaseHTTPRequestHandler):
    server: MockHub

    def do_GET(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.reply_to(self.command, self.path, headers)
        self.server.body_bytes.append(0 if self.command == "HEAD" else len(reply.body))
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if reply.declare_length:
            self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        if self.command == "HEAD":
            return
        with suppress(ConnectionError):
            self.wfile.write(reply.body[: reply.cut_after])
            if reply.resume and reply.resume.wait(60):
                self.wfile.write(reply.body[reply.cut_after :])

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass
