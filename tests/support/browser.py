"""Drives the Chromium that is installed. Playwright's own browsers are never downloaded."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def executable():
    chosen = os.environ.get("EDGEEVAL_CHROMIUM")
    return next(filter(None, map(shutil.which, [chosen] if chosen else NAMES)), None)


@contextmanager
def launched():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable(),
            args=FLAGS,
            # Playwright turns this cache off, and a reader's browser has it on.
            ignore_default_args=["--disable-back-forward-cache"],
        )
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def opened(browser, address, width=1280, **options):
    """A page, which must have logged no error and asked for nothing else by the time it closes."""
    problems = []
    page = browser.new_page(viewport={"width": width, "height": 900}, **options)
    page.set_default_timeout(90_000)
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on(
        "request", lambda sent: sent.url.partition("?")[0] == address or problems.append(sent.url)
    )
    try:
        page.goto(address)
        yield page
        assert problems == []
    finally:
        page.close()
