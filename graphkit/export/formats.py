"""The formats, and which one a path asks for. Nothing here imports TensorFlow."""

import re
from pathlib import Path

from graphkit.errors import InputError, did_you_mean

WEIGHT_FORMATS = ("h5", "npz", "ckpt")
GRAPH_FORMATS = ("saved-model", "frozen", "onnx", "tflite")
FORMATS = (*WEIGHT_FORMATS, *GRAPH_FORMATS)

_BY_SUFFIX = {
    ".h5": "h5",
    ".hdf5": "h5",
    ".npz": "npz",
    ".ckpt": "ckpt",
    ".pb": "frozen",
    ".onnx": "onnx",
    ".tflite": "tflite",
}


def choose_format(output: Path, given: str | None) -> str:
    """Return the format `given`, or else the one that the suffix of `output` implies.

    Raise InputError if there is neither, if `given` is unknown, or if the two disagree. The formats
    are "h5", "npz", "ckpt", "saved-model", "frozen", "onnx" and "tflite".
    """
    implied = _BY_SUFFIX.get(re.sub(r"-[0-9]+$", "", output.suffix.lower()))
    if given is None:
        if implied is None:
            raise InputError(
                f"The name {output} does not tell the format. Add --format "
                f"({', '.join(FORMATS)}), or end the name in one of {', '.join(_BY_SUFFIX)}."
            )
        return implied
    if given not in FORMATS:
        raise InputError(
            f"Unknown format '{given}'.{did_you_mean(given, FORMATS)} "
            f"Choose one of {', '.join(FORMATS)}."
        )
    if implied not in (None, given):
        raise InputError(
            f"{output} is named like a file of format {implied}, but --format is {given}. "
            "Change one of them."
        )
    return given
