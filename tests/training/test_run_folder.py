"""A run replaces nothing in its folder that another program or the user put there."""

import shutil

import pytest
import tensorflow.compat.v1 as tf

from support import toy
from support.cli import assert_same_run, contents, logged, train

HEADER = "# The settings of a graphkit run. This file also works as --config.\n"


def save_foreign(prefix, **options):
    with tf.Graph().as_default(), tf.Session() as session:
        session.run(tf.get_variable("theirs", [2]).initializer)
        prefix.parent.mkdir(parents=True, exist_ok=True)
        tf.train.Saver().save(session, str(prefix), **options)


def assert_refused(run, name, *arguments):
    before = contents(run)
    said = train(toy.LINEAR, run, "--save-every", 1, *arguments, status=2).stderr
    assert f"{run / name}" in said and "would be overwritten" in said and "--run-dir" in said
    assert contents(run) == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.yaml", "mine: true\n"),
        ("config.yaml", "name: experiment\nformat: 1\n"),
        ("config.yaml", f"{HEADER}format: 1\nseed: 3  # the one that worked\n"),
        ("metrics.jsonl", '{"epoch": 1}\n'),
        ("report.html", "<h1>My thesis</h1>"),
        ("state.sqlite", "SQLite format 3"),
        (".lock", "kept by another tool"),
        ("traces/step-3.json", "[]"),
        ("checkpoints/checkpoint", 'model_checkpoint_path: "model.ckpt-900"\n'),
        ("checkpoints/model.ckpt-4.json", '{"class_name": "Sequential"}'),
        ("checkpoints/model.ckpt-900.json", '{"class_name": "Sequential"}'),
    ],
)
def test_a_file_of_a_runs_name_that_is_not_graphkits_is_refused(tmp_path, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    assert_refused(tmp_path, name)
    assert (tmp_path / name).read_text() == content


@pytest.mark.parametrize("steps_done", [0, 2])
@pytest.mark.parametrize("has_state_file", [False, True])
def test_another_programs_checkpoint_is_not_overwritten(tmp_path, steps_done, has_state_file):
    if steps_done:
        train(toy.LINEAR, tmp_path, "--steps", steps_done)
    prefix = tmp_path / "checkpoints/model.ckpt-4"
    save_foreign(prefix, write_state=has_state_file, write_meta_graph=has_state_file)
    assert_refused(tmp_path, "checkpoints/model.ckpt-4.")


def test_a_copied_config_does_not_make_its_neighbours_the_runs(tmp_path):
    train(toy.LINEAR, tmp_path / "first", "--steps", 1)
    copy = tmp_path / "copy"
    copy.mkdir()
    shutil.copy(tmp_path / "first/config.yaml", copy)
    (copy / "metrics.jsonl").write_text('{"epoch": 1}\n')
    assert_refused(copy, "metrics.jsonl")
    (copy / "metrics.jsonl").unlink()
    train(toy.LINEAR, copy, "--config", copy / "config.yaml")
    assert len(logged(copy)) == 1


@pytest.mark.parametrize("lost", [["4.json"], ["4.json", "4.index"], ["2.json", "4.json"]])
def test_what_a_kill_in_mid_save_leaves_is_the_runs_own(tmp_path, lost):
    for name in ("whole", "killed"):
        train(toy.LINEAR, tmp_path / name, "--steps", 4, "--save-every", 2)
    for suffix in lost:
        (tmp_path / f"killed/checkpoints/model.ckpt-{suffix}").unlink()
    train(toy.LINEAR, tmp_path / "killed", "--steps", 4, "--save-every", 2)
    assert_same_run(tmp_path / "whole", tmp_path / "killed")


def test_a_config_that_the_user_edited_or_brought_is_kept_beside_the_runs(tmp_path):
    run, project = tmp_path / "run", tmp_path / "project"
    train(toy.LINEAR, run, "--steps", 1)
    project.mkdir()
    shutil.copy(run / "config.yaml", project)
    with (run / "config.yaml").open("a") as file:
        file.write("# worked best\n")
    for folder in (run, project):
        mine = (folder / "config.yaml").read_bytes()
        said = train(toy.LINEAR, folder, "--config", folder / "config.yaml", "--steps", 2).stderr
        assert "Yours is kept as" in said and (folder / "config.before-1.yaml").read_bytes() == mine
    assert "Yours" not in train(toy.LINEAR, run, "--steps", 3).stderr
    (run / "report.html").write_text("<h1>My thesis</h1>")
    assert_refused(run, "report.html")
