"""`graphkit train`."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click

from graphkit.cli import options
from graphkit.cli.console import console, plain, table
from graphkit.cli.options import COUNT, PATH, setting
from graphkit.cli.progress import Display, print_next_commands
from graphkit.cli.signals import StopRequest
from graphkit.cli.streams import expendable
from graphkit.config import Config
from graphkit.config.cluster import cluster_from_environment, require_trust
from graphkit.config.limit_checks import require_trainable
from graphkit.errors import InputError
from graphkit.notices import showing_progress
from graphkit.runtime import load_tensorflow
from graphkit.stage.settings import Settings, require_data
from graphkit.training.events import Event, Finished, Started, Stepped
from graphkit.training.run_folder import RunFolder, config_text, run_path


@click.command("train")
@options.stage_option(required=True)
@options.model_options
@setting("--data", "data.paths", type=PATH, multiple=True, help="Training data; default synthetic.")
@options.data_options
@click.option("--run-dir", type=PATH, help="The run folder; default runs/<stage>.")
@setting("--steps", "train.steps", type=COUNT, help="Train until this many updates are done.")
@options.graph_options
@options.trust_option
@setting("--init-from", "init.source", metavar="CKPT|none", help="Weights to start from.")
@setting("--log-every", "summaries.log_every", type=COUNT, help="Steps between logged lines.")
@setting("--save-every", "checkpoints.every", type=COUNT, help="Steps between checkpoints.")
@setting("--profile", "summaries.profile", is_flag=True, help="Trace a step; list costly scopes.")
@click.option("--dry-run", is_flag=True, help="Print the config and the plan; write nothing.")
def command(
    stage: str, settings: Settings, run_dir: Path | None, trusted_network: bool, dry_run: bool
) -> None:
    """Train a stage, or resume it if its run folder has a checkpoint.

    stage2 starts from stage1 and crf-finetune from deeplab. Without --init-from, the earlier
    stage is trained first.
    """
    if "devices.workers" not in settings.values:
        settings = _with_cluster_from_environment(settings)
    config = settings.resolve(stage)
    folder = RunFolder(run_path(config, run_dir))
    for planned in filter(None, [config, settings.resolve_earlier(config)]):
        require_trainable(planned, folder.stored_settings())
    require_data(config)
    if config.devices.workers and not dry_run:
        require_trust(trusted_network)
    folder.require_ours(config.train.steps)
    if dry_run:
        _print_dry_run(stage, settings, run_dir)
        return

    with expendable("stdout"), StopRequest() as stop:
        load_tensorflow()
        from graphkit.training.train import train

        events = train(stage, settings, run_dir, stop=stop, trusted_network=trusted_network)
        with Display() as display, showing_progress(lambda items, *_: items), closing(events):
            for event in events:
                if isinstance(event, Started | Stepped):
                    stop.enter_phase("training" if isinstance(event, Stepped) else "first step")
                display.show(event)
                if _precedes_a_build(event, config):
                    stop.enter_phase("building")
        assert isinstance(event, Finished)
        print_next_commands(event)
    if stop.signal:
        raise click.exceptions.Exit(128 + stop.signal)


def _precedes_a_build(event: Event, config: Config) -> bool:
    """Whether the earlier stage has just ended, so that `config`'s own is built next."""
    if not isinstance(event, Finished):
        return False
    return event.reason != "interrupted" and event.config.stage != config.stage


def _with_cluster_from_environment(settings: Settings) -> Settings:
    workers, index = cluster_from_environment()
    if index:
        raise InputError(f"TF_CONFIG makes this task {index}. Run 'graphkit worker' here instead.")
    if len(workers) < 2:
        return settings
    return replace(settings, values={**settings.values, "devices.workers": workers})


def _print_dry_run(stage: str, settings: Settings, run_dir: Path | None) -> None:
    load_tensorflow()
    from graphkit.training.train import dry_run

    planned = dry_run(stage, settings, run_dir)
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
