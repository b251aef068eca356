import shutil

import numpy as np
import pytest
from PIL import Image

from graphkit.data.dataset import READ_KEY, WRITE_KEY
from graphkit.errors import InputError
from graphkit.stages.deepv2d.data.clips import Clip, fill_holes, recolour, zoom
from graphkit.stages.deepv2d.data.datasets import Catalogue
from graphkit.stages.deepv2d.data.readers.calibration import read_intrinsics
from graphkit.stages.deepv2d.data.reprojection import differences
from support import deepv2d


def splits(*overrides, **options):
    config = deepv2d.config(*overrides, **options)
    return Catalogue(config).splits(config)


def everything(path, *overrides, **options):
    config = deepv2d.config(*overrides, data=[path], **options)
    return Catalogue(config).for_evaluation(config)


def frames_of(clip, room):
    """Which of the room's frames a clip shows."""
    return [next(i for i, im in enumerate(room[0]) if (im == rgb).all()) for rgb in clip.rgb()]


def misalignment(clip):
    """The photometric error under the clip's poses, as a share of that without any warp."""
    still = np.broadcast_to(np.eye(4), clip.poses.shape)
    return np.nanmean(differences(clip, clip.relative_poses())) / np.nanmean(
        differences(clip, still)
    )


@pytest.mark.parametrize("layout", deepv2d.WRITERS)
def test_every_layout_gives_back_what_was_written(tmp_path, room, layout):
    _, depths, cameras = room
    clips = everything(deepv2d.WRITERS[layout](tmp_path, *room), "data.spacing=0.1")
    assert clips.description.startswith(layout)
    clip = clips.clip(5)
    frames = frames_of(clip, room)
    assert frames == ([5, 6, 7] if layout == "TFRecords" else [5, 7, 3])
    np.testing.assert_allclose(clip.depth, depths[5], atol=6e-4)
    np.testing.assert_allclose(clip.intrinsics, deepv2d.INTRINSICS, rtol=1e-6)
    expected = np.linalg.inv(cameras[frames]) @ cameras[5]
    np.testing.assert_allclose(clip.relative_poses(), expected, atol=1e-6)


@pytest.mark.parametrize("layout", ["plain folder", "TFRecords"])
def test_resized_and_zoomed_clips_still_reproject(tmp_path, room, layout):
    clip = everything(deepv2d.WRITERS[layout](tmp_path, *room), "model.width=64").clip(2)
    assert clip.images.shape == (3, 96, 64, 3)
    np.testing.assert_allclose(clip.intrinsics, [54.4, 108.8, 31.5, 47.5])
    assert misalignment(clip) < 0.35 and misalignment(zoom(clip, 1.2)) < 0.35


def test_frames_are_chosen_by_motion_not_by_time(tmp_path):
    slow = deepv2d.recording(frames=30, step=0.01)
    clips = everything(deepv2d.write_plain(tmp_path, *slow), "data.spacing=0.1")
    assert frames_of(clips.clip(15), slow) == [15, 25, 5]
    assert frames_of(clips.clip(0), slow) == [0, 10, 20]


def test_the_held_out_tail_shares_no_frame_with_training(tmp_path):
    long = deepv2d.recording(frames=20)
    train, val = splits(data=[deepv2d.write_plain(tmp_path, *long)])
    rng = np.random.default_rng(0)
    seen = [
        {f for i in range(len(clips)) for f in frames_of(clips.clip(i, rng), long)}
        for clips in (train, val)
    ]
    assert seen == [set(range(16)), set(range(16, 20))]


def test_too_little_data_is_not_split(tmp_path, room):
    train, val = splits(data=[deepv2d.write_plain(tmp_path, *room)])
    assert (len(train), val) == (12, None)


def test_a_data_sets_own_split_is_used(tmp_path, room):
    for sequence in ("seq-01", "seq-02", "seq-03"):
        deepv2d.write_seven_scenes(tmp_path, *room, sequence=sequence)
    (tmp_path / "TestSplit.txt").write_bytes(b"sequence2\r\n")
    train, val = splits(data=[tmp_path])
    assert (len(train), len(val), len(everything(tmp_path))) == (24, 12, 12)
    assert "seq-02" in val.name(0)


def test_a_list_file_names_keyframes(tmp_path, room):
    deepv2d.write_plain(tmp_path / "my room", *room)
    (tmp_path / "test.txt").write_text("my room/images/7.png\nmy room\\images\\2.png\n")
    clips = everything(tmp_path / "test.txt")
    assert [frames_of(clips.clip(i), room)[0] for i in range(len(clips))] == [7, 2]


def test_frames_with_lost_tracking_are_passed_over(tmp_path, room):
    deepv2d.write_scannet(tmp_path, *room)
    (tmp_path / "pose/5.txt").write_text("-inf -inf -inf -inf\n" * 4)
    clips = everything(tmp_path)
    assert all(5 not in frames_of(clips.clip(i), room) for i in range(len(clips)))


def test_listing_opens_no_frame(tmp_path, room):
    deepv2d.write_seven_scenes(tmp_path, *room)
    for file in (tmp_path / "seq-01").iterdir():
        file.write_bytes(b"\0")
    assert len(everything(tmp_path)) == 12


def test_files_as_people_save_them_give_the_same_clip(tmp_path, room):
    clean = deepv2d.write_plain(tmp_path / "clean", *room)
    messy = shutil.copytree(clean, tmp_path / "my clips")
    for name in ("poses.txt", "intrinsics.txt"):
        text = "# by hand\n" + (messy / name).read_text().replace(" ", "\t") + " \n"
        (messy / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    (messy / "images/3.png").rename(messy / "images/003.PNG")
    for stray in ("images/.DS_Store", "images/._4.png", "depth/Thumbs.db"):
        (messy / stray).write_bytes(b"\0")
    np.testing.assert_equal(vars(everything(messy).clip(3)), vars(everything(clean).clip(3)))


def test_depth_units_and_marks_for_missing(tmp_path, room):
    deepv2d.write_plain(tmp_path, *room)
    stored = np.full(deepv2d.SIZE, 512, np.uint16)
    stored[0, :2] = 0, 65535
    Image.fromarray(stored).save(tmp_path / "depth/0.png")
    clip = everything(tmp_path, "data.depth_divisor=256").clip(0)
    assert clip.depth[0, :3].tolist() == [0, 0, 2] and (clip.filled == 2).all()
    (tmp_path / "depth/0.png").unlink()
    np.save(tmp_path / "depth/0.npy", np.where(stored == 512, 30.0, np.nan))
    assert everything(tmp_path, "model.metres_per_unit=10").clip(0).depth[0, :3].tolist() == [
        0,
        0,
        3,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("525,5 525,5 320 240", "decimal comma"),
        ("525 320 240", "has 3 numbers"),
        ("0.8 1.1 0.5 0.5", "in pixels"),
        ("525 0 0\n0 525 0\n320 240 1", "has the rows"),
    ],
)
def test_ambiguous_intrinsics_are_refused(tmp_path, text, message):
    (tmp_path / "intrinsics.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_intrinsics(tmp_path / "intrinsics.txt")


def test_a_record_whose_dim_disagrees_with_its_arrays_is_named(tmp_path, room):
    images, depths, cameras = room
    deepv2d.write_records(tmp_path, images, [depth[:50] for depth in depths], cameras)
    with pytest.raises(InputError, match=r"clips.tfrecords: record 0: 'depth' has 25600 bytes"):
        everything(tmp_path).clip(0)


def test_training_verifies_every_record_that_it_reads(tmp_path, room):
    train, _ = splits(data=[deepv2d.write_records(tmp_path, *room)])
    content = bytearray((tmp_path / "clips.tfrecords").read_bytes())
    content[5000] ^= 1
    (tmp_path / "clips.tfrecords").write_bytes(content)
    with pytest.raises(InputError, match=r"clips\.tfrecords: record 0 fails its checksum"):
        train.example(0, np.random.default_rng(0))


def test_records_are_shuffled_anew_in_every_pass(tmp_path, room):
    train, _ = splits(data=[deepv2d.write_records(tmp_path, *room)])
    first, second = (list(train.order(e, np.random.default_rng(e))) for e in (0, 1))
    assert first != second and sorted(first) == sorted(second) == list(range(8))


def test_zoom_without_sampling_keeps_frame_order_and_has_a_cache_key_of_its_own(tmp_path, room):
    settings = ("data.neighbours=null", "model.frames=5", "data.zooms=[1, 1.2]")
    train, _ = splits(*settings, data=[deepv2d.write_records(tmp_path, *room)])
    by_key = {}
    for seed in range(8):
        example = train.example(3, np.random.default_rng(seed))
        assert example[READ_KEY] == example[WRITE_KEY]
        assert (np.diff(example["poses"][:, 0, 3]) < 0).all()
        np.testing.assert_array_equal(example["filled"], example["depth"])  # zoomed alike
        by_key[example[READ_KEY]] = round(float(example["intrinsics"][0]), 2)
    assert by_key == {6: 108.8, 7: 130.56}


def test_recolouring_follows_the_formula_for_all_frames_alike():
    images = np.random.default_rng(0).integers(256, size=(2, 4, 5, 3), dtype=np.uint8)
    rng = np.random.default_rng(1)
    gamma, brightness = rng.uniform(0.9, 1.1), rng.uniform(0.8, 1.2)
    expected = 255 * (images / 255) ** gamma * brightness * rng.uniform(0.8, 1.2, 3)
    found = recolour(images, np.random.default_rng(1))
    np.testing.assert_array_equal(found, expected.clip(0, 255).astype(int))


def test_recolouring_treats_every_pixel_of_a_large_clip_alike():
    images = np.random.default_rng(0).integers(0, 256, (2, 190, 201, 3), np.uint8)
    levels = np.arange(256, dtype=np.uint8)[None, None, :, None].repeat(3, -1)
    table, found = (recolour(given, np.random.default_rng(1)) for given in (levels, images))
    assert np.array_equal(found, table[0, 0][images, [0, 1, 2]])


@pytest.mark.parametrize("seed", range(4))
def test_zoom_gives_the_bits_of_two_float32_interpolations(seed):
    """Checkpoints hold a checksum of examples, so not even the rounding may change."""
    rng = np.random.default_rng(seed)
    size, factor = rng.integers(20, 90, 2), rng.uniform(1.05, 1.5)
    images, depth = rng.integers(0, 256, (2, *size, 3), np.uint8), np.ones(size, "f")
    expected = images.astype("f")
    for side in size:
        enlarged, lines = int(np.float32(side) * np.float32(factor)), []
        for k in range(side):
            position = np.float32(k + (enlarged - side) // 2) * np.float32(side / enlarged)
            low, high = (expected[:, min(int(position) + n, side - 1)] for n in (0, 1))
            lines.append(low + position % np.float32(1) * (high - low))
        expected = np.stack(lines, 1).swapaxes(1, 2)
    assert np.array_equal(
        zoom(Clip(images, None, depth, depth, np.ones(4)), factor).images, expected
    )


def test_holes_take_the_nearest_measurement():
    assert fill_holes(np.array([[1.0, 0, 0, 0, 0, 5]])).tolist() == [[1, 1, 1, 5, 5, 5]]


def test_synthetic_clips_are_exact_seeded_and_apart_from_validation():
    train, val = splits()
    clip: Clip = train.clip(0)
    assert misalignment(clip) < 0.35 and clip.depth.min() > 0.4
    np.testing.assert_array_equal(splits()[0].clip(0).images, clip.images)
    for other in (val, splits("seed=1")[0]):
        assert np.abs(other.clip(0).depth - clip.depth).mean() > 0.1


@pytest.mark.parametrize(
    ("path", "preset", "most"),
    [
        ("tum_rgbd/rgbd_dataset_freiburg1_rpy", "small", 0.5),
        ("7scenes/redkitchen", "small", 0.5),
        ("kitti_raw", "kitti", 0.6),
    ],
)
def test_real_recordings_reproject(shared, path, preset, most):
    assert misalignment(everything(shared / "data" / path, preset=preset).clip(2)) < most


def test_kitti_clips_run_in_time_order_in_units_of_ten_metres(shared):
    clips = everything(shared / "data/kitti_raw", preset="kitti")
    clip = clips.clip(2)
    # The car does 13.1 m/s at 10 Hz, and the world comes towards it.
    np.testing.assert_allclose(clip.relative_poses()[:, 2, 3] / 0.135, [0, 2, 1, -1, -2], atol=0.1)
    assert clip.intrinsics[3] == pytest.approx(172.854 * 300 / 375 - 108, abs=0.2)
    assert clips.truth(2).shape == (375, 1242) and clips.protocol == "kitti"
