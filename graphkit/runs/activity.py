"""`graphkit-status.json`: what the last command in a run folder was doing, and how it ended."""

import time
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from graphkit.formats.files import replacing
from graphkit.formats.locks import this_process
from graphkit.weights.record import Change

ACTIVITY_FORMAT = 1


class Activity(BaseModel):
    """The contents of a run's status file.

    If it says "running" while nobody holds the folder's lock, the run was killed.
    """

    model_config = ConfigDict(frozen=True)

    format: int = ACTIVITY_FORMAT
    state: Literal["running", "finished", "stopped", "failed"] = "running"
    detail: str = ""
    process: str = Field(default_factory=this_process)
    step: int
    #: The recent mean, validation and saving included.
    seconds_per_step: float | None = None
    #: The settings that this command changed, which only its first checkpoint records.
    changes: tuple[Change, ...] = ()
    #: Seconds since 1970.
    updated: float = Field(default_factory=time.time)

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Read a status file. Return None if it is missing, damaged or of a newer format."""
        try:
            activity = cls.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            return None
        return activity if activity.format <= ACTIVITY_FORMAT else None

    def changed(self, **values: Any) -> Self:
        """Return a copy with the fields in `values` replaced, and `updated` set to now."""
        return self.model_copy(update={**values, "updated": time.time()})

    def write(self, path: Path) -> None:
        """Replace the file atomically, without fsync: it is written often and is not essential."""
        readable = self.changed(detail=self.detail.encode(errors="replace").decode())
        with replacing(path) as temporary:
            temporary.write_text(readable.model_dump_json(indent=1), encoding="utf-8")
