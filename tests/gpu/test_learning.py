"""Every stage at its default size, and the imported example, learn on the GPU."""

import numpy as np
import pytest

from support.cli import graphkit_json, logged, sets, train
from support.gpu_work import IMPORTED, on_gpus

#: By stage: its steps, a figure that it logs, and the share of its first values that this must
#: fall below. The comments give the share that a CPU reaches.
GOALS = {
    "stage2": (150, "abs_rel", 0.85),  # 0.59
    "stage1": (150, "translation_m", 0.8),  # 0.54
    "deeplab": (100, "loss", 0.7),  # 0.42
    "crf-finetune": (100, "loss", 0.85),  # 0.66
    "odometry": (200, "fc_xyz_loss", 0.3),  # 0.06
    "rpn": (400, "loss", 0.6),  # 0.34
}


@pytest.mark.parametrize("stage", GOALS)
def test_a_stage_learns(stage, tmp_path):
    steps, figure, share = GOALS[stage]
    flags = ["--steps", steps, "--log-every", 1, "--init-from", "none"]
    flags += sets(validation__examples=4)
    if stage == "crf-finetune":  # its own rate is meant for a trained network
        flags += sets(optimizer__learning_rate=2e-3, crf__rate_multiplier=10)
    with on_gpus():
        said = train(stage, tmp_path, *flags).stderr
    assert "was skipped" not in said
    values = [line[figure] for line in logged(tmp_path)]
    assert np.mean(values[-steps // 4 :]) < share * np.mean(values[:10])


@pytest.mark.brief
def test_the_imported_example_learns_and_is_evaluated(tmp_path):
    stage, *data = IMPORTED
    with on_gpus():
        train(stage, tmp_path, *data, "--steps", 300)
    with on_gpus():
        scores = graphkit_json("evaluate", tmp_path)
    assert scores["metrics"]["accuracy"] > 0.8 and scores["baseline"]["accuracy"] < 0.4
