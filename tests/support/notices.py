"""Catching what a call warns of."""

from graphkit.notices import collected


def warned(function, *arguments):
    """What the call returns, and the text of each of its warnings."""
    with collected() as notices:
        result = function(*arguments)
    return result, [notice.text for notice in notices]
