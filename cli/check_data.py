"""`graphkit check-data`."""

import json
from dataclasses import replace
from pathlib import Path

import click

from graphkit.cli import options
from graphkit.cli.console import console, plain, print_error, print_json, print_warning, table
from graphkit.cli.options import PATH
from graphkit.config.limit_checks import require_within_limits
from graphkit.data.dataset import Arrays, DataReport
from graphkit.errors import InputError
from graphkit.formats.figures import json_ready
from graphkit.formats.locks import holding_output
from graphkit.formats.outputs import Outputs
from graphkit.runtime import load_tensorflow
from graphkit.stage.settings import Settings, require_data

_MOST_SHOWN = 20


@click.command("check-data")
@click.argument("paths", metavar="PATH...", type=PATH, nargs=-1)
@options.stage_option(required=True)
@options.model_options
@options.data_options
@click.option("--output", type=options.FOLDER, help="A folder for preview images.")
@options.json_option
def command(
    paths: tuple[Path, ...], stage: str, settings: Settings, output: Path | None, as_json: bool
) -> None:
    """Find mistakes in a data set before training on it. Exits 2 if there are any."""
    if paths:
        settings = replace(settings, values={**settings.values, "data.paths": paths})
    config = settings.resolve(stage)
    require_within_limits(config)
    require_data(config)
    if output:
        click.get_current_context().with_resource(holding_output(output))
    load_tensorflow()
    from graphkit.inspection.data_checks import check_data

    report = check_data(stage, settings)
    previews: list[Path] = []
    try:
        previews = _write_previews(report.previews, output) if output else []
    finally:  # print the report, which may have taken hours, even if a preview fails
        _print_report(report, previews, as_json)
    if report.problems:
        raise click.exceptions.Exit(InputError.exit_status)


def _print_report(report: DataReport, previews: list[Path], as_json: bool) -> None:
    if as_json:
        found = {"facts": report.facts, "problems": report.problems, "warnings": report.warnings}
        print_json({"ok": not report.problems, **found, "previews": previews})
        return
    facts = [(name, _fact(value)) for name, value in report.facts.items()]
    console().print(table([*facts, *(("preview", path) for path in previews)]))
    for warning in report.warnings[:_MOST_SHOWN]:
        print_warning(warning)
    for problem in report.problems[:_MOST_SHOWN]:
        print_error(problem)
    verdict = f"{len(report.problems)} problems, {len(report.warnings)} warnings."
    if max(len(report.problems), len(report.warnings)) > _MOST_SHOWN:
        verdict += " --json lists them all."
    console().print(plain(verdict, "bold"))


def _write_previews(pictures: Arrays, folder: Path) -> list[Path]:
    """Write each uint8 RGB `[H, W, 3]` image as `<key>.png` in `folder`, and return the paths."""
    outputs = Outputs()
    planned = {outputs.plan(folder / f"{stem}.png"): picture for stem, picture in pictures.items()}
    for path, picture in planned.items():
        outputs.write_png(path, picture)
    return outputs.written


def _fact(value: object) -> str:
    """Return a value of `DataReport.facts` as one line of text."""
    value = json_ready(value)
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_fact(item)}" for name, item in value.items())
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, default=str)
