"""One command at a time in a folder, with `flock` and without."""

import errno
import fcntl
import os
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from graphkit import InputError
from graphkit.formats import locks
from support import toy
from support.cli import graphkit, graphkit_json, stored, train
from support.imported import SAVED

HOLDER = """
import errno, fcntl, pathlib, sys
from graphkit.formats import locks
def flock(*arguments): raise OSError(errno.ENOSYS, "Function not implemented")
if sys.argv[2] == "lease": fcntl.flock = flock
with locks.holding(pathlib.Path(sys.argv[1]), "It is in use", "--run-dir"):
    print(flush=True)
    sys.stdin.read()
"""


def remove_locks(monkeypatch, code=errno.ENOSYS):
    def unsupported(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(fcntl, "lockf", unsupported)


@pytest.fixture(params=["flock", "lease"])
def kind(request, monkeypatch):
    if request.param == "lease":
        remove_locks(monkeypatch)
    return request.param


@contextmanager
def held_by_another(lock, kind):
    command = [sys.executable, "-c", HOLDER, lock, kind]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield holder


def hold(lock):
    return locks.holding(lock, "It is in use", "--run-dir")


def test_a_holder_keeps_others_out_until_it_is_killed(tmp_path, kind):
    lock = tmp_path / ".lock"
    with held_by_another(lock, kind) as holder:
        assert locks.is_held(lock)
        with pytest.raises(InputError, match=rf"in use \(process {holder.pid} on "), hold(lock):
            pass
        holder.kill()
    assert not locks.is_held(lock)
    with hold(lock):
        assert lock.read_text().startswith(f"process {os.getpid()} ")
    assert [file.name for file in tmp_path.iterdir()] == [".lock"]


def test_a_lease_from_another_machine_holds_while_it_is_renewed(tmp_path, monkeypatch):
    remove_locks(monkeypatch)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.05)
    lock, lease = tmp_path / ".lock", tmp_path / ".lock.lease"
    with hold(lock):
        lock.write_text("process 7 on elsewhere")
        theirs = lease.read_text().replace(os.uname().nodename, "elsewhere")
        with pytest.raises(InputError, match="process 7 on elsewhere"), hold(lock):
            pass
    lease.write_text(theirs)  # as a kill leaves it
    assert locks.is_held(lock)
    with hold(lock):
        assert "elsewhere" not in lease.read_text()


def test_of_many_that_start_at_once_one_at_a_time_gets_the_output(tmp_path, kind):
    inside, most, start = [], [], threading.Barrier(6)

    def command(number):
        start.wait()
        try:
            with locks.holding_output(tmp_path / "out"):
                inside.append(number)
                time.sleep(0.05)
                most.append(len(inside))
                inside.remove(number)
        except InputError as error:
            assert "another command" in str(error)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(command, range(6)))
    assert set(most) == {1}


@pytest.mark.parametrize("command", ["predict", "evaluate", "check-data"])
def test_a_second_command_into_one_output_is_refused(tmp_path, kind, command):
    data, output = SAVED / "while_rnn/expected.npz", tmp_path / "out"
    words = {"predict": [SAVED / "while_rnn", data], "evaluate": ["rooms"]}
    with held_by_another(output / locks.OUTPUT_LOCK, kind):
        given = words.get(command, ["--stage", toy.LINEAR])
        said = graphkit(command, *given, "--output", output, status=2).stderr
    assert f"{output} is being written by another command" in said


def test_nothing_is_left_of_an_outputs_lock(tmp_path, kind):
    with locks.holding_output(tmp_path / "a/b"), locks.holding_output(tmp_path / "a/b"):
        pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_run_trains_and_resumes_without_locks(tmp_path, monkeypatch, code):
    train(toy.CARRIED, tmp_path / "whole")
    remove_locks(monkeypatch, code)
    train(toy.CARRIED, tmp_path / "run", "--steps", 2, "--set", "validation.every=0")
    # SQLite's own calls cannot be made to fail from here, but a lock that it obeyed would stop it.
    with closing(sqlite3.connect(tmp_path / "run/state.sqlite")) as rival:
        rival.execute("BEGIN EXCLUSIVE")
        train(toy.CARRIED, tmp_path / "run")
    assert graphkit_json("status", tmp_path / "run")[0]["state"] == "finished"
    assert stored(tmp_path / "run")["level"] == stored(tmp_path / "whole")["level"]
