"""The settings of a user's own model. This module does not import TensorFlow."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, NonNegativeFloat, PositiveInt

from graphkit.config import Config, DataOptions, Options, at_most
from graphkit.config.limits import Batch

NAMED_LOSSES = ("cross_entropy", "squared_error", "absolute_error")
LABEL = "label"  # the field with which those compare the first output
DEFAULT_BATCH = 32

Type = Literal[
    "bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"
]
Side = Annotated[PositiveInt, at_most(8192)]
Place = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def _one_or_three(count: int) -> int:
    if count not in (1, 3):
        raise ValueError("should be 1 for grey or 3 for RGB")
    return count


class FieldOptions(Options):
    """One example's array. What is left out is taken from the data."""

    shape: tuple[PositiveInt, ...] | None = None
    dtype: Type | None = None


class ImportedDataOptions(DataOptions):
    fields: dict[str, FieldOptions] = {}
    rename: dict[str, str] = {}  # a field, and what the files call it
    height: Side | None = None  # to which pictures are resized
    width: Side | None = None
    channels: Annotated[int, AfterValidator(_one_or_three)] = 3
    classes: tuple[str, ...] = ()  # the class folders, in the order of their labels


class GroupOptions(Options):
    patterns: tuple[str, ...]
    rate_multiplier: NonNegativeFloat = 1.0


class ModelOptions(Options):
    root: Place | None = None  # default: the folder of the function's file
    dtypes: dict[str, Type] = {}  # in which a function gets its fields
    inputs: dict[str, str] = {}
    outputs: tuple[str, ...] = ()
    loss: str | None = None
    training: dict[str, float | bool] = {}
    inference: dict[str, float | bool] = {}
    batch_size: Batch | None = None  # the only one that the model accepts
    groups: dict[str, GroupOptions] = {}
    sources: tuple[str, ...] = ()  # each file's name and checksum; a run fills this in
    accept_changes: bool = False  # go on although they differ


class ImportedConfig(Config):
    defaults = {"train": {"batch_per_tower": DEFAULT_BATCH}}
    size_keys = ("data.height", "data.width")
    for_one_command = {"model.accept_changes": False}

    data: ImportedDataOptions = ImportedDataOptions()
    model: ModelOptions = ModelOptions()

    @property
    def tower_batch(self) -> int:
        return self.batch_size // self.devices.tower_count

    def fixed_tower_batch(self) -> int | None:
        return self.model.batch_size

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings()
        idle["devices.recompute"] = "only a Stage class can mark blocks to recompute"
        if ".py:" in self.stage:
            why = "a function returns its inputs, outputs and loss itself"
            return idle | dict.fromkeys(["model.inputs", "model.outputs", "model.loss"], why)
        idle.pop("init.exclude", None)  # the graph's own weights are a start too
        return idle | dict.fromkeys(["model.root", "model.dtypes"], "the model is a saved graph")
