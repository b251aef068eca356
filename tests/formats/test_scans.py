"""Scans whose rows are not KITTI's."""

import numpy as np
import pytest

from graphkit import InputError
from graphkit.formats.kitti import read_scan
from support.notices import warned


def street(seed, count=1680):
    """Unordered, so that nothing but the columns' values tells the width."""
    rng = np.random.default_rng(seed)
    places = rng.normal([5 * seed, 0, -1], [15, 10, 0.7], (count, 3))
    return np.column_stack([places, rng.integers(256, size=count) / np.float32(255)]).astype("f")


def forms(scan):
    xyz, level, ring = scan[:, :3], np.rint(scan[:, 3] * 255), np.arange(len(scan)) % 32
    return {
        "intensity to 255": np.float32(np.c_[xyz, level]),
        "with a ring": np.float32(np.c_[xyz, level, ring]),
        "with a time": np.float32(np.c_[scan, np.linspace(0, 0.1, len(scan))]),
        "with both": np.float32(np.c_[scan, ring, np.full(len(scan), 1.6e15)]),
        "padded": np.float32(np.c_[xyz, 1 + 0 * ring, level, np.zeros((len(scan), 3))]),
        "float64": np.float64(scan),
        "float64 with a ring": np.float64(np.c_[scan, ring]),
    }


def assert_all_read(scan, path):
    scan.tofile(path)
    assert warned(read_scan, path)[1] == []
    for name, rows in forms(scan).items():
        rows.tofile(path)
        found, said = warned(read_scan, path)
        np.testing.assert_allclose(found, scan, atol=0.002, err_msg=name)
        assert said
    scan[:, :3].tofile(path)
    found, said = warned(read_scan, path)
    assert (found == scan * [1, 1, 1, 0]).all() and "no reflectance" in said[1]


@pytest.mark.parametrize("seed", range(4))
def test_other_rows_give_the_same_points(tmp_path, seed):
    assert_all_read(street(seed), tmp_path / "a.bin")


def test_real_scans_in_other_rows(shared, tmp_path):
    files = sorted((shared / "data").glob("kitti*/**/*.bin"))
    assert len(files) > 20
    for file in files[::5]:
        scan = np.fromfile(file, "<f4").reshape(-1, 4)
        assert_all_read(scan[: len(scan) // 840 * 840], tmp_path / "a.bin")
    assert not any(warned(read_scan, file)[1] for file in files)


def test_what_cannot_be_told_is_refused(tmp_path):
    path = tmp_path / "a.bin"
    (street(0) * np.float32([1, 1, 1, 4000])).tofile(path)
    with pytest.raises(InputError, match="runs from 0 to 4000"):
        read_scan(path)
    np.testing.assert_array_equal(read_scan(path, reflectance=False)[:, :3], street(0)[:, :3])
    path.write_bytes(forms(street(0))["with a ring"].tobytes()[:-16])
    with pytest.raises(InputError, match="rows of 5 float32 that are cut short"):
        read_scan(path)
    path.write_bytes(np.random.default_rng(0).bytes(16_000))
    with pytest.raises(InputError, match="do not look like a scan of raw floats"):
        read_scan(path)
