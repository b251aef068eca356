"""`graphkit evaluate`."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from graphkit.cli import options
from graphkit.cli.console import print_evaluation, print_json, print_warning
from graphkit.cli.options import COUNT, PATH
from graphkit.data.dataset import Arrays
from graphkit.formats.figures import json_ready
from graphkit.formats.outputs import Outputs
from graphkit.runtime import load_tensorflow
from graphkit.stage import registry
from graphkit.stage.settings import Settings
from graphkit.stage.stored_settings import check_settings

_METRICS = "metrics.json"


@click.command("evaluate")
@click.argument("checkpoint", metavar="[CKPT]", type=PATH, required=False)
@options.stage_option(required=False)
@options.model_options
@click.option("--data", type=PATH, multiple=True, help="Default: the run's validation data.")
@click.option("--examples", type=COUNT, help="Score at most this many, evenly spread.")
@click.option("--sequence", is_flag=True, help="stage2: score whole recordings, and their path.")
@options.checkpoint_options
@click.option("--trajectory", type=PATH, help="Score this pose file against --data.")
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
    outputs = Outputs()
    if output:
        outputs.plan(output / _METRICS)
    if trajectory:
        able = registry.trajectory_stages()
        if checkpoint or len(data) != 1 or stage not in (None, *able):
            usage = f"evaluate --stage {'|'.join(able)} --trajectory FILE --data POSES"
            raise click.UsageError(f"Use: {usage}")
        if settings != Settings() or examples or sequence or best or not ema:
            print_warning("--trajectory scores a whole file, so only --align has an effect on it.")
        evaluation = registry.trajectory_scorer(stage or able[0])(trajectory, data[0], align)
    elif checkpoint is None:
        raise click.UsageError("Give a checkpoint: a run folder such as runs/stage2.")
    elif align != "none":
        raise click.UsageError("--align goes with --trajectory.")
    else:
        check_settings(checkpoint, best, stage, settings)
        load_tensorflow()
        from graphkit.inference.checkpoint import evaluate, load_model

        with load_model(checkpoint, stage, settings, best=best, ema=ema) as model:
            evaluation = evaluate(model, data, examples, sequence=sequence)
    figures = {"metrics": evaluation.metrics, "baseline": evaluation.baseline}
    try:
        if output:
            _write_results(outputs, output, figures, evaluation.pictures)
    finally:  # neither a refused file nor a closed pipe should cost the other kind of result
        if as_json:
            print_json(figures)
        else:
            print_evaluation(evaluation)


def _write_results(
    outputs: Outputs, folder: Path, figures: Mapping[str, Any], pictures: Sequence[Arrays]
) -> None:
    planned = {}
    for number, row in enumerate(pictures):
        for caption, picture in row.items():
            stem = re.sub(r"\W+", "_", caption).strip("_")
            planned[outputs.plan(folder / f"{number}_{stem}.png")] = picture
    outputs.write(folder / _METRICS, json.dumps(json_ready(figures), indent=2).encode() + b"\n")
    for path, picture in planned.items():
        outputs.write_png(path, picture)
