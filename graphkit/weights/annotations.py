"""The metadata that graphkit stores in an `.h5` or `.npz` file besides the arrays.

The record is stored with the file and each role with its array, because a zip comment is too short
for all the roles of a large model, and a file without a record has roles too.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import get_args

from graphkit.weights.base import Entry
from graphkit.weights.record import Record, Role
from graphkit.weights.roles import guess_role


def record_text(record: Record) -> str:
    """Return `record` as JSON without its roles, which are stored with the arrays."""
    return record.model_copy(update={"roles": {}}).model_dump_json()


def parse_record(text: str | bytes, entries: Mapping[str, Entry], source: Path) -> Record:
    """Parse the JSON from `record_text`, taking roles from `entries`. Errors name `source`.

    `entries` describes the arrays of the file `source`, by variable name.
    """
    roles = {name: entry.role for name, entry in entries.items()}
    return Record.parse(text, source).model_copy(update={"roles": roles})


def noted_role(note: str, name: str, names: Collection[str]) -> Role:
    """Return the role that `note`, the text stored with the array `name`, gives it.

    If the note is not a role, guess one from `name` and the file's other `names`.
    """
    return next((role for role in get_args(Role) if role == note), None) or guess_role(name, names)
