"""Writing a small program's files, and running it under `graphkit run` in a process of its own."""

import os
import subprocess
import sys
import textwrap

RUN = [sys.executable, "-P", "-m", "graphkit", "run"]


def write_files(folder, files):
    """Write `files`, indented texts by relative path."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))


def run_program(folder, *arguments, status=0, stdin="", **variables):
    """Run in `folder`, with further environment `variables`, and check the exit status."""
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / ".cache")} | variables
    done = subprocess.run(
        [*RUN, *map(str, arguments)],
        cwd=folder,
        env=environment,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done
