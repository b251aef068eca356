"""From a template to a page. Templates escape every value, so users' text stays text."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from graphkit.formats.figures import figure_text
from graphkit.formats.html import html_page

TEMPLATES = Path(__file__).parent


def render_page(template: Path, title: str, scripts: Sequence[Path] = (), **values: Any) -> bytes:
    """`template` is the page's body. A `.css` and a `.js` of its name are included, if they exist.

    It may import `parts.html`. Its script reads what `parts.data(value)` embeds.
    """
    style = _joined([TEMPLATES / "style.css", template.with_suffix(".css")])
    script = _joined([*scripts, template.with_suffix(".js")])
    body = render_part(template, title=title, **values)
    return html_page(title, [body], style, script)


def render_part(template: Path, **values: Any) -> str:
    return _environment(template.parent).get_template(template.name).render(values)


def _joined(files: Sequence[Path]) -> str:
    return "\n".join(file.read_text(encoding="utf-8") for file in files if file.is_file())


@functools.cache
def _environment(folder: Path) -> jinja2.Environment:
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
