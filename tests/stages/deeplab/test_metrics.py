import numpy as np
import pytest

from graphkit.stages.deeplab import metrics
from graphkit.stages.deeplab.palette import PALETTE
from support.deeplab import make_stage


def test_scores_by_hand_with_ignored_pixels_and_an_absent_class():
    truth, prediction = np.array([[0, 0, 0, 1, 1, -1, -1], [0, 0, 1, 1, 3, 2, 0]])
    scores = metrics.scores(metrics.confusion(truth, prediction, 4), "abcd")
    assert scores == {
        "miou": pytest.approx((2 / 3 + 1 / 3 + 0) / 3),
        "pixel_accuracy": 3 / 5,
        **{"iou/a": 2 / 3, "iou/b": 1 / 3, "iou/c": None, "iou/d": 0},
    }


def test_nothing_is_defined_without_a_labelled_pixel():
    assert set(metrics.scores(np.zeros((2, 2), int), "ab").values()) == {None}


def all_zero(example):
    return {"labels": np.zeros(example["images"].shape[:2], int)}


def test_background_everywhere_scores_the_known_figures_on_voc(shared):
    both = shared / "data/voc/VOC2012/ImageSets/Segmentation/trainval.txt"
    data = make_stage("deeplab", data=[both]).evaluation_data()
    result = metrics.evaluate(all_zero, data, range(len(data)), "")
    for scores in (result.metrics, result.baseline):
        assert scores["pixel_accuracy"] == pytest.approx(0.754, abs=1e-3)
        assert scores["miou"] == pytest.approx(0.151, abs=1e-3)
        assert scores["iou/cow"] is None


def test_the_position_prior_scores_the_known_figures_on_camvid(shared):
    data = make_stage("deeplab", data=[shared / "data/camvid"]).evaluation_data()
    baseline = metrics.evaluate(all_zero, data, range(len(data)), "").baseline
    assert baseline["miou"] == pytest.approx(0.166, abs=1e-3)
    assert baseline["pixel_accuracy"] == pytest.approx(0.593, abs=2e-3)


def test_the_palette_is_pascal_vocs():
    expected = [[0, 0, 0], [128, 0, 0], [192, 128, 128], [0, 64, 128], [224, 224, 192]]
    assert PALETTE[[0, 1, 15, 20, -1]].tolist() == expected
