"""Real Chromium, kept off the network."""

import os
import shutil
from contextlib import contextmanager

import pytest

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    """``CLIPHIVE_CHROMIUM``, or the one on the path."""
    names = (os.environ.get("CLIPHIVE_CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def open_chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET)


@pytest.mark.browser
@pytest.mark.skipif(find_chromium() is None and not os.environ.get("CI"), reason="Chromium is not installed")
class InChromium:
    """The base of a class of tests that take a ``page``. An error in its scripts fails the test."""

    # Playwright's event loop runs for as long as the browser does, so it must not outlive the class.
    @pytest.fixture(scope="class")
    @staticmethod
    def browser():
        from playwright.sync_api import expect

        expect.set_options(timeout=30_000)
        with open_chromium() as browser:
            yield browser

    @pytest.fixture
    def problems(self):
        """A test that expects a failed request takes it out of this list."""
        return []

    @pytest.fixture
    def page(self, browser, problems):
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        yield page
        page.close()
        assert problems == []
