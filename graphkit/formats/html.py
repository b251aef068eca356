"""What the pages have in common."""

from collections.abc import Sequence
from html import escape


def html_table(rows: Sequence[Sequence[str]], heading: Sequence[str] = ()) -> str:
    """Every cell stays text, whatever it holds."""

    def line(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f"<table><thead>{line(heading, 'th')}</thead><tbody>{body}</tbody></table>"
