import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from graphkit.stages.deepv2d.evaluation.metrics import DepthScore, pose_errors, resize_bilinear


def score(protocol, *pairs):
    total = DepthScore(protocol)
    for truth, prediction in pairs:
        total.add(
            np.array(truth, float), None if prediction is None else np.array(prediction, float)
        )
    return total.result()


def test_errors_of_three_pixels_worked_by_hand():
    result = score("whole", ([[1, 2, 4, 0]], [[1.2, 3, 4, 9]]))
    expected = {
        "abs_rel": (0.2 + 0.5) / 3,
        "abs_rel_scaled": (0 + 0.25 + 1 / 6) / 3,  # the median ratio is 1 / 1.2
        "delta_10pct": 1 / 3,
        "delta1": 2 / 3,
        "delta2": 1,
        "rmse": np.sqrt(1.04 / 3),
        "log_rmse": np.sqrt((np.log(1.2) ** 2 + np.log(1.5) ** 2) / 3),
        "log10": np.log10(1.8) / 3,
        "sq_rel": (0.04 + 0.5) / 3,
        "sq_rel2": (0.04 + 0.25) / 3,
        "scale_invariant": np.std(np.log([1.2, 1.5, 1])),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)


def test_the_baseline_is_the_median_and_no_truth_is_undefined():
    assert score("whole", ([[1, 2, 4, 0]], None))["abs_rel"] == pytest.approx((1 + 0.5) / 3)
    assert score("whole", ([[0, 0]], [[1, 1]]))["abs_rel"] is None


def test_nyu_crops_pools_pixels_and_scales_by_depths_beyond_80_cm():
    first, second = np.zeros((2, 480, 640))
    first[[19, 459, 100, 100], [100, 100, 23, 615]] = 5  # just outside the crop
    first[20, 24], first[458, 612:615], first[200, 200] = 2, 0.5, 10
    second[100, 100] = 3
    result = score("nyu", (first, np.ones((48, 64))), (second, np.ones((48, 64))))
    assert result["abs_rel_scaled"] == pytest.approx((0 + 3 * 3 + 0) / 5)


def test_kitti_restores_the_sky_and_averages_per_image():
    first, second = np.zeros((2, 375, 1242))
    first[[152, 371, 200, 200], [600, 600, 43, 1197]] = 5  # just outside the crop
    first[153, 44], first[370, 1196], first[300, 300], first[301, 300] = 10, 40, 40, 80
    second[200, 200] = 50
    prediction = np.full((192, 1088), 100.0)
    prediction[:96] = 20  # image rows 135 to 255, once the sky is back
    result = score("kitti", (first, prediction), (second, prediction))
    assert result["abs_rel"] == pytest.approx((1.0 + 0.6) / 2)  # 100 m is cut to 80
    assert result["rmse"] == pytest.approx((np.sqrt((100 + 2 * 1600) / 3) + 30) / 2)


def test_resizing_puts_pixel_centres_at_half_integers():
    np.testing.assert_allclose(resize_bilinear(np.array([[0.0, 4]]), (1, 4)), [[0, 1, 3, 4]])


def test_pose_errors_worked_by_hand():
    truth, estimate = np.tile(np.eye(4), (2, 1, 1, 1))
    truth[0, :3, 3], estimate[0, :3, 3] = [1, 0, 0], [2, 2, 0]
    estimate[0, :3, :3] = Rotation.from_euler("y", 10, degrees=True).as_matrix()
    assert pose_errors(truth, estimate) == pytest.approx(
        {
            "rotation_deg": 10,
            "translation_m": 5**0.5,
            "translation_m_scaled": 0.5**0.5,
            "translation_deg": 45,
        }
    )
    still = pose_errors(truth, np.eye(4)[None])
    assert (still["translation_m"], still["translation_deg"]) == (1, None)
