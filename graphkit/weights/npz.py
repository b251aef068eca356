"""NumPy's zip of arrays, read and written one array at a time and never with pickle."""

import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from graphkit.errors import InputError
from graphkit.formats.sizes import require_plausible
from graphkit.weights.annotations import noted_role, parse_record, record_text
from graphkit.weights.base import Entry, Weights
from graphkit.weights.kinds import pickle_refusal
from graphkit.weights.record import DamagedError

_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
)
_MAX_COMMENT = 0xFFFF


def open_npz(path: Path) -> Weights:
    """Open an `.npz` file as `Weights`, or raise InputError.

    A trailing `:0`, as in tensorpack's files, is removed from each name.
    """
    try:
        archive = zipfile.ZipFile(path)
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise pickle_refusal(path)
        members = {
            member.filename.removesuffix(".npy").removesuffix(":0"): member
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        headers = {name: _header(archive, member) for name, member in members.items()}
    except _ZIP_ERRORS:
        raise DamagedError(f"{path} is damaged: it cannot be read as a zip of arrays.") from None
    if any(dtype.hasobject for _, dtype in headers.values()):
        raise pickle_refusal(path)
    entries = {
        name: Entry(
            shape, dtype.name, noted_role(members[name].comment.decode("latin-1"), name, members)
        )
        for name, (shape, dtype) in headers.items()
        if dtype.kind in "biufc"
    }
    if not entries:
        raise InputError(f"{path} is a zip file without arrays of numbers. Unpack it first.")

    require_plausible(path, {name: (entry.shape, entry.bytes) for name, entry in entries.items()})

    def read(name: str) -> np.ndarray:
        try:
            with archive.open(members[name]) as file:
                array = npy.read_array(file, allow_pickle=False)
        except _ZIP_ERRORS:
            raise DamagedError(f"{path} is damaged: '{name}' cannot be read.") from None
        return np.asarray(array, array.dtype.newbyteorder("="))

    ours = b'"graphkit":' in archive.comment
    record = parse_record(archive.comment, entries, path) if ours else None
    return Weights(path, entries, read, record, "npz")


def write_npz(weights: Weights, path: Path) -> None:
    """Write `weights` with their roles and record as `.npz`, one variable in memory at a time."""
    comment = record_text(weights.record).encode() if weights.record else b""
    if len(comment) > _MAX_COMMENT:
        raise InputError(f"The config of {weights.path} is too long for npz. Use --format h5.")
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = comment
        for name, entry in weights.entries.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.comment = entry.role.encode()
            with archive.open(member, "w", force_zip64=True) as file:
                npy.write_array(file, weights[name], allow_pickle=False)


def _header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[tuple[int, ...], np.dtype]:
    """Return the (shape, dtype) of an `.npy` member of `archive`, without reading its values."""
    with archive.open(member) as file:
        if npy.read_magic(file) == (1, 0):
            shape, _, dtype = npy.read_array_header_1_0(file)
        else:
            shape, _, dtype = npy.read_array_header_2_0(file)
    return shape, dtype
