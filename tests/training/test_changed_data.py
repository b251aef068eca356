"""A resume knows its data by content, wherever in it a change lies."""

import shutil

import numpy as np
import pytest
from PIL import Image

from graphkit import Settings
from graphkit.formats import checksums
from graphkit.stage.settings import fit_to_data
from support import deeplab, deepv2d, odometry, rpn
from support.cli import graphkit, train
from support.imported import arrays, function, write
from support.stages import OVERRIDES

LINE = "return {'loss': tf.reduce_mean((x[:, 0] * tf.get_variable('w', []) - y) ** 2)}"
X = np.random.default_rng(0).normal(size=(400, 3)).astype("f")


def labelled(path, changed=()):
    y = np.zeros(400, "f")
    y[list(changed)] = 1
    return arrays(path, x=X, y=y)


def resume(run, steps, *arguments, status=0):
    return graphkit("train", "--run-dir", run, "--steps", steps, *arguments, status=status).stderr


def test_one_relabelled_row_is_noticed_in_the_split_that_has_it(tmp_path):
    run, data = tmp_path / "run", labelled(tmp_path / "data.npz")
    train(function(tmp_path, LINE), run, "--data", data, "--steps", 1)
    other = labelled(tmp_path / "other.npz", range(1, 400))
    assert "data.paths" in resume(run, 2, "--data", other, status=2)
    np.savez_compressed(tmp_path / "copy.npz", **np.load(data))
    assert "changed" not in resume(run, 2, "--data", tmp_path / "copy.npz")

    said = resume(run, 3, "--data", labelled(tmp_path / "copy.npz", [217]))
    assert "training data has changed" in said and "best starts afresh" not in said
    said = resume(run, 4, "--data", labelled(tmp_path / "copy.npz", [217, 399]))
    assert "training data has changed" not in said and "best starts afresh" in said


def invert(path):
    with Image.open(path) as picture:
        values = np.array(picture)
    values.flat[0] ^= 1
    Image.fromarray(values).save(path)


def second(folder, pattern):
    return sorted(folder.rglob(pattern))[1]


def class_folders(folder):
    for number in range(12):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        picture = Image.new("RGB", (4, 4), (number, 0, 0))
        picture.save(folder / "ab"[number % 2] / f"{number}.png")


def own_dataset(folder):
    np.savetxt(write(folder / "values.txt", ""), np.arange(400))
    source = """
        import pathlib, graphkit, numpy as np
        class Rows(graphkit.Dataset):
            values = np.loadtxt(pathlib.Path(__file__).with_name("values.txt"), "f")
            def __len__(self): return 400
            def example(self, index, rng): return {"image": self.values[index]}
    """
    write(folder / "rows.py", source)


def replace_line(file, number, text):
    lines = file.read_text().splitlines()
    file.write_text("\n".join([*lines[:number], text, *lines[number + 1 :]]))


#: The stage, how its data is written, and a change to it that spares the first example.
KINDS = {
    "class folders": (None, class_folders, lambda folder: invert(folder / "a/2.png")),
    "masks": (None, deeplab.write_folder, lambda folder: invert(second(folder, "[lm]*/*.png"))),
    "a Dataset": (None, own_dataset, lambda folder: replace_line(folder / "values.txt", 7, "0")),
    "deeplab": (
        "deeplab",
        deeplab.write_folder,
        lambda folder: invert(second(folder, "[lm]*/*.png")),
    ),
    "rpn": (
        "rpn",
        rpn.write_kitti,
        lambda folder: second(folder, "label_2/*").write_text(rpn.car_line(13, 3)),
    ),
    "depth": (
        "stage2",
        lambda folder: deepv2d.write_plain(folder, *deepv2d.recording()),
        lambda folder: invert(sorted(folder.glob("depth/*"))[5]),
    ),
    "camera poses": (
        "stage2",
        lambda folder: deepv2d.write_seven_scenes(folder, *deepv2d.recording()),
        lambda folder: np.savetxt(sorted(folder.rglob("*.pose.txt"))[5], np.eye(4)),
    ),
    "odometry": (
        "odometry",
        lambda folder: odometry.write_sequence(folder, frames=30),
        lambda folder: replace_line(folder / "poses/00.txt", 9, odometry.row(np.eye(4))),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_data_is_known_by_its_content_and_not_its_place(tmp_path, kind):
    stage, write_data, change = KINDS[kind]
    body = "return {'loss': tf.reduce_mean(image) * tf.get_variable('w', [])}"
    name = stage or function(tmp_path, body, "image")

    def checksum(folder):
        path = f"{folder}/rows.py:Rows" if kind == "a Dataset" else folder
        settings = Settings(overrides=OVERRIDES.get(stage, ()), values={"data.paths": [path]})
        return fit_to_data(settings.resolve(name)).training_data().train.content_checksum()

    write_data(tmp_path / "data")
    copy = shutil.copytree(tmp_path / "data", tmp_path / "copy")
    assert checksum(copy) == checksum(tmp_path / "data")
    change(copy)
    assert checksum(copy) != checksum(tmp_path / "data")


def test_files_are_read_within_a_budget_and_whatever_their_line_endings(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "MOST_BYTES", 8)

    def of(content):
        (tmp_path / "file").write_bytes(content)
        return checksums.files_checksum([tmp_path / "file"])

    assert of(b"a\r\nb\r\n") == of(b"a\nb\n") != of(b"a\nc\n")
    assert of(b"ab-middle-cd") == of(b"xx-middle-xx") != of(b"ab-MIDDLE-cd")


@pytest.mark.parametrize("own", ["", "def content_checksum(self): return int(self.odd)"])
def test_a_change_to_every_other_row_of_a_users_dataset_is_noticed(tmp_path, own):
    source = f"""
        import pathlib, graphkit, numpy as np
        class Rows(graphkit.Dataset):
            odd = pathlib.Path(__file__).with_name("odd.txt").read_text()
            def __len__(self): return 2560
            def example(self, index, rng):
                return dict(x=np.ones(3, "f"), y=np.float32(index % 2 * int(self.odd) * {not own}))
            {own}
    """
    data = f"{write(tmp_path / 'rows.py', source)}:Rows"
    write(tmp_path / "odd.txt", "0")
    train(function(tmp_path, LINE), tmp_path / "run", "--data", data, "--steps", 1)
    write(tmp_path / "odd.txt", "1")
    assert "training data has changed" in resume(tmp_path / "run", 2)
