"""Reading and writing a run's `metrics.jsonl`, which has one JSON object per line."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from graphkit.formats.figures import json_ready
from graphkit.formats.files import write_atomically
from graphkit.stage.scores import ScoreQuartiles

Line = dict[str, Any]

#: The keys that differ even between two runs with identical results.
TIMINGS = ("wall_time", "step_seconds", "input_wait", "validation_seconds")
_BOOKKEEPING = (
    *("step", "split", "baseline", "wall_time"),
    *("validation_spread", "validation_units", "validation_seconds"),
)
#: A metric that has one of those names is logged with `metric/` before it.
_ESCAPE = "metric/"
_NEEDS_ESCAPE = re.compile(f"({_ESCAPE})*({'|'.join(_BOOKKEEPING)})")
_TYPES: dict[str, TypeAdapter[Any]] = {
    "baseline": TypeAdapter(dict[str, float | None]),
    "validation_spread": TypeAdapter(ScoreQuartiles),
    "validation_units": TypeAdapter(dict[str, str]),
}
_TAIL_BYTES = 1 << 17


def figures(line: Mapping[str, Any]) -> dict[str, float | None]:
    """Return a log line's metrics by name, without bookkeeping keys and non-numeric values.

    A value that was logged as null is kept, as None.
    """
    return {
        name.removeprefix(_ESCAPE) if _NEEDS_ESCAPE.fullmatch(name) else name: value
        for name, value in line.items()
        if name not in _BOOKKEEPING and isinstance(value, int | float | None)
    }


def metric_units(lines: Sequence[Line]) -> Mapping[str, str]:
    """Return the units by metric name that the last of the validation `lines` gives, if any."""
    return (lines[-1].get("validation_units") or {}) if lines else {}


class Log:
    """A run's `metrics.jsonl`. Readers skip a line that is cut short or still being written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._validations: tuple[object, list[Line]] = None, []

    def add(self, step: int, split: str, metrics: Mapping[str, Any], **bookkeeping: Any) -> None:
        """Append a line for `step`.

        `split` is "train" or "val", and `metrics` holds the step's figures by metric name.
        `bookkeeping` adds other keys, such as `wall_time` in seconds since 1970, `baseline` (values
        by metric name), `validation_units` (units by metric name) and `validation_spread` (the
        fields of `ScoreQuartiles`).
        """
        own = {
            _ESCAPE + name if _NEEDS_ESCAPE.fullmatch(name) else name: value
            for name, value in metrics.items()
        }
        line = json.dumps(json_ready({"step": step, "split": split, **own, **bookkeeping}))
        with self.path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")

    def lines(self) -> list[Line]:
        """Return every line, parsed, oldest first. A missing file has none."""
        return _parse(self._texts())

    def validations(self) -> list[Line]:
        """Return the validation lines, oldest first. It is quick, as no other line is parsed."""
        facts = self.path.stat() if self.path.is_file() else None
        version = facts and (facts.st_size, facts.st_mtime_ns)
        if version != self._validations[0]:
            lines = _parse(text for text in self._texts() if b'"val"' in text)
            self._validations = version, [line for line in lines if line["split"] == "val"]
        return self._validations[1]

    def last_steps(self) -> list[Line]:
        """Return the training lines in the last 128 KiB of the file, oldest first."""
        return [line for line in _parse(self._texts(_TAIL_BYTES)) if line["split"] == "train"]

    def write_up_to(self, step: int, path: Path) -> None:
        """Write the lines up to and including `step` to `path`, replacing that file."""
        kept = [json.dumps(line) + "\n" for line in self.lines() if line["step"] <= step]
        write_atomically(path, "".join(kept).encode())

    def rewind(self, step: int) -> None:
        """Drop the lines after `step`, which are about to be written again."""
        self.write_up_to(step, self.path)

    def _texts(self, last_bytes: int | None = None) -> Iterable[bytes]:
        """Yield the raw lines of the file, or only those in its `last_bytes`."""
        if not self.path.is_file():
            return
        with self.path.open("rb") as file:
            if last_bytes:
                file.seek(max(0, os.fstat(file.fileno()).st_size - last_bytes))
            yield from file


def _parse(texts: Iterable[bytes]) -> list[Line]:
    """Parse JSON lines, skipping any that is invalid or lacks `step` or `split`."""
    lines = []
    for text in texts:
        try:
            line = json.loads(text)
        except (ValueError, RecursionError):
            continue
        match line:
            case {"step": int(), "split": str()}:
                lines.append(_with_valid_bookkeeping(line))
    return lines


def _with_valid_bookkeeping(line: Line) -> Line:
    """Give `line`'s keys that are in `_TYPES` the types that readers rely on.

    A value of another type is a metric of that name from version 0.1.0, and moves to its escaped
    key. Returns `line`, changed in place.
    """
    for key, kind in _TYPES.items():
        if line.get(key) is not None:
            try:
                line[key] = kind.dump_python(kind.validate_python(line[key]), mode="json")
            except ValidationError:
                line[_ESCAPE + key] = line.pop(key)
    return line
