"""What the pages have in common."""

import base64
import hashlib
from collections.abc import Sequence
from html import escape

from graphkit.formats.files import starts_with
from graphkit.formats.outputs import Outputs

__all__ = ["html_page"]

#: Every page starts so, up to the hash of its script. That is how an earlier one is known.
OPENING = (
    '<!doctype html><html lang="en"><meta charset="utf-8">\n'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-"
)


def html_page(title: str, body: Sequence[str], style: str, script: str) -> bytes:
    """A page that loads nothing and runs only `script`. `body` is HTML: escape what it quotes."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = [
        f"{OPENING}{digest}'; img-src data:\">",
        f'<meta name="viewport" content="width=device-width"><title>{escape(title)}</title>',
        f"<style>{style}</style>",
        *body,
        f"<script>{script}</script>" * bool(script) + "</html>\n",
    ]
    return "\n".join(parts).encode(errors="replace")


def page_outputs() -> Outputs:
    """The planner that lets a page replace an earlier one, and nothing else."""
    return Outputs(flag="--html", recognise=lambda path: starts_with(path, OPENING.encode()))
