"""Flags that several commands share."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from graphkit.config.cluster import TRUST_WARNING
from graphkit.stage.names import BUILT_IN, installed_stages
from graphkit.stage.settings import Settings
from graphkit.trusted import trust

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

PATH = click.Path(path_type=Path)
FOLDER = click.Path(path_type=Path, file_okay=False)
COUNT = click.IntRange(min=1)
_DOT = "__"  # stands for the dot of a config key in a parameter's name


def combine(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies all `decorators`. The help lists them in this order."""

    def apply_all(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_all


def setting(flag: str, key: str, **details: Any) -> Decorator:
    """Return a click option `flag` that sets the dotted config `key`.

    `details` go to `click.option`. `model_options` gathers the values into `settings.values`.
    """
    return click.option(flag, _DOT + key.replace(".", _DOT), **details)


def stage_option(required: bool) -> Decorator:
    """Return the `--stage` option, with shell completion."""

    def complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
        names = [*BUILT_IN, *installed_stages()]
        return [name for name in names if name.startswith(start)]

    return click.option(
        "--stage",
        required=required,
        metavar="S",
        shell_complete=complete,
        help=f"{', '.join(BUILT_IN)}, an installed plug-in, file.py:Class, "
        "or a TensorFlow 1 model: file.py:function or a saved graph.",
    )


def model_options(command: Command) -> Command:
    """Add --preset, --config, --set, --size and --trust, and pass the command one `settings`."""

    @click.option("--preset", metavar="P", help="A named recipe; see `graphkit stages`.")
    @click.option("--config", "files", type=PATH, multiple=True, help="A YAML file of settings.")
    @click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="One setting.")
    @click.option("--size", metavar="HxW", callback=_size, help="Image height and width.")
    @click.option(
        "--trust",
        "trusted",
        metavar="NAME",
        multiple=True,
        help="Let checkpoints and config files run this code or use this folder, from now on.",
    )
    @functools.wraps(command)
    def with_settings(
        preset: str | None,
        files: tuple[Path, ...],
        overrides: tuple[str, ...],
        size: tuple[int, int] | None,
        trusted: tuple[str, ...],
        **others: Any,
    ) -> Any:
        for name in trusted:
            trust(name)
        flags = {name: others.pop(name) for name in list(others) if name.startswith(_DOT)}
        values = {
            name.removeprefix(_DOT).replace(_DOT, "."): value
            for name, value in flags.items()
            if value is not None and value is not False and value != ()
        }
        return command(settings=Settings(preset, files, overrides, size, values), **others)

    return with_settings


def split_addresses(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    """Split a comma-separated option into a list of addresses. It is a click callback.

    An absent option stays None, and an empty one stays "".
    """
    return text and [address.strip() for address in text.split(",") if address.strip()]


def _size(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    """Parse `--size HxW` into (height, width), or None if it is absent. It is a click callback."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*([0-9]+)\s*[xX\u00d7]\s*([0-9]+)\s*", text)):
        raise click.BadParameter(f"{text!r} is not HEIGHTxWIDTH, such as 192x256.")
    return int(match[1]), int(match[2])


def batch_option(may_be_auto: bool) -> Decorator:
    """Return the `--batch-size` option, which also accepts "auto" if it `may_be_auto`."""

    def count_or_auto(context: click.Context, option: click.Parameter, text: Any) -> Any:
        is_word = text is None or (may_be_auto and text == "auto")
        return text if is_word else COUNT.convert(text, option, context)

    help_text = "Examples over all towers."
    if may_be_auto:
        help_text += " auto: the most that fit, accumulating to keep the total."
    return setting(
        "--batch-size",
        "train.batch_size",
        metavar="B|auto" if may_be_auto else "B",
        callback=count_or_auto,
        help=help_text,
    )


#: What else decides the shape of the training graph, for `train` and `inspect-graph`.
graph_options = combine(
    setting("--num-gpus", "devices.gpus", type=COUNT, help="One tower on each of N GPUs."),
    setting("--towers", "devices.towers", type=COUNT, help="N towers on logical CPU devices."),
    setting(
        "--variables",
        "devices.variables",
        type=click.Choice(["shared", "replicated"]),
        help="One copy, or one per tower: the default on several GPUs or machines.",
    ),
    setting(
        "--sync-batch-norm",
        "devices.sync_batch_norm",
        is_flag=True,
        help="Take batch statistics over all towers.",
    ),
    setting(
        "--deterministic",
        "devices.deterministic",
        is_flag=True,
        help="Use only repeatable GPU kernels.",
    ),
    setting("--accumulate", "train.accumulate", type=COUNT, help="Micro-batches per update."),
    setting("--input", "input.mode", type=click.Choice(["tf.data", "queue"]), help="Input mode."),
    setting(
        "--recompute",
        "devices.recompute",
        is_flag=True,
        help="Recompute activations, to save memory.",
    ),
    setting("--xla", "devices.xla", is_flag=True, help="Compile the towers with XLA."),
    setting(
        "--precision",
        "devices.precision",
        type=click.Choice(["float32", "mixed"]),
        help="mixed: convolutions and dense layers multiply in bfloat16.",
    ),
    setting(
        "--workers",
        "devices.workers",
        metavar="HOST:PORT,...",
        callback=split_addresses,
        help="A cluster's tasks; the first is the training process.",
    ),
)
data_options = combine(
    setting("--val-data", "data.val_paths", type=PATH, multiple=True, help="Validation data."),
    setting("--seed", "seed", type=int, help="Seeds the weights, the order and augmentation."),
)
checkpoint_options = combine(
    click.option("--best", is_flag=True, help="A run's best checkpoint instead of its newest."),
    click.option("--ema/--no-ema", default=True, help="Use averaged weights if there are any."),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
trust_option = click.option(
    "--trusted-network", is_flag=True, help=f"Allow opening the cluster's port. {TRUST_WARNING}"
)
