"""`graphkit evaluate`."""

import json
import re
from pathlib import Path

import click

from graphkit.cli import options
from graphkit.cli.console import print_evaluation, print_json
from graphkit.cli.options import COUNT, PATH
from graphkit.formats.figures import json_ready
from graphkit.formats.images import write_png
from graphkit.runtime import load_tensorflow
from graphkit.settings import Settings
from graphkit.stage import Evaluation


@click.command("evaluate")
@click.argument("checkpoint", metavar="[CKPT]", type=PATH, required=False)
@options.stage_option(required=False)
@options.model_options
@click.option("--data", type=PATH, multiple=True, help="Default: the run's validation data.")
@click.option("--examples", type=COUNT, help="Score at most this many, evenly spread.")
@options.checkpoint_options
@click.option("--trajectory", type=PATH, help="odometry: score this pose file against --data.")
@click.option(
    "--align",
    type=click.Choice(["none", "se3", "sim3"]),
    default="none",
    help="How to align --trajectory with the truth.",
)
@click.option("--output", type=PATH, help="A folder for metrics.json and pictures.")
@options.json_option
def command(
    checkpoint: Path | None,
    stage: str | None,
    settings: Settings,
    data: tuple[Path, ...],
    examples: int | None,
    best: bool,
    ema: bool,
    trajectory: Path | None,
    align: str,
    output: Path | None,
    as_json: bool,
) -> None:
    """Score a checkpoint beside a trivial baseline.

    CKPT is a run folder, a checkpoint or exported weights. Only files from other programs need
    --stage and the model's settings.
    """
    if trajectory:
        if checkpoint or len(data) != 1 or stage not in (None, "odometry"):
            raise click.UsageError("Use: evaluate --stage odometry --trajectory FILE --data POSES")
        from graphkit.stages.odometry.trajectory import evaluate_trajectory

        evaluation = evaluate_trajectory(trajectory, data[0], align)
    elif checkpoint is None:
        raise click.UsageError("Give a checkpoint: a run folder such as runs/stage2.")
    elif align != "none":
        raise click.UsageError("--align goes with --trajectory.")
    else:
        load_tensorflow()
        from graphkit.trained import evaluate, load_model

        with load_model(checkpoint, stage, settings, best=best, ema=ema) as model:
            evaluation = evaluate(model, data, examples)
    figures = {"metrics": evaluation.metrics, "baseline": evaluation.baseline}
    if as_json:
        print_json(figures)
    else:
        print_evaluation(evaluation)
    if output:
        output.mkdir(parents=True, exist_ok=True)
        (output / "metrics.json").write_text(json.dumps(json_ready(figures), indent=2) + "\n")
        _write_pictures(evaluation, output)


def _write_pictures(evaluation: Evaluation, output: Path) -> None:
    for number, row in enumerate(evaluation.pictures):
        for caption, picture in row.items():
            stem = re.sub(r"\W+", "_", caption).strip("_")
            write_png(output / f"{number}_{stem}.png", picture)
