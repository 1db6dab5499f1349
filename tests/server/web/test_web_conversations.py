"""The web page's conversations: kept, listed, edited, and shared by tabs."""

from contextlib import contextmanager

import pytest
from browsing import READ_STORAGE
from media.pictures import halves, noise, save
from selenium.webdriver import Keys

SAID = ".user, .answer"
TITLES = "#chat-list .open"
PIXEL = "return [...arguments[0].getContext('2d').getImageData(0, 0, 1, 1).data]"

REFUSE_STORAGE = """
const get = () => { throw new DOMException("", "SecurityError"); };
Object.defineProperty(window, "indexedDB", { get });
"""

# Whether the browser would ask before it leaves the page.
HOLDS_BACK = "return !dispatchEvent(new Event('beforeunload', { cancelable: true }))"


def edit(page, index, text):
    page.all(".edit")[index].click()
    page[".editor textarea"].clear()
    page[".editor textarea"].send_keys(text, Keys.ENTER)
    page.wait(page["#send"].is_displayed)


def delete(page, index, confirms=True):
    page.run("setTimeout(() => arguments[0].click())", page.all(".delete")[index])
    dialog = page.wait_for_dialog()
    (dialog.accept if confirms else dialog.dismiss)()


@pytest.fixture
def tabs(page):
    """Opens the page's address in a second tab, and gives a way to act there."""
    browser = page.browser
    first = browser.current_window_handle

    @contextmanager
    def other_tab():
        page.settle()
        address = browser.current_url
        if len(browser.window_handles) == 1:
            browser.switch_to.new_window("tab")
            page.open(address)
        else:
            browser.switch_to.window(browser.window_handles[1])
        page.settle()
        yield
        page.settle()
        browser.switch_to.window(first)

    yield other_tab
    browser.switch_to.window(browser.window_handles[1])
    browser.close()
    browser.switch_to.window(first)


def test_conversations_outlive_a_reload(page, server):
    page.open(server.url)
    page.set(system="Be brief.", temperature=0)
    page.hand_over("drop", save(halves("red", "blue")))
    page.hand_over("drop", b"A note", "note.txt", "text/plain")
    page.script({"reasoning": "Hm."}, {"content": "**One**"})
    page.say("First")
    asked, figures = page.sent(), page["footer span"].text
    page.new_chat()
    page.set(system=" No, long.")
    page.exchange("Second", "Two")

    page.reload()
    assert page.texts(SAID) == ["Second", "Two"]
    assert page.texts(TITLES) == ["Second", "First"]
    page.all(TITLES)[1].click()
    page.wait_for_texts(".answer strong, .reasoning p, .file code", ["A note", "Hm.", "One"])
    assert page["footer span"].text == figures
    left = [*halves("red", "blue").getpixel((0, 0)), 255]
    page.wait(lambda: page.run(PIXEL, page[".user canvas"]) == left)
    page.exchange("More", "Three")
    assert page.sent() == [*asked, "**One**", "More"]

    page.wait_for_texts(TITLES, ["First", "Second"])
    delete(page, 1, confirms=False)
    delete(page, 0)
    page.wait_for_texts(TITLES, ["Second"])
    page.reload()
    assert (page.texts(TITLES), page.texts(SAID)) == (["Second"], [])


def test_a_reload_keeps_what_has_streamed(page, server):
    page.open(server.url)
    page.script({"content": "Half"}, end=None)
    page.say("Hello", wait=False)
    page.wait(lambda: "Half" in page.run(READ_STORAGE))
    page.reload()
    assert page.texts(SAID) == ["Hello", "Half"]
    assert page["footer span"].text.endswith("unfinished")


def test_a_message_is_edited_and_a_reply_regenerated(page, server):
    page.open(server.url)
    page.exchange("One", "1")
    page.exchange("Two", "2")
    page.script({"content": "2 again"})
    page[".regenerate"].click()
    page.wait_for_texts(SAID, ["One", "1", "Two", "2 again"])
    assert page.sent() == ["One", "1", "Two"]
    page[".edit"].click()
    page[".editor textarea"].send_keys("dropped", Keys.ESCAPE)
    page.script({"content": "3"})
    edit(page, 1, "Three")
    page.reload()
    assert (page.texts(SAID), page.texts(TITLES)) == (["One", "1", "Three", "3"], ["One"])

    # A failure changes nothing, and gives the new text back.
    page.script(end='data: {"error": {"message": "busy"}}\n\n')
    for index in 0, 1:
        edit(page, index, f"Lost {index}")
        assert page.texts(SAID) == ["One", "1", "Three", "3"]
    assert page["#prompt"].get_property("value") == "Lost 1\n\nLost 0"

    # The turns after an earlier message stay, in the original.
    page.script({"content": "0"})
    edit(page, 0, "Zero")
    assert page.sent() == ["Zero"]
    page.reload()
    assert (page.texts(SAID), page.texts(TITLES)) == (["Zero", "0"], ["Zero", "One"])
    page.all(TITLES)[1].click()
    page.wait_for_texts(SAID, ["One", "1", "Three", "3"])


def test_two_tabs_follow_each_other_and_lose_nothing(page, server, tabs):
    page.open(server.url)
    page.exchange("One", "1")
    with tabs():
        page.exchange("Two", "2")
    page.wait_for_texts(SAID, ["One", "1", "Two", "2"])

    page[".edit"].click()  # which holds this tab back
    with tabs():
        page.exchange("There", "3")
    page.exchange("Here", "4")
    page.wait_for("#notice", "goes on as a copy")
    page.reload()
    assert page.texts(SAID)[-3:] == ["2", "Here", "4"]
    with tabs():
        page.reload()
        assert page.texts(SAID)[-3:] == ["2", "There", "3"]
        delete(page, 0)
    page.wait_for("#notice", "Another tab has deleted")
    page.exchange("Still", "5")
    page.reload()
    assert page.texts(SAID) == ["One", "1", "Two", "2", "Here", "4", "Still", "5"]


def test_a_full_storage_is_said_and_tried_again(page, server, tmp_path):
    """Under another name, since Chromium remembers for a while how much room an origin had."""
    origin = f"http://full.lan:{server.port}"
    page.browser.execute_cdp_cmd(
        "Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": 100_000}
    )
    page.open(origin)
    (tmp_path / "noise.png").write_bytes(save(noise(300, 300)))
    page.exchange("Small", "1")
    page.new_chat()
    page["#files"].send_keys(str(tmp_path / "noise.png"))
    page.exchange("Large", "2")
    page.wait_for("#notice", "storage is full")
    page.wait_for("#chat-list small", "not saved")
    assert page.run(HOLDS_BACK)
    page.shoot("full")

    page.browser.execute_cdp_cmd("Storage.overrideQuotaForOrigin", {"origin": origin})
    delete(page, 1)
    page.wait_for_texts("#notice, #chat-list small", [""])
    assert not page.run(HOLDS_BACK)
    page.reload()
    assert page.texts(".answer") == ["2"]


def test_without_storage_conversations_last_and_can_be_downloaded(page, server, tmp_path):
    command = page.browser.execute_cdp_cmd
    command("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    added = command("Page.addScriptToEvaluateOnNewDocument", {"source": REFUSE_STORAGE})
    page.open(server.url)
    command("Page.removeScriptToEvaluateOnNewDocument", added)
    page.wait_for("#notice", "refuses to store")
    page.exchange("One", "1")
    page.new_chat()
    page.exchange("Two", "2")
    page.wait_for_texts("#chat-list small", ["not saved"] * 2)
    page.all(TITLES)[1].click()
    page.wait_for_texts(SAID, ["One", "1"])
    page[".download"].click()
    (file,) = page.wait(lambda: [each for each in tmp_path.glob("*.md") if each.stat().st_size])
    assert file.read_text() == "## User\n\nOne\n\n## Assistant\n\n1\n"
    for left in ["Twonot saved"], []:
        delete(page, -1)
        page.wait_for_texts(TITLES, left)
