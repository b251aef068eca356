"""Annotation files in JSON."""

import json
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError

from graphkit import InputError
from graphkit.formats.text import read_text

M = TypeVar("M", bound=BaseModel)

Side = Annotated[int, Field(gt=0, le=16_384)]
Coordinate = Annotated[float, Field(ge=-32_768, le=32_768)]


def has_key(path: Path, *keys: str) -> bool:
    """Return whether any of `keys` occurs, in quotes, in the first or last 64 KiB of a file.

    The rest is not searched, because the file may be too large to read twice.
    """
    with path.open("rb") as file:
        head = file.read(1 << 16)
        file.seek(max(path.stat().st_size - (1 << 16), 0))
        ends = (head + file.read()).replace(b"\0", b"")
    return any(f'"{key}"'.encode() in ends for key in keys)


def read_json(path: Path, model: type[M], kind: str) -> M:
    """Parse a JSON file as `model`, or raise an InputError that calls its format `kind`."""
    try:
        return model.model_validate(json.loads(read_text(path)))
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"{'.'.join(map(str, first['loc'][:4]))}: {first['msg'].lower()}"
    except (ValueError, RecursionError) as error:
        fault = str(error)
    raise InputError(f"{path} is not a valid {kind} file ({fault}). Export it again.")
