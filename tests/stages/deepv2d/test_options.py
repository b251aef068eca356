import numpy as np
import pytest

from graphkit.errors import InputError
from graphkit.stage.settings import Settings
from graphkit.stages.deepv2d.published.original import convert_renormalisation
from support import deepv2d

KITTI = """
INPUT: {HEIGHT: 192, WIDTH: 1088, FRAMES: 5, SAMPLES: -1}
STRUCTURE: {MODE: concat}
MOTION:
  STACK_FRAMES: True
  GN_STEPS: 2
  TRAIN: {DELTA: [0.01, 0.01, 0.05, 0.005, 0.02, 0.005]}
TRAIN: {BATCH: [6, 3], ITERS: [16000, 120000], LR: 1e-3, CLIP_GRADS: True}
TMP_DIR: somewhere
"""


def from_file(tmp_path, text, stage="stage2"):
    (tmp_path / "theirs.yaml").write_text(text)
    return Settings(files=[tmp_path / "theirs.yaml"]).resolve(stage)


@pytest.mark.parametrize("stage", ["stage1", "stage2"])
def test_the_originals_kitti_settings_equal_the_preset(tmp_path, stage):
    translated = from_file(tmp_path, KITTI, stage).model_dump(exclude={"preset"})
    assert translated == deepv2d.config(stage=stage, preset="kitti").model_dump(exclude={"preset"})


def test_an_original_file_starts_from_the_originals_defaults_not_from_small(tmp_path):
    text = "TRAIN: {LR: 0.004, RENORM: false, CLIP_GRADS: false}\nINPUT: {SAMPLES: 2}"
    first, second = (from_file(tmp_path, text, stage) for stage in ("stage1", "stage2"))
    assert (first.optimizer.learning_rate, second.optimizer.learning_rate) == (0.0004, 0.004)
    assert (second.model.size, second.model.frames, second.neighbours) == ((480, 640), 3, 8)
    assert second.recipe.renorm_steps is None and second.optimizer.clip_value is None
    assert second.optimizer.name == "rmsprop"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("STRUCTURE: {HG_COUNTS: 2}", "Did you mean 'STRUCTURE.HG_COUNT'"),
        ("TRAIN: {ITERS: 5}", "TRAIN.ITERS = '5' should be two step counts"),
        ("INPUT: {HEIGHT: 100}", "multiple of 16"),
    ],
)
def test_mistakes_in_an_original_file_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as caught:
        from_file(tmp_path, text)
    assert "theirs.yaml" in str(caught.value)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.width=100", "multiple of 16, such as 96 or 112"),
        ("model.stereo.planes=20", "multiple of 16"),
        ("model.stereo.min_depth=9", "must be below max_depth"),
        ("model.frames=1", "greater than or equal to 2"),
        ("data.zooms=[0.5]", "greater than or equal to 1"),
    ],
)
def test_impossible_sizes_are_refused_before_any_graph(setting, message):
    with pytest.raises(InputError, match=message):
        deepv2d.config(setting)


@pytest.mark.parametrize(
    ("preset", "steps", "batches", "rate"),
    [
        ("nyu", (20_000, 120_000), (4, 2), 1e-3),
        ("kitti", (16_000, 120_000), (6, 3), 1e-3),
        ("scannet", (50_000, 160_000), (5, 2), 5e-4),
        ("uncalibrated", (20_000, 120_000), (4, 2), 2.5e-4),
    ],
)
def test_published_recipes(preset, steps, batches, rate):
    configs = [deepv2d.config(stage=stage, preset=preset) for stage in ("stage1", "stage2")]
    assert tuple(config.train.steps for config in configs) == steps
    assert tuple(config.batch_size for config in configs) == batches
    assert [c.optimizer.learning_rate for c in configs] == pytest.approx([rate / 10, rate])


@pytest.mark.parametrize(
    ("weight", "mean", "stddev"), [(0.5, [2, 4], [6, 8]), (0.0, [7, 8], [2, 3])]
)
def test_the_old_renormalisation_layout_is_converted(weight, mean, stddev):
    old = {
        "moving_mean": [7, 8],
        "moving_variance": [4 - 1e-5, 9 - 1e-5],
        "renorm_mean": [1, 2],
        "renorm_stddev": [3, 4],
        "renorm_mean_weight": weight,
        "renorm_stddev_weight": weight,
    }
    new = convert_renormalisation({f"stereo/BatchNorm/{n}": np.float32(v) for n, v in old.items()})
    assert {name.rpartition("/")[2]: list(value) for name, value in new.items()} == {
        "moving_mean": [7, 8],
        "moving_variance": pytest.approx([4, 9], abs=1e-4),
        "moving_stddev": pytest.approx([2, 3]),
        "renorm_mean": pytest.approx(mean),
        "renorm_stddev": pytest.approx(stddev),
    }
    assert convert_renormalisation(new) is new
