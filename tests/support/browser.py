"""Chromium, offline. A module that uses these fixtures also makes `browser` from `launch_browser`."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def launch_browser():
    executable = next(filter(None, map(shutil.which, NAMES)), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def tab(browser):
    """Shared, because opening one costs as much as a test."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], reduced_motion="reduce") as context:
        yield context.new_page()


@pytest.fixture
def faults():
    return []


@pytest.fixture
def page(tab, faults):
    """The tab, in which any script error or breach of the content security policy fails the test."""
    size = tab.viewport_size
    listeners = {
        "pageerror": lambda error: faults.append(str(error)),
        "console": lambda message: "Content Security Policy" in message.text and faults.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.unroute_all()
    tab.set_viewport_size(size)
    tab.emulate_media(color_scheme="light")
    # At another path, the next `goto` loads the page anew even if only its fragment differs.
    tab.evaluate("stop(); localStorage.clear(); history.replaceState(null, '', '/ended')")
    assert faults == []
