"""`input.cache` gives what the files give, whatever has happened to either."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

from graphkit.config.resolve import unused_keys
from graphkit.errors import InputError
from graphkit.notices import collected
from graphkit.stage.settings import Settings
from graphkit.stages.deepv2d.data.datasets import Catalogue
from graphkit.stages.deepv2d.data.readers import kitti_raw, recordings as video
from support import deepv2d

LAYOUTS = [layout for layout in deepv2d.WRITERS if layout != "TFRecords"]


def clip(data, *overrides, cache=None, **options):
    cached = [f"input.cache={cache}"] if cache else []
    config = deepv2d.config(*overrides, *cached, data=[data], **options)
    return vars(Catalogue(config).splits(config)[0].clip(2))


def same(first, second):
    return all(
        (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
        for a, b in zip(first.values(), second.values(), strict=True)
    )


def forbid_decoding(monkeypatch):
    monkeypatch.delattr(video, "read_rgb")
    monkeypatch.delattr(video, "fill_holes")
    monkeypatch.delattr(kitti_raw, "read_rgb")


@pytest.fixture
def holed(room):
    images, depths, cameras = room
    depths = np.array(depths)
    depths[:, 10:30, 20:50] = 0
    return images, depths, cameras


@pytest.fixture
def data(tmp_path, holed):
    return deepv2d.write_plain(tmp_path / "data", *holed)


@pytest.fixture
def cache(tmp_path, data):
    clip(data, cache=tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_later_run_gets_the_same_bits_without_decoding(tmp_path, holed, layout, monkeypatch):
    data, cache = deepv2d.WRITERS[layout](tmp_path / "data", *holed), tmp_path / "cache"
    plain = clip(data)
    assert not plain["depth"][20, 35] and plain["filled"].min() > 0
    assert same(clip(data, cache=cache), plain)
    forbid_decoding(monkeypatch)
    assert same(clip(data, cache=cache), plain)


def test_scoring_writes_nothing(tmp_path, data):
    config = deepv2d.config(f"input.cache={tmp_path / 'cache'}", data=[data])
    Catalogue(config).for_evaluation(config).clip(2)
    assert not (tmp_path / "cache").exists()


def test_moved_data_keeps_its_entries(tmp_path, data, cache, monkeypatch):
    plain = clip(data)
    forbid_decoding(monkeypatch)
    assert same(clip(data.rename(tmp_path / "moved"), cache=cache), plain)


@pytest.mark.parametrize("kind", ["images", "depth"])
def test_a_changed_file_is_noticed_even_under_its_old_date(data, cache, kind):
    before = clip(data)
    for path in (data / kind).iterdir():
        times = path.stat()
        Image.fromarray(np.asarray(Image.open(path)) // 2).save(path)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = clip(data, cache=cache)
    assert same(after, clip(data)) and not same(after, before)


@pytest.mark.parametrize(
    "setting", ["model.width=64", "model.metres_per_unit=2", "data.depth_divisor=500"]
)
def test_other_settings_have_their_own_entries(data, cache, setting):
    assert same(clip(data, setting, cache=cache), clip(data, setting))


def test_a_changed_calibration_is_noticed(tmp_path, shared):
    data, cache = shutil.copytree(shared / "data/kitti_raw", tmp_path / "data"), tmp_path / "cache"
    before = clip(data, cache=cache, preset="kitti")
    for path in data.rglob("calib_velo_to_cam.txt"):
        lines = [line for line in path.read_text().splitlines() if not line.startswith("T:")]
        path.chmod(0o644)
        path.write_text("\n".join([*lines, "T: 0.2 0 0"]))
    after = clip(data, cache=cache, preset="kitti")
    assert same(after, clip(data, preset="kitti"))
    assert not np.array_equal(after["depth"], before["depth"])


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-40], lambda b: b[:900] + bytes([b[900] ^ 1]) + b[901:]],
    ids=["empty", "cut short", "one bit"],
)
def test_a_damaged_entry_is_made_again(data, cache, damage, monkeypatch):
    entries, plain = list(cache.rglob("*.npz")), clip(data)
    assert len(entries) == 4  # three images and the keyframe's depth
    for entry in entries:
        entry.write_bytes(damage(entry.read_bytes()))
    assert same(clip(data, cache=cache), plain)
    forbid_decoding(monkeypatch)
    assert same(clip(data, cache=cache), plain)


def test_a_damaged_frame_is_refused_although_it_was_sound_when_cached(data, cache):
    sorted((data / "depth").iterdir(), key=lambda p: int(p.stem))[2].write_bytes(b"gone")
    with pytest.raises(InputError, match="is damaged or is not an image"):
        clip(data, cache=cache)


def test_a_cache_that_cannot_be_written_warns_once_and_loses_nothing(tmp_path, data):
    (tmp_path / "file").touch()
    with collected() as notices:
        found = clip(data, cache=tmp_path / "file")
    assert same(found, clip(data))
    assert [n.text.startswith(f"input.cache: cannot write to {tmp_path}") for n in notices] == [
        True
    ]


def test_the_folder_is_stored_as_absolute_and_is_unused_without_recordings(data, monkeypatch):
    monkeypatch.chdir(data)
    config = deepv2d.config("input.cache=kept", data=[data])
    assert Settings(overrides=["input.cache=kept"]).resolve("stage2").input.cache == data / "kept"
    assert "input.cache" not in unused_keys(config)
    assert "input.cache" in unused_keys(deepv2d.config("input.cache=kept"))
