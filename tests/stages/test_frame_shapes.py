"""Frames of another shape than a model was trained on keep their shape, or are refused."""

import numpy as np
import pytest

from graphkit import InputError, Settings
from graphkit.stage.settings import fit_to_data
from graphkit.stages.deepv2d.published.sizes import network_size
from graphkit.stages.odometry.frame_shape import frame_aspects, require_trained_shape
from graphkit.stages.odometry.kitti import FrameFolder
from support import deepv2d
from support.cli import graphkit, graphkit_json
from support.labelled import save


@pytest.mark.parametrize(
    ("trained", "shape", "expected"),
    [
        ("null", (480, 640), (96, 128)),
        ("null", (1080, 1920), (96, 176)),
        ("null", (1920, 1080), (176, 96)),
        ("null", (500, 500), (128, 128)),
        (1.778, (1080, 1920), (96, 128)),  # squashed exactly as its training frames were
        (1.778, (480, 640), (128, 128)),
    ],
)
def test_clips_are_stretched_only_as_the_training_frames_were(trained, shape, expected):
    config = deepv2d.config(f"model.frame_aspect={trained}")
    assert network_size(config, shape) == expected


def test_a_run_records_the_shape_of_its_frames(tmp_path):
    deepv2d.write_plain(tmp_path, *deepv2d.recording(4))
    config = deepv2d.config("model.width=256", data=[tmp_path])
    # A run that did not record it has it read from its files.
    assert network_size(config, (480, 640)) == (96, 256) != network_size(config, (480, 1280))
    assert fit_to_data(config).config.model.frame_aspect == 1.333


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["stage1", "stage2"])
def test_an_upright_clip_is_predicted_and_scored_upright(tmp_path, trained_run, stage):
    images, depths, cameras = deepv2d.recording(6)
    data, output = tmp_path / "data", tmp_path / "out"
    deepv2d.write_plain(data, [i[:, 32:96] for i in images], [d[:, 32:96] for d in depths], cameras)
    (data / "intrinsics.txt").write_text("108.8 108.8 31.5 47.5")
    scores = graphkit_json("evaluate", trained_run(stage), "--data", data)["metrics"]
    assert 0 < scores["translation_m"] < np.inf
    np.save(data / "images/depth.npy", depths[0][:, 32:96])
    graphkit("predict", trained_run(stage), data, "--output", output)
    assert np.loadtxt(output / "poses.txt").shape == (6, 12)
    assert stage == "stage1" or np.load(output / "depth.npy").shape == (64, 32)


def test_odometry_refuses_a_camera_of_another_shape(tmp_path):
    def config(*overrides):
        return Settings(overrides=["model.sensor=camera", *overrides]).resolve("odometry")

    for name, size in (("kitti", (37, 124)), ("phone", (48, 64))):
        for number in range(2):
            save(tmp_path / f"{name}/{number}.png", np.zeros(size, np.uint8))
    kitti, phone = (FrameFolder(tmp_path / name, config().model) for name in ("kitti", "phone"))
    assert frame_aspects([kitti, phone]) == (1.33, 3.35)
    for run, fits, other in (
        (config(), kitti, phone),
        (config("model.frame_aspects=[1.33]"), phone, kitti),
    ):
        require_trained_shape(run, fits)
        with pytest.raises(InputError, match=f"{other.name} are .* times as wide as high"):
            require_trained_shape(run, other)
