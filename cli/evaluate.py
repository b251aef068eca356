"""`graphkit evaluate`."""

from pathlib import Path

import click

from graphkit.cli import options
from graphkit.cli.console import print_evaluation, print_json, print_warning
from graphkit.cli.options import COUNT, PATH
from graphkit.formats.locks import holding_output
from graphkit.formats.outputs import Outputs
from graphkit.inference.results import METRICS, PAGE, evaluation_json, write_results
from graphkit.runtime import load_tensorflow
from graphkit.stage import registry
from graphkit.stage.settings import Settings
from graphkit.stage.stored_settings import check_settings


@click.command("evaluate")
@click.argument("checkpoint", metavar="[CKPT]", type=PATH, required=False)
@options.stage_option(required=False)
@options.model_options
@click.option("--data", type=PATH, multiple=True, help="Default: the run's validation data.")
@click.option("--examples", type=COUNT, help="Score at most this many, spread over the data.")
@click.option(
    "--include-trained", is_flag=True, help="Also score examples that the run trained on."
)
@click.option("--sequence", is_flag=True, help="stage2: score whole recordings and trajectories.")
@options.checkpoint_options
@click.option("--trajectory", type=PATH, help="Score this pose file against --data.")
@click.option(
    "--align",
    type=click.Choice(["none", "se3", "sim3"]),
    default="none",
    help="How to align --trajectory with the truth.",
)
@click.option("--output", type=PATH, help="A folder for scores, tables, images and a page.")
@options.json_option
def command(
    checkpoint: Path | None,
    stage: str | None,
    settings: Settings,
    data: tuple[Path, ...],
    examples: int | None,
    include_trained: bool,
    sequence: bool,
    best: bool,
    ema: bool,
    trajectory: Path | None,
    align: str,
    output: Path | None,
    as_json: bool,
) -> None:
    """Score a checkpoint beside a trivial baseline.

    CKPT is a run folder, a checkpoint, exported weights or `rooms`. Only files from other programs
    need --stage and the model's settings.
    """
    if output:
        for name in (METRICS, PAGE):
            Outputs().plan(output / name)
        click.get_current_context().with_resource(holding_output(output))
    if trajectory:
        supported = registry.trajectory_stages()
        if checkpoint or len(data) != 1 or stage not in (None, *supported):
            usage = f"evaluate --stage {'|'.join(supported)} --trajectory FILE --data POSES"
            raise click.UsageError(f"Use: {usage}")
        if settings != Settings() or examples or include_trained or sequence or best or not ema:
            print_warning("--trajectory scores a whole file, so only --align has an effect on it.")
        evaluation = registry.trajectory_scorer(stage or supported[0])(trajectory, data[0], align)
        headline = "ate", False
    elif checkpoint is None:
        raise click.UsageError("Give a checkpoint: a run folder such as runs/stage2.")
    elif align != "none":
        raise click.UsageError("--align goes with --trajectory.")
    else:
        check_settings(checkpoint, best, stage, settings)
        load_tensorflow()
        from graphkit.inference.checkpoint import evaluate, load_model

        with load_model(checkpoint, stage, settings, best=best, ema=ema) as model:
            evaluation = evaluate(
                model, data, examples, sequence=sequence, include_trained=include_trained
            )
            headline = model.stage.best_metric, model.stage.higher_is_better
    try:
        if output:
            write_results(evaluation, output, str(trajectory or checkpoint), *headline)
    finally:  # files come first in case the pipe is closed, and scores print even if those fail
        if as_json:
            print_json(evaluation_json(evaluation))
        else:
            print_evaluation(evaluation)
