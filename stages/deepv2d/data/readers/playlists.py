"""Refusing playlists that FFmpeg takes for live streams.

It would skip to the last few segments of one, and then wait for more.
"""

import re
from pathlib import Path

from graphkit import InputError
from graphkit.formats.text import read_text

_HLS, _CONCAT = b"#EXTM3U", b"ffconcat"
_END_MARK = re.compile("^#EXT-X-ENDLIST", re.MULTILINE)
_MAX_BYTES = 2**24
_MAX_LEVELS = 3
#: How each kind of list names other lists: on a line of their own, in a tag, or after `file`.
_NAMED_BY_MASTER = re.compile(r'^([^#\s].*?)\s*$|URI="(.+?)"', re.MULTILINE)
_NAMED_BY_CONCAT = re.compile(r"^\s*file\s+(?:'(.+)'|(\S+))", re.MULTILINE)


def require_finished(path: Path, level: int = 0) -> None:
    """Raise `InputError` if `path` is, or lists, an HLS playlist without its end mark.

    `level` counts the playlists that led to this one, so that a cycle ends.
    """
    with path.open("rb") as file:
        start = file.read(len(_CONCAT))
    if not start.startswith((_HLS, _CONCAT)):
        return
    if level > _MAX_LEVELS:
        raise InputError(f"{path} is among playlists that list each other. Give a video file.")
    text = read_text(path, _MAX_BYTES).replace("\r", "\n")
    if start.startswith(_HLS) and "#EXT-X-STREAM-INF" not in text:
        if not _END_MARK.search(text):
            raise InputError(
                f"{path} is a playlist that was cut off, or is still being recorded. To use the "
                "segments that it lists, add the line #EXT-X-ENDLIST at its end."
            )
        return
    named = (_NAMED_BY_MASTER if start.startswith(_HLS) else _NAMED_BY_CONCAT).findall(text)
    for listed in {path.parent / "".join(groups) for groups in named}:
        if listed.is_file():
            require_finished(listed, level + 1)
        elif start.startswith(_HLS):
            raise InputError(f"{path} lists {listed}, which is no file. Give one of its playlists.")
