"""Self-contained HTML pages, rendered from Jinja templates with one shared style sheet."""

from graphkit.pages.rendering import render_page

__all__ = ["render_page"]
