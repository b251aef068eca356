"""`graphkit compare`."""

from pathlib import Path

import click

from graphkit.cli import options
from graphkit.cli.console import console, plain, print_json, print_warning, table
from graphkit.cli.status import status_json
from graphkit.errors import InputError
from graphkit.formats.html import page_outputs
from graphkit.runs.comparison import compare_runs
from graphkit.runs.status import find_runs


@click.command("compare")
@click.argument("paths", metavar="RUN RUN...", type=options.PATH, nargs=-1, required=True)
@click.option("--all", "everything", is_flag=True, help="List every metric.")
@click.option("--html", type=options.PATH, metavar="FILE", help="Also write a page with curves.")
@options.json_option
def command(paths: tuple[Path, ...], everything: bool, html: Path | None, as_json: bool) -> None:
    """Show how runs differ, in settings and in scores.

    RUN is a run folder, or a folder of runs.
    """
    folders = find_runs(paths)
    if len(folders) < 2:
        raise InputError(f"{folders[0].path} is the only run there. Name another to compare with.")
    if html:
        page_outputs().plan(html)
    comparison = compare_runs(folders)
    for text in comparison.warnings:
        print_warning(text)
    if html:
        from graphkit.runs.report import write_comparison  # slow to import

        write_comparison(comparison, folders, html)
        console(stderr=True).print(plain(f"Wrote {html}"), soft_wrap=True)
    if as_json:
        print_json({**vars(comparison), "runs": [status_json(run) for run in comparison.runs]})
        return
    out = console()
    for title, heading, rows in comparison.tables(every_metric=everything):
        out.print(plain(title, "bold cyan"))
        out.print(table(rows, heading))
    if not comparison.settings:
        out.print(plain("Their settings are the same."))
    if not html:
        out.print(plain("--html FILE overlays their curves.", "dim"))
