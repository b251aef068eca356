"""Rendering Jinja templates as pages. Templates escape every value, so users' text stays text."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from graphkit.formats.figures import figure_text
from graphkit.formats.html import html_page

TEMPLATES = Path(__file__).parent


def render_page(template: Path, title: str, scripts: Sequence[Path] = (), **values: Any) -> bytes:
    """Return a whole HTML page whose body is the Jinja `template`, given `title` and `values`.

    The `.css` and `.js` files named like the template are included if they exist, the latter after
    `scripts`. The template may import `parts.html`, whose `parts.data(value)` embeds JSON for the
    script to read.
    """
    style = _joined([TEMPLATES / "style.css", template.with_suffix(".css")])
    script = _joined([*scripts, template.with_suffix(".js")])
    body = render_part(template, title=title, **values)
    return html_page(title, [body], style, script)


def render_part(template: Path, **values: Any) -> str:
    """Render the Jinja `template` with `values`, as an HTML fragment."""
    return _environment(template.parent).get_template(template.name).render(values)


def _joined(files: Sequence[Path]) -> str:
    """Return the concatenated text of those `files` that exist."""
    return "\n".join(file.read_text(encoding="utf-8") for file in files if file.is_file())


@functools.cache
def _environment(folder: Path) -> jinja2.Environment:
    """Return the Jinja environment that finds templates in `folder`, and then in this package."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["figure"] = figure_text
    return environment
