"""A `state.sqlite` that is not as the run left it: a warning or a remedy, never silence."""

import json
import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import graphkit as library
from graphkit.data.state import StateError, StateStore
from graphkit.notices import collected
from graphkit.training.carried_state import open_state
from graphkit.weights.record import Record
from support import toy
from support.cli import assert_same_run, contents, logged, sets, stored, train

EVERY_THIRD = sets(validation__every=3)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("carried")
    for steps in (2, 3, 6):
        train(toy.CARRIED, folder / str(steps), "--steps", steps, *EVERY_THIRD)
    return folder


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs / "3", tmp_path / "run")


def resume(run, status=0):
    return train(toy.CARRIED, run, "--steps", 6, *EVERY_THIRD, status=status).stderr


def change_a_value(path):
    """Flip the lowest bit of a number that step 4 will read."""
    content = bytearray(path.read_bytes())
    total = (toy.Y * toy.X.sum(1)).reshape(6, 4)[:3, 0].sum()
    with closing(sqlite3.connect(path)) as db:
        (value,) = db.execute("SELECT value FROM state WHERE key = 8").fetchone()
    assert np.frombuffer(value[-4:], "f") == pytest.approx(total)
    content[content.index(value) + len(value) - 4] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "header": lambda path: path.write_bytes(b"\xff" * 32 + path.read_bytes()[32:]),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "a page of zeros": lambda path: path.write_bytes(
        path.read_bytes()[:4096] + bytes(4096) + path.read_bytes()[8192:]
    ),
    "one bit of a value": change_a_value,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_stops_the_run_with_remedies_that_work(runs, run, damage):
    DAMAGE[damage](run / "state.sqlite")
    before = contents(run)
    said = resume(run, status=2)
    assert f"{run / 'state.sqlite'} is damaged" in said and "Restore it" in said
    assert contents(run) == before
    shutil.copy(runs / "3/state.sqlite", run)
    assert "Warning" not in resume(run)
    assert_same_run(run, runs / "6")


def test_an_older_copy_is_not_taken_for_the_runs_own(runs, run):
    shutil.copy(runs / "2/state.sqlite", run)
    assert "does not hold what the checkpoint of step 3 recorded" in resume(run, status=2)


@pytest.mark.parametrize("has_digest", [True, False], ids=["new record", "early 0.1.0"])
@pytest.mark.parametrize("was", ["missing", "empty"])
def test_without_its_state_the_run_goes_on_and_says_so(run, was, has_digest):
    if not has_digest:
        record = run / "checkpoints/model.ckpt-3.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"state": None}))
    (run / "state.sqlite").unlink()
    if was == "empty":
        (run / "state.sqlite").touch()
    assert f"is {was}. Carried state starts empty, so this resume is not exact" in resume(run)
    assert [line["found"] for line in logged(run)] == [0, 1, 1, 0, 1, 1]


@pytest.mark.slow
def test_a_locked_file_is_named_and_costs_nothing(runs, run):
    with closing(sqlite3.connect(run / "state.sqlite")) as viewer:
        viewer.execute("BEGIN")
        viewer.execute("SELECT * FROM state").fetchone()
        assert "state.sqlite is locked by another program" in resume(run, status=2)
    resume(run)
    assert_same_run(run, runs / "6")


def test_nobody_can_lock_the_file_under_a_running_run(tmp_path):
    settings, refused = library.Settings(overrides=["checkpoints.every=1"]), 0
    for event in library.train(toy.CARRIED, settings, tmp_path):
        if isinstance(event, library.Stepped):
            with closing(sqlite3.connect(tmp_path / "state.sqlite", timeout=0)) as viewer:
                with pytest.raises(sqlite3.OperationalError, match="locked"):
                    viewer.execute("SELECT * FROM state")
                refused += 1
    assert refused == 5


def test_a_folder_in_its_place_is_named(run):
    (run / "state.sqlite").unlink()
    (run / "state.sqlite").mkdir()
    assert "state.sqlite cannot be written" in resume(run, status=2)


def test_going_back_further_than_the_history_says_how_much_is_gone(tmp_path):
    options = ["--steps", 18, "--save-every", 3, *sets(checkpoints__keep="all")]
    train(toy.CARRIED, tmp_path, *options)
    for step in (9, 12, 15, 18):
        (tmp_path / f"checkpoints/model.ckpt-{step}.index").write_bytes(b"")
    said = train(toy.CARRIED, tmp_path, *options).stderr
    assert "no longer reaches back to step 6. Of its 24 entries then, 24 start empty" in said


def test_damage_in_mid_run_saves_the_weights_and_no_resume_passes_it_over(tmp_path, monkeypatch):
    def spoil_after_writing(store, step, *rest, write=StateStore.write):
        write(store, step, *rest)
        if store.path:  # not validation's own
            store._db.execute("UPDATE state SET value = zeroblob(136) WHERE step = 4")

    with monkeypatch.context() as patch:
        patch.setattr(StateStore, "write", spoil_after_writing)
        said = resume(tmp_path, status=2)
    assert "entry 12 has changed" in said and "The weights are saved at step 4" in said
    assert stored(tmp_path)["global_step"] == 4
    assert "is damaged" in resume(tmp_path, status=2)


def test_any_mangled_file_reads_exactly_or_is_reported(tmp_path):
    fields, keys, path = {"v": library.Field((1500,))}, np.arange(6), tmp_path / "state"
    values = np.random.default_rng(0).normal(size=(6, 1500)).astype("f")  # several pages each
    with StateStore(fields, path) as store:
        store.write(1, keys, {"v": values})
        store.commit(1)
        record = Record(step=1, config={}, roles={}, state=store.digest())
    whole, chance, outcomes = path.read_bytes(), random.Random(0), set()
    for _ in range(400):
        content = bytearray(whole)
        place = chance.randrange(chance.choice([100, 4096, 3 * 4096, len(whole)]))
        content[place] ^= 1 << chance.randrange(8)
        path.write_bytes(content[: place if chance.random() < 0.2 else None])
        try:
            with collected() as notices, open_state(fields, path, record) as store:
                assert notices or np.array_equal(store.read(keys)[1], values)
                outcomes.add("warned" if notices else "exact")
        except library.InputError as error:
            assert str(path) in str(error) and "remove it" in str(error)
            outcomes.add(type(error))
    assert {"exact", StateError} <= outcomes
