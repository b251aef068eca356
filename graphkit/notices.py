"""Notices."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """Something that the user should know."""

    text: str
    warning: bool = True
    fault: bool = False  # the stage itself is probably wrong
