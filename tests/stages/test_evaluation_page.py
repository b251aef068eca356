"""The evaluation's page in Chromium: its table of examples, its units and its colour bars."""

import csv
import json

import numpy as np
import pytest

from graphkit import Breakdown, Evaluation
from graphkit.formats.captions import with_colour_bar, with_legend
from graphkit.formats.tables import Table
from graphkit.inference.results import write_results
from graphkit.stages.deepv2d.evaluation.depth_pictures import depth_row
from support import toy
from support.browser import MARKUP, at_both_widths, is_on_screen, needs_browser, opened
from support.cli import graphkit, sets, train


def ranked(page, unit):
    """The (name, text of the first score) of each example in the table."""
    return page.locator(f"[aria-label='Per {unit}'] tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].slice(0, 2).map(cell => cell.innerText.trim()))"
    )


def assert_table_fits(page, unit):
    table = page.locator(f"[aria-label='Per {unit}']")
    for width, _ in at_both_widths(page):
        assert table.evaluate("table => table.scrollWidth") <= width
        table.locator("thead").evaluate("head => head.scrollIntoView()")
        assert is_on_screen(table.locator("tbody td").nth(1))


@needs_browser
@pytest.mark.parametrize("higher_is_better", [pytest.param(False, marks=pytest.mark.slow), True])
def test_the_worst_examples_come_first_with_the_headline_on_screen(tmp_path, higher_is_better):
    values = np.random.default_rng(0).permutation(300).astype(float)
    names = [f"a/folder/with_a_very_long_name_that_has_no_spaces/{n}.png" for n in range(300)]
    examples, others = Breakdown("clip", "score"), {f"other_score_{n}": n / 8 for n in range(25)}
    for name, value in [("undefined", None), *zip(names, values, strict=True), (MARKUP, np.nan)]:
        examples.add(name, {**others, "score": value})
    large = Table("Large", ["a", "b"], [[1, 2]] * 3000)
    evaluation = Evaluation(
        {"score": -0.0008049}, {"score": 1.0}, examples=examples, tables=[large]
    )
    write_results(evaluation, tmp_path, "", "score", higher_is_better)
    order = np.argsort(values if higher_is_better else -values)[:99]
    with opened(tmp_path / "evaluation.html") as page:
        assert ranked(page, "clip") == [
            [MARKUP, "n/a"],
            *([names[n], f"{values[n]:g}"] for n in order),
        ]
        assert "The worst 100 of 302" in page.inner_text("body")
        assert "large.csv" in page.inner_text("body")
        assert_table_fits(page, "clip")
        assert (
            page.locator(".card b").first.evaluate("number => number.getClientRects().length") == 1
        )
        page.locator("#examples summary").first.press("Enter")
        assert page.locator("dd:visible").all_inner_texts() == [f"{n / 8:g}" for n in range(25)]
        assert_table_fits(page, "clip")


@needs_browser
def test_units_scales_and_caps_are_text(tmp_path):
    truth = np.full((10, 320), 2.0)
    prediction = truth.copy()
    prediction[:2] = 5.0  # a fifth of the pixels are off by 150 %
    pictures = depth_row(np.zeros((10, 320, 3), np.uint8), truth, prediction)
    pictures["classes"] = with_legend(pictures["image"], [(MARKUP[:30], (1, 2, 3))])
    examples = Breakdown("clip", "rmse")
    examples.add("first", {"rmse": 0.5}, lambda: pictures)
    evaluation = Evaluation({"rmse": 0.5}, examples=examples, units={"rmse": "mm", "spare": "s"})
    write_results(evaluation, tmp_path, "", "rmse", False)
    assert json.loads((tmp_path / "metrics.json").read_text())["units"] == {"rmse": "mm"}
    with opened(tmp_path / "evaluation.html") as page:
        for place in (".card", "h3", "[aria-label='All scores']", "[aria-label='Per clip'] thead"):
            assert "mm" in page.inner_text(place)
        texts = {
            caption: " ".join(page.inner_text(f"figure:has([alt={caption}])").split())
            for caption in pictures
        }
    assert "depth (m), 2 to 2." in texts["truth"] and "Capped" not in texts["truth"]
    assert texts["error"].endswith(
        "% of true depth, 0 to 50. "
        "Capped: the values run from 0 to 150, and 20 % lie beyond the bar."
    )
    assert texts["classes"] == f"classes {MARKUP[:30]}"


@pytest.mark.parametrize(("value", "changed"), [(1, ""), (np.nan, ""), (-1, "left"), (9, "right")])
def test_a_colour_bar_marks_only_the_end_that_values_pass(value, changed):
    plain, other = (with_colour_bar(np.array([[0.0, v]]), 0, 2, "m") for v in (2, value))
    columns = (plain[160:] != other[160:]).any(axis=(0, 2))
    assert (columns[:160].any(), columns[160:].any()) == (changed == "left", changed == "right")
    assert type(other.max()) is np.uint8


@needs_browser
@pytest.mark.slow
def test_a_stage_without_its_own_evaluate_has_the_table_too(tmp_path):
    train(toy.LINEAR, tmp_path / "run", *sets(optimizer__learning_rate=0, train__batch_per_tower=1))
    graphkit("evaluate", tmp_path / "run", "--output", tmp_path / "scores")
    worst_first = np.argsort(-np.abs(toy.X @ toy.W0 - toy.Y))
    with opened(tmp_path / "scores/evaluation.html") as page:
        assert [name for name, _ in ranked(page, "example")] == [f"row-{n}" for n in worst_first]


@needs_browser
@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "unit", "metric", "sign", "texts"),
    [
        ("stage1", "clip", "translation_m", -1, ["translation_m (m)", "grey levels, 0 to 64"]),
        ("stage2", "clip", "abs_rel_scaled", -1, ["rmse_scaled (m)", "% of true depth, 0 to 50"]),
        ("deeplab", "image", "miou", 1, ["Confusion matrix (pixels)", "wrong class"]),
        ("rpn", "scan", "proposal_ap", 1, ["centre_error (m)", "x, forward (m). Colour: score"]),
        ("odometry", "drive", "ate", -1, ["ate (m)", "ahead of the start (m)"]),
    ],
)
def test_every_familys_page_is_sorted_and_gives_units(
    trained_run, tmp_path, stage, unit, metric, sign, texts
):
    printed = graphkit("evaluate", trained_run(stage), "--examples", 4, "--output", tmp_path).stdout
    result = json.loads((tmp_path / "metrics.json").read_text())
    assert [n for n in result["metrics"] if n not in result["units"] and "loss" not in n] == []
    assert result["units"][metric] in next(s for s in printed.splitlines() if s.startswith(metric))
    with (tmp_path / f"per_{unit}.csv").open() as file:
        values = sorted(sign * float(row[metric]) for row in csv.DictReader(file))
    with opened(tmp_path / "evaluation.html") as page:
        assert [text for _, text in ranked(page, unit)] == [f"{sign * v:.4g}" for v in values]
        assert [text for text in texts if text not in page.inner_text("body")] == []
        assert_table_fits(page, unit)
