"""Drives the web page in Chromium."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from selenium.common import StaleElementReferenceException, TimeoutException
from selenium.webdriver import Chrome, Keys
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.expected_conditions import alert_is_present
from selenium.webdriver.support.ui import Select, WebDriverWait
from serving import PATIENCE

# Answers the page's next chats with the given events, a few bytes at a time, and notes the request.
# window.feed adds to a stream that hangs.
SCRIPT_REPLIES = """
const [events, hangs] = arguments, bytes = new TextEncoder().encode(events);
const real = window.realFetch ??= window.fetch.bind(window);
window.fetch = async (path, options) => {
  if (!path.includes("chat")) return real(path, options);
  window.sent = JSON.parse(options.body);
  return new Response(new ReadableStream({ start(stream) {
    for (let at = 0; at < bytes.length; at += 3) stream.enqueue(bytes.slice(at, at + 3));
    options.signal.onabort = () => stream.error(options.signal.reason);
    window.feed = (more) => stream.enqueue(new TextEncoder().encode(more));
    if (!hangs) stream.close();
  } }));
};
"""

READ_STORAGE = """
return import("./web/store.js").then(async ({ listChats, readChat }) =>
  JSON.stringify(await Promise.all((await listChats()).map(({ id }) => readChat(id)))));
"""

# Hands the page a file, as the clipboard or a drag would.
HAND_OVER = """
const [kind, bytes, name, type] = arguments, data = new DataTransfer();
data.items.add(new File([new Uint8Array(bytes)], name, { type }));
document.getElementById("prompt").dispatchEvent(kind === "paste"
  ? new ClipboardEvent(kind, { clipboardData: data, bubbles: true })
  : new DragEvent(kind, { dataTransfer: data, bubbles: true }));
"""


class Page:
    def __init__(self, browser: Chrome, screenshots: Path):
        self.browser, self.screenshots = browser, screenshots

    def open(self, url: str, status: str = "Ready") -> None:
        self.browser.get(url)
        self.wait_for("#status", status)

    def all(self, selector: str) -> list[WebElement]:
        return self.browser.find_elements("css selector", selector)

    def __getitem__(self, selector: str) -> WebElement:
        """The last element that matches."""
        return self.all(selector)[-1]

    def wait(self, condition: Callable[[], object]) -> Any:
        waiting = WebDriverWait(self.browser, PATIENCE, 0.02, [StaleElementReferenceException])
        return waiting.until(lambda _: condition())

    def wait_for(self, selector: str, pattern: str) -> None:
        self.wait(lambda: self.all(selector) and re.search(pattern, self[selector].text))

    def wait_for_dialog(self) -> Any:
        return self.wait(lambda: alert_is_present()(self.browser))

    def say(self, text: str, wait: bool = True) -> None:
        self["#prompt"].send_keys(text, Keys.ENTER)
        if wait:
            self.wait(self["#send"].is_displayed)

    def set(self, thinking: str = "default", **fields: object) -> None:
        self["#show-settings"].click()
        Select(self["#thinking"]).select_by_visible_text(thinking)
        for name, value in fields.items():
            self[f"#{name.replace('_', '-')}"].send_keys(str(value))
        self["#show-settings"].click()

    def script(self, *deltas: object, end: str | None = "data: [DONE]\n\n") -> None:
        """With no end, the stream stays open."""
        events = ": working\n\n"
        for count, delta in enumerate(deltas, 1):
            chunk = {"choices": [{"delta": delta}], "usage": {"completion_tokens": count}}
            events += f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n"
        self.run(SCRIPT_REPLIES, events + (end or ""), end is None)

    def hand_over(
        self, kind: str, contents: bytes, name: str = "handed.png", type: str = "image/png"
    ) -> None:
        self.run(HAND_OVER, kind, list(contents), name, type)

    def run(self, script: str, *arguments: object) -> Any:
        return self.browser.execute_script(script, *arguments)

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run(script, selector)

    def wait_for_texts(self, selector: str, texts: list[str]) -> None:
        with suppress(TimeoutException):
            self.wait(lambda: self.texts(selector) == texts)
        assert self.texts(selector) == texts

    def sent(self) -> list[Any]:
        return [message["content"] for message in self.run("return window.sent.messages")]

    def exchange(self, question: str, answer: str) -> None:
        self.script({"content": answer})
        self.say(question)

    def new_chat(self) -> None:
        self["#new-chat"].click()
        self.wait_for_texts("#messages article", [])

    def settle(self) -> None:
        """Waits for the page's storage, by queueing an empty conversation behind its work."""
        self.run("return import('./web/conversations.js').then((m) => m.save(m.newConversation()))")

    def reload(self) -> None:
        self.settle()
        self.browser.refresh()
        self.wait_for("#status", "Ready")
        self.settle()

    def shoot(self, name: str) -> None:
        self.browser.save_screenshot(self.screenshots / f"{name}.png")
