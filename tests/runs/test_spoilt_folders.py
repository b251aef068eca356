"""Run folders that an editor, git or a bad copy has changed."""

import shutil

import pytest

from support import toy
from support.cli import graphkit, graphkit_json, logged, train
from support.imported import fit, function

DEEP = "[" * 100_000
LAUGHS = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    train(toy.LINEAR, folder)
    return folder


def spoil(file, change):
    file.write_text(change(file.read_text()))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config.yaml", lambda text: text.replace("patience: null", "patience: none")),
        ("config.yaml", lambda text: f"{text}extra: {DEEP}"),
        ("config.yaml", lambda text: text + LAUGHS),
        ("config.yaml", lambda text: text + "#" * 5_000_000),
        ("checkpoints/model.ckpt-5.json", lambda text: DEEP),
        ("checkpoints/model.ckpt-5.json", lambda text: text.replace('"stage"', '"other"')),
        ("graphkit-status.json", lambda text: DEEP),
        ("metrics.jsonl", lambda text: f"{text}{DEEP}\n"),
        ("metrics.jsonl", lambda text: text + '{"step": "six", "split": "train"}\n'),
        ("metrics.jsonl", lambda text: text.replace('"baseline": {}', '"baseline": "none"')),
        ("metrics.jsonl", lambda text: text.replace('"count": 24', '"counted": []')),
    ],
)
def test_one_spoilt_file_spoils_no_status(sound, tmp_path, name, change):
    for run in "ab":
        shutil.copytree(sound, tmp_path / run)
    spoil(tmp_path / "a" / name, change)
    assert (tmp_path / "a" / name).read_text() != (sound / name).read_text()
    spoilt, other = graphkit_json("status", tmp_path)
    assert (spoilt["stage"], spoilt["steps"], other["state"]) == ("Linear", 5, "finished")
    graphkit("compare", tmp_path, "--html", tmp_path / "both.html")


def test_a_run_that_cannot_be_read_has_a_row_of_its_own(sound, tmp_path):
    for run in "ab":
        shutil.copytree(sound, tmp_path / run)
    spoil(tmp_path / "a/config.yaml", lambda text: text.replace("steps: 5", "steps: many"))
    spoil(tmp_path / "a/checkpoints/model.ckpt-5.json", lambda text: text[:-9])
    assert [run["state"] for run in graphkit_json("status", tmp_path)] == ["unreadable", "finished"]
    assert "Restore config.yaml" in graphkit("status", tmp_path).stderr
    graphkit("status", tmp_path / "a", status=2)


def test_a_checkout_with_autocrlf_resumes(sound, tmp_path):
    run = shutil.copytree(sound, tmp_path / "run")
    graphkit("compare", run, sound, "--html", tmp_path / "page.html")
    for file in tmp_path.rglob("*"):
        if file.is_file() and b"\0" not in (content := file.read_bytes()):
            file.write_bytes(content.replace(b"\n", b"\r\n"))
    assert "Warning" not in graphkit("train", "--run-dir", run, "--steps", 6).stderr
    assert [line["step"] for line in logged(run)] == [1, 2, 3, 4, 5, 6]
    graphkit("compare", run, sound, "--html", tmp_path / "page.html")


def test_metrics_named_like_the_logs_own_keys_are_kept(sound, tmp_path):
    values = {"baseline": 2, "wall_time": 3, "validation_spread": 4, "metric/baseline": 5}
    body = f"""
        loss = tf.reduce_mean((x[:, 0] * tf.get_variable('w', []) - y) ** 2)
        return dict(loss=loss, **{{name: tf.constant(float(v)) for name, v in {values}.items()}})
    """
    fit(function(tmp_path, body), tmp_path)
    for split in ("train", "val"):
        (line,) = logged(tmp_path / "run", split)
        assert {name: line[f"metric/{name}"] for name in values} == values
        assert line["wall_time"] > 1e9
    last, _ = graphkit_json("compare", tmp_path / "run", sound)["last"]
    assert values.items() <= last.items()


def test_a_metric_named_baseline_in_an_earlier_releases_log_stays(sound, tmp_path):
    run = shutil.copytree(sound, tmp_path / "run")
    spoil(run / "metrics.jsonl", lambda text: text.replace('"seen_step"', '"baseline"', 1))
    graphkit("train", "--run-dir", run, "--steps", 6)
    assert logged(run)[0]["metric/baseline"] == 0
