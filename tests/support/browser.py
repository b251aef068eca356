"""Opening a page in Chromium, offline."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
WIDE, NARROW = (1280, 900), (375, 740)
MARKUP = "<img src=x onerror=document.title='ran'><script>document.title='ran'<\\script>[bold]"

needs_browser = pytest.mark.skipif(_CHROMIUM is None, reason="needs chromium on the PATH")


@contextmanager
def opened(file, fragment=""):
    """A Playwright page. Leaving the block checks what every page must do.

    It has logged no error, asked for nothing but itself and run no markup from a name. It also
    fits a phone's width, and is dark when the system is.
    """
    problems = []

    def note_request(request):
        if not request.url.startswith((file.as_uri(), "data:")):
            problems.append(f"asked for {request.url}")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=_CHROMIUM)
        page = browser.new_page(viewport=_size(WIDE), offline=True)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", note_request)
        page.goto(file.as_uri() + fragment)
        yield page
        page.set_viewport_size(_size(NARROW))
        assert page.evaluate("document.documentElement.scrollWidth") <= NARROW[0]
        assert _paper(page, "light") > 200 and _paper(page, "dark") < 50
        assert page.title() != "ran" and not page.locator("img[src=x]").count()
        browser.close()
    assert problems == []


def _size(size):
    return dict(zip(["width", "height"], size, strict=True))


def _paper(page, scheme):
    page.emulate_media(color_scheme=scheme)
    colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
    return int(colour.removeprefix("rgb(").partition(",")[0])
