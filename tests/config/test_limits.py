"""Settings past a limit are refused by name; the largest real ones are not."""

from pathlib import Path

import pytest

from graphkit import InputError, Settings
from graphkit.config.limit_checks import require_trainable
from graphkit.config.nested import leaves
from graphkit.runs.log import figures
from graphkit.stage.names import BUILT_IN
from graphkit.stage.stored_settings import config_for
from graphkit.weights.record import Record
from support import toy
from support.cli import graphkit, graphkit_json, logged, sets, train

#: Counts that only Python compares, so that no size can cost time or memory.
HARMLESS = {
    "train.max_nonfinite",
    "summaries.log_every",
    "summaries.histograms_every",
    "summaries.trace_every",
    "validation.every",
    "validation.examples",
    "checkpoints.every",
    "checkpoints.keep",
    "proposals.most",
}


@pytest.mark.parametrize("stage", BUILT_IN)
def test_every_whole_number_has_a_limit(stage):
    values = leaves(Settings().resolve(stage).model_dump())
    for key in {key for key, value in values.items() if type(value) is int} - HARMLESS:
        with pytest.raises(InputError):
            require_trainable(Settings(values={key: 2**70}).resolve(stage))
            pytest.fail(f"{key} has no limit")


@pytest.mark.parametrize(
    ("stage", "preset", "values"),
    [
        (
            "stage1",
            "scannet",
            {"devices.gpus": 8, "devices.workers": [f"n{i}:1" for i in range(64)]},
        ),
        ("stage2", "nyu", {"model.height": 2160, "model.width": 3840}),
        ("rpn", "kitti", {"devices.gpus": 64, "train.accumulate": 100}),
        ("odometry", "kitti-camera", {"devices.gpus": 64, "train.steps": 2**63 - 1}),
    ],
)
def test_large_real_runs_are_within_the_limits_and_their_checkpoints_load(stage, preset, values):
    config = Settings(preset, values=values).resolve(stage)
    require_trainable(config)
    stored = config.model_dump(mode="json")
    stored["train"]["batch_size"] = config.batch_size
    loaded, _ = config_for(Path("run"), Record(step=1, config=stored, roles={}), None, Settings())
    assert loaded.batch_size == config.batch_size


def test_a_run_stored_past_a_limit_still_resumes_and_is_scored(tmp_path):
    past = sets(input__workers=1025)
    assert "give at most 1,024" in train(toy.LINEAR, tmp_path, *past, status=2).stderr
    train(toy.LINEAR, tmp_path, "--steps", 1)
    file = tmp_path / "checkpoints/model.ckpt-1.json"
    file.write_text(file.read_text().replace('"workers": null', '"workers": 1025'))
    train(toy.LINEAR, tmp_path, "--steps", 2, *past)
    scores = figures(logged(tmp_path, "val")[-1])
    assert graphkit_json("evaluate", tmp_path)["metrics"] == pytest.approx(scores)
    graphkit("evaluate", tmp_path, *sets(input__workers=1026), status=2)


def test_a_plug_ins_batch_is_bounded_by_its_fields(tmp_path):
    (tmp_path / "wide.py").write_text(
        "from support.toy import *\nclass Wide(Linear):\n    def fields(self):\n"
        "        return {'x': graphkit.Field((2**10, 2**10))}\n"
    )
    said = train(
        f"{tmp_path}/wide.py:Wide", tmp_path / "run", "--batch-size", 2000, status=2
    ).stderr
    assert "at most 1,024 per tower" in said and not (tmp_path / "run").exists()


def test_the_most_steps_can_be_trained_and_shown(tmp_path):
    options = sets(validation__every=1, validation__patience=1, optimizer__learning_rate=3)
    options += sets(optimizer__schedule__kind="polynomial")
    said = train(toy.LINEAR, tmp_path, "--steps", 2**63 - 1, *options).stderr
    assert "99999 days" in said and logged(tmp_path)[0]["learning_rate"] == 3
