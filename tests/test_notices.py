"""A stage warns in one way, and each caller shows that in its own."""

from unittest.mock import Mock

import pytest
import tensorflow.compat.v1 as tf

import graphkit as library
from support.cli import graphkit, train
from support.toy import LINEAR, WARNING as STAGE

TEXTS = ["said by the data", "said by the tower"]


def test_train_yields_each_warning_once_and_logs_none(tmp_path, caplog):
    events = library.train(STAGE, library.Settings(overrides=["devices.towers=2"]), tmp_path)
    said = [e.text for e in events if isinstance(e, library.Notice) and e.warning]
    assert sorted(said) == sorted(TEXTS)
    assert "said" not in caplog.text


@pytest.mark.parametrize("processes", ["false", "true"])
def test_a_loader_is_heard_once_from_a_thread_or_a_process(tmp_path, processes):
    overrides = ["fault=odd example", f"input.processes={processes}"]
    events = library.train(STAGE, library.Settings(overrides=overrides), tmp_path)
    assert [e for e in events if e == library.Notice("said by a loader")] == [
        library.Notice("said by a loader")
    ]


def test_a_warning_just_before_a_failure_is_not_lost(tmp_path):
    said = []
    with pytest.raises(ValueError):
        for event in library.train(STAGE, library.Settings(overrides=["fault=raise"]), tmp_path):
            said.append(event.text)
    assert "said by the tower" in said


def test_check_data_reports_those_of_the_data_and_the_tower():
    assert sorted(library.check_data(STAGE).warnings) == sorted(TEXTS)


def test_commands_print_them_once_and_a_script_logs_them(tmp_path, caplog):
    for result in (train(STAGE, tmp_path), graphkit("evaluate", tmp_path, "--json")):
        assert [result.stderr.count(text) for text in TEXTS] == [1, 1]
        assert "said" not in result.stdout
    assert "said" not in caplog.text
    with library.load_model(tmp_path) as model:
        library.evaluate(model)
    assert all(text in caplog.text for text in TEXTS)


def test_a_task_that_is_lost_twice_is_reported_twice(tmp_path, monkeypatch):
    """What happens during a run is news each time, unlike a warning about the data."""
    silences = iter([["task 1"], [], ["task 1"], []])
    faults = iter([tf.errors.UnavailableError(None, None, "gone"), KeyboardInterrupt()])

    def fail(loop, target):
        raise next(faults)

    monkeypatch.setattr(
        "graphkit.devices.server.unresponsive_tasks", lambda workers: next(silences)
    )
    monkeypatch.setattr("graphkit.devices.server.start_server", Mock())
    monkeypatch.setattr("graphkit.training.train.join_workers", lambda plan, _: plan.placement)
    monkeypatch.setattr("graphkit.training.loop.Loop.run", fail)
    settings = library.Settings(overrides=["devices.workers=[127.0.0.1:2301, 127.0.0.1:2302]"])
    said = []
    with pytest.raises(KeyboardInterrupt):
        for event in library.train(LINEAR, settings, tmp_path, trusted_network=True):
            said.append(event.text.split()[0])
    assert said == ["No", "Lost", "No"]
