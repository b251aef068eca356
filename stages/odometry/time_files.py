"""Time stamps as KITTI writes them."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np

from graphkit.formats.text import Line, read_lines


def read_seconds(path: Path) -> np.ndarray:
    """Read a `times.txt`, with one increasing number per line, as seconds [N]."""
    lines = read_lines(path)
    return _check_increasing(np.array([line.numbers(1)[0] for line in lines]), lines)


def read_timestamps(path: Path) -> np.ndarray:
    """Read a raw drive's `timestamps.txt` as seconds [N] since its first line."""
    lines = read_lines(path)
    moments = [_parse_timestamp(line) for line in lines]
    return _check_increasing(np.array([(m - moments[0]).total_seconds() for m in moments]), lines)


def _parse_timestamp(line: Line) -> datetime:
    try:
        return datetime.fromisoformat(" ".join(line.text.split())).replace(tzinfo=None)
    except ValueError:
        raise line.error(
            f"'{line.text[:40]}' is not a time. Write it as 2011-09-26 13:02:25.964389445."
        ) from None


def _check_increasing(times: np.ndarray, lines: Sequence[Line]) -> np.ndarray:
    """Return `times`, or raise InputError at the first of `lines` whose time does not increase."""
    is_later = np.diff(times, prepend=-np.inf) > 0
    if not is_later.all():
        raise lines[int(is_later.argmin())].error(
            "time runs backwards or stands still. Each line must be later than the one before."
        )
    return times
