"""`graphkit predict`."""

from pathlib import Path

import click

from graphkit.cli import options
from graphkit.cli.console import console, plain
from graphkit.cli.options import PATH
from graphkit.config.limits import MAX_ITERATIONS
from graphkit.formats.locks import holding_output
from graphkit.runtime import load_tensorflow
from graphkit.stage.settings import Settings
from graphkit.stage.stored_settings import check_settings


@click.command("predict")
@click.argument("checkpoint", metavar="CKPT", type=PATH)
@click.argument("inputs", metavar="INPUT...", type=PATH, nargs=-1, required=True)
@options.stage_option(required=False)
@options.model_options
@click.option("--output", type=PATH, required=True, help="The folder to write to.")
@click.option(
    "--iterations",
    type=click.IntRange(1, MAX_ITERATIONS),
    help="Rounds of refinement, where a stage has them.",
)
@click.option("--sequence", is_flag=True, help="stage2: a folder's frames are a whole video.")
@click.option(
    "--intrinsics",
    type=PATH,
    help="A video's lens: a file of 'fx fy cx cy' and any distortion, a COLMAP model's folder, "
    "transforms.json or odometry.csv. Default: estimated.",
)
@click.option(
    "--poses",
    type=PATH,
    help="A video's camera poses, which set the scale: a file of TUM rows or matrices, a COLMAP "
    "model's folder, transforms.json or odometry.csv.",
)
@click.option(
    "--mask",
    type=PATH,
    help="A picture that is black where a video is to be left out, or a folder with one per frame.",
)
@click.option(
    "--export",
    metavar="NAME,...",
    multiple=True,
    help="Also write a video's results as colmap, nerfstudio or mesh. Repeatable.",
)
@options.checkpoint_options
def command(
    checkpoint: Path,
    inputs: tuple[Path, ...],
    stage: str | None,
    settings: Settings,
    output: Path,
    iterations: int | None,
    sequence: bool,
    intrinsics: Path | None,
    poses: Path | None,
    mask: Path | None,
    export: tuple[str, ...],
    best: bool,
    ema: bool,
) -> None:
    """Run a checkpoint on your own files.

    CKPT may be `rooms`, the weights for videos of rooms that come with graphkit.

    INPUT is a video or a folder of frames for DeepV2D, images for segmentation, scans for rpn and
    a sequence for odometry. For a model of your own, it is arrays, images or TFRecords.
    """
    if output.exists() and not output.is_dir():
        raise click.BadParameter(f"{output} is a file. Give a folder.", param_hint="--output")
    check_settings(checkpoint, best, stage, settings)
    # Lock the folder before TensorFlow loads, so that a second command is refused at once.
    click.get_current_context().with_resource(holding_output(output))
    load_tensorflow()
    from graphkit.inference.checkpoint import load_model, predict

    with load_model(checkpoint, stage, settings, best=best, ema=ema) as model:
        written = predict(
            model,
            inputs,
            output,
            iterations,
            sequence=sequence,
            intrinsics=intrinsics,
            poses=poses,
            mask=mask,
            export=export,
        )
    console().print(plain("\n".join(map(str, written))), soft_wrap=True)
