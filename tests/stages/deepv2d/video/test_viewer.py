"""viewer.html in Chromium, with a mouse and keys, and by touch on a phone."""

import re

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.video.meshing.mesh import Mesh
from graphkit.stages.deepv2d.video.viewer import viewer_page
from support.browser import MARKUP, NARROW, is_on_screen, needs_browser, opened, settle

RED, GREEN, ORANGE = (255, 0, 0), (0, 255, 0), (0xE0, 0x8A, 0)
REACH = np.array([0.5, 0.4])
FIRST = rigid(Rotation.from_rotvec([0.3, -1.0, 0.5]).as_matrix(), np.array([40.0, -7, 12]))


def in_world(points):
    return trimesh.transform_points(points, FIRST)


def save_page(folder, notes=(), with_mesh=False):
    """The first camera sees a red square of points, 1 wide and 4 away, with its centre at x 0.5.

    The mesh is a green square at x -0.5, in front of a blue one. The camera moves to the right.
    """
    x, y = np.mgrid[0:1:100j, -0.5:0.5:100j].reshape(2, -1)
    cloud = in_world(np.column_stack([x, y, 4 + 0 * x])), np.full((len(x), 3), RED, np.uint8)
    cameras = FIRST @ rigid(np.tile(np.eye(3), (9, 1, 1)), np.outer(range(9), [0.2, 0, 0]))
    square = np.array([[-1, -0.5, 4], [0, -0.5, 4], [0, 0.5, 4], [-1, 0.5, 4]])
    mesh = Mesh(
        in_world(np.vstack([square, 1.1 * square])),
        np.uint8([GREEN] * 4 + [(0, 0, 255)] * 4),
        np.array([[0, 2, 1], [0, 3, 2], [4, 6, 5], [4, 7, 6]]),
    )
    file = folder / "viewer.html"
    file.write_bytes(
        viewer_page(MARKUP, list(notes), cloud, cameras, REACH, mesh if with_mesh else None)
    )
    return file


def box_of(page, colour):
    """The centre's x and y, and the width, of the canvas's pixels of `colour`; None without any."""
    settle(page)
    return page.evaluate(
        """colour => {
            const canvas = document.querySelector("canvas"), xs = new Set(), ys = new Set();
            // Chromium logs a warning if the page's own canvas is read back repeatedly.
            const { width, height } = canvas;
            const pen = new OffscreenCanvas(width, height).getContext("2d");
            pen.drawImage(canvas, 0, 0);
            const { data } = pen.getImageData(0, 0, width, height);
            for (let i = 0; i < data.length / 4; i++) {
                if (!colour.every((level, k) => Math.abs(data[4 * i + k] - level) < 3)) continue;
                xs.add(i % width);
                ys.add(Math.floor(i / width));
            }
            const middle = set => (Math.min(...set) + Math.max(...set)) / 2;
            return xs.size ? [middle(xs), middle(ys), Math.max(...xs) - Math.min(...xs)] : null;
        }""",
        list(colour),
    )


def swipe(page, *fingers):
    """Move each finger from its first (x, y) to its second, by real touch events."""
    session = page.context.new_cdp_session(page)
    for step, share in enumerate(np.linspace(0, 1, 11)):
        places = [np.add(start, share * np.subtract(end, start)) for start, end in fingers]
        touches = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(places)]
        kind = "touchMove" if step else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


@needs_browser
@pytest.mark.slow
def test_it_opens_with_the_first_cameras_view_and_keeps_names_as_text(tmp_path):
    with opened(save_page(tmp_path, [MARKUP])) as page:
        # The window is 1280 x 900, so the height sets the focal length: 450 / 0.4 pixels.
        first = pytest.approx([640 + 1125 / 8, 450, 1125 / 4], abs=8)
        assert box_of(page, RED) == first
        assert page.title() == page.inner_text("h1") == page.inner_text(".note") == MARKUP
        assert re.findall(r"\d+", page.inner_text("#count")) == ["10000", "10000"]
        assert not page.locator("#mesh").count()
        page.keyboard.press("+")
        assert box_of(page, RED)[2] == pytest.approx(1125 / 4 / 0.9, abs=8)
        page.keyboard.press("Home")
        assert box_of(page, RED) == first and box_of(page, ORANGE) is None
        page.click("#overview")
        assert box_of(page, ORANGE)[2] > 50 and box_of(page, RED)
        assert "orange line is the camera's path" in page.inner_text("#panel")


@needs_browser
@pytest.mark.slow
def test_the_mesh_takes_the_place_of_the_cloud_until_it_is_switched_off(tmp_path):
    with opened(save_page(tmp_path, with_mesh=True)) as page:
        assert box_of(page, GREEN) == pytest.approx([640 - 1125 / 8, 450, 1125 / 4], abs=2)
        assert box_of(page, RED) is None
        page.uncheck("#mesh")
        assert box_of(page, RED) and box_of(page, GREEN) is None


@needs_browser
@pytest.mark.slow
def test_on_a_phone_fingers_zoom_and_move_and_the_panel_starts_small(tmp_path):
    file = save_page(tmp_path, ["A long warning. " * 200])
    with opened(file) as desktop:
        window = {"width": NARROW[0], "height": NARROW[1]}
        page = desktop.context.browser.new_page(
            viewport=window, has_touch=True, is_mobile=True, offline=True
        )
        page.goto(file.as_uri())
        panel = page.locator("#panel")
        assert panel.bounding_box()["height"] < 0.08 * NARROW[1] and is_on_screen(panel)
        page.tap("summary")
        assert page.locator(".touch").is_visible() and is_on_screen(panel)
        page.tap("summary")
        assert not page.locator(".touch").is_visible()
        x, y, width = box_of(page, RED)
        swipe(page, [(100, 400), (70, 480)], [(200, 400), (170, 480)])
        assert box_of(page, RED) == pytest.approx([x - 30, y + 80, width], abs=4)
        swipe(page, [(150, 300), (110, 300)], [(230, 300), (270, 300)])
        assert box_of(page, RED)[2] == pytest.approx(2 * width, abs=6)
        page.locator("#first").click()
        assert box_of(page, RED) == [x, y, width]
        swipe(page, [(50, 300), (250, 300)])  # one radian
        assert box_of(page, RED)[2] < 0.75 * width


@needs_browser
@pytest.mark.slow
def test_a_video_without_points_still_has_a_page(tmp_path):
    nothing = np.zeros((0, 3)), np.zeros((0, 3), np.uint8)
    (tmp_path / "viewer.html").write_bytes(viewer_page("still", [], nothing, FIRST[None], REACH))
    with opened(tmp_path / "viewer.html") as page:
        page.click("#overview")
        assert page.inner_text("#count") == "0 of 0 points in view."


def test_the_page_stays_small_however_large_the_scene_is():
    x, y = np.mgrid[:600, :600].reshape(2, -1)
    vertices, colours = np.column_stack([x, y, 900 + 0 * x]), np.zeros((len(x), 3), np.uint8)
    corners = np.flatnonzero((x < 599) & (y < 599))[:, None]
    mesh = Mesh(vertices, colours, (corners + np.array([0, 1, 600, 1, 601, 600])).reshape(-1, 3))
    page = viewer_page("large", [], (vertices, colours), np.eye(4)[None], REACH, mesh)
    assert b"data-faces" in page and len(page) < 7_000_000
