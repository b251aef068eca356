"""Keeping a program's child processes under graphkit when it gives them another environment.

A child that lost graphkit's variables would run old code with today's meaning.
"""

import functools
import os
import subprocess
from collections.abc import Mapping
from typing import Any

from graphkit.program.settings import GIVEN_GPUS, STARTUP, VARIABLE


def keep_settings_for_children() -> None:
    """Make the settings survive `Popen(env=...)`, and an assignment to `PYTHONPATH`."""
    start, put = subprocess.Popen.__init__, os.putenv
    ours = {name: os.environ.get(name, "") for name in (VARIABLE, GIVEN_GPUS)}

    @functools.wraps(start)
    def started(process: Any, *arguments: Any, **named: Any) -> None:
        if isinstance(given := named.get("env"), Mapping):
            theirs = {os.fsdecode(name): value for name, value in given.items()}
            path = _with_startup(theirs.get("PYTHONPATH", ""))
            named["env"] = {**ours, **theirs, "PYTHONPATH": path}
        start(process, *arguments, **named)

    @functools.wraps(put)
    def putenv(name: Any, value: Any, /) -> None:
        put(name, _with_startup(value) if os.fsdecode(name) == "PYTHONPATH" else value)

    setattr(subprocess.Popen, "__init__", started)  # noqa: B010
    vars(os)["putenv"] = putenv  # which `os.environ` calls


def _with_startup(path: Any) -> str:
    """Return a value of `PYTHONPATH` with graphkit's folder first."""
    folders = os.fsdecode(path).split(os.pathsep) if path else []
    return os.pathsep.join([str(STARTUP), *(each for each in folders if each != str(STARTUP))])
