"""What `evaluate --output` writes, and what a score rests on."""

import csv
import json

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from graphkit import Breakdown
from graphkit.formats.captions import with_colour_bar, with_legend
from graphkit.formats.tables import Table, csv_bytes
from graphkit.stages.deepv2d.evaluation.depth_pictures import depth_row
from support import toy
from support.browser import needs_browser, opened
from support.cli import graphkit, graphkit_json, sets, train
from support.stages import TINY

NAMES = ["<img src=x onerror=document.title='ran'>", "=1+1", "road"]


def rows_of(file):
    with file.open(newline="", encoding="utf-8") as opened_file:
        return list(csv.reader(opened_file))


@pytest.mark.parametrize("seed", range(3))
def test_a_breakdown_has_numpys_quartiles_and_keeps_the_worst(seed):
    values = np.random.default_rng(seed).normal(size=5 + 7 * seed)
    for higher_is_better in (False, True):
        scores = Breakdown("clip", "score", higher_is_better)
        for number, value in enumerate([*values, None, np.nan]):
            scores.add(str(number), {"score": value}, dict)
        order = np.argsort(values if higher_is_better else -values)
        assert [case.name for case in scores.worst] == list(map(str, order[:6]))
    spread = scores.spread()
    assert spread.quartiles == pytest.approx(np.percentile(values, [0, 25, 50, 75, 100]))
    assert spread.count == len(values) + 2 and ("too few" in spread.text()) == (seed == 0)


@pytest.mark.parametrize("size", [1, 4])
def test_a_stage_without_its_own_evaluate_has_a_spread_too(tmp_path, size):
    train(toy.LINEAR, tmp_path, *sets(optimizer__learning_rate=0, train__batch_per_tower=size))
    losses = (toy.X @ toy.W0 - toy.Y) ** 2 + 0.01 * toy.W0 @ toy.W0
    spread = graphkit_json("evaluate", tmp_path)["spread"]
    expected = np.percentile(losses.reshape(-1, size).mean(1), [0, 25, 50, 75, 100])
    assert spread["quartiles"] == pytest.approx(expected, rel=1e-5)
    assert (spread["count"], spread["batch"] or 1) == (toy.COUNT, size)


def test_formulas_stay_text_in_a_spreadsheet_and_numbers_stay_numbers():
    table = Table("", ["=A1", "b"], [[" @x", -1.5], ['a,"b"', None]])
    assert csv_bytes(table) == b'\'=A1,b\r\n\' @x,-1.5\r\n"a,""b""",\r\n'


def test_the_error_map_is_in_per_cent_after_one_scale():
    truth = np.full((4, 320), 2.0)
    prediction = 3 * truth
    prediction[:, :10], truth[:, 10:20] = 7.5, 0
    errors = depth_row(np.zeros((4, 320, 3), np.uint8), truth, prediction)["error"]
    viridis = colormaps["viridis"]
    assert errors[0, [0, 100]].tolist() == viridis([127, 0], bytes=True)[:, :3].tolist()
    assert not errors[0, 15].any()


def test_a_bar_and_a_legend_leave_the_picture_above_them_whole():
    barred = with_colour_bar(np.array([[0.0, 1.0]]), 0, 1, "m", "gray")
    assert (barred[:160, :160] == 0).all() and (barred[:160, 160:] == 255).all()
    assert (np.diff(barred[166, :, 0].astype(int)) >= 0).all() and np.ptp(barred[166]) > 250
    colours = [(n, 200, 0) for n in range(1, 30)]
    legend = with_legend(np.zeros((5, 400, 3), np.uint8), [("a $long$ name", c) for c in colours])
    assert not legend[:5].any() and set(colours) <= set(map(tuple, legend.reshape(-1, 3).tolist()))


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    """A folder with `data`, a `run` on it, its `scores` and its `masks`."""
    folder, rng = tmp_path_factory.mktemp("segmented"), np.random.default_rng(0)
    for kind in ("images", "masks"):
        (folder / "data" / kind).mkdir(parents=True)
    for number in range(8):
        labels = rng.integers(3, size=(4, 5), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
        image = 80 * labels[..., None] + rng.integers(60, size=(32, 40, 3), dtype=np.uint8)
        Image.fromarray(image).save(folder / f"data/images/={number}.png")
        Image.fromarray(labels).save(folder / f"data/masks/={number}.png")
    (folder / "data/classes.txt").write_text("\n".join(NAMES))
    train("deeplab", folder / "run", *TINY["deeplab"], "--data", folder / "data", "--steps", 3)
    everything = ("--data", folder / "data", "--include-trained")
    graphkit("evaluate", folder / "run", *everything, "--output", folder / "scores")
    graphkit("predict", folder / "run", folder / "data/images", "--output", folder / "masks")
    return folder


def test_segmentations_tables_agree_with_its_predicted_masks(segmented):
    truth, found = (
        np.stack([Image.open(segmented / name.format(n)) for n in range(8)])
        for name in ("data/masks/={}.png", "masks/={}_mask.png")
    )
    heading, *matrix = rows_of(segmented / "scores/confusion_matrix.csv")
    assert heading[1:] == [row[0] for row in matrix] == [NAMES[0], "'=1+1", "road"]
    expected = [[((truth == a) & (found == b)).sum() for b in range(3)] for a in range(3)]
    assert np.array([row[1:] for row in matrix], int).tolist() == expected
    for number, (_, precision, recall, *_) in enumerate(
        rows_of(segmented / "scores/per_class.csv")[1:]
    ):
        assert float(recall) == pytest.approx(np.mean(found[truth == number] == number))
        if (found == number).any():
            assert float(precision) == pytest.approx(np.mean(truth[found == number] == number))
    heading, *images = rows_of(segmented / "scores/per_image.csv")
    accuracies = [float(row[heading.index("pixel_accuracy")]) for row in images]
    assert accuracies == pytest.approx((truth == found).mean((1, 2)))
    worst = np.argmin([float(row[heading.index("miou")]) for row in images])
    errors = np.asarray(Image.open(segmented / "scores/worst_0_errors.png"), int)[:256:8, ::8]
    np.testing.assert_equal(errors[..., 0] > errors[..., 1], (truth != found)[worst])
    overlay = Image.open(segmented / "masks/=0_mask_overlay.png")
    assert overlay.width == 320 and overlay.height > 256


def test_an_earlier_evaluations_worst_pictures_go_and_the_users_stay(segmented, tmp_path):
    (tmp_path / "worst_9_mine.png").write_bytes(b"mine")
    for count in (3, 1):
        data = ("--data", segmented / "data", "--include-trained")
        graphkit("evaluate", segmented / "run", *data, "--examples", count, "--output", tmp_path)
    assert {path.name[:7] for path in tmp_path.glob("worst_*")} == {"worst_0", "worst_9"}


@needs_browser
@pytest.mark.slow
def test_the_page_and_the_report_keep_class_names_as_text(segmented):
    for file in ("scores/evaluation.html", "run/report.html"):
        with opened(segmented / file) as page:
            assert f"iou/{NAMES[0]}" in page.inner_text("body")
            assert "higher is better" in page.inner_text(".card >> nth=0")
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.locator("img").count() >= 4


@pytest.mark.parametrize(
    ("stage", "unit", "metric", "picture"),
    [
        ("stage1", "clip", "translation_m", "aligned_by_the_estimate"),
        ("stage2", "clip", "abs_rel_scaled", "error"),
        ("rpn", "scan", "proposal_ap", "proposals_and_labels"),
        ("odometry", "drive", "ate", "trajectory"),
    ],
)
@pytest.mark.slow
def test_every_family_writes_its_worst_examples(
    trained_run, tmp_path, stage, unit, metric, picture
):
    for _ in range(2):  # its own results are no obstacle
        graphkit("evaluate", trained_run(stage), "--examples", 3, "--output", tmp_path)
    result = json.loads((tmp_path / "metrics.json").read_text())
    heading, *rows = rows_of(tmp_path / f"per_{unit}.csv")
    values = [float(row[heading.index(metric)]) for row in rows]
    assert result["spread"]["count"] == len(rows)
    assert min(values) - 1e-6 <= result["metrics"][metric] <= max(values) + 1e-6
    assert (tmp_path / f"worst_0_{picture}.png").is_file()
