"""Files that earlier releases stored still open, whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from graphkit import Settings
from graphkit.config.nested import flatten
from graphkit.config.resolve import ignored_among
from support.cli import graphkit, graphkit_json, logged, train
from support.imported import X, Y, arrays, fit, function, predicted

FIXTURES = Path(__file__).parent / "fixtures"
FORMATS = sorted(FIXTURES.glob("format-*"))
each_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


@each_format
@pytest.mark.parametrize(
    "name", ["run", "exports/weights.h5", "exports/weights.npz", "exports/weights.ckpt"]
)
def test_stored_weights_score_what_their_run_logged(folder, name):
    (then,) = logged(folder / "run", "val")
    now = graphkit_json("evaluate", folder / name)["metrics"]
    for metric in ("translation_m", "rotation_deg", "se3_loss"):
        assert now[metric] == pytest.approx(then[metric], rel=1e-3)


@each_format
def test_a_stored_run_goes_on_as_if_never_interrupted(folder, tmp_path):
    run = Path(shutil.copytree(folder / "run", tmp_path / "run"))
    result = train("odometry", run, "--config", run / "config.yaml", "--steps", 4)
    assert "resumed from" in result.stderr
    lines = map(json.loads, (folder / "uninterrupted.jsonl").read_text().splitlines())
    expected = [line["loss"] for line in lines if line["split"] == "train"]
    assert [line["loss"] for line in logged(run)] == pytest.approx(expected, rel=1e-3)


@each_format
def test_a_stored_run_exports_the_weights_that_it_did_then(folder, tmp_path):
    graphkit("export-ckpt", folder / "run", "--output", tmp_path / "now.npz")
    with np.load(tmp_path / "now.npz") as now, np.load(folder / "exports/weights.npz") as then:
        np.testing.assert_equal(dict(now), dict(then))


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("*/configs/*.yaml")), ids=lambda f: f"{f.parts[-3]}-{f.stem}"
)
def test_a_stored_config_keeps_every_value(file):
    then = flatten(yaml.safe_load(file.read_text()))
    del then["format"]
    settings = Settings(files=[file])
    config = settings.resolve(file.name.partition(".")[0])
    now = flatten(config.model_dump(mode="json"))
    used = then.keys() - ignored_among(config, then)
    assert used == then.keys() or config.preset == "rooms"
    assert {key: now[key] for key in used} == {key: then[key] for key in used}
    assert "similarity" not in " ".join(settings.unused_setting_warnings(config))


def test_a_run_of_a_users_model_scores_and_predicts_without_its_source(tmp_path):
    """Its guess is x @ w, with the penalty |w|^2 / 2."""
    run, w = FIXTURES / "format-1/imported-run", np.float32([0.25, -0.5, 1.0])
    data = arrays(tmp_path / "data.npz")
    np.testing.assert_allclose(predicted(run, data, tmp_path)["guess"], X @ w, rtol=1e-5)
    scores = graphkit_json("evaluate", run, "--data", data)["metrics"]
    assert scores["loss"] == pytest.approx(np.mean((X @ w - Y) ** 2) + w @ w / 2, rel=1e-5)
    assert scores["level"] == pytest.approx(np.mean(X @ w), rel=1e-5)


def test_a_kept_graph_has_its_table_and_its_metric(tmp_path):
    """Its guess is 0.875 for red, 1.625 for green and 3 for any other word."""
    run, data = FIXTURES / "model-file-2", tmp_path / "data.csv"
    data.write_text("word,y\ngreen,1.625\nmauve,0.0\nred,0.875\n")
    assert predicted(run, data, tmp_path)["guess"].tolist() == [1.625, 3, 0.875]
    scores = graphkit_json("evaluate", run, "--data", data)["metrics"]
    assert scores["rmse"] == pytest.approx(3**0.5, rel=1e-5)


def test_a_functions_run_from_before_as_built_resumes_by_its_folder(tmp_path):
    body = 'return {"loss": tf.reduce_mean((x * tf.get_variable("w", [3])) ** 2)}'
    fit(function(tmp_path, body, "x"), tmp_path)
    run = tmp_path / "run"
    for name, key in (
        ("config.yaml", "  as_built: null\n"),
        ("checkpoints/model.ckpt-1.json", '"as_built": null,'),
    ):
        text = (run / name).read_text()
        assert key in text
        (run / name).write_text(text.replace(key, ""))
    graphkit("train", "--run-dir", run, "--steps", 2)
    assert [line["step"] for line in logged(run)] == [1, 2]
