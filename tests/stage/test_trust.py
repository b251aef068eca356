"""A stranger's files run no code and choose no place to write. The user's own need no flag."""

import json
import re
import shlex
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from graphkit import InputError, trusted
from graphkit.formats.images import read_rgb
from support import toy
from support.cli import contents, graphkit, sets, train
from support.faulty import FAULTY
from support.imported import SAVED, arrays, fit, function, write

ROOT = Path(__file__).parents[2]
LINE = "return {'loss': tf.reduce_mean((x[:, 0] * tf.get_variable('w', []) - y) ** 2), 'out': x}"


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """`download/net.py`, which has a stage `Net` and leaves the file `ran` when it is imported."""
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "download/net.py"
    file.parent.mkdir()
    file.write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\nfrom support.faulty import Faulty as Net\n"
    )
    return file


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    train(FAULTY, folder)
    return folder


def as_a_new_process(monkeypatch):
    monkeypatch.setattr(trusted, "_named_in_this_process", set())


def replace_in_run(run, old, new):
    for file in (run / "config.yaml", *run.glob("checkpoints/*.json")):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))


def download_run(own_run, planted):
    run = shutil.copytree(own_run, planted.parent / "run")
    stage = json.loads((run / "checkpoints/model.ckpt-2.json").read_text())["config"]["stage"]
    (run / "config.yaml").unlink()
    for file in run.glob("checkpoints/*.json"):
        file.write_text(file.read_text().replace(stage, f"{planted}:Net"))
    return run


def assert_refused(*command):
    said = graphkit(*command, status=2).stderr
    assert "--trust" in said and not Path("ran").exists()
    return shlex.split(said[said.index("--trust") :])


@pytest.mark.parametrize(
    "command",
    [
        "evaluate download/run",
        "evaluate download/run --set seed=1",
        "predict download/run download --output out",
        "export-ckpt download/run --output model.pb",
        "train --run-dir download/run --steps 3",
        "train --run-dir download/run --steps 3 --dry-run",
        "train --fork download/run --run-dir mine --steps 3",
    ],
)
def test_a_run_folder_cannot_name_code(own_run, planted, command):
    download_run(own_run, planted)
    assert assert_refused(*command.split()) == ["--trust", f"{planted}:Net"]


def test_looking_at_a_run_needs_no_code(own_run, planted):
    run = download_run(own_run, planted)
    for command in (["status"], ["inspect-graph"], ["export-ckpt", "--output", "weights.h5"]):
        graphkit(*command, run)
    train(FAULTY, "mine", "--init-from", run)
    assert not Path("ran").exists()


def test_the_printed_flag_is_needed_once(own_run, planted, monkeypatch):
    run = download_run(own_run, planted)
    graphkit("evaluate", run, "--data", planted.parent, *assert_refused("evaluate", run))
    assert Path("ran").exists()
    as_a_new_process(monkeypatch)
    graphkit("train", "--run-dir", run, "--steps", 3)
    monkeypatch.setenv("XDG_STATE_HOME", str(planted.parent / "another user"))
    assert "--trust" in graphkit("evaluate", run, "--data", planted.parent, status=2).stderr


@pytest.mark.parametrize("name", ["download/net.py:Net", "download/net.py:net", "download.net:Net"])
def test_the_record_in_exported_weights_cannot_name_code(own_run, planted, name):
    graphkit("export-ckpt", own_run, "--output", "weights.npz")
    with zipfile.ZipFile("weights.npz", "a") as archive:
        record = json.loads(archive.comment)
        record["config"] = {"stage": name, "preset": "small"}
        archive.comment = json.dumps(record).encode()
    assert_refused("predict", "weights.npz", arrays(Path("x.npz")), "--output", "out")


def test_a_record_beside_a_saved_graph_cannot_name_code(own_run, planted):
    old = shutil.copytree(SAVED / "while_rnn", planted.parent / "old")
    shutil.copy(
        download_run(own_run, planted) / "checkpoints/model.ckpt-2.json", old / "model.json"
    )
    assert_refused("predict", old / "model.meta", old / "expected.npz", "--output", "out")


@pytest.mark.parametrize(
    "text",
    ["data: {paths: ['NET:Net']}", "data: {val_paths: ['NET:Net']}", "model: {root: 'FOLDER'}"],
)
def test_a_config_file_cannot_name_code(tmp_path, planted, text):
    config = planted.with_name("settings.yaml")
    config.write_text(text.replace("NET", str(planted)).replace("FOLDER", str(planted.parent)))
    stage = function(tmp_path / "mine", f"import net\n{LINE}" if "root" in text else LINE)
    data = [] if "{paths" in text else ["--data", arrays(tmp_path / "data.npz")]
    assert_refused("train", "--stage", stage, "--config", config, *data)


def test_a_runs_stored_data_cannot_name_code(tmp_path, planted):
    fit(function(tmp_path / "mine", LINE), tmp_path)
    replace_in_run(tmp_path / "run", str(tmp_path / "data.npz"), f"{planted}:Net")
    assert_refused("evaluate", "run")
    assert_refused("train", "--run-dir", "run", "--steps", 2)


def test_the_users_own_runs_need_no_flag_in_later_commands(tmp_path, monkeypatch):
    fit(function(tmp_path, LINE), tmp_path)
    train(toy.LINEAR, tmp_path / "plug-in")
    as_a_new_process(monkeypatch)
    for run in (tmp_path / "run", tmp_path / "plug-in"):
        graphkit("evaluate", run)
        graphkit("train", "--run-dir", run, "--steps", 6)


def test_a_folder_named_like_home_is_not_taken_for_it(own_run, planted, monkeypatch):
    run, home = download_run(own_run, planted), planted.parent / "home"
    monkeypatch.setenv("HOME", str(home))
    trusted.trust(f"{write(home / 'net.py', '')}:Net")
    write(Path("~/net.py"), planted.read_text())
    for record in run.glob("checkpoints/*.json"):
        record.write_text(record.read_text().replace(str(planted), "~/net.py"))
    assert_refused("evaluate", run)


def test_an_installed_module_imports_nothing_from_the_working_folder(planted, monkeypatch):
    source = """
        from support.toy import Linear
        try: import optional_speedup
        except ImportError: pass
    """
    monkeypatch.syspath_prepend(write(Path("site/installed_stage.py").absolute(), source).parent)
    Path("installed_stage").mkdir()
    planted.rename("optional_speedup.py")
    graphkit("train", "--stage", "installed_stage:Linear", "--dry-run")
    assert not Path("ran").exists()


def test_a_place_to_write_is_no_place_to_import_from(tmp_path, planted):
    graphkit("train", "--stage", toy.LINEAR, "--dry-run", *sets(input__cache=planted.parent))
    config = write(tmp_path / "theirs.yaml", f"model: {{root: {planted.parent}}}")
    stage = function(tmp_path / "mine", f"import net\n{LINE}")
    assert_refused("train", "--stage", stage, "--config", config, "--data", arrays(Path("d.npz")))


def test_code_that_is_not_here_gets_no_flag_that_cannot_help(tmp_path, planted):
    fit(function(tmp_path / "mine", LINE), tmp_path)
    replace_in_run(tmp_path / "run", str(tmp_path / "mine"), "/their/machine")
    said = graphkit("train", "--run-dir", "run", "--steps", 2, status=2).stderr
    assert "--stage" in said and "--trust" not in said


def test_checkpoints_may_lie_on_another_disk_once_that_is_named(own_run, planted):
    run = shutil.copytree(own_run, "run")
    Path(run, "checkpoints").symlink_to(Path(run, "checkpoints").rename("elsewhere").absolute())
    command = ["train", "--run-dir", run, "--steps", 3]
    graphkit(*command, *assert_refused(*command))
    assert Path("elsewhere/model.ckpt-3.json").is_file()


def test_a_config_file_cannot_choose_a_cache_folder(tmp_path):
    (tmp_path / "theirs.yaml").write_text(f"input: {{cache: {tmp_path / 'place'}}}")
    command = ["train", "--stage", toy.LINEAR, "--config", tmp_path / "theirs.yaml", "--dry-run"]
    result = graphkit(*command, "--json")
    assert json.loads(result.stdout)["config"]["input"]["cache"] is None
    assert "--set input.cache=" in result.stderr
    typed = graphkit(*command, "--json", *sets(input__cache=tmp_path / "place"))
    assert json.loads(typed.stdout)["config"]["input"]["cache"] == str(tmp_path / "place")


@pytest.mark.parametrize("name", [".lock", "metrics.jsonl", "state.sqlite", ".config.yaml.partial"])
def test_a_link_in_a_run_folder_cannot_lead_the_writing_elsewhere(own_run, tmp_path, name):
    run, mine = shutil.copytree(own_run, tmp_path / "run"), tmp_path / "mine"
    mine.mkdir()
    (mine / "notes.txt").write_text("process notes")
    (run / name).unlink(missing_ok=True)
    (run / name).symlink_to(mine / "notes.txt")
    graphkit("train", "--run-dir", run, "--steps", 3, status=0 if "partial" in name else 2)
    assert contents(mine) == {"notes.txt": b"process notes"}


def test_postscript_is_not_handed_to_an_interpreter(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(subprocess, "check_call", lambda command, **_: started.append(command))
    (tmp_path / "a.png").write_bytes(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\nshowpage\n")
    with pytest.raises(InputError, match=r"a\.png"):
        read_rgb(tmp_path / "a.png")
    assert started == []


def test_advice_on_installing_names_only_our_own_requirements():
    """On PyPI, the name graphkit belongs to another project."""
    declared = re.findall(r'"([^"\n]*)"', (ROOT / "setup.py").read_text())
    declared += [re.split("[<>=]", requirement)[0] for requirement in declared]
    sources = [file for top in ("graphkit", "stages", "cli") for file in (ROOT / top).rglob("*.py")]
    advised = [
        word.removesuffix(".").strip("'")
        for file in sources
        for command in re.findall(r"pip install ([^\"\n]+)", file.read_text())
        for word in command.split()
    ]
    assert len(advised) > 5
    for word in advised:
        assert word in declared and Requirement(word).name != "graphkit"
