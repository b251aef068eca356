"""`graphkit inspect-graph`."""

from pathlib import Path

import click

from graphkit.cli import options
from graphkit.cli.console import console, plain, print_json, print_warning
from graphkit.cli.inspection_display import print_inspection
from graphkit.cli.options import COUNT, PATH, setting
from graphkit.config.limit_checks import require_trainable
from graphkit.errors import RunError
from graphkit.formats.html import page_outputs
from graphkit.formats.outputs import Outputs
from graphkit.inspection.layout import require_graphviz
from graphkit.runtime import load_tensorflow
from graphkit.stage.settings import Settings, require_data
from graphkit.weights.locate import locate, open_located


@click.command("inspect-graph")
@click.argument("path", metavar="[PATH]", type=PATH, required=False)
@options.stage_option(required=False)
@options.model_options
@options.batch_option(may_be_auto=False)
@options.graph_options
@setting("--data", "data.paths", type=PATH, multiple=True, help="For --check; default synthetic.")
@click.option("--check", is_flag=True, help="Look for faults. Exits 1 if there are any.")
@click.option("--diff", type=PATH, help="Other weights to compare with, by scope.")
@options.checkpoint_options
@click.option("--depth", type=COUNT, default=2, show_default=True, help="Levels of scopes to list.")
@click.option("--all", "everything", is_flag=True, help="List every scope and variable.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page to explore offline.")
@click.option(
    "--meta-graph", type=PATH, metavar="FILE", help="Also write the stage's MetaGraphDef."
)
@options.json_option
def command(
    path: Path | None,
    stage: str | None,
    settings: Settings,
    check: bool,
    diff: Path | None,
    best: bool,
    ema: bool,
    depth: int,
    everything: bool,
    html: Path | None,
    meta_graph: Path | None,
    as_json: bool,
) -> None:
    """Show what a stage's graph will do, or what a file holds.

    With --stage, builds the graph that train would run; no data, GPU or cluster is needed. PATH
    is a run folder, a checkpoint, a .meta, a GraphDef, a SavedModel, or an .h5 or .npz. Nothing
    in it is run.
    """
    if (path is None) == (stage is None):
        raise click.UsageError("Give either PATH or --stage. To compare the two, use --diff PATH.")
    if path and settings != Settings():
        raise click.UsageError(
            "Settings such as --preset and --num-gpus go with --stage, not PATH."
        )
    if meta_graph and path:
        raise click.UsageError("--meta-graph writes a stage's graph, so it goes with --stage.")
    if meta_graph:
        Outputs(filter(None, [html]), flag="--meta-graph").plan(meta_graph)
    if html:
        require_graphviz()
        page_outputs().plan(html)
    if diff:
        locate(diff)
    if stage:
        if best or not ema:
            print_warning(
                "--best and --no-ema choose among PATH's weights, so they have no effect."
            )
        config = settings.resolve(stage)
        require_trainable(config)
        require_data(config)
        load_tensorflow()
        from graphkit.inspection.stages import inspect_stage

        inspection = inspect_stage(
            stage, settings, check=check, diff=diff, depth=depth, meta_graph=meta_graph
        )
    else:
        assert path
        open_located(path, best, lambda found: found)
        load_tensorflow()
        from graphkit.inspection.files import inspect_file

        inspection = inspect_file(path, check=check, diff=diff, best=best, ema=ema, depth=depth)
    if html:
        from graphkit.inspection.page import write_page  # slow to import

        write_page(inspection, html)
    for written in filter(None, [meta_graph, html]):
        console(stderr=True).print(plain(f"Wrote {written}"), soft_wrap=True)
    if as_json:
        print_json(inspection.as_json())
    else:
        print_inspection(inspection, depth, everything)
    if check and inspection.faults:
        raise click.exceptions.Exit(RunError.exit_status)
