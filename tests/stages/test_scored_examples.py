"""Each built-in stage holds out examples that stand for the whole, and scores no trained one."""

import shutil

import numpy as np
import pytest
from PIL import Image

from graphkit.stage.settings import make_stage
from graphkit.stages.rpn.splits import split_files
from support import deeplab, deepv2d, odometry, rpn
from support.cli import graphkit, graphkit_json, train
from support.stages import TINY


@pytest.mark.parametrize(("count", "held"), [(3, 0), (4, 1), (14, 1), (15, 2), (25, 2), (76, 8)])
def test_a_stored_segmentation_run_keeps_the_nearest_tenth_at_the_end(tmp_path, count, held):
    data = deeplab.write_folder(tmp_path, count, (2, 2))
    splits = deeplab.make_stage("deeplab", "data.split_block=tail", data=[data]).training_data()
    levels = [splits.val.whole(index)["images"].max() for index in range(held)]
    assert len(splits.train) == count - held and levels == list(range(count - held, count))


@pytest.mark.parametrize("each", [10, 70])
def test_segmentation_that_is_sorted_by_class_has_each_on_both_sides(tmp_path, each):
    data = deeplab.write_folder(tmp_path, 4 * each, (1, 2)) if each < 64 else tmp_path
    for folder in ("images", "labels"):
        (data / folder).mkdir(exist_ok=True)
        for n in range(4 * each):
            Image.fromarray(np.uint8([[0, 1 + n // each]])).save(data / folder / f"scene {n}.png")
    splits = deeplab.make_stage("deeplab", data=[data]).training_data()
    for part, share in ((splits.train, 0.9), (splits.val, 0.1)):
        counts = np.bincount([part.whole(index)["labels"].max() for index in range(len(part))])
        np.testing.assert_allclose(counts[1:], [share * each] * 4, atol=each // 30)


def test_shuffled_scans_of_one_street_stay_on_one_side(tmp_path):
    root = rpn.write_kitti(tmp_path, 40, cars=[(12, 3)])
    street_of = np.random.default_rng(0).permutation(np.arange(40) // 4)
    for street in range(10):  # each scan shares one car with the next of its street
        for place, scan in enumerate(np.flatnonzero(street_of == street)):
            lengths = [f" 4.{street}{car} " for car in (place, place + 1)]
            text = "".join(rpn.car_line(12, 3).replace(" 4.0 ", length) for length in lengths)
            (root / f"training/label_2/{scan:06}.txt").write_text(text)
    files = split_files(rpn.rpn_config(paths=[root]).data)
    kept, held = ({street_of[int(f.scan.stem)] for f in part} for part in (files.train, files.val))
    assert len(held) == 2 and len(files.val) == 8 and not kept & held


def test_sequences_are_held_out_all_over_and_takes_of_one_scene_together(tmp_path):
    frames = deepv2d.recording(3)
    for room in "abcdefghij":
        for take in (0, 1):
            deepv2d.write_plain(tmp_path / f"{room}_{take}", *frames)
    splits = make_stage(deepv2d.config(*deepv2d.TINY, data=[tmp_path])).training_data()
    kept, held = ({s.video.folder.name[0] for s in d.stretches} for d in (splits.train, splits.val))
    assert len(held) == 2 and not kept & held and min(held) < "f" <= max(held)


def write_scans(root, number):
    return rpn.write_kitti(root, 5, cars=((12 + number, 3), (22, -4)))


def write_drive(root, number):
    odometry.write_sequence(root, f"0{number}", frames=30, number=number)
    return root


def write_scenes(root, number):
    return deeplab.write_folder(root, 10, (24, 32 + number))


def write_video(root, number):
    return deepv2d.write_plain(root, *deepv2d.recording(20, 0.03 + 0.01 * number))


WRITERS = {
    "deeplab": write_scenes,
    "rpn": write_scans,
    "odometry": write_drive,
    "stage1": write_video,
}


@pytest.mark.slow
@pytest.mark.parametrize("stage", WRITERS)
def test_no_stage_scores_what_it_trained_on(tmp_path, stage):
    data, other = WRITERS[stage](tmp_path / "data", 1), WRITERS[stage](tmp_path / "other", 2)
    flags = [*TINY[stage], "--data", data, "--steps", 1]
    train(stage, tmp_path / "run", *flags)
    train(stage, tmp_path / "all", *flags, "--val-data", other)
    copy = shutil.copytree(data, tmp_path / "copy")

    def scores(run, *paths):
        given = [word for path in paths for word in ("--data", path)]
        return graphkit_json("evaluate", tmp_path / run, *given, "--examples", 8)["metrics"]

    assert scores("run", copy) == scores("run")
    assert scores("all", copy, other) == scores("all")
    refused = graphkit("evaluate", tmp_path / "all", "--data", copy, status=2)
    assert "--include-trained" in refused.stderr


def test_a_stored_segmentation_run_leaves_subfolders_out_as_it_did(tmp_path):
    data = deeplab.write_folder(tmp_path, 10, (2, 2))
    for folder in ("images", "labels"):
        shutil.copytree(data / folder, tmp_path / "more")
        shutil.move(tmp_path / "more", data / folder)
    for listing, count in (("shallow", 9), ("deep", 18)):
        stage = deeplab.make_stage("deeplab", f"data.listing={listing}", data=[data])
        assert (len(stage.training_data().train), len(stage.evaluation_data())) == (count, 20)
