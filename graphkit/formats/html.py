"""The HTML skeleton that all of graphkit's pages share."""

import base64
import hashlib
from collections.abc import Sequence
from html import escape

from graphkit.formats.files import starts_with
from graphkit.formats.outputs import Outputs

__all__ = ["html_page"]

#: Every page starts with this, up to its script's hash, so graphkit can recognise its own pages.
OPENING = (
    '<!doctype html><html lang="en"><meta charset="utf-8">\n'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-"
)


def html_page(title: str, body: Sequence[str], style: str, script: str) -> bytes:
    """Return a UTF-8 HTML page that loads no other file and can run only `script`.

    `body` holds HTML fragments, in which the caller must escape any user text. `style` is CSS, and
    `script` is JavaScript or empty.
    """
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    script_tag = f"<script>{script}</script>" if script else ""
    parts = [
        f"{OPENING}{digest}'; img-src data:\">",
        f'<meta name="viewport" content="width=device-width"><title>{escape(title)}</title>',
        f"<style>{style}</style>",
        *body,
        f"{script_tag}</html>\n",
    ]
    return "\n".join(parts).encode(errors="replace")


def page_outputs() -> Outputs:
    """Return the `Outputs` for `--html`, which recognises earlier pages and may replace them."""
    return Outputs(flag="--html", recognise=lambda path: starts_with(path, OPENING.encode()))
