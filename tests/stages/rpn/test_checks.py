import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from graphkit.formats.kitti import Calibration, read_scan
from graphkit.geometry.matrices import homogeneous
from graphkit.stages.rpn import checks
from support.notices import warned
from support.rpn import car_line, rpn_config, write_kitti, write_list, write_scan


@pytest.fixture(autouse=True)
def no_previews(monkeypatch):
    monkeypatch.setattr(checks, "PREVIEWS", 0)


@pytest.fixture
def kitti(tmp_path):
    root = write_kitti(tmp_path / "kitti")
    write_list(root, "val.txt", "4\n")
    return root


def check(root, *settings, quick=False):
    return checks.check_scans(rpn_config(*settings, paths=[root]), quick)


def recalibrate(path, change):
    matrix = change(homogeneous(Calibration(path).matrix("Tr_velo_to_cam", 3, 4)))
    lines = [line for line in path.read_text().splitlines() if not line.startswith("Tr_velo")]
    lines.append("Tr_velo_to_cam: " + " ".join(map(str, matrix[:3].ravel())))
    path.write_text("\n".join(lines))


def moved(x=0, y=0, z=0, degrees=0):
    turn = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    return lambda matrix: matrix @ homogeneous(np.column_stack([turn, (x, y, z)]))


def test_clean_data_passes_with_its_facts(kitti):
    report = check(kitti)
    assert (report.problems, report.warnings) == ([], [])
    assert report.facts["labels"] == {"Car": 10}
    assert report.facts["median points in a box"] == pytest.approx(300, abs=36)  # and some ground


@pytest.mark.parametrize("quick", [True, False])
def test_the_synthetic_data_passes(quick):
    report = checks.check_scans(rpn_config("data.synthetic_scans=4"), quick)
    assert (report.problems, report.warnings, report.facts["scans read"]) == ([], [], 5)


@pytest.mark.parametrize(
    ("name", "cars", "median"),
    [("kitti_object", 14, 73.5), ("kitti_object_from_tracking", 234, 68)],
)
def test_real_data_passes(shared, name, cars, median):
    report, warnings = warned(check, shared / "data" / name)
    assert not report.problems and not check(shared / "data" / name, quick=True).problems
    assert warnings + report.warnings == []
    assert report.facts["labels"]["Car"] == cars
    assert report.facts["median points in a box"] == pytest.approx(median, abs=2)


@pytest.mark.parametrize(
    "change",
    [np.linalg.inv, lambda _: np.eye(4), moved(x=1.5), moved(y=1), moved(z=-1), moved(degrees=5)],
    ids=["inverted", "identity", "forward", "sideways", "down", "turned"],
)
def test_a_wrong_calibration_of_real_scans_is_a_problem(shared, tmp_path, change):
    source = shared / "data/kitti_object/training"
    shutil.copytree(source / "calib", tmp_path / "calib", copy_function=shutil.copyfile)
    for folder in ("velodyne", "label_2"):
        (tmp_path / folder).symlink_to(source / folder)
    for path in (tmp_path / "calib").iterdir():
        recalibrate(path, change)
    assert "calibration" in " ".join(check(tmp_path).problems)


def test_one_wrong_calibration_is_named_but_does_not_stop_training(kitti):
    recalibrate(kitti / "training/calib/000002.txt", moved(y=3))
    (problem,) = check(kitti).problems
    assert "000002.txt" in problem and "000001" not in problem
    quick = check(kitti, quick=True)
    assert (quick.problems, quick.warnings) == ([], [problem])


@pytest.mark.parametrize("file", ["velodyne/000001.bin", "calib/000001.txt", "label_2/000001.txt"])
def test_a_missing_file_is_a_problem(kitti, file):
    (kitti / "training" / file).unlink()
    (problem,) = check(kitti).problems
    assert "000001" in problem


def test_every_unreadable_file_is_reported(kitti):
    (kitti / "training/velodyne/000001.bin").write_bytes(b"x" * 100)
    (kitti / "training/label_2/000003.txt").write_text("Car 1 2 3")
    scan, label = check(kitti).problems
    assert "000001.bin has 100 bytes" in scan and "000003.txt, line 1" in label


def test_scans_in_centimetres_are_a_problem(kitti):
    for path in kitti.glob("training/velodyne/*"):
        write_scan(path, read_scan(path)[:, :3] * 100)
    assert "must be in metres" in check(kitti, quick=True).problems[0]


def test_a_class_without_objects_is_a_problem(kitti):
    assert "No Cyclist" in check(kitti, "model.object_class=Cyclist", quick=True).problems[0]


def test_a_misspelt_type_is_a_warning(kitti):
    (kitti / "training/label_2/000001.txt").write_text(car_line(12, 3).replace("Car", "Carr"))
    (warning,) = check(kitti).warnings
    assert "'Carr'" in warning and "Did you mean 'Car'?" in warning


def test_overlap_between_the_splits_is_found_by_name_and_by_content(kitti):
    scans = kitti / "training/velodyne"
    shutil.copy(scans / "000001.bin", scans / "000004.bin")
    assert "also in the training data: 000004." in check(kitti).warnings[0]
    write_list(kitti, "train.txt", "0\n2\n3\n")
    write_list(kitti, "val.txt", "3\n4\n")
    assert "also in the training data: 000003." in check(kitti, quick=True).warnings[0]
