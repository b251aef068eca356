"""`graphkit train`."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click

from graphkit.cli import options
from graphkit.cli.console import console, plain, print_json, table
from graphkit.cli.options import COUNT, PATH, setting
from graphkit.cli.progress import Display, print_next_commands
from graphkit.cli.signals import StopRequest
from graphkit.cli.streams import expendable
from graphkit.config import Config
from graphkit.config.cluster import cluster_from_environment, require_trust
from graphkit.config.limit_checks import require_trainable
from graphkit.config.resolve import typed_keys
from graphkit.errors import InputError
from graphkit.notices import showing_progress
from graphkit.runs.folder import RunFolder, config_text
from graphkit.runs.fork import Fork
from graphkit.runtime import load_tensorflow
from graphkit.stage.moved import require_unmoved_run
from graphkit.stage.settings import Settings, require_data
from graphkit.training.events import Event, Finished, Started, Stepped
from graphkit.training.request import Request, make_request


@click.command("train")
@options.stage_option(required=False)
@options.model_options
@setting("--data", "data.paths", type=PATH, multiple=True, help="Training data; default synthetic.")
@options.data_options
@click.option("--run-dir", type=PATH, help="The run folder; default runs/<stage>.")
@click.option("--fork", type=PATH, metavar="RUN", help="Continue this run in a new --run-dir.")
@setting("--steps", "train.steps", type=COUNT, help="Train until this many updates are done.")
@options.batch_option(may_be_auto=True)
@options.graph_options
@options.trust_option
@setting("--init-from", "init.source", metavar="CKPT|none", help="Weights to start from.")
@setting("--log-every", "summaries.log_every", type=COUNT, help="Steps between logged lines.")
@setting("--save-every", "checkpoints.every", type=COUNT, help="Steps between checkpoints.")
@setting("--profile", "summaries.profile", is_flag=True, help="Trace a step; list costly scopes.")
@click.option("--dry-run", is_flag=True, help="Print the config and the plan; write nothing.")
@options.json_option
def command(
    stage: str | None,
    settings: Settings,
    run_dir: Path | None,
    fork: Path | None,
    trusted_network: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Train a stage, or resume it if its run folder has a checkpoint.

    --run-dir alone resumes with the run's own settings. Add --steps to extend it, or --set to
    change its learning rate, schedule, clipping or intervals.

    stage2 starts from stage1 and crf-finetune from deeplab. Without --init-from, the earlier
    stage is trained first.
    """
    if as_json and not dry_run:
        raise click.UsageError("--json goes with --dry-run. For a run, use graphkit status --json.")
    if "devices.workers" not in settings.values:
        settings = _with_cluster_from_environment(settings)
    if stage is None and run_dir:
        _require_files_of_run(settings, run_dir, fork)
    request = make_request(stage, settings, run_dir, fork)
    config, folder = request.config, request.folder
    stored = request.fork.record.config if request.fork else folder.stored_settings()
    for planned in filter(None, [request, None if stored else request.earlier()]):
        require_trainable(planned.config, stored)
    require_data(config)
    if config.devices.workers and not dry_run:
        require_trust(trusted_network)
    folder.require_ours(config.train.steps)
    if dry_run:
        _print_dry_run(request, as_json)
        return

    with expendable("stdout"), StopRequest(folder.note_stopped) as stop:
        load_tensorflow()
        from graphkit.training.train import train

        events = train(
            stage, settings, run_dir, fork=fork, stop=stop, trusted_network=trusted_network
        )
        with Display() as display, showing_progress(lambda items, *_: items), closing(events):
            for event in events:
                if isinstance(event, Started | Stepped):
                    stop.enter_phase("training" if isinstance(event, Stepped) else "first step")
                display.show(event)
                if _precedes_a_build(event, config):
                    stop.enter_phase("building")
        assert isinstance(event, Finished)
        print_next_commands(event, folder)
    if stop.signal:
        raise click.exceptions.Exit(128 + stop.signal)


def _require_files_of_run(settings: Settings, run_dir: Path, fork: Path | None) -> None:
    """Raise `InputError` if the run to resume or fork needs files that are no longer there."""
    folder = RunFolder(run_dir)
    stored = folder.current_settings()
    if fork and not stored:
        stored = Fork.of(fork).record.config
    if stored and not settings.files:  # a --config may give the new places
        given = {*settings.values, *typed_keys(settings.overrides)}
        require_unmoved_run(
            stored, given, fork or run_dir, None if fork else folder.settings_file()
        )


def _precedes_a_build(event: Event, config: Config) -> bool:
    """Return whether `event` ends the earlier stage, so that `config`'s stage is built next."""
    if not isinstance(event, Finished):
        return False
    return event.reason != "interrupted" and event.config.stage != config.stage


def _with_cluster_from_environment(settings: Settings) -> Settings:
    """Return `settings` with `devices.workers` from TF_CONFIG, if that lists several tasks."""
    workers, index = cluster_from_environment()
    if index:
        raise InputError(f"TF_CONFIG makes this task {index}. Run 'graphkit worker' here instead.")
    if len(workers) < 2:
        return settings
    return replace(settings, values={**settings.values, "devices.workers": workers})


def _print_dry_run(request: Request, as_json: bool) -> None:
    load_tensorflow()
    from graphkit.training.train import dry_run

    planned = dry_run(request)
    if as_json:
        print_json(planned.as_json())
        return
    display, out = Display(), console()
    for notice in planned.notices:
        display.show(notice)
    out.print(plain(config_text(planned.started.config)), soft_wrap=True)
    display.print_facts(planned.started)
    if (plan := planned.warm_start) is None:
        return
    rows = [("loaded", f"{len(plan.loaded)} variables", "")]
    rows += [("reshaped", n, f"{list(a)} -> {list(b)}") for n, (a, b) in plan.reshaped.items()]
    rows += [
        (
            "missing",
            name,
            f"likely renamed from {plan.renames[name]}" if name in plan.renames else "",
        )
        for name in plan.missing
    ]
    rows += [("excluded", name, "") for name in plan.excluded]
    rows += [("unused", name, str(list(shape))) for name, shape in plan.unused.items()]
    out.print(plain(f"Warm start from {plan.source}", "bold"))
    out.print(table(rows))
