"""`graphkit export-ckpt`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from graphkit.cli import options
from graphkit.cli.console import console, print_json, table
from graphkit.cli.options import PATH
from graphkit.export.destination import Destination
from graphkit.export.formats import FORMATS, choose_format
from graphkit.export.result import Exported
from graphkit.inspection.wording import shape_text
from graphkit.runtime import hide_gpus, load_tensorflow, tune_allocator
from graphkit.stage.stored_settings import check_settings
from graphkit.weights.locate import open_located


def _names(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    """Split a repeatable, comma-separated option into a list of names. It is a click callback."""
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


@click.command("export-ckpt")
@click.argument("checkpoint", metavar="CKPT", type=PATH)
@options.stage_option(required=False)
@options.model_options
@click.option("--output", type=PATH, required=True, help="A file, a prefix or a new folder.")
@click.option("--format", type=click.Choice(FORMATS), help="Default: by the output's suffix.")
@options.checkpoint_options
@click.option("--include", metavar="PATTERN", multiple=True, help="Only these, as in 'encoder/*'.")
@click.option("--exclude", metavar="PATTERN", multiple=True, help="Leave these variables out.")
@click.option("--rename", metavar="OLD=NEW", multiple=True, help="Replace whole parts of names.")
@click.option("--float16", is_flag=True, help="Store floating-point weights in 16 bits.")
@click.option("--keep-optimizer", is_flag=True, help="Also keep slots, averages and the step.")
@click.option(
    "--outputs", metavar="NAME,...", multiple=True, callback=_names, help="What the graph computes."
)
@click.option(
    "--inputs",
    metavar="NAME[=2x3],...",
    multiple=True,
    callback=_names,
    help="Tensors of a foreign graph to feed instead, or to give a shape.",
)
@click.option(
    "--graph",
    type=PATH,
    help="The checkpoint's GraphDef or MetaGraph, if it is not beside it.",
)
@click.option(
    "--sample",
    metavar="NAME=VALUE|FILE",
    multiple=True,
    help="Real inputs to verify a graph on: numbers, a .npy, or an .npz of several.",
)
@click.option(
    "--as-built", is_flag=True, help="Keep a graph's training-mode switches and batch statistics."
)
@click.option("--force", is_flag=True, help="Replace an earlier export.")
@options.json_option
def command(
    checkpoint: Path, output: Path, format: str | None, as_json: bool, **flags: Any
) -> None:
    """Write weights or an inference graph, verified against the checkpoint.

    h5, npz and ckpt hold weights, and work as CKPT in every command. saved-model, frozen, onnx and
    tflite hold a stage's inference graph, or the --outputs of another program's graph.
    """
    Destination(output, choose_format(output, format), flags["force"]).require_free()
    open_located(checkpoint, flags["best"], lambda found: found)
    hide_gpus()
    check_settings(checkpoint, flags["best"], flags["stage"], flags["settings"])
    load_tensorflow()
    tune_allocator(low_memory=True)
    from graphkit.export.checkpoint import export_checkpoint

    exported = export_checkpoint(checkpoint, output, format, **flags)
    if as_json:
        print_json(asdict(exported))
    else:
        console().print(table(_rows(exported)))


def _rows(exported: Exported) -> list[tuple[str, str]]:
    averaged = " (averaged weights)" if exported.averaged else ""
    rows = [("from", f"{exported.source}{averaged}")]
    rows += [("wrote", f"{file} ({exported.format})") for file in exported.files]
    if exported.variables is not None:
        rows.append(("variables", f"{exported.variables:,}, with {exported.values:,} values"))
    for side, endpoints in (("input", exported.inputs), ("output", exported.outputs)):
        rows += [(side, f"{e.name} {shape_text(e.shape)} {e.dtype}") for e in endpoints]
    differences = ", ".join(f"{name} {value:.2g}" for name, value in exported.differences.items())
    return [
        *rows,
        ("verified", f"loaded again with {exported.verified_with}"),
        ("largest difference", differences),
    ]
