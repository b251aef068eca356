"""Curves and comparisons in Chromium: where points are drawn, and what is seen together."""

import re
import shutil

import numpy as np
import pytest

from graphkit.runs.folder import RunFolder
from graphkit.runs.report import write_report
from support import toy
from support.browser import (
    at_both_widths,
    is_on_screen,
    least_distance_without_red_and_green,
    needs_browser,
    opened,
    settle,
    smallest_svg_text,
)
from support.cli import graphkit, logged, sets, train

pytestmark = needs_browser

FAST, SLOW = "a_run_with_a_long_name_and_a_high_rate", "a_run_with_a_long_name_and_a_low_rate"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with two runs of one stage, and two of another that differ in validation data."""
    folder = tmp_path_factory.mktemp("compared")
    for name, rate in ((FAST, 0.05), (SLOW, 0.01)):
        settings = sets(validation__every=2, optimizer__learning_rate=rate)
        train(toy.LINEAR, folder / name, "--steps", 8, *settings)
    for name, offset in (("near", 0), ("far", 3)):
        (data := folder / f"data-{name}").mkdir()
        (data / "offset.txt").write_text(str(offset))
        train(toy.SHIFTED, folder / name, "--val-data", data, "--steps", 2)
    return folder


def losses(run, split):
    return [line["loss"] for line in logged(run, split)]


def read_off_the_axis(chart, heights):
    """The values that a reader takes from the tick labels, for points at `heights` in pixels."""
    ticks = chart.evaluate(
        """svg => [...svg.querySelectorAll(":scope > line:not([class])")]
            .map(line => [line.y1.baseVal.value, Number(line.nextSibling.textContent)])"""
    )
    return np.polyval(np.polyfit(*np.transpose(ticks), 1), np.array(heights, float))


def test_smoothing_moves_no_validation_curve_and_no_marker(runs):
    with opened(runs / FAST / "report.html") as page:
        page.fill("#smoothing", "0.9")
        for name, split in (("validation loss", "val"), ("loss", "train")):
            chart, values = page.locator(f"svg[aria-label='{name}']"), losses(runs / FAST, split)
            chart.press("End")
            marked = [circle.get_attribute("cy") for circle in chart.locator("circle").all()]
            # The last marker is the cursor's.
            assert read_off_the_axis(chart, marked) == pytest.approx([*values, values[-1]], 1e-4)
            line = re.findall(r"[\d.]+", chart.locator(".curve").get_attribute("d"))[1::2]
            is_as_logged = np.allclose(read_off_the_axis(chart, line), values, atol=0.01)
            assert is_as_logged == (split == "val")


def test_the_keyboards_readout_and_the_axes_can_be_read_at_any_width(runs, tmp_path):
    graphkit("compare", runs / FAST, runs / SLOW, "--html", tmp_path / "both.html")
    with opened(tmp_path / "both.html") as page:
        figure = page.locator("figure:has(svg[aria-label=loss])")
        for width, _ in at_both_widths(page):
            for height, edge in ((500, "end"), (500, "start"), (240, "center")):
                page.set_viewport_size({"width": width, "height": height})
                figure.evaluate(f"figure => figure.scrollIntoView({{ block: '{edge}' }})")
                figure.locator("svg").press("Home")
                settle(page)
                assert is_on_screen(readout := figure.locator("output"))
                assert f"step 1: {losses(runs / SLOW, 'train')[0]:.4g}" in readout.inner_text()
        page.set_viewport_size({"width": 300, "height": 600})
        settle(page)
        assert smallest_svg_text(page) >= 11


def test_every_runs_value_is_seen_together_and_named(runs, tmp_path):
    names = [FAST, SLOW, "near", "far"]
    graphkit("compare", *(runs / name for name in names), "--html", tmp_path / "all.html")
    with opened(tmp_path / "all.html") as page:
        row = page.locator("[aria-label='At the last validation'] tbody tr").first
        for _ in at_both_widths(page):
            row.evaluate("row => row.scrollIntoView({ block: 'center' })")
            for name in names:
                cell = row.locator("td", has_text=f"{losses(runs / name, 'val')[-1]:.4g}")
                assert is_on_screen(cell)
        labels = [cell.split()[0] for cell in row.locator("td").all_inner_texts()]
        assert labels == names
        keys = page.locator("#legend .key")
        assert least_distance_without_red_and_green(keys) > 0.2
        shapes = keys.evaluate_all("all => all.map(k => getComputedStyle(k, '::before').clipPath)")
        assert len(set(shapes)) == 4


def test_only_curves_that_compare_are_overlaid(runs, tmp_path):
    folders = [runs / name for name in (FAST, SLOW, "near", "far")]
    result = graphkit("compare", *folders, "--html", tmp_path / "all.html")
    with opened(tmp_path / "all.html") as page:
        charts = page.locator("#curves > .charts svg").all()
        assert {c.get_attribute("aria-label"): c.locator(".curve").count() for c in charts} == {
            f"validation loss of {FAST}, {SLOW}": 2,
            "validation loss of near": 1,
            "validation loss of far": 1,
            f"loss of {FAST}, {SLOW}": 2,
            "loss of near, far": 2,
            "learning_rate": 4,
        }
        # `near` has the same validation data as the first two, but is of another stage.
        scores = page.locator(f"figure:has(svg[aria-label^='validation data of {FAST}'])")
        assert scores.locator(".curve").count() == 3
        assert "the runs differ in stage." in scores.text_content()
        assert "were scored on other data" in scores.text_content()
    assert f"different stages ({toy.LINEAR}, {toy.SHIFTED})" in result.stderr


@pytest.mark.slow
def test_the_report_and_the_comparison_give_the_logged_units(runs, tmp_path):
    folder = RunFolder(shutil.copytree(runs / FAST, tmp_path / "run"))
    folder.log.add(8, "val", {"loss": 0.25}, validation_units={"loss": "m"})
    write_report(folder, {}, None, is_live=False)
    graphkit("compare", folder.path, runs / SLOW, "--html", tmp_path / "both.html")
    for file in (folder.report, tmp_path / "both.html"):
        with opened(file) as page:
            assert page.inner_text("figcaption >> nth=0") == "validation loss (m)"
            assert "0.25" in page.inner_text("tr:has-text('loss (m)') >> nth=-1")
