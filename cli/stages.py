"""`graphkit stages`."""

from typing import Any

import click

from graphkit.cli import options
from graphkit.cli.console import console, print_json, table
from graphkit.config.resolve import preset_names
from graphkit.stage import registry
from graphkit.stage.names import BUILT_IN, installed_stages


@click.command("stages")
@options.json_option
def command(as_json: bool) -> None:
    """List the stages and their presets."""
    listed: list[dict[str, Any]] = [
        {
            "name": name,
            "summary": entry.summary,
            "presets": preset_names(registry.config_class(name)),
            "starts_from": registry.config_class(name).starts_from,
        }
        for name, entry in BUILT_IN.items()
    ]
    # Plug-ins are listed without being loaded, so that a broken one cannot hide the rest.
    listed += [
        {"name": name, "summary": f"plug-in {target}", "presets": None, "starts_from": None}
        for name, target in installed_stages().items()
        if name not in BUILT_IN
    ]
    if as_json:
        print_json(listed)
        return
    rows = [
        (s["name"], s["summary"], s["starts_from"] or "", ", ".join(s["presets"] or []))
        for s in listed
    ]
    console().print(table(rows, ["stage", "trains", "starts from", "presets"]))
