"""The report and the comparison, in Chromium."""

import re

import numpy as np
import pytest

import graphkit as library
from graphkit.runs.curves import curves
from graphkit.runs.folder import RunFolder
from graphkit.runs.status import run_status
from support import toy
from support.browser import MARKUP, needs_browser, opened
from support.cli import graphkit, logged, sets, train


@pytest.fixture(scope="module")
def changed_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / MARKUP
    train(toy.LINEAR, run, "--steps", 3)
    graphkit("train", "--run-dir", run, "--steps", 6, *sets(optimizer__learning_rate=0.01))
    return run


@needs_browser
@pytest.mark.slow
def test_the_report_reads_out_smooths_and_marks_its_curves(changed_run):
    losses = np.array([line["loss"] for line in logged(changed_run)])
    with opened(changed_run / "report.html") as page:
        assert page.inner_text("h1").startswith(MARKUP) and page.inner_text(".state") == "Finished"
        assert (
            page.inner_text(".card b >> nth=0") == f"{logged(changed_run, 'val')[-1]['loss']:.4g}"
        )
        assert "24 examples" in page.inner_text("#spread")
        for name in ("data", "decay", "learning_rate"):
            assert page.locator(f"svg[aria-label={name}] .curve").count() >= 1
        chart = page.locator("figure:has(svg[aria-label=loss])")
        chart.locator("svg").hover()
        assert f"step 3: {losses[2]:.4g}" in chart.inner_text()
        assert (
            "after step 3, optimizer.learning_rate changes from 0.05 to 0.01" in chart.inner_text()
        )
        page.fill("#smoothing", "0.5")
        chart.locator("svg").press("End")
        chart.locator("svg").press("ArrowLeft")
        smooth = np.average(losses[:5], weights=0.5 ** np.arange(5)[::-1])
        assert f"step 5: {losses[4]:.4g} (smoothed {smooth:.4g})" in chart.inner_text()
        page.fill("#smoothing", "0")
        for is_log, levels in ((False, losses), (True, np.log(losses))):
            page.set_checked("#logarithmic", is_log)
            path = chart.locator(".curve").get_attribute("d")
            heights = np.array(re.findall(r"[\d.]+", path), float)[1::2]
            line = np.polyfit(levels, heights, 1)
            assert line[0] < 0 and np.abs(np.polyval(line, levels) - heights).max() < 0.1


@needs_browser
def test_the_comparison_overlays_the_runs(changed_run, tmp_path):
    train(toy.LINEAR, tmp_path / "other", "--steps", 4)
    graphkit("compare", changed_run, tmp_path / "other", "--html", tmp_path / "both.html")
    with opened(tmp_path / "both.html") as page:
        assert "0.05, 0.01 after step 3" in page.inner_text("[aria-label='Settings that differ']")
        chart = page.locator("svg[aria-label=loss]")
        assert chart.locator(".curve").count() == 2
        page.get_by_label(str(changed_run)).press("Space")
        assert (chart.locator(".curve").count(), chart.locator(".change").count()) == (1, 0)


@needs_browser
@pytest.mark.slow
def test_an_open_report_follows_the_run(tmp_path):
    events = library.train(toy.LINEAR, None, tmp_path)
    next(event for event in events if isinstance(event, library.Stepped))
    with opened(tmp_path / "report.html") as page:
        page.clock.install()
        page.reload()
        assert page.inner_text(".state") == "Running"
        page.check("#logarithmic")
        list(events)
        page.clock.run_for(21_000)
        page.wait_for_selector(".state.finished")
        assert page.is_checked("#logarithmic")


def test_pictures_outlast_a_resume_that_ends_before_its_validation(tmp_path):
    train(toy.PICTURED, tmp_path, "--steps", 1)
    (picture,) = re.findall(r"data:image/png[^\"]+", (tmp_path / "report.html").read_text())
    for event in library.train(None, library.Settings(values={"train.steps": 9}), tmp_path):
        if isinstance(event, library.Stepped):
            break
    page = (tmp_path / "report.html").read_text()
    assert "Stopped" in page and picture in page


def test_a_long_curve_keeps_its_mean_its_spike_its_gap_and_its_last_point(changed_run):
    values = np.random.default_rng(0).random(6000).tolist()
    values[1234], values[3000:3010] = 50.0, [None] * 10
    lines = [{"step": n + 1, "split": "train", "loss": value} for n, value in enumerate(values)]
    drawn = curves([(run_status(RunFolder(changed_run)), lines)])
    (series,) = drawn["sections"][0]["charts"][0]["series"]
    assert series["steps"] == [*range(10, 6000, 10), 5999, 6000]
    assert series["values"][-1] == pytest.approx(values[-1], rel=1e-5)
    assert series["values"][7] == pytest.approx(np.mean(values[70:80]), rel=1e-5)
    assert (series["highs"][123], series["values"][300]) == (50, None)
