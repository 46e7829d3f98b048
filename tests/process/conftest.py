import os
import shutil
from pathlib import Path

import pytest

# The first has no window around the page, which is half the cost of opening one.
_BROWSERS = (
    "chromium-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
)


def _no_browser(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must run the browser tests, but {reason}")
    pytest.skip(reason)


def _is_a_page(request):
    is_top = request.is_navigation_request() and request.frame.parent_frame is None
    return is_top and request.url.startswith("file:")


# Per module, since Playwright keeps an event loop running for as long as it lives.
@pytest.fixture(scope="module")
def browser():
    try:
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        _no_browser("Playwright is not installed")
    with sync_playwright() as playwright:
        candidates = [*map(shutil.which, _BROWSERS), playwright.chromium.executable_path]
        reason = "Chromium is not on PATH; install it, or run `playwright install chromium`"
        for path in filter(os.path.exists, filter(None, candidates)):
            try:
                chromium = playwright.chromium.launch(executable_path=path)
            except Error as error:
                reason = f"{path} does not start: {error.message.splitlines()[0]}"
                continue
            yield chromium
            chromium.close()
            return
        _no_browser(reason)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens HTML from a file. The test fails on any console message, dialog or loaded asset."""
    problems, pages = [], []

    def open_page(html, width=1280, height=800, **options):
        path = html if isinstance(html, Path) else tmp_path / f"page{len(pages)}.html"
        if path is not html:
            path.write_text(html, encoding="utf-8")
        url = path.resolve().as_uri()
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.context.set_offline(True)
        pages.append(page)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: _is_a_page(request) or problems.append(request.url))
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []
