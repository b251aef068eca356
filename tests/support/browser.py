"""Opening a page in Chromium, offline."""

import re
import shutil
from contextlib import contextmanager
from itertools import combinations

import numpy as np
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


def at_both_widths(page):
    """Yield the window's (width, height), with the page wide and then as on a phone."""
    for size in (WIDE, NARROW):
        page.set_viewport_size(_size(size))
        settle(page)
        yield size


def settle(page):
    """Wait for two frames, by which time the page has answered a scroll or a new size."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def is_on_screen(locator):
    """Whether all of an element lies inside the window, to within a pixel."""
    box, window = locator.bounding_box(), locator.page.viewport_size
    return all(
        box[start] >= -1 and box[start] + box[length] <= window[length] + 1
        for start, length in (("x", "width"), ("y", "height"))
    )


def smallest_svg_text(page):
    """The least font size, in the screen's pixels, of the text that the page's drawings show."""
    return page.evaluate(
        """Math.min(...[...document.querySelectorAll("svg text")]
            .filter(text => text.getBoundingClientRect().width)
            .map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""
    )


def least_distance_without_red_and_green(keys):
    """How far apart the closest two colours of the locator `keys` are, on a scale of 0 to 1.

    Red and green are mixed into one channel, as they roughly are for a dichromat. Blue is kept.
    """
    colours = keys.evaluate_all(
        "keys => keys.map(key => getComputedStyle(key, '::before').backgroundColor)"
    )
    linear = (np.array([re.findall(r"\d+", colour) for colour in colours], float) / 255) ** 2.2
    seen = (linear @ [[0.3, 0], [0.7, 0], [0, 1]]) ** (1 / 2.2)
    return min(np.linalg.norm(a - b) for a, b in combinations(seen, 2))


def _size(size):
    return dict(zip(["width", "height"], size, strict=True))


def _paper(page, scheme):
    page.emulate_media(color_scheme=scheme)
    colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
    return int(colour.removeprefix("rgb(").partition(",")[0])
