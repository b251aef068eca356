"""Pages: single files that load nothing, made from Jinja templates, in one style."""

from graphkit.pages.rendering import render_page

__all__ = ["render_page"]
