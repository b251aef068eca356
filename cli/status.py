"""`graphkit status`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from graphkit.cli import options
from graphkit.cli.console import console, plain, print_json, print_warning, table
from graphkit.runs import wording
from graphkit.runs.status import Status, find_runs, run_status, status_or_problem


@click.command("status")
@click.argument("paths", metavar="[RUN]...", type=options.PATH, nargs=-1)
@options.json_option
def command(paths: tuple[Path, ...], as_json: bool) -> None:
    """Show each run's state and progress, and how to resume it.

    RUN is a run folder, or a folder of runs; default: runs.
    """
    folders = find_runs(paths or [Path("runs")])
    runs = list(map(run_status if len(folders) == 1 else status_or_problem, folders))
    for run in runs:
        if run.state == "unreadable":
            print_warning(run.detail)
    if as_json:
        print_json([status_json(run) for run in runs])
        return
    out = console()
    if len(runs) == 1:
        out.print(table([("run", runs[0].run), *wording.status_rows(runs[0])]))
    else:
        heading = ["run", "stage", "state", "step", "speed", "left", "saved", "best"]
        out.print(table(map(_row, runs), heading))
        runs = [run for run in runs if run.state != "finished"]
    for run in runs:
        if run.resume:  # printed outside the table, whose line wrapping would break copying
            out.print(plain("To continue: ", "bold") + plain(run.resume), soft_wrap=True)


def status_json(status: Status) -> dict[str, Any]:
    """Return `status` as the dictionary that `status --json` prints.

    Its keys are the fields of `Status`. The scores and each change become dictionaries too.
    """
    return {**asdict(status), "changes": [change.model_dump() for change in status.changes]}


def _row(run: Status) -> list[str]:
    pace = wording.speed_text(run), wording.time_left_text(run)
    saved = f"{run.checkpoint_step:,}" if run.checkpoint_step else ""
    step = wording.step_text(run)
    return [run.run, run.stage, run.state, step, *pace, saved, wording.score_text(run.best)]
