import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cli.support import new_folder

_PATIENCE_MS = 180_000


@pytest.fixture
def folder():
    with new_folder() as made:
        yield made


@pytest.fixture
def page(real_chromium):
    """A tab in Debian's Chromium. A script error or a breach of the content policy fails the test."""
    program = shutil.which("chromium")
    assert program, "these tests need Debian's chromium, which scripts/test installs"
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"], timeout=_PATIENCE_MS)
        tab = browser.new_page(viewport={"width": 1280, "height": 900})
        tab.set_default_timeout(_PATIENCE_MS)
        errors = []
        tab.on("pageerror", lambda error: errors.append(str(error)))
        tab.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield tab
        browser.close()
    assert errors == []
